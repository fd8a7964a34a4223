//! What a QP's send and receive queues share: a ring, a ledger and a doorbell.

use super::sizing::Size;
use crate::error::{Errno, Result};
use crate::hw::send::Control;
use crate::hw::{Element, doorbell};
use crate::io::doorbell::Doorbell;
use crate::io::memory::{Purpose, Source};
use crate::io::work_ring::WorkRing;
use crate::sync::ledger::{self, Cursor, Poster, Record, Retirer};
use crate::way::Way;

/// What the ledger keeps of a request beside its `wr_id`. A receive's control has only a size.
#[derive(Debug, Clone, Copy, Default)]
pub struct Details(pub u64);

#[expect(clippy::cast_possible_truncation, reason = "two fields in one word")]
impl Details {
    #[inline(always)]
    pub fn new(length: u32, control: Control) -> Self {
        Self(u64::from(length) << 32 | u64::from(control.0))
    }

    #[inline(always)]
    pub fn length(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn control(self) -> Control {
        Control(self.0 as u32)
    }
}

/// A queue's memory, before the kernel has given it a doorbell.
pub struct Storage {
    pub ring: WorkRing,
    pub size: Size,
    ledger: Poster,
}

impl Storage {
    pub fn new(size: Size, memory: &Source, purpose: Purpose) -> Result<(Self, Retirer)> {
        let ring = WorkRing::new(memory.buffer(size.elements * size_of::<Element>(), purpose)?);
        let size = Size { elements: ring.elements(), ..size };
        let (ledger, retirer) = ledger::new(size.depth, size.elements).ok_or(Errno::NO_MEMORY)?;
        Ok((Self { ring, size, ledger }, retirer))
    }
}

/// How many requests are outstanding with the one that has just been added.
pub type Occupancy = usize;

#[repr(C)]
pub struct WorkQueue<'a> {
    /// The end of the requests, some of which may not be committed yet.
    tail: Cursor,
    pub icid: u16,
    ledger: Poster,
    pub doorbell: Doorbell<'a, u32>,
    pub ring: WorkRing,
}

impl<'a> WorkQueue<'a> {
    pub fn new(storage: Storage, doorbell: Doorbell<'a, u32>, icid: u16) -> Self {
        let Storage { ring, ledger, .. } = storage;
        let mut queue = Self { tail: Cursor::default(), icid, ledger, doorbell, ring };
        queue.rewind();
        queue
    }

    /// Adds a request of `size` elements, where the adapter does not look yet.
    #[inline(always)]
    pub fn append(
        &mut self,
        way: Way,
        size: usize,
        record: impl FnOnce() -> Record,
        encode: impl FnOnce(&mut [Element]),
    ) -> Result<Occupancy> {
        let place = self.ring.place(way, size)?;
        let (start, end) = (self.tail, self.tail.after(size));
        let occupancy = self.ledger.occupancy(end).ok_or(Errno::NO_MEMORY)?;
        self.tail = end;
        self.ledger.record(start, record());
        place.write(encode);
        Ok(occupancy)
    }

    /// Makes the added requests outstanding, and returns the doorbell that announces them.
    #[inline(always)]
    pub fn commit(&self) -> u32 {
        self.ledger.publish(self.tail);
        self.announcement()
    }

    #[inline(always)]
    pub fn announcement(&self) -> u32 {
        doorbell::producer(self.icid, self.tail.requests())
    }

    /// Takes back the requests that are not committed, and returns the first one's first element.
    pub fn retract(&mut self) -> Option<Element> {
        // A closed queue has taken nothing, and a reset may be rewinding its ledger.
        self.ring.is_open().then_some(())?;
        let committed = self.ledger.published();
        let elements = std::mem::replace(&mut self.tail, committed).since(committed).elements();
        (elements != 0).then(|| self.ring.retract(elements))
    }

    /// Starts over, as the adapter does on a reset. The kernel replays every record, so this one must
    /// neither announce the old requests nor be all zeros, which is a doorbell for icid 0.
    pub fn rewind(&mut self) {
        self.tail = Cursor::default();
        self.ring.rewind();
        self.doorbell.record(self.announcement());
    }
}
