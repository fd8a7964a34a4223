//! `ibv_post_send`, `ibv_post_recv` and `ibv_post_srq_recv`: linked lists into queues.

use super::object::body;
use super::{array, code};
use crate::error::{Errno, Result};
use crate::hw::send::{Operation, Remote};
use crate::queue::send::{Piece, Request, SendQueue, SendTail};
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

/// Offers each request of a list to `add`, until one is refused.
///
/// # Safety
/// The verbs contract holds for the list and for `bad`.
#[inline(always)]
unsafe fn each<W>(
    mut wr: *mut W,
    bad: *mut *mut W,
    next: impl Fn(&W) -> *mut W,
    mut add: impl FnMut(&W) -> Result<()>,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        while let Some(request) = wr.as_ref() {
            if let Err(error) = add(request) {
                bad.write(wr);
                return error.code();
            }
            wr = next(request);
        }
    }
    0
}

/// # Safety
/// `start` leads to `count` elements, if that is positive.
#[inline(always)]
unsafe fn sges<'a, T>(start: *mut ibv_sge, count: c_int) -> Result<&'a [T]> {
    let count = usize::try_from(count).map_err(|_| Errno::INVALID)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { array(start.cast(), count) })
}

/// # Safety
/// The verbs contract holds for `wr`.
#[inline(always)]
unsafe fn add_send(queue: &mut SendQueue, tail: &mut SendTail, wr: &ibv_send_wr) -> Result<()> {
    // SAFETY: the caller's promise. Each union is read as the opcode and the QP's type say.
    unsafe {
        let (tag, rdma, atomic) = (&wr.__bindgen_anon_1, &wr.wr.rdma, &wr.wr.atomic);
        let remote = || Remote { addr: rdma.remote_addr, key: rdma.rkey };
        let target = || Remote { addr: atomic.remote_addr, key: atomic.rkey };
        let operation = match wr.opcode {
            IBV_WR_RDMA_WRITE => Operation::write(remote()),
            IBV_WR_RDMA_WRITE_WITH_IMM => Operation::write_imm(remote(), tag.imm_data),
            IBV_WR_SEND => Operation::send(),
            IBV_WR_SEND_WITH_IMM => Operation::send_imm(tag.imm_data),
            IBV_WR_SEND_WITH_INV => Operation::send_invalidate(tag.invalidate_rkey),
            IBV_WR_RDMA_READ => Operation::read(remote()),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                Operation::compare_swap(target(), atomic.compare_add, atomic.swap)
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD => Operation::fetch_add(target(), atomic.compare_add),
            _ => return Err(Errno::INVALID),
        };
        let srq = if queue.options.xrc { wr.qp_type.xrc.remote_srqn } else { 0 };
        let request = Request { wr_id: wr.wr_id, flags: wr.send_flags, srq, operation };
        if wr.send_flags & IBV_SEND_INLINE != 0 && operation.opcode().can_inline() {
            queue.add_inline(tail, &request, sges::<InlineSge>(wr.sg_list, wr.num_sge)?)
        } else {
            queue.add(tail, &request, sges(wr.sg_list, wr.num_sge)?)
        }
    }
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        let Some(builder) = &body(qp).send.0 else { return refuse(wr, bad) };
        let queue = &mut builder.lock().queue;
        let mut tail = queue.tail();
        let code = each(wr, bad, |wr| wr.next, |wr| add_send(queue, &mut tail, wr));
        queue.submit(tail);
        code
    }
}

pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        let Some(queue) = &body(qp).receive.0 else { return refuse(wr, bad) };
        let mut queue = queue.lock();
        let mut tail = queue.work.tail;
        let add = |wr: &ibv_recv_wr| queue.add(&mut tail, wr.wr_id, sges(wr.sg_list, wr.num_sge)?);
        let code = each(wr, bad, |wr| wr.next, add);
        queue.submit(tail);
        code
    }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        let mut queue = body(srq).queue.lock();
        let mut tail = queue.tail;
        let add = |wr: &ibv_recv_wr| queue.add(&mut tail, wr.wr_id, sges(wr.sg_list, wr.num_sge)?);
        let code = each(wr, bad, |wr| wr.next, add);
        queue.submit(tail);
        code
    }
}

/// Refuses a list for a queue that the QP does not have.
///
/// # Safety
/// The verbs contract holds for `bad`.
#[cold]
unsafe fn refuse<W>(wr: *mut W, bad: *mut *mut W) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { bad.write(wr) };
    code(Err(Errno::INVALID))
}
