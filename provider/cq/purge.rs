//! Removes one queue's CQEs from a CQ, in time proportional to their number.
//!
//! Scanning the ring for each queue would make tearing down many QPs on one CQ quadratic. Instead
//! each waiting CQE is linked, once, to the one before it from the same queue. A queue's CQEs
//! become tombstones, and the ring is compacted only when enough of those have gathered.

use super::output::Discard;
use super::table::Handle;
use super::{Cq, Reader, decode};
use crate::hw::cqe::Cqe;

const TOMBSTONE: Cqe = Cqe([0, Handle::NONE.0, 0, 0]);

pub fn is_tombstone(cqe: &Cqe) -> bool {
    cqe.handle() == TOMBSTONE.handle()
}

/// What purges know about the CQEs that are waiting.
#[derive(Default)]
pub struct Backlog {
    /// The ring index before which every waiting CQE is linked.
    linked: u64,
    /// At least as many as there are: a poll passes over tombstones without counting.
    tombstones: u64,
}

impl Cq<'_> {
    /// The adapter has stopped writing CQEs for the queue in `slot`.
    pub(super) fn purge(&self, reader: &mut Reader, slot: u16) {
        let head = self.ring.head().index;
        self.link_new(reader);
        let newest = std::mem::take(&mut reader.table.entry(slot).after_newest).checked_sub(1);

        // Walk back to the oldest, turning each link round.
        let (mut next, mut oldest, mut forward) = (newest, None, 0);
        while let Some(index) = next.filter(|&index| index >= head) {
            let Some(back) = self.replace(index, |cqe| cqe.with_spare(forward)) else { break };
            (oldest, forward) = (Some(index), back);
            next = index.checked_sub(back.into()).filter(|_| back != 0);
        }
        // Retire their requests in order, which gives back what they held.
        while let Some(index) = oldest {
            let forward = self.replace(index, |cqe| {
                let mut out = Discard::default();
                while !out.is_finished && decode::run(&reader.table, cqe, &mut out).is_some() {}
                TOMBSTONE
            });
            reader.backlog.tombstones += 1;
            oldest = forward.filter(|&step| step != 0).map(|step| index + u64::from(step));
        }

        let Backlog { linked, tombstones } = reader.backlog;
        if tombstones > self.size.allowance().min((linked - head) / 2) {
            self.compact(reader);
        }
    }

    /// Changes the CQE at `index`, and returns the link that it had.
    fn replace(&self, index: u64, change: impl FnOnce(Cqe) -> Cqe) -> Option<u32> {
        let position = self.ring.at(index);
        let cqe = position.read()?;
        position.overwrite(change(cqe));
        Some(cqe.spare())
    }

    /// Gives each new CQE the distance back to its queue's previous one, or 0.
    fn link_new(&self, reader: &mut Reader) {
        let head = self.ring.head().index;
        let mut position = self.ring.at(reader.backlog.linked.max(head));
        while let Some(cqe) = position.read() {
            let find = |reader: &Reader| reader.table.find(&cqe).map(|(slot, _)| slot);
            if let Some(slot) = find(reader).or_else(|| self.admit(reader).then(|| find(reader))?) {
                let after_newest = &mut reader.table.entry(slot).after_newest;
                let previous = std::mem::replace(after_newest, position.index + 1).checked_sub(1);
                let back = previous.and_then(|index| u32::try_from(position.index - index).ok());
                position.overwrite(cqe.with_spare(back.unwrap_or(0)));
            } else {
                // It must not come to mean something when a new queue takes the slot.
                position.overwrite(TOMBSTONE);
                reader.backlog.tombstones += 1;
            }
            position.advance();
        }
        reader.backlog.linked = position.index;
    }

    /// Moves the live CQEs up against the newest, in order, and gives back the entries before them.
    fn compact(&self, reader: &mut Reader) {
        let mut head = reader.backlog.linked;
        for index in (self.ring.head().index..head).rev() {
            let Some(cqe) = self.ring.at(index).read() else { continue };
            if let Some((slot, _)) = reader.table.find(&cqe) {
                reader.table.entry(slot).after_newest = 0;
                head -= 1;
                self.ring.at(head).overwrite(cqe);
            }
        }
        self.ring.at(head).make_head();
        reader.backlog = Backlog { linked: head, tombstones: 0 };
        if head > reader.ring_after {
            self.give_back(reader);
        }
    }
}
