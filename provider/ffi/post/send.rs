//! Reads an `ibv_send_wr` into a send queue.

use super::{Form, Queue};
use crate::error::{Errno, Result};
use crate::ffi::array;
use crate::ffi::object::body;
use crate::hw::send::{Operation, Remote};
use crate::queue::batch::Builder;
use crate::queue::send::{Piece, Request, SendQueue};
use crate::queue::work::Occupancy;
use crate::sync::lock::{Guard, Lock};
use crate::way::Way;
use rdma_core_sys::*;
use std::ffi::c_int;

/// An SGE of a request with inline data. One exists only where the verbs contract covers its bytes.
#[repr(transparent)]
struct InlineSge(ibv_sge);

impl Piece for InlineSge {
    #[inline(always)]
    fn length(&self) -> usize {
        self.0.length as usize
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
    fn bytes(&self) -> &[u8] {
        // SAFETY: see the type.
        unsafe { array(std::ptr::with_exposed_provenance(self.0.addr as usize), self.length()) }
    }
}

/// Has `add` compiled for each opcode.
///
/// # Safety
/// The verbs contract holds for `wr`.
#[inline(always)]
unsafe fn by_opcode<R>(wr: &ibv_send_wr, add: impl FnOnce(Operation) -> Result<R>) -> Result<R> {
    // SAFETY: the caller's promise. Each union is read as the opcode says.
    unsafe {
        let (tag, rdma, atomic) = (&wr.__bindgen_anon_1, &wr.wr.rdma, &wr.wr.atomic);
        let remote = || Remote { addr: rdma.remote_addr, key: rdma.rkey };
        let target = || Remote { addr: atomic.remote_addr, key: atomic.rkey };
        match wr.opcode {
            IBV_WR_RDMA_WRITE => add(Operation::write(remote())),
            IBV_WR_RDMA_WRITE_WITH_IMM => add(Operation::write_imm(remote(), tag.imm_data)),
            IBV_WR_SEND => add(Operation::send()),
            IBV_WR_SEND_WITH_IMM => add(Operation::send_imm(tag.imm_data)),
            IBV_WR_SEND_WITH_INV => add(Operation::send_invalidate(tag.invalidate_rkey)),
            IBV_WR_RDMA_READ => add(Operation::read(remote())),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                add(Operation::compare_swap(target(), atomic.compare_add, atomic.swap))
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD => add(Operation::fetch_add(target(), atomic.compare_add)),
            _ => Err(Errno::INVALID),
        }
    }
}

impl Queue for Builder<'static> {
    type Owner = ibv_qp;
    type Wr = ibv_send_wr;
    type Added = Occupancy;

    #[inline(always)]
    unsafe fn of(qp: *mut ibv_qp) -> Option<&'static Lock<Self>> {
        // SAFETY: the caller's promise.
        unsafe { body(qp) }.send.0.as_ref()
    }

    #[inline(always)]
    fn inspect(wr: &ibv_send_wr) -> (Form, *mut ibv_send_wr) {
        let inline = wr.send_flags & IBV_SEND_INLINE != 0;
        (Form { count: wr.num_sge, inline, is_fixed: false }, wr.next)
    }

    #[inline(always)]
    unsafe fn add(&mut self, way: Way, wr: &ibv_send_wr, form: Form) -> Result<Occupancy> {
        let queue = &mut self.queue;
        // SAFETY: the caller's promise.
        unsafe {
            if form.is_fixed {
                return by_opcode(
                    wr,
                    #[inline(always)]
                    |operation| add(queue, way, wr, form, operation),
                );
            }
            // An atomic has one SGE, so the quick way need not be ready for one here.
            let operation = by_opcode(wr, Ok)?;
            Errno::INVALID.unless(way == Way::Full || !operation.opcode().is_atomic())?;
            add(queue, way, wr, form, operation)
        }
    }

    #[inline(always)]
    fn submit(guard: Guard<Self>, occupancy: Occupancy) {
        submit(guard, occupancy);
    }
}

/// # Safety
/// The verbs contract holds for `wr`, which has this form and this operation.
#[inline(always)]
unsafe fn add(
    queue: &mut SendQueue,
    way: Way,
    wr: &ibv_send_wr,
    form: Form,
    operation: Operation,
) -> Result<Occupancy> {
    let count = form.count()?;
    // SAFETY: the caller's promise. The SRQ's number is there on XRC.
    unsafe {
        let srq = if queue.options.xrc { wr.qp_type.xrc.remote_srqn } else { 0 };
        let request = Request { wr_id: wr.wr_id, flags: wr.send_flags, srq, operation };
        // A request that sends no data has none to put inline, and the flag is ignored.
        if form.inline && (way == Way::Quick || operation.opcode().can_inline()) {
            queue.add_inline(way, &request, array(wr.sg_list.cast::<InlineSge>(), count))
        } else {
            queue.add(way, &request, array(wr.sg_list, count))
        }
    }
}

/// Submits what has been added to a send queue, if anything, and unlocks it. Returns the verb's 0.
#[inline(always)]
pub fn submit(guard: Guard<Builder<'static>>, occupancy: Occupancy) -> c_int {
    #[inline(never)]
    fn alone(mut guard: Guard<Builder>) {
        guard.queue.submit_alone();
    }
    match occupancy {
        2.. => guard.queue.submit(),
        1 => alone(guard),
        0 => {}
    }
    0
}
