//! Counts doorbells at full speed, by looking at the plain doorbell page after each call.
//!
//! Single-stepping is so slow that a coalescing queue's timer would ring every doorbell.

use crate::rig::Rig;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What no doorbell writes.
const UNRUNG: u64 = u64::MAX;
/// Enough for a CQ's deferred doorbell to come due.
const LEARNING_ROUNDS: usize = 512;
const COUNTED_ROUNDS: usize = 1024;

fn words(region: &Range<u64>) -> &[AtomicU64] {
    let [start, end] = [region.start, region.end].map(|at| usize::try_from(at).expect("64 bits"));
    // SAFETY: the region is mapped for as long as its device, which also holds the range. On
    // x86-64, plain memory that can be written can be read.
    unsafe {
        std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), (end - start) / 8)
    }
}

/// Doorbells per request, for single posts to one busy send queue.
pub fn doorbells(rig: &mut Rig) -> f64 {
    let region = rig.device.doorbells.clone();
    let was_rung = |word: &&AtomicU64| word.swap(UNRUNG, Relaxed) != UNRUNG;
    words(&region).iter().for_each(|word| word.store(UNRUNG, Relaxed));
    rig.run(LEARNING_ROUNDS);
    let used: Vec<_> = words(&region).iter().filter(was_rung).collect();

    let mut rung = 0;
    for _ in 0..COUNTED_ROUNDS {
        rig.run_watched(|| rung += used.iter().copied().filter(was_rung).count());
    }
    rung as f64 / (COUNTED_ROUNDS * rig.requests()) as f64
}
