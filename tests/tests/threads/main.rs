//! Threads, more of them than there are cores, on shared queues.
//!
//! Each request's `wr_id` names its stream and its place in it. A [`Tally`] checks that each one
//! completes exactly once, and in order.

mod churn;
mod locks;
mod sharing;
mod tally;

use std::thread;

use qedr_tests::Sim;

/// RoCE, iWARP, and RoCE with coalescing.
fn sims() -> impl Iterator<Item = Sim> {
    Sim::protocols().into_iter().chain([Sim::new().coalescing()])
}

/// How many threads take each role. With several roles they far outnumber the cores.
fn crowd() -> u64 {
    (thread::available_parallelism().unwrap().get() as u64 + 1).min(16)
}
