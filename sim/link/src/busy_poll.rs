//! Polling for the other side's message before going to sleep on it.
//!
//! Waking a sleeper on an idle core costs more than moving 64 KiB. Polling avoids that, but where
//! the other side is waiting for this very core it only delays the message. So each busy poll that
//! ends with nothing doubles the number that are skipped.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Each is a system call, so a busy poll lasts some tens of microseconds.
const POLLS: u32 = 400;
const MOST_SKIPS: u32 = 1023;

/// One side's record of how polling has paid. Callers take turns.
#[derive(Default)]
pub struct BusyPoll {
    to_skip: AtomicU32,
    penalty: AtomicU32,
}

impl BusyPoll {
    pub const fn new() -> Self {
        Self { to_skip: AtomicU32::new(0), penalty: AtomicU32::new(0) }
    }

    /// What `poll` finds within a short time. After `None`, the caller waits as usual.
    pub fn run<T>(&self, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        if let Some(left) = self.to_skip.load(Relaxed).checked_sub(1) {
            self.to_skip.store(left, Relaxed);
            return None;
        }
        let found = (0..POLLS).find_map(|_| poll());
        let penalty = self.penalty.load(Relaxed);
        if found.is_some() {
            // Slowly: on a shared core, being preempted by the other side also ends in a find.
            self.penalty.store(penalty * 15 / 16, Relaxed);
        } else {
            let penalty = (penalty * 2 + 1).min(MOST_SKIPS);
            self.penalty.store(penalty, Relaxed);
            self.to_skip.store(penalty, Relaxed);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_fades_while_it_fails_and_returns_when_it_pays() {
        let busy_poll = BusyPoll::new();
        let mut polls = 0;
        for _ in 0..10_000 {
            let nothing = busy_poll.run(|| {
                polls += 1;
                None::<()>
            });
            assert_eq!(nothing, None);
        }
        assert!((1..=20).contains(&(polls / POLLS)), "{polls} polls");

        let found = (0..10_000).filter_map(|_| busy_poll.run(|| Some(()))).count();
        assert!(found >= 10_000 - MOST_SKIPS as usize, "{found} found");
    }
}
