//! A work queue's shadow ring: what the provider remembers of each outstanding WQE.
//!
//! The producer holds the queue's lock and the consumer holds the CQ's, so neither waits for the
//! other. Each side writes one count and only reads the other's.

use super::primitives::{Arc, AtomicU64, Counts, share, zeroed_pairs};
use qedr_telemetry::{COUNT_BITS, Queue};
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A count of requests in the low bits, and of their ring elements above them.
///
/// It wraps as one number, so the difference of two is exact whatever carried between the parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Count(u64);

#[expect(clippy::cast_possible_truncation, reason = "two counts in one word")]
impl Count {
    /// The requests, as doorbells and CQEs count them.
    #[inline(always)]
    pub fn requests(self) -> u16 {
        self.0 as u16
    }

    /// The elements, in a difference.
    #[inline(always)]
    pub fn elements(self) -> usize {
        (self.0 >> COUNT_BITS) as usize
    }

    /// One request further.
    #[inline(always)]
    fn after(self, elements: usize) -> Self {
        Self(self.0.wrapping_add((elements as u64) << COUNT_BITS | 1))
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

type Slot = [AtomicU64; 2];

/// One slot for each request that the queue takes.
struct Shared {
    counts: Counts,
    slots: Box<[Slot]>,
}

/// Either side's view, with the addresses at hand to save dependent loads.
#[repr(C)]
struct View {
    counts: NonNull<Queue<AtomicU64>>,
    slots: NonNull<Slot>,
    depth: u16,
    /// The slot of this side's next request. It is always below `depth`.
    next: Cell<u16>,
    shared: Arc<Shared>,
}

// SAFETY: both pointers lead to atomics that `shared` keeps alive.
unsafe impl Send for View {}

impl View {
    #[inline(always)]
    fn counts(&self) -> &Queue<AtomicU64> {
        // SAFETY: `shared` keeps them alive, and they never move.
        unsafe { self.counts.as_ref() }
    }

    #[inline(always)]
    fn position(&self) -> Position<'_> {
        Position { view: self, index: self.next.get().into() }
    }
}

/// One of the slots.
#[derive(Clone, Copy)]
struct Position<'a> {
    view: &'a View,
    index: usize,
}

impl<'a> Position<'a> {
    #[inline(always)]
    fn slot(self) -> &'a Slot {
        // SAFETY: the index is below the count of slots, which `shared` keeps alive.
        unsafe { self.view.slots.add(self.index).as_ref() }
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.index =
            if self.index + 1 == usize::from(self.view.depth) { 0 } else { self.index + 1 };
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "it is below the depth")]
    fn keep(self) {
        self.view.next.set(self.index as u16);
    }
}

/// The queue's side.
#[repr(C)]
pub struct Producer {
    /// Where the next WQE goes. Those before it may not all have been published yet.
    tail: Count,
    /// The greatest difference of counts whose elements fit in the ring.
    room: u64,
    view: View,
}

/// The CQ's side.
pub struct Consumer(View);

/// For a queue of 1 to 32,767 requests, in a ring of `elements`. The counts are zero.
pub fn new(depth: u16, elements: usize, counts: Counts) -> Option<(Producer, Consumer)> {
    assert!(depth != 0 && elements < 3 << (u64::BITS - COUNT_BITS - 2));
    let shared = share(Shared { counts, slots: zeroed_pairs(depth.into())? })?;
    let (counts, slots) = (NonNull::from(&*shared.counts), NonNull::from(&*shared.slots).cast());
    let view = |shared| View { counts, slots, depth, next: Cell::new(0), shared };
    let room = ((elements as u64 + 1) << COUNT_BITS) - 1;
    Some((Producer { tail: Count(0), room, view: view(shared.clone()) }, Consumer(view(shared))))
}

impl Producer {
    #[inline(always)]
    pub fn counts(&self) -> &Queue<AtomicU64> {
        self.view.counts()
    }

