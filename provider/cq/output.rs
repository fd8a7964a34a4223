//! Where decoded completions go: to a poll's caller, or nowhere.

use crate::hw::cqe::{Cqe, CqeType, Trailer};
use crate::io::cq_ring::Position;
use crate::path::Path;
use rdma_core_sys::*;
use std::mem::MaybeUninit;

pub trait Output {
    fn path(&self) -> Path;
    /// Called at most once for each look at a CQE.
    fn deliver(&mut self, wc: ibv_wc);
    /// Notes that a CQE is finished. Returns the next if there is room for its completion, and it
    /// is a plain success for the same queue as `first`.
    fn next_like(&mut self, cqe_type: CqeType, first: &Cqe) -> Option<Cqe>;
}

/// A poll's place in the ring, and the room that its caller has left.
pub struct Poll<'a> {
    pub path: Path,
    pub head: Position<'a>,
    pub out: &'a mut [MaybeUninit<ibv_wc>],
    /// The completion just delivered, if it has failed and is still to be reported.
    pub failure: Option<ibv_wc>,
    /// Whether it stops after one CQE. It is always a constant.
    pub is_single: bool,
}

impl Poll<'_> {
    /// On the fast path, the CQE at the head if it is a plain success of this type.
    #[inline(always)]
    pub fn plain(&self, cqe_type: CqeType) -> Option<Cqe> {
        let trailer = Trailer::plain_success(cqe_type);
        let cqe =
            (self.path == Path::Fast).then(|| self.head.read_if(Trailer::MEANING, trailer))?;
        // With a constant for its trailer, decoding it needs no more tests.
        cqe.map(|cqe| Cqe { trailer, ..cqe })
    }
}

impl Output for Poll<'_> {
    #[inline(always)]
    fn path(&self) -> Path {
        self.path
    }

    #[inline(always)]
    fn deliver(&mut self, wc: ibv_wc) {
        let Some((slot, rest)) = std::mem::take(&mut self.out).split_first_mut() else { return };
        self.out = rest;
        let wc = slot.write(wc);
        if self.path == Path::Slow && wc.status != IBV_WC_SUCCESS {
            self.failure = Some(*wc);
        }
    }

    #[inline(always)]
    fn next_like(&mut self, cqe_type: CqeType, first: &Cqe) -> Option<Cqe> {
        self.head.advance();
        if self.is_single || self.out.is_empty() {
            return None;
        }
        let next = self.plain(cqe_type)?;
        let is_same_srq = cqe_type != CqeType::ResponderXrcSrq
            || next.rq_cons_or_srq_id == first.rq_cons_or_srq_id;
        (next.qp_handle == first.qp_handle && is_same_srq).then_some(next)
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
    fn path(&self) -> Path {
        Path::Slow
    }

    fn deliver(&mut self, wc: ibv_wc) {
        (self.deliver)(wc);
    }

    fn next_like(&mut self, _: CqeType, _: &Cqe) -> Option<Cqe> {
        self.is_finished = true;
        None
    }
}
