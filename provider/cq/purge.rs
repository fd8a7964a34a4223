//! Removes the CQEs of queues that have been destroyed or reset.
//!
//! The ring is never written to: firmware stores CQEs in 64-byte pieces, and may write over an
//! entry that we had changed. Instead all that waits is read out of it. The other queues' CQEs go
//! to the backlog, and the entries are given back.

use super::output::{Output, Poll, Single};
use super::table::{Entry, Table};
use super::{Cq, Poller, decode};
use crate::error::Result;
use crate::hw::cqe::Cqe;
use crate::sync::attention::Reason;
use crate::telemetry::set;

impl Cq<'_> {
    /// Does the purges that have been asked for. If memory runs out, they stay to be done.
    pub(super) fn purge(&self, poller: &mut Poller) -> Result<()> {
        if !self.attention.has(Reason::Purge) {
            return Ok(());
        }
        let mut changes = self.changes.lock()?;
        changes.admit(&mut poller.table);
        for slot in changes.purged_slots() {
            poller.table.entry(slot).is_purging = true;
            while let Some(cqe) = poller.backlog.pop_from(&mut poller.table, slot) {
                discard(&poller.table, cqe);
            }
        }
        poller.backlog.shrink(&mut poller.table);
        let emptied = self.empty_ring(poller);
        self.give_back_if_due(poller);
        emptied?;
        changes.finish_purges(&mut poller.table);
        self.attention.take(Reason::Purge);
        Ok(())
    }

    /// No entry is given back meanwhile, so the adapter can add no more than the ring holds.
    fn empty_ring(&self, poller: &mut Poller) -> Result<()> {
        let (mut position, mut result) = (self.cursor.head(), Ok(()));
        while let Some(cqe) = position.read() {
            match poller.table.find(&cqe) {
                Some(entry) if entry.is_purging => discard(&poller.table, cqe),
                Some(&Entry { slot, .. }) => {
                    result = poller.backlog.push(&mut poller.table, slot, cqe);
                }
                None => self.report_stray(cqe),
            }
            if result.is_err() {
                break;
            }
            position.advance();
        }
        // Before the head moves, or a poll on another thread would find both empty.
        self.note_backlog(poller);
        self.move_head(position);
        result
    }

    /// Delivers what is older than the ring's head, and says whether the ring may now be read.
    pub(super) fn poll_backlog<'a>(&'a self, poller: &mut Poller, poll: &mut Poll<'a>) -> bool {
        loop {
            let is_purged = self.purge(poller).is_ok();
            let had_backlog = poller.backlog.oldest().is_some();
            while let Some(cqe) = poller.backlog.oldest().filter(|_| !poll.out.is_empty()) {
                let mut out = Single::new(|wc| poll.deliver(wc));
                if decode::run(&poller.table, cqe, &mut out).is_none() || out.is_finished {
                    poller.backlog.pop(&mut poller.table);
                }
                self.report_failure(&poller.table, &cqe, poll);
            }
            poller.backlog.shrink(&mut poller.table);
            self.note_backlog(poller);
            // A purge that lacked memory gets further now that the backlog has room again.
            if is_purged || !had_backlog || poll.out.is_empty() {
                poll.head = self.cursor.head();
                return is_purged;
            }
        }
    }

    fn note_backlog(&self, poller: &Poller) {
        set(&self.record.cq.backlog, poller.backlog.len() as u64);
        match poller.backlog.oldest() {
            Some(_) => self.attention.raise(Reason::Backlog),
            None => _ = self.attention.take(Reason::Backlog),
        }
    }
}

/// Retires a CQE's requests, which gives back what they held, and tells nobody.
fn discard(table: &Table, cqe: Cqe) {
    let mut out = Single::new(drop);
    while !out.is_finished && decode::run(table, cqe, &mut out).is_some() {}
}
