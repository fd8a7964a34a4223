//! The hand-off between a queue and its CQ: what has been posted, and what has been retired.
//!
//! The poster holds the queue's lock and the poller holds the CQ's, so neither waits for the
//! other. Each side writes one cursor and only reads the other's.

use super::sync::{Arc, AtomicU64, share, zeroed_pairs};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A count of requests in the low half, and of their ring elements in the high half.
///
/// It wraps as one number, so the difference of two is exact whatever carried between the halves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor(u64);

#[expect(clippy::cast_possible_truncation, reason = "the adapter counts in 16 bits")]
impl Cursor {
    #[inline(always)]
    pub fn new(requests: usize, elements: usize) -> Self {
        Self(requests as u64 | (elements as u64) << 32)
    }

    /// The count of requests, as doorbells and CQEs carry it.
    #[inline(always)]
    pub fn requests(self) -> u16 {
        self.0 as u16
    }

    /// One request further.
    #[inline(always)]
    pub fn after(self, elements: usize) -> Self {
        Self(self.0.wrapping_add(Self::new(1, elements).0))
    }
}

/// What is remembered of one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    pub wr_id: u64,
    pub details: u64,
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
    mask: u16,
}

// SAFETY: `slots` points into `shared`, which holds only atomics.
unsafe impl Send for View {}

impl View {
    #[inline(always)]
    fn slot(&self, at: Cursor) -> &[AtomicU64; 2] {
        // SAFETY: there are `mask + 1` slots, which `shared` keeps alive.
        unsafe { self.slots.add((at.requests() & self.mask).into()).as_ref() }
    }
}

/// The queue's side.
pub struct Poster {
    view: View,
    capacity: Cursor,
}

/// The CQ's side.
pub struct Retirer(View);

/// A ledger for a queue of `depth` requests, at most 32,767, in a ring of `elements`.
pub fn new(depth: usize, elements: usize) -> Option<(Poster, Retirer)> {
    let mask = u16::try_from(depth.next_power_of_two() - 1).ok()?;
    let slots = zeroed_pairs(usize::from(mask) + 1)?;
    let shared = share(Shared { posted: AtomicU64::new(0), retired: AtomicU64::new(0), slots })?;
    let slots = NonNull::from(&*shared.slots).cast();
    let view = |shared| View { shared, slots, mask };
    let capacity = Cursor::new(depth, elements);
    Some((Poster { view: view(shared.clone()), capacity }, Retirer(view(shared))))
}

impl Poster {
    /// Whether the queue has the slots and the elements for everything before `end`.
    #[inline(always)]
    pub fn has_room(&self, end: Cursor) -> bool {
        const SIGNS: u64 = 1 << 63 | 1 << 31;
        let used = end.0.wrapping_sub(self.view.shared.retired.load(Acquire));
        self.capacity.0.wrapping_sub(used) & SIGNS == 0
    }

    /// Whether everything before `at` has been retired.
    #[inline(always)]
    pub fn is_retired_to(&self, at: Cursor) -> bool {
        self.view.shared.retired.load(Relaxed) == at.0
    }

    /// Fills in a request that there is room for. The CQ sees it once it is published.
    #[inline(always)]
    pub fn record(&self, at: Cursor, record: Record) {
        let [wr_id, details] = self.view.slot(at);
        wr_id.store(record.wr_id, Relaxed);
        details.store(record.details, Relaxed);
    }

    /// Comes before the doorbell, so that no CQE can get ahead of it.
    #[inline(always)]
    pub fn publish(&self, end: Cursor) {
        self.view.shared.posted.store(end.0, Release);
    }
}

impl Retirer {
    /// The oldest outstanding request, and how many are outstanding.
    #[inline(always)]
    pub fn outstanding(&self) -> (Cursor, u16) {
        let oldest = Cursor(self.0.shared.retired.load(Relaxed));
        let posted = Cursor(self.0.shared.posted.load(Acquire));
        (oldest, posted.requests().wrapping_sub(oldest.requests()))
    }

    #[inline(always)]
    pub fn record(&self, at: Cursor) -> Record {
        let [wr_id, details] = self.0.slot(at);
        Record { wr_id: wr_id.load(Relaxed), details: details.load(Relaxed) }
    }

    /// Hands the slots and elements before `end` back to the poster.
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
