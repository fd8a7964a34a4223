//! Polling: what to look at, in which order, and when the fast path gives up.

use super::output::Poll;
use super::table::{QpHandle, Table};
use super::{Cq, Poller, decode, failure};
use crate::hw::cqe::{Cqe, CqeType, Trailer};
use crate::io::cq_ring::Position;
use crate::log::log;
use crate::path::Path;
use crate::sync::attention::Reason;
use crate::telemetry::set;
use rdma_core_sys::ibv_wc;
use std::mem::MaybeUninit;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Glance {
    Nothing,
    /// A CQE waits in the ring.
    Ring,
    /// It must call [`Cq::attend`] first.
    Attention,
}

impl Cq<'_> {
    /// What a poll has to do, as far as one can tell without the lock.
    #[inline(always)]
    pub fn glance(&self) -> Glance {
        // In this order: a purge raises its reason before it moves the head.
        match (self.cursor.is_empty(), self.attention.is_needed()) {
            (true, false) => Glance::Nothing,
            (false, false) => Glance::Ring,
            (_, true) => Glance::Attention,
        }
    }

    /// Does what a poll owes before it takes the lock, and says whether it still has to.
    #[inline]
    pub fn attend(&self) -> bool {
        self.ring_held();
        let has_nothing_else = || {
            !self.attention.is_needed()
                || self.attention.is_only(Reason::Software) && self.software.inbox.is_idle()
        };
        !(self.cursor.is_empty() && has_nothing_else())
    }

    #[inline]
    pub(super) fn ring_held(&self) {
        if self.attention.take(Reason::Held) {
            self.held.flush();
        }
    }

    /// Fills the start of `out` with completions, and returns their count.
    ///
    /// The fast path takes only successes and rings no doorbell. If it meets anything else, it
    /// returns `Err` with its count so far, and [`Self::finish_poll`] must carry on from there.
    #[inline(always)]
    pub fn poll(
        &self,
        path: Path,
        poller: &mut Poller,
        out: &mut [MaybeUninit<ibv_wc>],
    ) -> Result<usize, usize> {
        let room = out.len();
        let mut poll =
            Poll { path, head: self.cursor.head(), out, failure: None, is_single: false };
        if self.attention.is_needed() {
            if path == Path::Fast {
                return Err(0);
            } else if !self.poll_backlog(poller, &mut poll) {
                return Ok(room - poll.out.len());
            }
        }
        let mut is_done = true;
        while !poll.out.is_empty() {
            // A plain success of an SQ or an RQ is recognised in one test, and decoded with no other.
            let table = &poller.table;
            let (cqe, run) = if let Some(cqe) = poll.plain(CqeType::Requester) {
                (cqe, decode::run(table, cqe, &mut poll))
            } else if let Some(cqe) = poll.plain(CqeType::ResponderRq) {
                (cqe, decode::run(table, cqe, &mut poll))
            } else if let Some(cqe) = poll.head.read() {
                (cqe, decode::run(table, cqe, &mut poll))
            } else {
                break;
            };
            if path == Path::Slow {
                self.report_failure(&poller.table, &cqe, &mut poll);
            }
            match (run, path) {
                (Some(()), _) => {}
                (None, Path::Slow) if self.is_new(poller, cqe) => {}
                (None, Path::Slow) => poll.head.advance(),
                (None, Path::Fast) => {
                    is_done = false;
                    break;
                }
            }
        }
        self.move_head(poll.head);
        match path {
            Path::Fast => is_done &= poll.head.index <= poller.ring_after,
            Path::Slow => self.give_back_if_due(poller),
        }
        let count = room - poll.out.len();
        if is_done { Ok(count) } else { Err(count) }
    }

    /// Whether the next CQE is a plain success of this type, as far as one can tell without the lock.
    #[inline(always)]
    pub fn next_is(&self, cqe_type: CqeType) -> bool {
        self.cursor.next_has(Trailer::MEANING, Trailer::plain_success(cqe_type))
    }

    /// As a fast [`Self::poll`], but only for one CQE that is a plain success of this type, which
    /// takes far less code.
    #[inline(always)]
    pub fn poll_one(
        &self,
        cqe_type: CqeType,
        poller: &mut Poller,
        out: &mut [MaybeUninit<ibv_wc>],
    ) -> Result<usize, usize> {
        let room = out.len();
        let mut poll = Poll {
            path: Path::Fast,
            head: self.cursor.head(),
            out,
            failure: None,
            is_single: true,
        };
        let cqe = poll.plain(cqe_type).filter(|_| !self.attention.is_needed()).ok_or(0_usize)?;
        decode::run(&poller.table, cqe, &mut poll).ok_or(0_usize)?;
        self.move_head(poll.head);
        let count = room - poll.out.len();
        let is_done = poll.out.is_empty() || poll.head.read().is_none();
        if is_done && poll.head.index <= poller.ring_after { Ok(count) } else { Err(count) }
    }

    /// Carries on from a fast poll that has filled `count` of `out`.
    #[cold]
    #[inline(never)]
    pub fn finish_poll(
        &self,
        poller: &mut Poller,
        out: &mut [MaybeUninit<ibv_wc>],
        count: usize,
    ) -> usize {
        self.ring_held();
        let poll =
            if self.attention.has(Reason::Software) { Self::poll_both } else { Self::poll_ring };
        count + poll(self, poller, &mut out[count..])
    }

    #[inline(never)]
    pub(super) fn poll_ring(&self, poller: &mut Poller, out: &mut [MaybeUninit<ibv_wc>]) -> usize {
        if self.cursor.is_empty() && self.attention.is_only(Reason::Software) {
            return 0;
        }
        let (Ok(count) | Err(count)) = self.poll(Path::Slow, poller, out);
        count
    }

    /// Whether a CQE that completed nothing may be a new queue's, and so is worth another try.
    #[cold]
    #[inline(never)]
    fn is_new(&self, poller: &mut Poller, cqe: Cqe) -> bool {
        let is_new = self.changes.lock().is_ok_and(|mut changes| changes.admit(&mut poller.table));
        if !is_new {
            self.report_stray(cqe);
        }
        is_new
    }

    #[inline(always)]
    pub(super) fn move_head(&self, position: Position) {
        self.cursor.move_to(position);
        set(&self.consumed, position.index);
    }

    /// Reports the completion that `cqe` has just given, if that has failed.
    #[inline(always)]
    pub(super) fn report_failure(&self, table: &Table, cqe: &Cqe, poll: &mut Poll) {
        if let Some(wc) = poll.failure.take() {
            let record = table.find(cqe).and_then(|entry| entry.record());
            record.inspect(|record| failure::report(self.context.name, record, &wc));
        }
    }

    pub(super) fn report_stray(&self, cqe: Cqe) {
        let name = self.context.name;
        if cqe.qp_handle != QpHandle::NONE.0 {
            log!(Warn, "{name}: ignored a CQE for no outstanding request: {cqe:x?}");
        }
    }
}
