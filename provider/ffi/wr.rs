//! `ibv_wr_*`: the callbacks in `struct ibv_qp_ex`.

use super::driver::library;
use super::object::{body, extended_qp, plain_qp};
use super::{array, post};
use crate::error::{Errno, Result};
use crate::hw::send::{Operation, Remote};
use crate::log;
use crate::queue::batch::Builder;
use crate::queue::send::{Options, Piece, Request};
use crate::sync::lock::{Guard, Lock};
use crate::way::Way;
use rdma_core_sys::private::{Generation, VERBS_QP_EX};
use rdma_core_sys::*;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

const ATOMICS: u32 = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
const IMM: u32 = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
/// The `send_ops_flags` that the adapter has.
pub const OPERATIONS: u32 = ATOMICS
    | IBV_QP_EX_WITH_RDMA_WRITE
    | IBV_QP_EX_WITH_RDMA_READ
    | IBV_QP_EX_WITH_SEND
    | IMM
    | IBV_QP_EX_WITH_SEND_WITH_INV;

/// Makes a new QP an extended one, if it can do all of `operations`.
///
/// # Safety
/// `qp` is ours, and the application does not have it yet.
pub unsafe fn install(qp: *mut ibv_qp, operations: u64) -> Result<()> {
    let generation = library()?.generation;
    // SAFETY: the caller's promise.
    let Some(builder) = &unsafe { body(qp) }.send.0 else {
        return Errno::UNSUPPORTED.unless(operations == 0);
    };
    let Options { atomics, imm, .. } = builder.lock()?.queue.options;
    let lacking = if atomics { 0 } else { ATOMICS } | if imm { 0 } else { IMM };
    Errno::UNSUPPORTED.unless(operations & u64::from(lacking) == 0)?;

    // SAFETY: the head has room for any generation's struct, and the offsets are this one's.
    // `unsupported` takes only the first argument of the callbacks that it stands in for.
    unsafe {
        let first = std::mem::offset_of!(ibv_qp_ex, wr_atomic_cmp_swp);
        let end =
            Generation::LATER_BUILDERS_OFFSET + generation.later_builders * size_of::<usize>();
        for offset in (first..end).step_by(size_of::<usize>()) {
            qp.byte_add(offset).cast::<unsafe extern "C" fn(*mut ibv_qp_ex)>().write(unsupported);
        }
        *qp.byte_add(generation.qp_comp_mask_offset()).cast::<u32>() |= VERBS_QP_EX;
        let qp = extended_qp(qp);
        macro_rules! set {
            ($($callback:ident)*) => { $((*qp).$callback = Some($callback);)* };
        }
        set! {
            wr_start wr_complete wr_abort wr_send wr_send_imm wr_send_inv wr_rdma_write
            wr_rdma_write_imm wr_rdma_read wr_atomic_cmp_swp wr_atomic_fetch_add wr_set_xrc_srqn
            wr_set_sge wr_set_sge_list wr_set_inline_data wr_set_inline_data_list
        }
    }
    Ok(())
}

/// # Safety
/// `qp` is one that [`install`] has extended, which it does only if there is a send queue.
#[inline(always)]
unsafe fn lock(qp: *mut ibv_qp_ex) -> &'static Lock<Builder<'static>> {
    // SAFETY: the caller's promise.
    unsafe { body(plain_qp(qp)).send.0.as_ref().unwrap_unchecked() }
}

/// # Safety
/// This thread is between `ibv_wr_start` and its end, and so holds the lock.
#[inline(always)]
unsafe fn builder(qp: *mut ibv_qp_ex) -> ManuallyDrop<Guard<'static, Builder<'static>>> {
    // SAFETY: the caller's promise.
    ManuallyDrop::new(unsafe { lock(qp).resume() })
}

unsafe extern "C" fn wr_start(qp: *mut ibv_qp_ex) {
    #[inline(always)]
    fn start(mut guard: Guard<Builder>) {
        guard.start();
        guard.keep_locked();
    }
    #[cold]
    #[inline(never)]
    extern "C" fn wait_and_start(lock: &Lock<Builder>) {
        start(
            lock.lock()
                .unwrap_or_else(|_| log::abort("ibv_wr_start inside another post to its QP")),
        );
    }
    // SAFETY: the verbs contract.
    let lock = unsafe { lock(qp) };
    lock.try_lock().map_or_else(|| wait_and_start(lock), start);
}

