//! `ibv_wr_*`: the callbacks in `struct ibv_qp_ex`.

use super::library::library;
use super::object::Live;
use super::post;
use super::verb::array;
use crate::error::{Errno, Result};
use crate::hw::sq::{Operation, Remote};
use crate::log;
use crate::path::Path;
use crate::queue::batch::Builder;
use crate::queue::sq::{Options, Piece, Request};
use crate::sync::lock::{Guard, Lock};
use rdma_core_sys::private::{Generation, VERBS_QP_EX};
use rdma_core_sys::*;
use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, offset_of};

const ATOMICS: u32 = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
const IMM: u32 = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
/// The `send_ops_flags` that the adapter has.
pub const OPERATIONS: u32 = ATOMICS
    | IMM
    | IBV_QP_EX_WITH_RDMA_WRITE
    | IBV_QP_EX_WITH_RDMA_READ
    | IBV_QP_EX_WITH_SEND
    | IBV_QP_EX_WITH_SEND_WITH_INV;

/// Makes a new QP an extended one, if it can do all of `operations`.
///
/// # Safety
/// The application does not have the QP yet.
pub unsafe fn install(qp: Live<ibv_qp>, operations: u64) -> Result<()> {
    let Some(sq) = qp.body().sq() else { return Errno::UNSUPPORTED.unless(operations == 0) };
    let Options { atomics, imm, .. } = sq.lock()?.queue.options;
    let lacking = if atomics { 0 } else { ATOMICS } | if imm { 0 } else { IMM };
    Errno::UNSUPPORTED.unless(operations & u64::from(lacking) == 0)?;

    // SAFETY: the caller's promise. `unsupported` takes only the QP, which every builder is given.
    let public = unsafe { extend(qp, unsupported) }?;
    macro_rules! set {
        ($($callback:ident)*) => { $(public.$callback = Some($callback);)* };
    }
    set! {
        wr_start wr_complete wr_abort wr_send wr_send_imm wr_send_inv wr_rdma_write
        wr_rdma_write_imm wr_rdma_read wr_atomic_cmp_swp wr_atomic_fetch_add wr_set_xrc_srqn
        wr_set_sge wr_set_sge_list wr_set_inline_data wr_set_inline_data_list
    }
    Ok(())
}

/// Has `ibv_qp_to_qp_ex` accept a QP, with `default` for each callback that this libibverbs has.
///
/// # Safety
/// The application does not have the QP yet, and the result is gone before it does.
pub unsafe fn extend(
    qp: Live<ibv_qp>,
    default: unsafe extern "C" fn(*mut ibv_qp_ex),
) -> Result<&'static mut ibv_qp_ex> {
    let (generation, head) = (library()?.generation, qp.head());
    let end = Generation::LATER_BUILDERS_OFFSET + generation.later_builders * size_of::<usize>();
    for offset in (offset_of!(ibv_qp_ex, wr_atomic_cmp_swp)..end).step_by(size_of::<usize>()) {
        // SAFETY: the head has room for any generation's struct, and this one has a callback there.
        unsafe { head.byte_add(offset).cast::<unsafe extern "C" fn(_)>().write(default) };
    }
    // SAFETY: this generation has its mask there.
    unsafe { *head.byte_add(generation.qp_comp_mask_offset()).cast::<u32>() |= VERBS_QP_EX };
    // SAFETY: the caller's promise.
    Ok(unsafe { &mut *qp.cast::<ibv_qp_ex>().raw() })
}

/// # Safety
/// `qp` is live, and [`install`] has given it these callbacks, which it does only with a send queue.
#[inline(always)]
unsafe fn sq(qp: *mut ibv_qp_ex) -> &'static Lock<Builder<'static>> {
    // SAFETY: the caller's promise.
    unsafe { Live::new(qp).unwrap_unchecked().body().sq().unwrap_unchecked() }
}

/// The guard that `ibv_wr_start` took.
///
/// # Safety
/// As for [`sq`], and this thread is inside a batch. Each guard is gone before the next is made.
#[inline(always)]
unsafe fn resume(qp: *mut ibv_qp_ex) -> Guard<'static, Builder<'static>> {
    // SAFETY: the caller's promise.
    unsafe { sq(qp).resume() }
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
        let nested = |_| log::abort("ibv_wr_start was called inside another post to its QP");
        start(lock.lock().unwrap_or_else(nested));
    }
    // SAFETY: the application passes the QP in which it found this callback.
    let lock = unsafe { sq(qp) };
    lock.try_lock().map_or_else(|| wait_and_start(lock), start);
}

unsafe extern "C" fn wr_complete(qp: *mut ibv_qp_ex) -> c_int {
    #[inline(never)]
    extern "C" fn submit(guard: Guard<Builder<'static>>) -> c_int {
        let occupancy = guard.occupancy();
        post::submit(guard, occupancy)
    }
    #[cold]
    #[inline(never)]
    extern "C" fn slowly(mut guard: Guard<Builder<'static>>) -> c_int {
        let Err(error) = guard.complete(Path::Slow) else { return submit(guard) };
        guard.queue.retract();
        error.code()
    }
    // SAFETY: `ibv_wr_complete` ends a batch that this thread has started.
    let mut guard = unsafe { resume(qp) };
    if guard.complete(Path::Fast).is_ok() { submit(guard) } else { slowly(guard) }
}

