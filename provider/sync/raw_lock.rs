//! The protocol of the provider's one kind of lock.
//!
//! Taking it costs one atomic instruction and releasing it a plain store, half of what a futex
//! mutex costs. So a release wakes nobody. A waiter spins briefly and then sleeps, which lets the
//! holder run whatever their priorities are. It wakes by itself, or when the lock is next wanted.

use super::primitives::{AtomicU32, AtomicUsize, SPINS, const_unless_loom};
use super::primitives::{current_thread, sleep_while, spin_loop, wake_all, yield_now};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;
use std::time::Duration;

const FIRST_SLEEP: Duration = Duration::from_micros(50);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

pub struct RawLock {
    /// The thread that holds it, or 0.
    holder: AtomicUsize,
    /// 1 while a waiter sleeps. Newcomers then let it go first, so that it can't starve.
    sleeper: AtomicU32,
}

/// Why a wait ended without the lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The caller holds it already: a signal handler has interrupted a verb, say.
    Reentered,
    TimedOut,
}

impl RawLock {
    const_unless_loom! {
        pub fn new() -> Self {
            Self { holder: AtomicUsize::new(0), sleeper: AtomicU32::new(0) }
        }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> bool {
        self.sleeper.load(Relaxed) == 0 && self.grab()
    }

    /// The same with no atomic instruction, for when no other thread can be trying at this moment.
    #[inline(always)]
    pub fn try_lock_alone(&self) -> bool {
        let is_free = self.holder.load(Acquire) == 0;
        if is_free {
            self.holder.store(current_thread(), Relaxed);
            // A signal handler must find the lock taken before it can find the data changed.
            compiler_fence(SeqCst);
        }
        is_free
    }

    #[inline(always)]
    fn grab(&self) -> bool {
        self.holder.compare_exchange(0, current_thread(), Acquire, Relaxed).is_ok()
    }

    pub fn is_mine(&self) -> bool {
        self.holder.load(Relaxed) == current_thread()
    }

    /// Waits for the lock, and gives up once it has slept for `patience`.
    #[cold]
    #[inline(never)]
    pub fn wait(&self, patience: Duration) -> Result<(), Refusal> {
        if self.is_mine() {
            return Err(Refusal::Reentered);
        }
        if self.sleeper.swap(0, Relaxed) != 0 {
            wake_all(&self.sleeper);
            yield_now();
            spin_until(|| self.holder.load(Relaxed) != 0);
        }
        let (mut slept, mut sleep) = (Duration::ZERO, FIRST_SLEEP);
        while !spin_until(|| self.holder.load(Relaxed) == 0 && self.grab()) {
            if slept >= patience {
                return Err(Refusal::TimedOut);
            }
            self.sleeper.store(1, Relaxed);
            sleep_while(&self.sleeper, 1, Some(sleep));
            self.sleeper.store(0, Relaxed);
            (slept, sleep) = (slept + sleep, LONGEST_SLEEP.min(2 * sleep));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn unlock(&self) {
        self.holder.store(0, Release);
    }
}

fn spin_until(condition: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        condition() || {
            spin_loop();
            false
        }
    })
}
