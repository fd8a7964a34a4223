//! A work queue's shadow ring: what the provider remembers of each outstanding WQE.
//!
//! The producer holds the queue's lock and the consumer holds the CQ's, so neither waits for the
//! other. Each side writes one count and only reads the other's.

use super::primitives::{Arc, AtomicU64, Counts, Slot, share, zeroed_slots};
use qedr_telemetry::{COUNT_BITS, Queue, requests};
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

    #[inline(always)]
    pub fn elements(self) -> u32 {
        (self.0 >> COUNT_BITS) as u32
    }

    #[inline(always)]
    fn since(self, earlier: Self) -> Self {
        Self(self.0.wrapping_sub(earlier.0))
    }
}

/// What is remembered of one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wr {
    pub wr_id: u64,
    pub length: u32,
    /// The queue's own business.
    pub kind: u8,
}

/// A slot's `end` has the kind in its low byte. From this bit up it has the elements of the count
/// after its request, so the consumer need not add up sizes.
const ELEMENTS_SHIFT: u32 = COUNT_BITS - u32::BITS;

struct Shared {
    counts: Counts,
    /// One for each request that the queue takes.
    slots: Box<[Slot]>,
}

/// Either side's view, with the addresses at hand to save dependent loads.
#[repr(C)]
struct View {
    counts: NonNull<Queue<AtomicU64>>,
    /// The slot of this side's next request, and the address after the last slot.
    next: Cell<NonNull<Slot>>,
    end: usize,
    shared: Arc<Shared>,
}

// SAFETY: both pointers lead to atomics that `shared` keeps alive.
unsafe impl Send for View {}

impl View {
    fn new(shared: Arc<Shared>) -> Self {
        let (counts, next) = (NonNull::from(&*shared.counts), Self::first(&shared).into());
        Self { counts, next, end: shared.slots.as_ptr_range().end.addr(), shared }
    }

    #[inline(always)]
    fn first(shared: &Shared) -> NonNull<Slot> {
        NonNull::from(&*shared.slots).cast()
    }

    #[inline(always)]
    fn counts(&self) -> &Queue<AtomicU64> {
        // SAFETY: `shared` keeps them alive, and they never move.
        unsafe { self.counts.as_ref() }
    }

    #[inline(always)]
    fn position(&self) -> Position<'_> {
        Position { view: self, slot: self.next.get() }
    }

    fn rewind(&self) {
        self.next.set(Self::first(&self.shared));
    }
}

/// One of the slots.
#[derive(Clone, Copy)]
struct Position<'a> {
    view: &'a View,
    slot: NonNull<Slot>,
}

impl<'a> Position<'a> {
    #[inline(always)]
    fn slot(self) -> &'a Slot {
        // SAFETY: it is one of the slots, which the view keeps alive.
        unsafe { self.slot.as_ref() }
    }

    #[inline(always)]
    fn advance(&mut self) {
        // SAFETY: it stays among the slots, or is at their end and then wraps.
        self.slot = unsafe { self.slot.add(1) };
        if self.slot.addr().get() == self.view.end {
            self.wrap();
        }
    }

    #[cold]
    #[inline(always)]
    fn wrap(&mut self) {
        self.slot = View::first(&self.view.shared);
    }

    #[inline(always)]
    fn keep(self) {
        self.view.next.set(self.slot);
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
    depth: u16,
}

/// The CQ's side.
pub struct Consumer(View);

