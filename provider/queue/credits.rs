//! How many of an SRQ's receives are outstanding, when any number of CQs may complete them.

use crate::error::{Errno, Result};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicUsize};
use triomphe::Arc;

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
pub struct Credits(Arc<Counts>);

/// One CQ's right to complete the SRQ's receives, used under that CQ's lock.
pub struct Completer {
    credits: Credits,
    is_first: bool,
}

impl Credits {
    pub fn new() -> Result<Self> {
        Arc::try_new(Counts::default()).map(Self).map_err(|_| Errno::NO_MEMORY)
    }

    #[inline(always)]
    pub fn completed(&self) -> i32 {
        let Counts { completed_by_first, completed_by_others, .. } = &*self.0;
        completed_by_first.load(Acquire).wrapping_add(completed_by_others.load(Acquire))
    }

    /// Comes before the producer pair, so that no CQE can get ahead of it.
    #[inline(always)]
    pub fn publish(&self, posted: i32) {
        self.0.posted.store(posted, Release);
    }

    /// `cq` is any number that no other living CQ has, and is not 0.
    pub fn completer(&self, cq: usize) -> Completer {
        let first = self.0.first_cq.compare_exchange(0, cq, Relaxed, Relaxed);
        Completer { credits: self.clone(), is_first: first.is_ok() || first == Err(cq) }
    }
}

impl Completer {
    /// At least this many receives are outstanding.
    #[inline(always)]
    pub fn outstanding(&self) -> i32 {
        let completed = self.credits.completed();
        self.credits.0.posted.load(Acquire).wrapping_sub(completed)
    }

    /// Gives the places of some receives back.
    #[inline(always)]
    pub fn complete(&self, count: i32) {
        let Counts { completed_by_first, completed_by_others, .. } = &*self.credits.0;
        if self.is_first {
            completed_by_first.store(completed_by_first.load(Relaxed).wrapping_add(count), Release);
        } else {
            completed_by_others.fetch_add(count, Release);
        }
    }
}