    #[inline(always)]
    pub fn tail(&self) -> Count {
        self.tail
    }

    #[inline(always)]
    fn used_up_to(&self, end: Count) -> Count {
        end.since(Count(self.counts().completed.load(Acquire)))
    }

    /// Whether it holds as many requests as it takes.
    pub fn is_full(&self) -> bool {
        self.used_up_to(self.tail).requests() == self.view.depth
    }

    /// Adds a request if there are a slot and `elements` for it, and returns how many the queue then
    /// holds. The CQ sees it once it is published.
    #[inline(always)]
    pub fn add(&mut self, elements: usize, wr: impl FnOnce() -> Wr) -> Option<usize> {
        let end = self.tail.after(elements);
        let used = self.used_up_to(end);
        (used.requests() <= self.view.depth && used.0 <= self.room).then_some(())?;
        self.tail = end;
        let mut position = self.view.position();
        let [wr_id, info] = position.slot();
        position.advance();
        position.keep();
        let wr = wr();
        wr_id.store(wr.wr_id, Relaxed);
        info.store(wr.info, Relaxed);
        Some(used.requests().into())
    }

    /// Shows `qedrctl` whether the newest request is one that must complete.
    #[inline(always)]
    pub fn mark(&self, is_signaled: bool) {
        self.counts().posted_at[usize::from(is_signaled)].store(self.tail.0, Relaxed);
    }

    /// Must come before the doorbell, or a CQE could seem to be for nothing.
    #[inline(always)]
    pub fn publish(&self) {
        self.counts().posted.store(self.tail.0, Release);
    }

    /// What has been added and not published.
    #[inline(always)]
    pub fn unpublished(&self) -> Count {
        self.tail.since(Count(self.counts().posted.load(Relaxed)))
    }

    /// Takes that back, and returns it.
    pub fn retract(&mut self) -> Count {
        let (taken, View { depth, next, .. }) = (self.unpublished(), &self.view);
        next.set((next.get() + depth - taken.requests() % depth) % depth);
        self.tail = self.tail.since(taken);
        taken
    }

    /// Starts over. It takes no request until the consumer has started over as well.
    pub fn rewind(&mut self) {
        self.counts().posted_before_reset.fetch_add(qedr_telemetry::requests(self.tail.0), Relaxed);
        self.tail = Count(0);
        self.view.next.set(0);
        [false, true].into_iter().for_each(|is_signaled| self.mark(is_signaled));
    }
}

impl Consumer {
    pub fn counts(&self) -> &Counts {
        &self.0.shared.counts
    }

    /// The requests that are outstanding now.
    #[inline(always)]
    pub fn outstanding(&self) -> Outstanding<'_> {
        let Queue { completed, posted, .. } = self.0.counts();
        let (start, end) = (Count(completed.load(Relaxed)), Count(posted.load(Acquire)));
        Outstanding { position: self.0.position(), start, end }
    }

    /// Forgets everything.
    pub fn rewind(&self) {
        self.0.next.set(0);
        self.0.counts().posted.store(0, Relaxed);
        self.0.counts().completed.store(0, Release);
    }
}

/// A consumer's way through the outstanding requests, oldest first.
pub struct Outstanding<'a> {
    position: Position<'a>,
    pub start: Count,
    pub end: Count,
}

impl Outstanding<'_> {
    #[inline(always)]
    pub fn oldest(&self) -> Wr {
        let [wr_id, info] = self.position.slot();
        Wr { wr_id: wr_id.load(Relaxed), info: info.load(Relaxed) }
    }

    /// Passes the oldest request, which has this many elements.
    #[inline(always)]
    pub fn retire(&mut self, elements: usize) {
        self.start = self.start.after(elements);
        self.position.advance();
    }

    /// Hands what has been retired back to the producer.
    #[inline(always)]
    pub fn finish(self) {
        self.position.keep();
        self.position.view.counts().completed.store(self.start.0, Release);
    }
}
