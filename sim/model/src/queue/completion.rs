//! A completion queue.

use crate::dma::{Dma, Lane};
use crate::format::{ARM_NEXT, ARM_SOLICITED, Doorbell, cqe};
use crate::log::Log;
use crate::violation::require;
use crate::{
    AsyncKind, CqId, CqParams, Event, Host, Object, Region, TraceEvent, UserId, Violation,
};

/// The aggregation commands that providers use for a consumer index: set it, or raise it.
const COMMANDS: [u8; 2] = [1, 3];

/// The CQ has no room, and takes nothing any more.
pub struct Overflow;

pub struct Cq {
    pub id: CqId,
    pub user: UserId,
    pub handle: u64,
    pub ring: Region,
    pub capacity: u32,
    pub producer: u32,
    pub consumer: u32,
    pub arm_flags: u8,
    pub overflowed: bool,
    /// The count of completion events raised.
    pub notifications: u16,
    slot: u32,
    toggle: u8,
    /// The latest entry, and the lane that it went by.
    latest: ([u8; cqe::SIZE], Lane),
    /// The producer index after the latest solicited or failed entry, until that is consumed.
    solicited: Option<u32>,
}

impl Cq {
    pub fn new(id: CqId, params: CqParams) -> Self {
        Self {
            id,
            user: params.user,
            handle: params.handle,
            ring: params.ring,
            capacity: params.capacity,
            producer: 0,
            consumer: 0,
            arm_flags: 0,
            overflowed: false,
            notifications: 0,
            slot: 0,
            toggle: 1,
            latest: ([0; cqe::SIZE], Lane::Early),
            solicited: None,
        }
    }

    /// Writes the next entry.
    pub fn post(
        &mut self,
        host: &mut dyn Host,
        dma: &mut Dma,
        log: &mut Log,
        lane: Lane,
        mut bytes: [u8; cqe::SIZE],
        solicited: bool,
    ) -> Result<(), Overflow> {
        if self.unconsumed() >= self.capacity {
            self.overflow(log);
        }
        if self.overflowed {
            return Err(Overflow);
        }
        bytes[cqe::FLAGS] = bytes[cqe::FLAGS] & !1 | self.toggle;
        self.write_chunk(host, dma, lane, bytes);

        let failed = bytes[cqe::STATUS] != 0;
        log.counters.cqes += 1;
        log.counters.error_cqes += u64::from(failed);
        log.trace(|| TraceEvent::Cqe { cq: self.id, index: self.producer, bytes });
        self.producer = self.producer.wrapping_add(1);
        self.slot += 1;
        if self.slot > self.capacity {
            (self.slot, self.toggle) = (0, self.toggle ^ 1);
        }
        if solicited || failed {
            self.solicited = Some(self.producer);
        }
        self.notify(log);
        Ok(())
    }

    /// Firmware writes the ring in chunks of two entries, and the toggle bit comes last here.
    ///
    /// Marvell's driver says that the first of a chunk clobbers the second. Nothing says whether
    /// the second writes the first again, so the model does: that is the worse reading, and a
    /// provider that is right under it never stores to the ring, and is right under the other too.
    fn write_chunk(
        &mut self,
        host: &mut dyn Host,
        dma: &mut Dma,
        lane: Lane,
        entry: [u8; cqe::SIZE],
    ) {
        let not_yet = |mut entry: [u8; cqe::SIZE]| {
            entry[cqe::FLAGS] = entry[cqe::FLAGS] & !1 | (self.toggle ^ 1);
            entry
        };
        let (chunk, lane) = match self.latest {
            _ if self.slot % 2 == 0 => ([not_yet(entry), not_yet([0xa5; cqe::SIZE])], lane),
            // The chunk's two writes must not overtake each other.
            (first, Lane::Late) => ([first, not_yet(entry)], Lane::Late),
            (first, Lane::Early) => ([first, not_yet(entry)], lane),
        };
        let offset = |slot: u32| u64::from(slot) * cqe::SIZE as u64;
        dma.put(host, lane, &self.ring, offset(self.slot & !1), chunk.as_flattened());
        let flags = offset(self.slot) + cqe::FLAGS as u64;
        dma.put(host, lane, &self.ring, flags, &[entry[cqe::FLAGS]]);
        self.latest = (entry, lane);
    }

    /// Breaks the CQ for good.
    pub fn overflow(&mut self, log: &mut Log) {
        if !std::mem::replace(&mut self.overflowed, true) {
            log.counters.cq_overflows += 1;
            log.raise(AsyncKind::CqOverflow, Object::Cq(self.id), self.handle);
        }
    }

    /// Whether `doorbell` is older than one already heard.
    pub fn is_behind(&self, doorbell: Doorbell) -> bool {
        doorbell.consumer().wrapping_sub(self.consumer) > u32::MAX / 2
    }

    /// Takes a consumer index, and arms if the flags say so. No doorbell disarms.
    pub fn ring(&mut self, log: &mut Log, doorbell: Doorbell) -> Result<(), Violation> {
        let (flags, params, consumer) =
            (doorbell.agg_flags(), doorbell.params(), doorbell.consumer());
        let sound = flags & !(ARM_NEXT | ARM_SOLICITED) == 0 && COMMANDS.contains(&params);
        require!(sound, DoorbellFormat, "flags {flags:#x} and parameters {params:#x}");
        let (before, producer) = (self.consumer, self.producer);
        let in_range = consumer.wrapping_sub(before) <= self.unconsumed();
        require!(in_range, ConsumerIndex, "{consumer} is outside {before} to {producer}");
        self.consumer = consumer;
        self.solicited = self.solicited.filter(|&at| producer.wrapping_sub(at) < self.unconsumed());
        self.arm_flags |= flags;
        self.notify(log);
        Ok(())
    }

    fn unconsumed(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer)
    }

    /// Fires if the CQ is armed for an entry that has not been consumed.
    fn notify(&mut self, log: &mut Log) {
        let any = self.arm_flags & ARM_NEXT != 0 && self.unconsumed() > 0;
        if any || (self.arm_flags & ARM_SOLICITED != 0 && self.solicited.is_some()) {
            self.arm_flags = 0;
            self.notifications = self.notifications.wrapping_add(1);
            log.counters.cq_events += 1;
            log.events.push(Event::Completion { cq: self.id, handle: self.handle });
        }
    }
}
