//! `ibv_post_send` and `ibv_post_recv` on a UD QP.

use crate::error::{Errno, Result};
use crate::ffi::object::Live;
use crate::ffi::post::InlineSge;
use crate::ffi::verb::array;
use crate::queue::sq::Piece;
use crate::ud::{self, Sender, Target};
use rdma_core_sys::*;

/// A request that was refused, and why. Those before it have been posted.
pub type Refusal<'a, Wr> = (&'a Wr, Errno);

/// # Safety
/// `ah` is null or live.
pub(super) unsafe fn set_target(
    sender: &mut Sender,
    ah: *mut ibv_ah,
    qp_num: u32,
    qkey: u32,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (route, _) = unsafe { Live::new(ah) }?.body();
    sender.set_target(Target { route, qp_num, qkey })
}

pub(super) fn set_inline(sender: &mut Sender, pieces: &[impl Piece]) -> Result<()> {
    let length = pieces.iter().fold(0usize, |sum, piece| sum.saturating_add(piece.length()));
    sender.set_inline(length, pieces.iter().map(Piece::bytes))
}

/// # Safety
/// The request is whole, with its SGEs and any inline data, and its address handle is null or live.
unsafe fn add(sender: &mut Sender, wr: &ibv_send_wr) -> Result<()> {
    // SAFETY: each member of these unions is plain numbers and pointers.
    let (imm, to) = unsafe { (wr.__bindgen_anon_1.imm_data, wr.wr.ud) };
    Errno::INVALID.unless(matches!(wr.opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM))?;
    sender.add(wr.wr_id, wr.send_flags, (wr.opcode == IBV_WR_SEND_WITH_IMM).then_some(imm))?;
    let count = wr.num_sge.try_into().map_err(|_| Errno::INVALID)?;
    Errno::INVALID.unless(count <= sender.max_sges())?;
    // SAFETY: the caller's promise.
    unsafe {
        set_target(sender, to.ah, to.remote_qpn, to.remote_qkey)?;
        match wr.send_flags & IBV_SEND_INLINE {
            0 => sender.set_sges(array(wr.sg_list, count)),
            _ => set_inline(sender, array(wr.sg_list.cast::<InlineSge>(), count)),
        }
    }
}

/// # Safety
/// Each request of the list is as [`add`] needs it.
pub unsafe fn send<'a>(
    qp: &ud::Qp,
    first: &'a ibv_send_wr,
) -> Result<(), Refusal<'a, ibv_send_wr>> {
    let mut sender = qp.sender.lock().map_err(|error| (first, error))?;
    sender.start();
    // SAFETY: a link is null, or leads to the list's next request.
    let list = std::iter::successors(Some(first), |wr| unsafe { wr.next.as_ref() });
    let added = list.enumerate().try_for_each(|(index, wr)| {
        // SAFETY: the caller's promise.
        unsafe { add(&mut sender, wr) }
            .inspect_err(|_| sender.retract_to(index))
            .map_err(|error| (wr, error))
    });
    sender.submit().map_err(|error| (first, error)).and(added)
}

/// # Safety
/// Each request of the list is whole, with its SGEs.
pub unsafe fn receive<'a>(
    qp: &ud::Qp,
    first: &'a ibv_recv_wr,
) -> Result<(), Refusal<'a, ibv_recv_wr>> {
    let mut current = first;
    let posted = qp.post_receives(|post| {
        // SAFETY: a link is null, or leads to the list's next request.
        std::iter::successors(Some(first), |wr| unsafe { wr.next.as_ref() }).try_for_each(|wr| {
            current = wr;
            let count =
                u32::try_from(wr.num_sge).ok().filter(|&count| count <= qp.cap.max_recv_sge);
            // SAFETY: the caller's promise.
            post(wr.wr_id, unsafe { array(wr.sg_list, count.ok_or(Errno::INVALID)? as usize) })
        })
    });
    posted.map_err(|error| (current, error))
}
