//! Where decoded completions go: to a poll's caller, or nowhere.

use crate::context::Context;
use crate::hw::cqe::{self, Cqe, Kind};
use crate::io::cq_ring::Position;
use crate::log::log;
use crate::way::Way;
use rdma_core_sys::*;
use std::mem::MaybeUninit;

pub trait Output {
    fn way(&self) -> Way;
    /// Called at most once for each look at a CQE.
    fn deliver(&mut self, wc: ibv_wc);
    /// Notes that a CQE is finished. Returns the next if there is room for its completion, and it
    /// is a plain success for the same queue as `first`.
    fn next_like(&mut self, kind: Kind, first: &Cqe) -> Option<Cqe>;
}

/// A poll's place in the ring, and the room that its caller has left.
pub struct Poll<'a> {
    pub way: Way,
    pub head: Position<'a>,
    pub out: &'a mut [MaybeUninit<ibv_wc>],
    pub context: &'a Context<'a>,
}

impl Poll<'_> {
    /// The quick way, the CQE at the head if it is a success of this kind with nothing attached.
    #[inline(always)]
    pub fn plain(&self, kind: Kind) -> Option<Cqe> {
        let (mask, trailer) = Cqe::plain(kind);
        (self.way == Way::Quick)
            .then(|| self.head.read_if(mask, trailer))?
            .map(|cqe| cqe.with_trailer(trailer))
    }
}

impl Output for Poll<'_> {
    #[inline(always)]
    fn way(&self) -> Way {
        self.way
    }

    #[inline(always)]
    fn deliver(&mut self, wc: ibv_wc) {
        let Some((slot, rest)) = std::mem::take(&mut self.out).split_first_mut() else { return };
        self.out = rest;
        let wc = slot.write(wc);
        if self.way == Way::Full && wc.status != IBV_WC_SUCCESS {
            explain(self.context, wc);
        }
    }

    #[inline(always)]
    fn next_like(&mut self, kind: Kind, first: &Cqe) -> Option<Cqe> {
        self.head.advance();
        if self.out.is_empty() {
            return None;
        }
        let next = self.plain(kind)?;
        let is_same_srq = kind != Kind::XrcReceive || next.xrc_srq() == first.xrc_srq();
        (next.handle() == first.handle() && is_same_srq).then_some(next)
    }
}

/// Takes the completions of one CQE that is no longer in the ring.
pub struct Single<F> {
    deliver: F,
    pub is_finished: bool,
}

impl<F: FnMut(ibv_wc)> Single<F> {
    pub fn new(deliver: F) -> Self {
        Self { deliver, is_finished: false }
    }
}

impl<F: FnMut(ibv_wc)> Output for Single<F> {
    fn way(&self) -> Way {
        Way::Full
    }

    fn deliver(&mut self, wc: ibv_wc) {
        (self.deliver)(wc);
    }

    fn next_like(&mut self, _: Kind, _: &Cqe) -> Option<Cqe> {
        self.is_finished = true;
        None
    }
}

#[cold]
#[inline(never)]
fn explain(context: &Context, wc: &ibv_wc) {
    let raw = u8::try_from(wc.vendor_err).unwrap_or(u8::MAX);
    let (request, meaning) = match wc.opcode {
        IBV_WC_RECV => ("receive", cqe::receive_error(raw)),
        IBV_WC_SEND => ("send", cqe::send_error(raw)),
        IBV_WC_RDMA_WRITE => ("write", cqe::send_error(raw)),
        IBV_WC_RDMA_READ => ("read", cqe::send_error(raw)),
        _ => ("atomic", cqe::send_error(raw)),
    };
    let ibv_wc { qp_num, wr_id, status, .. } = *wc;
    log!(
        if status == IBV_WC_WR_FLUSH_ERR { Debug } else { Error },
        "{}: QP {qp_num} ({qp_num:#x}): {request} with wr_id {wr_id} ({wr_id:#x}) failed with \
         vendor_err {raw}: {}",
        context.name,
        meaning.text,
    );
}
