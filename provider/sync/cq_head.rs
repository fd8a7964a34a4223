//! How far a CQ's ring has been read.
//!
//! Only the holder of the poller's lock moves it, but two calls look without that lock: an empty
//! poll at the next entry, and arming at the consumer index. Each finds all it needs in one word.

use super::primitives::{AtomicU64, AtomicUsize};
use std::sync::atomic::Ordering::{Acquire, Release};

#[derive(Default)]
#[repr(C)]
pub struct CqHead {
    /// The next entry's address, with the toggle bit that makes that entry valid as its low bit.
    next: AtomicUsize,
    consumed: AtomicU64,
}

impl CqHead {
    /// The next entry's address, and its toggle bit. What was done before it moved there is visible.
    #[inline(always)]
    pub fn next(&self) -> (usize, u8) {
        let next = self.next.load(Acquire);
        (next & !1, u8::from(next & 1 != 0))
    }

    /// This many entries have been read in full, and the adapter may be allowed to overwrite them.
    #[inline(always)]
    pub fn consumed(&self) -> u64 {
        self.consumed.load(Acquire)
    }

    #[inline(always)]
    pub fn set(&self, address: usize, toggle: u8, consumed: u64) {
        self.next.store(address | usize::from(toggle), Release);
        self.consumed.store(consumed, Release);
    }
}
