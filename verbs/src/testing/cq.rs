//! Waiting for completions.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{AnyCq, Wc, sys::*};

/// How long to wait for something that must happen, however busy the machine is.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Calls `attempt` until it gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        thread::sleep(Duration::from_micros(50));
    }
}

/// The completions' `wr_id`s.
pub fn ids(completions: &[Wc]) -> Vec<u64> {
    completions.iter().map(|wc| wc.id).collect()
}

impl AnyCq {
    /// One poll, for up to `most` completions.
    #[track_caller]
    pub fn take(&self, most: usize) -> Vec<Wc> {
        self.try_take(most).unwrap()
    }

    /// Everything that is there now.
    pub fn drain(&self) -> Vec<Wc> {
        let polls = std::iter::repeat_with(|| self.take(64));
        polls.take_while(|batch| !batch.is_empty()).flatten().collect()
    }

    /// Waits for the next `count` completions.
    #[track_caller]
    pub fn wait(&self, count: usize) -> Vec<Wc> {
        let mut completions = Vec::new();
        while completions.len() < count {
            let missing = count - completions.len();
            let what = format!("the last {missing} of {count} completions");
            completions
                .extend(wait_for(&what, || Some(self.take(missing)).filter(|c| !c.is_empty())));
        }
        completions
    }

    /// Waits for the next completion.
    #[track_caller]
    pub fn next(&self) -> Wc {
        self.wait(1)[0]
    }

    /// Waits for the next completions, which must have these `wr_id`s and this status.
    #[track_caller]
    pub fn expect(&self, status: ibv_wc_status, ids: impl IntoIterator<Item = u64>) -> Vec<Wc> {
        let expected: Vec<_> = ids.into_iter().map(|id| (id, status)).collect();
        let completions = self.wait(expected.len());
        assert_eq!(completions.iter().map(|wc| (wc.id, wc.status)).collect::<Vec<_>>(), expected);
        completions
    }

    /// Waits for the next completions, which must be successes with these `wr_id`s.
    #[track_caller]
    pub fn expect_ok(&self, ids: impl IntoIterator<Item = u64>) -> Vec<Wc> {
        self.expect(IBV_WC_SUCCESS, ids)
    }
}
