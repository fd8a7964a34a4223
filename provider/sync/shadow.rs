//! A work queue's shadow ring: what the provider remembers of each outstanding WQE.
//!
//! The producer holds the queue's lock and the consumer holds the CQ's, so neither waits for the
//! other. Each side writes one cursor and only reads the other's.

use super::primitives::{Arc, AtomicU64, share, zeroed_pairs};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A count of requests in the low 16 bits, and of their ring elements above them.
///
/// It wraps as one number, so the difference of two is exact whatever carried between the parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor(u64);

#[expect(clippy::cast_possible_truncation, reason = "two counts in one word")]
impl Cursor {
    /// The count of requests, as doorbells and CQEs carry it.
    #[inline(always)]
    pub fn requests(self) -> u16 {
        self.0 as u16
    }

    /// The count of elements, in a difference.
    pub fn elements(self) -> usize {
        (self.0 >> 16) as usize
    }

    /// One request further.
    #[inline(always)]
    pub fn after(self, elements: usize) -> Self {
        Self(self.0.wrapping_add((elements as u64) << 16).wrapping_add(1))
    }

    #[inline(always)]
    pub fn since(self, earlier: Self) -> Self {
        Self(self.0.wrapping_sub(earlier.0))
    }
}

/// What is remembered of one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wr {
    pub wr_id: u64,
    pub info: u64,
}

struct Shared {
    posted: AtomicU64,
    retired: AtomicU64,
    slots: Box<[[AtomicU64; 2]]>,
}

/// Either side's view, with the slots' address at hand to save a dependent load.
struct View {
    shared: Arc<Shared>,
    slots: NonNull<[AtomicU64; 2]>,
    mask: usize,
}

// SAFETY: `slots` points into `shared`, which holds only atomics.
unsafe impl Send for View {}
// SAFETY: as for `Send`.
unsafe impl Sync for View {}

impl View {
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
    fn slot(&self, at: Cursor) -> &[AtomicU64; 2] {
        // SAFETY: there are `mask + 1` slots, which `shared` keeps alive.
        unsafe { self.slots.add(at.0 as usize & self.mask).as_ref() }
    }
}

/// The queue's side.
pub struct Producer {
    view: View,
    depth: u16,
    /// The greatest difference of cursors whose elements fit in the ring.
    room: u64,
}

/// The CQ's side.
pub struct Consumer(View);

/// A shadow ring for a queue of `depth` requests, at most 32,767, in a ring of `elements`.
pub fn new(depth: usize, elements: usize) -> Option<(Producer, Consumer)> {
    let mask = depth.next_power_of_two() - 1;
    let (depth, room) = (u16::try_from(depth).ok()?, (elements as u64) << 16 | 0xffff);
    let slots = zeroed_pairs(mask + 1)?;
    let shared = share(Shared { posted: AtomicU64::new(0), retired: AtomicU64::new(0), slots })?;
    let slots = NonNull::from(&*shared.slots).cast();
    let view = |shared| View { shared, slots, mask };
    Some((Producer { view: view(shared.clone()), depth, room }, Consumer(view(shared))))
}

impl Producer {
    /// How many requests before `end` are outstanding, if there are slots and elements for them.
    #[inline(always)]
    pub fn occupancy(&self, end: Cursor) -> Option<usize> {
        let used = end.since(Cursor(self.view.shared.retired.load(Acquire)));
        (used.requests() <= self.depth && used.0 <= self.room).then_some(used.requests().into())
    }

    /// The end of what has been published.
    #[inline(always)]
    pub fn published(&self) -> Cursor {
        Cursor(self.view.shared.posted.load(Relaxed))
    }

    /// Fills in a request that there is room for. The CQ sees it once it is published.
    #[inline(always)]
    pub fn record(&self, at: Cursor, record: Wr) {
        let [wr_id, info] = self.view.slot(at);
        wr_id.store(record.wr_id, Relaxed);
        info.store(record.info, Relaxed);
    }

    /// Must come before the doorbell, or a CQE could seem to be for nothing.
    #[inline(always)]
    pub fn publish(&self, end: Cursor) {
        self.view.shared.posted.store(end.0, Release);
    }
}

impl Consumer {
    /// The start and the end of the outstanding requests.
    #[inline(always)]
    pub fn outstanding(&self) -> (Cursor, Cursor) {
        (Cursor(self.0.shared.retired.load(Relaxed)), Cursor(self.0.shared.posted.load(Acquire)))
    }

    #[inline(always)]
    pub fn wr_id(&self, at: Cursor) -> u64 {
        self.0.slot(at)[0].load(Relaxed)
    }

    #[inline(always)]
    pub fn info(&self, at: Cursor) -> u64 {
        self.0.slot(at)[1].load(Relaxed)
    }

    /// Hands the slots and elements before `end` back to the producer.
    #[inline(always)]
    pub fn retire_to(&self, end: Cursor) {
        self.0.shared.retired.store(end.0, Release);
    }

    /// Forgets everything. The queue takes no request until it has started over as well.
    pub fn rewind(&self) {
        self.0.shared.posted.store(0, Relaxed);
        self.0.shared.retired.store(0, Release);
    }
}
