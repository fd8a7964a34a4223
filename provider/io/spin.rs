//! The flag behind the data path's locks.

use super::sync::{AtomicBool, spin_loop, yield_now};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Polls of a held flag before the waiter gives up its CPU, which the holder may be waiting for.
const SPINS_BEFORE_YIELD: u32 = 128;

/// A test-and-set flag: half the cost of a futex mutex, because releasing it is a plain store.
pub struct Flag(pub AtomicBool);

impl Flag {
    #[inline(always)]
    pub fn try_take(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[inline(always)]
    pub fn take(&self) {
        if !self.try_take() {
            self.wait();
        }
    }

    #[cold]
    #[inline(never)]
    fn wait(&self) {
        let mut spins = 0;
        while self.0.load(Relaxed) || !self.try_take() {
            if spins < SPINS_BEFORE_YIELD {
                spins += 1;
                spin_loop();
            } else {
                yield_now();
            }
        }
    }

    #[inline(always)]
    pub fn release(&self) {
        self.0.store(false, Release);
    }
}