/// For a queue of 1 to 32,767 requests, in a ring of `elements`. The counts are zero.
pub fn new(depth: u16, elements: usize, counts: Counts) -> Option<(Producer, Consumer)> {
    assert!(depth != 0 && elements < 3 << (u64::BITS - COUNT_BITS - 2));
    let shared = share(Shared { counts, slots: zeroed_slots(depth.into())? })?;
    let (room, view) = (((elements as u64 + 1) << COUNT_BITS) - 1, View::new(shared.clone()));
    Some((Producer { tail: Count(0), room, view, depth }, Consumer(View::new(shared))))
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
        self.used_up_to(self.tail).requests() == self.depth
    }

    /// Adds a request if there are a slot and `elements` for it, and returns how many the queue then
    /// holds. The CQ sees it once it is published.
    #[inline(always)]
    pub fn add(&mut self, elements: usize, wr: Wr) -> Option<usize> {
        let end = Count(self.tail.0.wrapping_add((elements as u64) << COUNT_BITS).wrapping_add(1));
        let used = self.used_up_to(end);
        (used.requests() <= self.depth && used.0 <= self.room).then_some(())?;
        self.tail = end;
        let mut position = self.view.position();
        let slot = position.slot();
        slot.wr_id.store(wr.wr_id, Relaxed);
        slot.length.store(wr.length, Relaxed);
        slot.end.store(end.elements() << ELEMENTS_SHIFT | u32::from(wr.kind), Relaxed);
        position.advance();
        position.keep();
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
        let (taken, View { next, end, shared, .. }) = (self.unpublished(), &self.view);
        let to_end =
            (end - next.get().addr().get()) / size_of::<Slot>() + usize::from(taken.requests());
        let index = (2 * shared.slots.len() - to_end) % shared.slots.len();
        // SAFETY: the index is below the count of slots.
        next.set(unsafe { View::first(shared).add(index) });
        self.tail = self.tail.since(taken);
        taken
    }

    /// Starts over. It takes no request until the consumer has started over as well.
    pub fn rewind(&mut self) {
        self.counts().posted_before_reset.fetch_add(requests(self.tail.0), Relaxed);
        self.tail = Count(0);
        self.view.rewind();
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
        let (completed, posted) = (Count(completed.load(Relaxed)), Count(posted.load(Acquire)));
        let (start, end) = (completed.requests(), posted.requests());
        Outstanding {
            position: self.0.position(),
            start,
            end,
            last_end: completed.elements() << ELEMENTS_SHIFT,
        }
    }

    /// Forgets everything.
    pub fn rewind(&self) {
        self.0.rewind();
        self.0.counts().posted.store(0, Relaxed);
        self.0.counts().completed.store(0, Release);
    }
}

/// A consumer's way through the outstanding requests, oldest first.
pub struct Outstanding<'a> {
    position: Position<'a>,
    /// The requests before the oldest, and up to the newest, as CQEs count them.
    pub start: u16,
    pub end: u16,
    /// The `end` of the slot that was retired last.
    last_end: u32,
}

impl<'a> Outstanding<'a> {
    #[inline(always)]
    pub fn oldest(&self) -> Entry<'a> {
        Entry(self.position.slot())
    }

    /// Passes the oldest request, and returns its kind.
    #[inline(always)]
    pub fn retire(&mut self) -> u8 {
        (self.start, self.last_end) =
            (self.start.wrapping_add(1), self.position.slot().end.load(Relaxed));
        self.position.advance();
        self.last_end.to_le_bytes()[0]
    }

    /// Hands what has been retired back to the producer.
    #[inline(always)]
    pub fn finish(self) {
        self.position.keep();
        let completed = &self.position.view.counts().completed;
        let before = Count(completed.load(Relaxed));
        let count = before.0.wrapping_add(self.start.wrapping_sub(before.requests()).into());
        completed.store(
            u64::from(self.last_end >> ELEMENTS_SHIFT) << COUNT_BITS | requests(count),
            Release,
        );
    }
}

/// An outstanding request, whose fields are read only if they are wanted. It is good until
/// [`Outstanding::finish`].
#[derive(Clone, Copy)]
pub struct Entry<'a>(&'a Slot);

impl Entry<'_> {
    #[inline(always)]
    pub fn wr_id(self) -> u64 {
        self.0.wr_id.load(Relaxed)
    }

    #[inline(always)]
    pub fn length(self) -> u32 {
        self.0.length.load(Relaxed)
    }
}

#[cfg(test)]
#[allow(dead_code, reason = "only the loom tests call it")]
impl Producer {
    /// Has a new queue start as if it had taken `count` requests of one element.
    pub fn skip(&mut self, count: u64) {
        self.tail = Count(count.wrapping_add(count << COUNT_BITS));
        self.publish();
        self.counts().completed.store(self.tail.0, Relaxed);
    }
}
