//! What a QP's send and receive queues share: a ring, a ledger and a doorbell.

use super::sizing::Size;
use crate::error::{Errno, Result};
use crate::hw::send::Control;
use crate::hw::{Element, doorbell};
use crate::io::doorbell::Doorbell;
use crate::io::ledger::{self, Cursor, Poster, Record, Retirer};
use crate::io::memory::{Purpose, Source};
use crate::io::work_ring::WorkRing;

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

/// The end of a queue. Requests are added to a copy, which is then committed or dropped.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tail {
    pub cursor: Cursor,
    /// The element at which the next descriptor starts.
    pub at: u32,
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

#[repr(C)]
pub struct WorkQueue<'a> {
    /// Whether the QP's state lets the queue take requests.
    pub open: bool,
    pub icid: u16,
    pub tail: Tail,
    pub ledger: Poster,
    pub doorbell: Doorbell<'a, u32>,
    pub ring: WorkRing,
}

impl<'a> WorkQueue<'a> {
    pub fn new(storage: Storage, doorbell: Doorbell<'a, u32>, icid: u16) -> Self {
        let Storage { ring, ledger, .. } = storage;
        Self { open: false, icid, tail: Tail::default(), ledger, doorbell, ring }
    }

    /// Adds a request of `size` elements after `tail`, where the adapter does not look yet.
    #[inline(always)]
    pub fn append(
        &mut self,
        tail: &mut Tail,
        record: Record,
        size: usize,
        encode: impl FnOnce(&mut [Element]),
    ) -> Result<()> {
        let cursor = tail.cursor.after(size);
        Errno::INVALID.unless(self.open)?;
        Errno::NO_MEMORY.unless(self.ledger.has_room(cursor))?;
        self.ledger.record(tail.cursor, record);
        *tail = Tail { cursor, at: self.ring.write(tail.at, size, encode) };
        Ok(())
    }

    /// Makes the requests before `tail` outstanding, and returns the doorbell that announces them.
    #[inline(always)]
    pub fn commit(&mut self, tail: Tail) -> u32 {
        self.tail = tail;
        self.ledger.publish(tail.cursor);
        doorbell::producer(self.icid, tail.cursor.requests())
    }

    /// Starts over, as the adapter does on a reset. A replay must not announce the old requests.
    pub fn rewind(&mut self) {
        self.tail = Tail::default();
        self.doorbell.record(0);
    }
}