unsafe extern "C" fn wr_abort(qp: *mut ibv_qp_ex) {
    // SAFETY: `ibv_wr_abort` ends a batch that this thread has started.
    unsafe { resume(qp) }.queue.retract();
}

/// Defines callbacks that an application may call only inside a batch, with arrays and buffers as
/// long as it says. Each tries the fast path, and then the slow one, whose error dooms the batch.
macro_rules! in_batch {
    ($($name:ident($qp:pat_param, $builder:ident, $path:pat_param $(, $argument:ident: $type:ty)*)
        => $body:expr;)*) => {$(
        unsafe extern "C" fn $name(qp: *mut ibv_qp_ex $(, $argument: $type)*) {
            #[inline(always)]
            unsafe fn attempt(qp: *mut ibv_qp_ex, path: Path $(, $argument: $type)*) -> Result<()> {
                // SAFETY: this thread is inside a batch, and the guard goes with this call.
                let mut guard = ManuallyDrop::new(unsafe { resume(qp) });
                let ($qp, $builder, $path) = (qp, &mut **guard, path);
                let result: Result<()> = $body;
                result.inspect_err(|&error| if path == Path::Slow { guard.fail(error) })
            }
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn slowly(qp: *mut ibv_qp_ex $(, $argument: $type)*) {
                // SAFETY: these are the callback's own arguments.
                _ = unsafe { attempt(qp, Path::Slow $(, $argument)*) };
            }
            // SAFETY: these are the callback's own arguments.
            unsafe {
                attempt(qp, Path::Fast $(, $argument)*).unwrap_or_else(|_| slowly(qp $(, $argument)*));
            }
        }
    )*};
}

macro_rules! builders {
    ($($name:ident($($argument:ident: $type:ty),*) => $operation:expr;)*) => {
        in_batch! {$(
            $name(qp, builder, path $(, $argument: $type)*) => {
                // SAFETY: the application has set these for this request, under the queue's lock.
                let (wr_id, flags) = unsafe { ((*qp).wr_id, (*qp).wr_flags) };
                builder.begin(path, Request { wr_id, flags, srq: 0, operation: $operation })
            };
        )*}
    };
}

builders! {
    wr_send() => Operation::send();
    wr_send_imm(imm: u32) => Operation::send_imm(imm);
    wr_send_inv(key: u32) => Operation::send_invalidate(key);
    wr_rdma_write(r_key: u32, remote_va: u64) => Operation::write(Remote { remote_va, r_key });
    wr_rdma_write_imm(r_key: u32, remote_va: u64, imm: u32) =>
        Operation::write_imm(Remote { remote_va, r_key }, imm);
    wr_rdma_read(r_key: u32, remote_va: u64) => Operation::read(Remote { remote_va, r_key });
    wr_atomic_cmp_swp(r_key: u32, remote_va: u64, compare: u64, swap: u64) =>
        Operation::compare_swap(Remote { remote_va, r_key }, compare, swap);
    wr_atomic_fetch_add(r_key: u32, remote_va: u64, add: u64) =>
        Operation::fetch_add(Remote { remote_va, r_key }, add);
}

in_batch! {
    unsupported(_, _builder, _) => Err(Errno::UNSUPPORTED);
    wr_set_xrc_srqn(_, builder, _, srq: u32) => builder.set_srq(srq);
    wr_set_sge(_, builder, path, lkey: u32, addr: u64, length: u32) =>
        builder.set_sges(path, &[ibv_sge { addr, length, lkey }]);
    wr_set_sge_list(_, builder, path, count: usize, sges: *const ibv_sge) =>
        // SAFETY: the application's list has `count` entries.
        builder.set_sges(path, unsafe { array(sges, count) });
    wr_set_inline_data(_, builder, path, addr: *mut c_void, length: usize) =>
        builder.set_inline(path, &[InlineBuffer(ibv_data_buf { addr, length })]);
    wr_set_inline_data_list(_, builder, path, count: usize, buffers: *const ibv_data_buf) =>
        // SAFETY: the application's list has `count` entries, each of which is inline data.
        builder.set_inline(path, unsafe { array(buffers.cast::<InlineBuffer>(), count) });
}

/// A buffer that the application has passed as inline data, during the call that it passed it to.
#[repr(transparent)]
pub struct InlineBuffer(pub ibv_data_buf);

impl Piece for InlineBuffer {
    #[inline(always)]
    fn length(&self) -> usize {
        self.0.length
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        // SAFETY: inline data is readable for the length of the call.
        unsafe { array(self.0.addr.cast(), self.0.length) }
    }
}