#[inline(never)]
unsafe extern "C" fn wr_complete(qp: *mut ibv_qp_ex) -> c_int {
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn in_full(qp: *mut ibv_qp_ex) -> c_int {
        // SAFETY: as below. A batch that is complete stays so, and then goes the quick way.
        unsafe {
            let Err(error) = builder(qp).complete(Way::Full) else { return wr_complete(qp) };
            wr_abort(qp);
            error.code()
        }
    }
    // SAFETY: by the verbs contract, `wr_start` left this thread with the lock.
    unsafe {
        match builder(qp).complete(Way::Quick) {
            Ok(occupancy) => post::submit(lock(qp).resume(), occupancy),
            Err(_) => in_full(qp),
        }
    }
}

unsafe extern "C" fn wr_abort(qp: *mut ibv_qp_ex) {
    // SAFETY: by the verbs contract, `wr_start` left this thread with the lock.
    unsafe { lock(qp).resume() }.queue.retract();
}

/// Defines callbacks that the verbs contract allows only inside a batch. Each tries the quick way,
/// and then the full one, whose error dooms the batch.
macro_rules! in_batch {
    ($($name:ident($qp:ident, $builder:ident, $way:pat_param $(, $argument:ident: $type:ty)*)
        => $body:expr;)*) => {$(
        unsafe extern "C" fn $name(qp: *mut ibv_qp_ex $(, $argument: $type)*) {
            #[inline(always)]
            unsafe fn attempt($qp: *mut ibv_qp_ex, $way: Way $(, $argument: $type)*) -> Result<()> {
                // SAFETY: the verbs contract, which also covers the arrays and buffers passed in.
                unsafe {
                    let $builder = &mut **builder($qp);
                    $body
                }
            }
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn in_full(qp: *mut ibv_qp_ex $(, $argument: $type)*) {
                // SAFETY: the verbs contract.
                unsafe {
                    attempt(qp, Way::Full $(, $argument)*).unwrap_or_else(|e| builder(qp).fail(e));
                }
            }
            // SAFETY: the verbs contract.
            unsafe {
                attempt(qp, Way::Quick $(, $argument)*).unwrap_or_else(|_| in_full(qp $(, $argument)*));
            }
        }
    )*};
}

macro_rules! builders {
    ($($name:ident($($argument:ident: $type:ty),*) => $operation:expr;)*) => {
        in_batch! {$(
            $name(qp, builder, way $(, $argument: $type)*) => builder.begin(way, Request {
                wr_id: (*qp).wr_id,
                flags: (*qp).wr_flags,
                srq: 0,
                operation: $operation,
            });
        )*}
    };
}

builders! {
    wr_send() => Operation::send();
    wr_send_imm(imm: u32) => Operation::send_imm(imm);
    wr_send_inv(key: u32) => Operation::send_invalidate(key);
    wr_rdma_write(key: u32, addr: u64) => Operation::write(Remote { addr, key });
    wr_rdma_write_imm(key: u32, addr: u64, imm: u32) =>
        Operation::write_imm(Remote { addr, key }, imm);
    wr_rdma_read(key: u32, addr: u64) => Operation::read(Remote { addr, key });
    wr_atomic_cmp_swp(key: u32, addr: u64, compare: u64, swap: u64) =>
        Operation::compare_swap(Remote { addr, key }, compare, swap);
    wr_atomic_fetch_add(key: u32, addr: u64, add: u64) =>
        Operation::fetch_add(Remote { addr, key }, add);
}

in_batch! {
    unsupported(qp, _builder, _) => Err(Errno::UNSUPPORTED);
    wr_set_xrc_srqn(qp, builder, _, srq: u32) => builder.set_srq(srq);
    wr_set_sge(qp, builder, way, lkey: u32, addr: u64, length: u32) =>
        builder.set_sges(way, &[ibv_sge { addr, length, lkey }]);
    wr_set_sge_list(qp, builder, way, count: usize, sges: *const ibv_sge) =>
        builder.set_sges(way, array(sges, count));
    wr_set_inline_data(qp, builder, way, addr: *mut c_void, length: usize) =>
        builder.set_inline(way, &[InlineBuffer(ibv_data_buf { addr, length })]);
    wr_set_inline_data_list(qp, builder, way, count: usize, buffers: *const ibv_data_buf) =>
        builder.set_inline(way, array(buffers.cast::<InlineBuffer>(), count));
}

/// A piece of inline data. One exists only where the verbs contract covers its bytes.
#[repr(transparent)]
struct InlineBuffer(ibv_data_buf);

impl Piece for InlineBuffer {
    #[inline(always)]
    fn length(&self) -> usize {
        self.0.length
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        // SAFETY: see the type.
        unsafe { array(self.0.addr.cast(), self.0.length) }
    }
}
