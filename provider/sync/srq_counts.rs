//! How many of an SRQ's receives are outstanding, when any number of CQs may complete them.
//!
//! The first CQ to serve the SRQ has the count `completed` to itself, which spares it an atomic
//! add. The rest share `others`.

use super::primitives::{AtomicUsize, Counts};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub struct SrqCounts {
    counts: Counts,
    first_cq: AtomicUsize,
}

/// The SRQ's side, used under its lock.
pub struct SrqProducer(pub Counts);

/// One CQ's right to complete the SRQ's receives, used under that CQ's lock.
pub struct SrqConsumer {
    pub counts: Counts,
    is_first: bool,
}

#[inline(always)]
fn completed(counts: &Counts) -> u64 {
    counts.completed.load(Acquire).wrapping_add(counts.others.load(Acquire))
}

impl SrqCounts {
    pub fn new(counts: Counts) -> Self {
        Self { counts, first_cq: AtomicUsize::new(0) }
    }

    pub fn producer(&self) -> SrqProducer {
        SrqProducer(self.counts.clone())
    }

    /// `cq` is any number that no other living CQ has, and is not 0.
    pub fn consumer(&self, cq: usize) -> SrqConsumer {
        let first = self.first_cq.compare_exchange(0, cq, Relaxed, Relaxed);
        SrqConsumer { counts: self.counts.clone(), is_first: first.is_ok() || first == Err(cq) }
    }
}

impl SrqProducer {
    /// At most this many of the first `posted` receives are outstanding. It is negative only if
    /// two CQs have each had a false CQE for the last one.
    #[inline(always)]
    pub fn outstanding_of(&self, posted: u64) -> i64 {
        posted.wrapping_sub(completed(&self.0)) as i64
    }

    /// Must come before the adapter is told, or a CQE could seem to be for nothing.
    #[inline(always)]
    pub fn publish(&self, posted: u64) {
        self.0.posted.store(posted, Release);
    }
}

impl SrqConsumer {
    /// At least as many receives as the adapter can have completed into this CQ.
    #[inline(always)]
    pub fn outstanding(&self) -> i64 {
        let completed = completed(&self.counts);
        self.counts.posted.load(Acquire).wrapping_sub(completed) as i64
    }

    /// Gives the places of some receives back.
    #[inline(always)]
    pub fn complete(&self, count: u64) {
        let counts = &*self.counts;
        if self.is_first {
            counts.completed.store(counts.completed.load(Relaxed).wrapping_add(count), Release);
        } else {
            counts.others.fetch_add(count, Release);
        }
    }
}
