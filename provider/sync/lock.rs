//! A value behind a [`RawLock`].

use super::raw_lock::{RawLock, Refusal};
use crate::error::{Errno, Result};
use crate::io::thread;
use crate::log;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

static ALWAYS: AtomicU8 = AtomicU8::new(1);
static NEVER: AtomicU8 = AtomicU8::new(0);

/// Which threads may use an object. While there is only one, its lock needs no atomic instruction.
#[derive(Debug, Clone, Copy)]
pub struct Threads {
    /// Not 0 while no other thread can be taking the lock.
    is_alone: &'static AtomicU8,
}

impl Threads {
    /// All that the process has, which may be only one so far.
    pub fn all() -> Self {
        Self { is_alone: thread::single_threaded_flag().unwrap_or(&NEVER) }
    }

    /// # Safety
    /// No two threads ever use the locks made with this at the same time.
    pub const unsafe fn one() -> Self {
        Self { is_alone: &ALWAYS }
    }

    pub const fn lock<T>(self, value: T) -> Lock<T> {
        Lock { raw: RawLock::new(), threads: self, value: UnsafeCell::new(value) }
    }
}

#[repr(C)]
pub struct Lock<T> {
    raw: RawLock,
    threads: Threads,
    value: UnsafeCell<T>,
}

// SAFETY: only a guard reaches the value, and the raw lock admits one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

/// It may be dropped on another thread than the one that took it.
#[repr(transparent)]
pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<T> Lock<T> {
    /// A lock that is always atomic, for what is off the fast path or shared with a helper thread.
    pub const fn new(value: T) -> Self {
        Threads { is_alone: &NEVER }.lock(value)
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let is_alone = self.threads.is_alone.load(Relaxed) != 0;
        let is_taken = if is_alone { self.raw.try_lock_alone() } else { self.raw.try_lock() };
        is_taken.then(|| Guard(self, PhantomData))
    }

    /// Fails with EDEADLK if this thread holds the lock already.
    #[inline(always)]
    pub fn lock(&self) -> Result<Guard<'_, T>> {
        self.try_lock().map_or_else(|| self.wait(), Ok)
    }

    #[cold]
    #[inline(never)]
    fn wait(&self) -> Result<Guard<'_, T>> {
        if std::ptr::eq(self.threads.is_alone, &ALWAYS) && !self.raw.is_mine() {
            log::abort("two threads are using a single-threaded CQ or a thread domain at once");
        }
        self.lock_within(Duration::MAX)
    }

    /// As [`Self::lock`], and fails with EBUSY once it has waited for about `patience`.
    pub fn lock_within(&self, patience: Duration) -> Result<Guard<'_, T>> {
        self.try_lock().map_or_else(
            || match self.raw.wait(patience) {
                Ok(()) => Ok(Guard(self, PhantomData)),
                Err(Refusal::Reentered) => Err(Errno::DEADLOCK),
                Err(Refusal::TimedOut) => Err(Errno::BUSY),
            },
            Ok,
        )
    }

    /// Takes up a guard again that an earlier call left with [`Guard::keep_locked`].
    ///
    /// # Safety
    /// There was such a call, and no other guard has been resumed from it that is still in use.
    #[inline(always)]
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        Guard(self, PhantomData)
    }
}

impl<T> Guard<'_, T> {
    /// Leaves the lock held, for a C interface that locks in one call and unlocks in another.
    #[inline(always)]
    pub fn keep_locked(self) {
        std::mem::forget(self);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the lock's only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's only guard, and it is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.raw.unlock();
    }
}
