//! Keeping count of completions across threads.

use std::{
    collections::{HashMap, HashSet},
    sync::Mutex,
    thread,
    time::Instant,
};

use qedr_tests::{PATIENCE, Queue, wait_for};
use qedr_verbs::{Refused, Wc};

/// The `wr_id` of request `index` of `stream`.
pub fn id(stream: u64, index: u64) -> u64 {
    stream << 32 | index
}

/// The stream that a `wr_id` belongs to.
pub fn stream_of(id: u64) -> u64 {
    id >> 32
}

/// Posts, and tries again for as long as the queue is full.
pub fn insist(mut post: impl FnMut() -> Result<(), Refused>) {
    let is_full = |result: &Result<(), Refused>| result.is_err_and(|e| e.errno == libc::ENOMEM);
    wait_for("room in a queue", || Some(post()).filter(|result| !is_full(result))).unwrap();
}

/// The completions that any thread has seen.
#[derive(Default)]
pub struct Tally(Mutex<HashSet<u64>>);

impl Tally {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.0.lock().unwrap().len() as u64
    }

    /// Checks that they are exactly the first `each` requests of each of `streams`.
    pub fn assert_complete(&self, streams: u64, each: u64) {
        let all = (0..streams).flat_map(|stream| (0..each).map(move |index| id(stream, index)));
        assert!(*self.0.lock().unwrap() == all.collect::<HashSet<_>>());
    }

    /// A view for one polling thread.
    pub fn poller(&self) -> Poller<'_> {
        Poller { tally: self, latest: HashMap::new() }
    }

    /// Polls `cq` until the threads have `total` completions between them.
    pub fn poll_until(&self, cq: &Queue, total: u64, mut inspect: impl FnMut(&Wc)) {
        let (mut poller, mut progress) = (self.poller(), (0, Instant::now()));
        while self.count() < total {
            let completions = cq.take(fastrand::usize(1..8));
            if completions.is_empty() {
                thread::yield_now();
            }
            for wc in &completions {
                inspect(wc);
                poller.record(wc);
            }
            if self.count() != progress.0 {
                progress = (self.count(), Instant::now());
            }
            assert!(progress.1.elapsed() < PATIENCE, "stuck at {} of {total}", progress.0);
        }
    }
}

/// One thread's share of a [`Tally`].
pub struct Poller<'a> {
    tally: &'a Tally,
    latest: HashMap<u64, u64>,
}

impl Poller<'_> {
    /// Notes a completion: a success, new to every thread, and later than this one's last.
    pub fn record(&mut self, wc: &Wc) {
        assert!(wc.is_ok(), "{wc:?}");
        assert!(self.tally.0.lock().unwrap().insert(wc.id), "twice: {wc:?}");
        let previous = self.latest.insert(stream_of(wc.id), wc.id);
        assert!(previous < Some(wc.id), "after {previous:?}: {wc:?}");
    }
}
