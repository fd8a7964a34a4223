//! Doorbell queue overflows, and the kernel's replay of the recovery records.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::POST_RQ_FLAG;
use crate::format::Doorbell;
use crate::timers::Timer;
use crate::violation::require;
use crate::{Fabric, Host, Queue, Region, TraceEvent, Violation, dma, register};

/// How soon the records are replayed again when one did not yet hold a dropped doorbell.
///
/// A provider may store the record just after the doorbell. The kernel's replay comes too late to
/// fall between the two, but the model's can, since it holds the storing thread up.
const RETRY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Recovery {
    /// The doorbell queue has overflowed and has not been recovered.
    pub dropping: bool,
    records: BTreeMap<Queue, Region>,
    /// Each queue's latest doorbell, if that was dropped and no replay has made it good.
    lost: BTreeMap<Queue, u64>,
    /// The queues whose records may still be blank, because the call that creates them may not have
    /// returned. The kernel can replay one in that instant, whatever the provider does.
    new: BTreeSet<Queue>,
    /// The queues rung since their records were last traced.
    untraced: BTreeSet<Queue>,
}

impl Recovery {
    pub fn register(&mut self, queue: Queue, record: Region) {
        self.records.insert(queue, record);
        self.new.insert(queue);
    }

    /// The program has used the queue, so the provider has had the time to fill in its record.
    pub fn expect_icid(&mut self, queue: Queue) {
        self.new.remove(&queue);
    }

    pub fn forget(&mut self, queue: Queue) {
        self.records.remove(&queue);
        self.lost.remove(&queue);
        self.new.remove(&queue);
        self.untraced.remove(&queue);
    }

    /// The queue starts again, so that what it lost no longer matters.
    pub fn restart(&mut self, queue: Queue) {
        self.lost.remove(&queue);
    }

    /// What a replay of the queue's record would store.
    pub fn read(&self, host: &mut dyn Host, queue: Queue) -> Option<u64> {
        let mut record = [0; 8];
        let width = if matches!(queue, Queue::Cq(_)) { 8 } else { 4 };
        dma::read(host, self.records.get(&queue)?, 0, &mut record[..width]).ok()?;
        Some(u64::from_le_bytes(record))
    }
}

impl Fabric {
    /// Drops every doorbell until [`Fabric::recover`].
    pub(crate) fn drop_doorbells(&mut self) {
        self.recovery.dropping = true;
        self.timers.clear(Timer::Recovery);
    }

    /// Notes a doorbell, with the value that its queue's record should now get, and says whether
    /// an overflow loses it.
    pub(super) fn is_dropped(&mut self, queue: Queue, recorded: Option<Doorbell>) -> bool {
        if !self.recovery.dropping && self.dice.strikes(|faults| faults.drop_doorbells) {
            self.recovery.dropping = true;
            self.timers.set(Timer::Recovery, self.now + self.dice.delay());
        }
        let recovery = &mut self.recovery;
        if self.log.keeps_trace() {
            recovery.untraced.insert(queue);
        }
        match recorded {
            Some(doorbell) if recovery.dropping => recovery.lost.insert(queue, doorbell.0),
            Some(_) => recovery.lost.remove(&queue),
            None => None,
        };
        self.log.counters.dropped_doorbells += u64::from(recovery.dropping);
        recovery.dropping
    }

    /// Ends an overflow, and replays every record.
    pub(crate) fn recover(&mut self, host: &mut dyn Host) {
        self.recovery.dropping = false;
        self.log.counters.recoveries += 1;
        let lost = std::mem::take(&mut self.recovery.lost);
        for queue in self.recovery.records.keys().copied().collect::<Vec<_>>() {
            let Some(value) = self.recovery.read(host, queue) else { continue };
            if let Some(&missed) = lost.get(&queue).filter(|&&missed| missed != value) {
                self.recovery.lost.insert(queue, missed);
            }
            if value == 0 && self.recovery.new.contains(&queue) {
                continue;
            }
            self.log.trace(|| TraceEvent::Record { queue, value, replayed: true });
            if let Err(violation) = self.replay(host, queue, Doorbell(value)) {
                self.log.violate(format_args!("{queue} recovery record"), violation);
            }
        }
        if !self.recovery.lost.is_empty() {
            self.timers.set(Timer::Recovery, self.now + RETRY);
        }
    }

    fn replay(
        &mut self,
        host: &mut dyn Host,
        queue: Queue,
        record: Doorbell,
    ) -> Result<(), Violation> {
        let behind = |heard: u16| record.producer().wrapping_sub(heard) > 0x8000;
        let found = match queue {
            Queue::Cq(id) => {
                self.adapters.cq(id).ok().map(|cq| (cq.user, register::CQ, cq.is_behind(record)))
            }
            Queue::Sq(id) => self
                .adapters
                .qp(id)
                .ok()
                .and_then(|qp| Some((qp.user, register::SQ, behind(qp.sq.as_ref()?.producer)))),
            Queue::Rq(id) => {
                let roce = self.adapters.is_roce(id.adapter);
                let register = if roce { register::ROCE_RQ } else { register::IWARP_RQ };
                self.adapters
                    .qp(id)
                    .ok()
                    .and_then(|qp| Some((qp.user, register, behind(qp.rq.as_ref()?.rung))))
            }
            Queue::Srq(_) => None,
        };
        let Some((user, register, stale)) = found else { return Ok(()) };
        // The record goes out as a doorbell, so its own icid decides which queue hears it.
        let is_own = self.find_queue(user, register, record.icid()).is_ok_and(|it| it == queue);
        require!(is_own, RecordIcid, "its replay rings icid {}", record.icid());
        // A blank doorbell has no command for the CQ with icid 0.
        if stale || (record.0 == 0 && register == register::CQ) {
            self.log.counters.stale_records += 1;
        } else {
            self.ring(host, queue, register, record)?;
        }
        match queue {
            Queue::Sq(id) => {
                self.spoil_burst(id);
                if let Some(sq) = self.send_queue(id) {
                    sq.replayed = !stale;
                }
                Ok(())
            }
            // The kernel keeps the second doorbell's record itself.
            Queue::Rq(id) if register == register::IWARP_RQ => {
                self.ring_rq(host, id, register::IWARP_RQ_FLAGS, POST_RQ_FLAG)
            }
            _ => Ok(()),
        }
    }

    /// Adds to the trace the record of each queue that has been rung since the last time.
    pub(crate) fn trace_records(&mut self, host: &mut dyn Host) {
        for queue in std::mem::take(&mut self.recovery.untraced) {
            if let Some(value) = self.recovery.read(host, queue) {
                self.log.trace(|| TraceEvent::Record { queue, value, replayed: false });
            }
        }
    }
}
