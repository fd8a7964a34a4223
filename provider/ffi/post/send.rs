//! Reads an `ibv_send_wr` into a send queue.

use super::{Form, Target};
use crate::error::{Errno, Result};
use crate::ffi::object::Live;
use crate::ffi::ud;
use crate::ffi::verb::array;
use crate::hw::sq::{Operation, Remote};
use crate::path::Path;
use crate::queue::batch::Builder;
use crate::queue::sq::{Piece, Request, SendQueue};
use crate::queue::work::Occupancy;
use crate::sync::lock::{Guard, Lock};
use rdma_core_sys::*;
use std::ffi::c_int;

/// An SGE of a request with inline data, during the call that posts it.
#[repr(transparent)]
pub struct InlineSge(ibv_sge);

impl Piece for InlineSge {
    #[inline(always)]
    fn length(&self) -> usize {
        self.0.length as usize
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
    fn bytes(&self) -> &[u8] {
        // SAFETY: inline data is readable for the length of the call.
        unsafe { array(std::ptr::with_exposed_provenance(self.0.addr as usize), self.length()) }
    }
}

/// Has `add` compiled for each opcode.
#[inline(always)]
fn by_opcode<R>(wr: &ibv_send_wr, add: impl FnOnce(Operation) -> Result<R>) -> Result<R> {
    // SAFETY: these members are plain numbers, and only those that the opcode names are used.
    let (imm, rdma, atomic) =
        unsafe { (&wr.__bindgen_anon_1.imm_data, &wr.wr.rdma, &wr.wr.atomic) };
    let remote = || Remote { remote_va: rdma.remote_addr, r_key: rdma.rkey };
    let target = || Remote { remote_va: atomic.remote_addr, r_key: atomic.rkey };
    match wr.opcode {
        IBV_WR_RDMA_WRITE => add(Operation::write(remote())),
        IBV_WR_RDMA_WRITE_WITH_IMM => add(Operation::write_imm(remote(), *imm)),
        IBV_WR_SEND => add(Operation::send()),
        IBV_WR_SEND_WITH_IMM => add(Operation::send_imm(*imm)),
        // `invalidate_rkey` is the union's other member.
        IBV_WR_SEND_WITH_INV => add(Operation::send_invalidate(*imm)),
        IBV_WR_RDMA_READ => add(Operation::read(remote())),
        IBV_WR_ATOMIC_CMP_AND_SWP => {
            add(Operation::compare_swap(target(), atomic.compare_add, atomic.swap))
        }
        IBV_WR_ATOMIC_FETCH_AND_ADD => add(Operation::fetch_add(target(), atomic.compare_add)),
        _ => Err(Errno::INVALID),
    }
}

impl Target for Builder<'static> {
    type Owner = ibv_qp;
    type Wr = ibv_send_wr;
    type Added = Occupancy;

    #[inline(always)]
    fn of(qp: Live<ibv_qp>) -> Option<&'static Lock<Self>> {
        qp.body().sq()
    }

    #[inline(never)]
    unsafe fn post_in_software(
        qp: Live<ibv_qp>,
        first: &ibv_send_wr,
    ) -> Result<(), (&ibv_send_wr, Errno)> {
        // SAFETY: the caller's promise.
        unsafe { ud::post::send(qp.body().ud().ok_or((first, Errno::INVALID))?, first) }
    }

    #[inline(always)]
    fn inspect(wr: &ibv_send_wr) -> (Form, *mut ibv_send_wr) {
        let inline = wr.send_flags & IBV_SEND_INLINE != 0;
        (Form { count: wr.num_sge, inline, is_fixed: false }, wr.next)
    }

    #[inline(always)]
    unsafe fn add(&mut self, path: Path, wr: &ibv_send_wr, form: Form) -> Result<Occupancy> {
        let queue = &mut self.queue;
        if form.is_fixed {
            return by_opcode(
                wr,
                #[inline(always)]
                // SAFETY: the caller's promise.
                |operation| unsafe { add(queue, path, wr, form, operation) },
            );
        }
        // An atomic has one SGE, so the fast path need not be ready for one here.
        let operation = by_opcode(wr, Ok)?;
        Errno::INVALID.unless(path == Path::Slow || !operation.opcode().is_atomic())?;
        // SAFETY: the caller's promise.
        unsafe { add(queue, path, wr, form, operation) }
    }

    #[inline(always)]
    fn submit(guard: Guard<Self>, occupancy: Occupancy) {
        submit(guard, occupancy);
    }
}

/// # Safety
/// `wr` has this form and this operation, and its SGEs and any inline data are there.
#[inline(always)]
unsafe fn add(
    queue: &mut SendQueue,
    path: Path,
    wr: &ibv_send_wr,
    form: Form,
    operation: Operation,
) -> Result<Occupancy> {
    let count = form.count()?;
    // SAFETY: the union has only this member, which a request on XRC fills in.
    let srq = if queue.options.xrc { unsafe { wr.qp_type.xrc.remote_srqn } } else { 0 };
    let request = Request { wr_id: wr.wr_id, flags: wr.send_flags, srq, operation };
    // A request that sends no data has none to put inline, and the flag is ignored.
    if form.inline && (path == Path::Fast || operation.opcode().can_inline()) {
        // SAFETY: the list has `count` SGEs, and their bytes are read only if they are inline data.
        queue.add_inline(path, &request, unsafe { array(wr.sg_list.cast::<InlineSge>(), count) })
    } else {
        // SAFETY: the list has `count` SGEs.
        queue.add(path, &request, unsafe { array(wr.sg_list, count) })
    }
}

/// Submits what has been added to a send queue, if anything, and unlocks it. Returns the verb's 0.
#[inline(always)]
pub fn submit(guard: Guard<Builder<'static>>, occupancy: Occupancy) -> c_int {
    // C's ABI says that these never unwind, and so lets the compiler jump to them.
    #[inline(never)]
    extern "C" fn alone(mut guard: Guard<Builder>) -> c_int {
        guard.queue.submit_alone();
        0
    }
    #[inline(never)]
    extern "C" fn coalescing(mut guard: Guard<Builder>) -> c_int {
        guard.queue.submit_coalescing();
        0
    }
    match occupancy {
        _ if guard.queue.is_plain(occupancy) => guard.queue.submit(),
        1 => return alone(guard),
        0 => {}
        _ => return coalescing(guard),
    }
    0
}
