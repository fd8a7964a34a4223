//! What a QP's send and receive queues share: a ring, a shadow ring and a doorbell.

use super::sizing::RingSize;
use crate::error::{Errno, Result};
use crate::hw::{Element, doorbell};
use crate::io::doorbell::Doorbell;
use crate::io::memory::{Memory, Purpose};
use crate::io::records::Counts;
use crate::io::work_ring::WorkRing;
use crate::path::Path;
use crate::sync::shadow::{self, Consumer, Producer, Wr};
use crate::telemetry::increment;

/// A queue's memory, before the kernel has given it a doorbell.
pub struct Storage {
    pub ring: WorkRing,
    pub size: RingSize,
    shadow: Producer,
}

impl Storage {
    pub fn new(
        size: RingSize,
        memory: &Memory,
        purpose: Purpose,
        counts: Counts,
    ) -> Result<(Self, Consumer)> {
        let ring = WorkRing::new(memory.buffer(size.elements * size_of::<Element>(), purpose)?)?;
        let size = RingSize { elements: ring.elements(), ..size };
        let (shadow, consumer) =
            shadow::new(size.depth, size.elements, counts).ok_or(Errno::NO_MEMORY)?;
        Ok((Self { ring, size, shadow }, consumer))
    }
}

/// How many requests a queue holds, counting those that have been added and not yet submitted.
pub type Occupancy = usize;

#[repr(C)]
pub struct WorkQueue {
    pub shadow: Producer,
    pub icid: u16,
    pub doorbell: Doorbell<u32>,
    pub ring: WorkRing,
}

impl WorkQueue {
    pub fn new(storage: Storage, doorbell: Doorbell<u32>, icid: u16, is_open: bool) -> Self {
        let Storage { ring, shadow, .. } = storage;
        let mut queue = Self { icid, shadow, doorbell, ring };
        queue.rewind();
        queue.ring.set_open(is_open);
        queue
    }

    /// Adds a request of `size` elements, where the adapter does not look yet.
    #[inline(always)]
    pub fn append(
        &mut self,
        path: Path,
        size: usize,
        wr: Wr,
        encode: impl FnOnce(&mut [Element]),
    ) -> Result<Occupancy> {
        let place = self.ring.place(path, size)?;
        let Some(occupancy) = self.shadow.add(size, wr) else {
            if path == Path::Slow {
                let counts = self.shadow.counts();
                let is_full = self.shadow.is_full();
                increment(if is_full { &counts.refused_full } else { &counts.refused_beyond_caps });
            }
            return Err(Errno::NO_MEMORY);
        };
        place.write(encode);
        Ok(occupancy)
    }

    /// Makes the added requests outstanding, and returns the doorbell that announces them.
    #[inline(always)]
    pub fn commit(&self) -> u32 {
        self.shadow.publish();
        self.doorbell_value()
    }

    #[inline(always)]
    pub fn doorbell_value(&self) -> u32 {
        doorbell::producer(self.icid, self.shadow.tail().requests())
    }

    /// Takes back the requests that are not committed, and returns the first one's first element.
    pub fn retract(&mut self) -> Option<Element> {
        // A closed queue has taken nothing, and a reset may be rewinding its shadow ring.
        self.ring.is_open().then_some(())?;
        let elements = self.shadow.retract().elements() as usize;
        (elements != 0).then(|| self.ring.retract(elements))
    }

    /// Starts over, as the adapter does on a reset. The kernel replays every record, so this one must
    /// neither announce the old requests nor be all zeros, which is a doorbell for icid 0.
    pub fn rewind(&mut self) {
        self.shadow.rewind();
        self.ring.rewind();
        self.doorbell.record(self.doorbell_value());
    }
}
