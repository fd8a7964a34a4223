//! Deadlines, at most one for each thing that can wait.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::{QpId, UserId};

/// What a deadline is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Look at a QP's waiting request or held completion again.
    Qp(QpId),
    /// Abort the burst in a user's window.
    Burst(UserId, u16),
    /// Replay the recovery records.
    Recovery,
}

#[derive(Default)]
pub struct Timers {
    by_timer: BTreeMap<Timer, Duration>,
    by_time: BTreeSet<(Duration, Timer)>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, at: Duration) {
        self.clear(timer);
        self.by_timer.insert(timer, at);
        self.by_time.insert((at, timer));
    }

    pub fn clear(&mut self, timer: Timer) {
        if let Some(at) = self.by_timer.remove(&timer) {
            self.by_time.remove(&(at, timer));
        }
    }

    pub fn next(&self) -> Option<Duration> {
        self.by_time.first().map(|&(at, _)| at)
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<Timer> {
        let &(_, timer) = self.by_time.first().filter(|&&(at, _)| at <= now)?;
        self.clear(timer);
        Some(timer)
    }

    /// The timers that are set, in an order that does not depend on their deadlines.
    pub fn iter(&self) -> impl Iterator<Item = Timer> {
        self.by_timer.keys().copied()
    }
}
