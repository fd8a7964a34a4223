//! The lock, and the reasons for a poll's attention.

use crate::attention::{Attention, Reason};
use crate::primitives::{Arc, AtomicU8};
use crate::raw_lock::{RawLock, Refusal};
use loom::cell::UnsafeCell;
use loom::thread;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A value behind the lock. Loom fails the test if two accesses to it are not ordered.
pub struct Locked<T>(RawLock, UnsafeCell<T>);

impl<T> Locked<T> {
    pub fn new(value: T) -> Arc<Self> {
        Arc::new(Self(RawLock::new(), UnsafeCell::new(value)))
    }

    pub fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        if !self.0.try_lock() {
            self.0.wait(Duration::MAX).unwrap();
        }
        self.holding(change)
    }

    fn holding<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock is held, which is what loom is here to check.
        let result = self.1.with_mut(|value| change(unsafe { &mut *value }));
        self.0.unlock();
        result
    }
}

#[test]
fn the_lock_admits_one_thread_at_a_time() {
    loom::model(|| {
        let count = Locked::new(0);
        let shared = count.clone();
        let other = thread::spawn(move || shared.with(|count| *count += 1));
        count.with(|count| *count += 1);
        other.join().unwrap();
        assert_eq!(count.with(|count| *count), 2);
    });
}

#[test]
fn a_lock_taken_alone_keeps_out_a_thread_that_starts_meanwhile() {
    loom::model(|| {
        let count = Locked::new(0);
        assert!(count.0.try_lock_alone());
        assert!(!count.0.try_lock_alone());
        assert_eq!(count.0.wait(Duration::MAX), Err(Refusal::Reentered));
        let shared = count.clone();
        let other = thread::spawn(move || shared.with(|count| *count *= 2));
        count.holding(|count| *count += 1);
        other.join().unwrap();
        assert_eq!(count.with(|count| *count), 2);
    });
}

#[test]
fn a_waiter_gives_up_on_a_holder_that_has_gone() {
    loom::model(|| {
        let lock = Locked::new(());
        assert!(lock.0.try_lock());
        let waiter = thread::spawn(move || lock.0.wait(Duration::from_micros(100)));
        assert_eq!(waiter.join().unwrap(), Err(Refusal::TimedOut));
    });
}

#[test]
fn a_window_is_taken_by_one_thread_or_refused() {
    loom::model(|| {
        let bursts = Locked::new(0);
        let attempt = |window: Arc<Locked<usize>>| {
            move || window.0.try_lock().then(|| window.holding(|bursts| *bursts += 1)).is_some()
        };
        let threads = [(); 3].map(|()| thread::spawn(attempt(bursts.clone())));
        let taken = threads.map(|thread| usize::from(thread.join().unwrap())).iter().sum();
        assert!(taken >= 1);
        assert_eq!(bursts.with(|bursts| *bursts), taken);
    });
}

#[test]
fn work_is_seen_or_its_reason_stays_raised() {
    loom::model(|| {
        let shared = Arc::new((Attention::default(), AtomicU8::new(0)));
        let (attention, work) = &*shared;
        attention.raise(Reason::Purge);
        let other = shared.clone();
        let adder = thread::spawn(move || {
            other.1.store(1, Relaxed);
            other.0.raise(Reason::Purge);
            other.0.raise(Reason::Backlog);
        });
        let is_seen = attention.take(Reason::Purge) && work.load(Relaxed) == 1;
        adder.join().unwrap();
        assert!(is_seen || attention.has(Reason::Purge));
        assert!(attention.has(Reason::Backlog));
    });
}
