//! A queue's hold on its slot in a CQ.

use super::Cq;
use super::changes::Fate;
use super::table::{Entry, QpHandle, Source};
use crate::error::Result;
use crate::sync::attention::Reason;
use crate::sync::srq_counts::{SrqConsumer, SrqCounts};
use crate::sync::users::Use;
use std::time::Duration;

/// How long a destroy or a reset waits for a poll to end, before it leaves the purge to the next.
const PATIENCE: Duration = Duration::from_millis(20);

/// A slot in a CQ's table. Dropping it removes the queue's completions as well.
pub struct Attachment<'a> {
    cq: &'a Cq<'a>,
    slot: u16,
    is_filled: bool,
    _cq: Use<'a>,
}

impl<'a> Cq<'a> {
    /// Reserves a slot for a queue that is about to be created.
    pub fn attach(&'a self) -> Result<Attachment<'a>> {
        let slot = self.changes.lock()?.reserve_slot()?;
        Ok(Attachment { cq: self, slot, is_filled: false, _cq: self.users.add() })
    }

    /// This CQ's right to complete an SRQ's receives.
    pub fn srq_consumer(&self, counts: &SrqCounts) -> SrqConsumer {
        counts.consumer(std::ptr::from_ref(self).addr())
    }

    /// Attaches an XRC SRQ, whose CQEs carry its number instead of a handle.
    ///
    /// Fails with EEXIST if the kernel has taken the number from one whose CQEs may still be here.
    pub fn attach_xrc(&'a self, counts: &SrqCounts, srq: u16) -> Result<Attachment<'a>> {
        let mut changes = self.changes.lock()?;
        let slot = changes.reserve_xrc_slot(srq)?;
        changes.add(Entry::new(
            slot,
            Source::XrcSrq(self.srq_consumer(counts), srq),
            QpHandle::NONE,
            0,
        ));
        Ok(Attachment { cq: self, slot, is_filled: true, _cq: self.users.add() })
    }
}

impl Attachment<'_> {
    pub fn slot(&self) -> u16 {
        self.slot
    }

    /// Whether this is a forked child's copy, through which nothing may be changed.
    pub fn is_inherited(&self) -> bool {
        self.cq.cursor.ring.is_inherited()
    }

    /// Starts accepting CQEs that carry `handle`.
    pub fn fill(&mut self, queue: Source, handle: QpHandle, qp_num: u32) -> Result<()> {
        self.cq.changes.lock()?.add(Entry::new(self.slot, queue, handle, qp_num));
        self.is_filled = true;
        Ok(())
    }

    /// From now on no poll that starts delivers a CQE that the adapter has written for this queue.
    /// It must write no more until [`Self::finish_purge`] has succeeded.
    pub fn purge(&self, fate: Fate) -> Result<()> {
        let cq = self.cq;
        let mut changes = cq.changes.lock()?;
        // The lock's holder may have been cancelled, and is then not worth waiting for again.
        let patience = if changes.is_overdue { Duration::ZERO } else { PATIENCE };
        changes.request_purge(self.slot, fate);
        cq.attention.raise(Reason::Purge);
        drop(changes);
        match cq.poller.lock_within(patience) {
            Ok(mut poller) => _ = cq.purge(&mut poller),
            Err(_) => cq.changes.lock()?.is_overdue = true,
        }
        Ok(())
    }

    /// Makes sure that the queue's last purge has been done.
    pub fn finish_purge(&self) -> Result<()> {
        let cq = self.cq;
        let is_pending = cq.attention.has(Reason::Purge) && cq.changes.lock()?.has_purge(self.slot);
        if is_pending { cq.purge(&mut *cq.poller.lock()?) } else { Ok(()) }
    }
}

impl Drop for Attachment<'_> {
    /// If it can't be given back, the slot goes with the CQ.
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        if self.is_filled {
            _ = self.purge(Fate::Remove);
        } else if let Ok(mut changes) = self.cq.changes.lock() {
            changes.release_slot(self.slot);
        }
    }
}
