//! The data path's lock, which costs nothing for an object that one thread has to itself.

use super::spin::Flag;
use parking_lot::lock_api::{GuardSend, Mutex, MutexGuard, RawMutex};
use std::sync::atomic::AtomicBool;

pub type Lock<T> = Mutex<Spin, T>;
pub type Guard<'a, T> = MutexGuard<'a, Spin, T>;

/// Whether several threads may use an object at once.
#[derive(Debug, Clone, Copy)]
pub struct Threads {
    many: bool,
}

impl Threads {
    pub const MANY: Self = Self { many: true };

    /// # Safety
    /// No two threads ever use the locks made with this at the same time.
    pub const unsafe fn one() -> Self {
        Self { many: false }
    }

    pub fn lock<T>(self, value: T) -> Lock<T> {
        Mutex::from_raw(Spin { threads: self, ..Spin::INIT }, value)
    }
}

pub struct Spin {
    flag: Flag,
    threads: Threads,
}

// SAFETY: the flag admits one holder, with acquire and release ordering. Where it is skipped,
// the caller of `Threads::one` has promised the same.
unsafe impl RawMutex for Spin {
    const INIT: Self = Self { flag: Flag(AtomicBool::new(false)), threads: Threads::MANY };
    type GuardMarker = GuardSend;

    #[inline(always)]
    fn lock(&self) {
        if self.threads.many {
            self.flag.take();
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        !self.threads.many || self.flag.try_take()
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.flag.release();
    }
}
