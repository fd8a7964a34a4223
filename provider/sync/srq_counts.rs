//! How many of an SRQ's receives are outstanding, when any number of CQs may complete them.

use super::primitives::{Arc, AtomicI32, AtomicUsize, share};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// All counts wrap.
#[derive(Default)]
struct Counts {
    posted: AtomicI32,
    /// The first CQ to serve the SRQ. It has a count to itself, which spares it a locked add.
    first_cq: AtomicUsize,
    completed_by_first: AtomicI32,
    completed_by_others: AtomicI32,
}

#[derive(Clone)]
pub struct SrqCounts(Arc<Counts>);

/// One CQ's right to complete the SRQ's receives, used under that CQ's lock.
pub struct SrqConsumer {
    counts: SrqCounts,
    is_first: bool,
}

impl SrqCounts {
    pub fn new() -> Option<Self> {
        share(Counts::default()).map(Self)
    }

    #[inline(always)]
    pub fn completed(&self) -> i32 {
        let Counts { completed_by_first, completed_by_others, .. } = &*self.0;
        completed_by_first.load(Acquire).wrapping_add(completed_by_others.load(Acquire))
    }

    /// Must come before the adapter is told, or a CQE could seem to be for nothing.
    #[inline(always)]
    pub fn publish(&self, posted: i32) {
        self.0.posted.store(posted, Release);
    }

    /// `cq` is any number that no other living CQ has, and is not 0.
    pub fn srq_consumer(&self, cq: usize) -> SrqConsumer {
        let first = self.0.first_cq.compare_exchange(0, cq, Relaxed, Relaxed);
        SrqConsumer { counts: self.clone(), is_first: first.is_ok() || first == Err(cq) }
    }
}

impl SrqConsumer {
    /// At least this many receives are outstanding.
    #[inline(always)]
    pub fn outstanding(&self) -> i32 {
        let completed = self.counts.completed();
        self.counts.0.posted.load(Acquire).wrapping_sub(completed)
    }

    /// Gives the places of some receives back.
    #[inline(always)]
    pub fn complete(&self, count: i32) {
        let Counts { completed_by_first, completed_by_others, .. } = &*self.counts.0;
        if self.is_first {
            completed_by_first.store(completed_by_first.load(Relaxed).wrapping_add(count), Release);
        } else {
            completed_by_others.fetch_add(count, Release);
        }
    }
}
