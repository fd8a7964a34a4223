//! Has loom try every interleaving of the provider's own lock and ledger source.

#[path = "../io/ledger.rs"]
#[expect(dead_code, reason = "some calls concern only one thread")]
mod ledger;
#[path = "../io/spin.rs"]
mod spin;

/// Takes the place of `io::sync`.
mod sync {
    pub use loom::sync::Arc;
    pub use loom::sync::atomic::AtomicU64;
    use loom::sync::atomic::{self, Ordering};
    pub use loom::thread::{yield_now, yield_now as spin_loop};

    pub struct AtomicBool(pub atomic::AtomicBool);

    impl AtomicBool {
        /// Loom would let a swap that changes nothing hide another thread's later store, which no
        /// CPU does. Leaving the value alone instead has the same meaning.
        pub fn swap(&self, new: bool, order: Ordering) -> bool {
            self.0.compare_exchange(!new, new, order, Ordering::Relaxed).unwrap_or(new)
        }
    }

    impl std::ops::Deref for AtomicBool {
        type Target = atomic::AtomicBool;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    pub fn share<T>(value: T) -> Option<Arc<T>> {
        Some(Arc::new(value))
    }

    pub fn zeroed_pairs(count: usize) -> Option<Box<[[AtomicU64; 2]]>> {
        Some((0..count).map(|_| [AtomicU64::new(0), AtomicU64::new(0)]).collect())
    }
}

use ledger::{Cursor, Poster, Record, Retirer};
use loom::cell::UnsafeCell;
use loom::thread;
use sync::{Arc, AtomicBool};

/// A value behind the flag. Loom fails the test if two accesses to it are not ordered.
struct Locked<T>(spin::Flag, UnsafeCell<T>);

impl<T> Locked<T> {
    fn new(value: T) -> Arc<Self> {
        Arc::new(Self(spin::Flag(AtomicBool(false.into())), UnsafeCell::new(value)))
    }

    fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        self.0.take();
        self.holding(change)
    }

    fn holding<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the flag is held, which is what loom is here to check.
        let result = self.1.with_mut(|value| change(unsafe { &mut *value }));
        self.0.release();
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
fn a_window_is_taken_by_one_thread_or_refused() {
    loom::model(|| {
        let bursts = Locked::new(0);
        let attempt = |window: Arc<Locked<usize>>| {
            move || window.0.try_take().then(|| window.holding(|bursts| *bursts += 1)).is_some()
        };
        let threads = [(); 3].map(|()| thread::spawn(attempt(bursts.clone())));
        let taken = threads.map(|thread| usize::from(thread.join().unwrap())).iter().sum();
        assert!(taken >= 1);
        assert_eq!(bursts.with(|bursts| *bursts), taken);
    });
}

/// Posts request `wr_id`, of two elements, if there is room.
fn post(poster: &Poster, tail: &mut Cursor, wr_id: u64) -> bool {
    let end = tail.after(2);
    let has_room = poster.occupancy(end).is_some();
    if has_room {
        poster.record(*tail, Record { wr_id, details: !wr_id });
        poster.publish(end);
        *tail = end;
    }
    has_room
}

fn retire(retirer: &Retirer) -> Option<u64> {
    let (oldest, end) = retirer.outstanding();
    let wr_id = (oldest != end).then(|| retirer.wr_id(oldest))?;
    assert_eq!(retirer.details(oldest), !wr_id, "a record was read while it was being written");
    retirer.retire_to(oldest.after(2));
    Some(wr_id)
}

#[test]
fn a_slot_is_reused_only_after_its_request_is_retired() {
    // The first is limited by its slots, and the second by its elements.
    for (depth, elements) in [(1, 100), (4, 3), (2, 4)] {
        loom::model(move || {
            let (poster, retirer) = ledger::new(depth, elements).unwrap();
            let posting = thread::spawn(move || {
                let mut tail = Cursor::default();
                (1..=3).filter(|&wr_id| post(&poster, &mut tail, wr_id)).collect::<Vec<_>>()
            });
            let mut retired: Vec<_> = (0..3).filter_map(|_| retire(&retirer)).collect();
            let early = retired.len();
            let posted = posting.join().unwrap();
            assert!(posted.len() - early <= depth.min(elements / 2), "the queue was overfilled");
            retired.extend(std::iter::from_fn(|| retire(&retirer)));
            assert_eq!(retired, posted);
        });
    }
}

#[test]
fn two_pollers_retire_each_request_once() {
    loom::model(|| {
        let (poster, retirer) = ledger::new(2, 4).unwrap();
        let cq = Locked::new((retirer, Vec::new()));
        let poll = |cq: &Locked<(Retirer, Vec<u64>)>| {
            cq.with(|(retirer, retired)| retired.extend(retire(retirer)));
        };
        let mut tail = Cursor::default();
        assert!(post(&poster, &mut tail, 1));
        let shared = cq.clone();
        let other = thread::spawn(move || poll(&shared));
        assert!(post(&poster, &mut tail, 2));
        poll(&cq);
        other.join().unwrap();
        poll(&cq);
        assert_eq!(cq.with(|(_, retired)| retired.clone()), [1, 2]);
    });
}
