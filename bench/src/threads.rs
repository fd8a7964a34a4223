//! The cases with two threads, each on a CPU of its own.

use crate::rig::Rig;
use std::hint::spin_loop;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

/// The first two CPUs that this process may use, or the only one twice.
pub fn cpus() -> [usize; 2] {
    // SAFETY: all zeros are an empty set, and the size is the set's.
    let allowed: Vec<_> = unsafe {
        let mut set = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..8 * size_of_val(&set)).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    };
    [0, 1].map(|index| allowed[index.min(allowed.len() - 1)])
}

/// Keeps this thread on one CPU.
pub fn pin(cpu: usize) {
    // SAFETY: all zeros are an empty set, and the size is the set's.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}

/// Starts a thread that sleeps for as long as the process lives.
pub fn add_idle() {
    thread::spawn(|| {
        loop {
            thread::park();
        }
    });
}

/// Whether glibc says that this process has never started a thread.
pub fn is_single() -> bool {
    unsafe extern "C" {
        static __libc_single_threaded: AtomicU8;
    }
    // SAFETY: glibc defines it as a byte, for programs to read.
    unsafe { __libc_single_threaded.load(Acquire) != 0 }
}

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

impl Counter {
    fn wait_for(&self, value: usize) {
        for spins in 1u32.. {
            if self.0.load(Acquire) >= value {
                return;
            }
            if spins % 4096 == 0 { thread::yield_now() } else { spin_loop() }
        }
    }
}

/// Runs `here` on this thread and `there` on another, from the same moment, and times the slower.
fn together(cpu: usize, here: impl FnOnce(), there: impl FnOnce() + Send) -> Duration {
    let ready = Counter::default();
    let timed = |work: Box<dyn FnOnce() + '_>| {
        ready.0.fetch_add(1, Release);
        ready.wait_for(2);
        let start = Instant::now();
        work();
        start.elapsed()
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            pin(cpu);
            timed(Box::new(there))
        });
        timed(Box::new(here)).max(other.join().expect("the second thread failed"))
    })
}

/// Runs two rigs at once.
pub fn two(cpu: usize, first: &mut Rig, second: &mut Rig, rounds: usize) -> Duration {
    together(cpu, || first.run(rounds), || second.run(rounds))
}

/// Posts on this thread, while another completes and polls the round before.
pub fn split(cpu: usize, rig: &mut Rig, rounds: usize) -> Duration {
    let Rig { qps, sender: Some(sender), writer, poller, .. } = rig else {
        panic!("only sends are split between threads")
    };
    let (posted, polled, sender) = (Counter::default(), Counter::default(), &*sender);
    let (qp, mut polling_qp) = (qps[0], qps[0]);
    let finished = &mut polling_qp.finished;
    let handle = qp.handle;
    let post = || {
        for round in 0..rounds {
            polled.wait_for(round);
            qp.send(sender);
            posted.0.store(round + 1, Release);
        }
    };
    let poll = || {
        for round in 0..rounds {
            // One round was posted in advance, so that the two threads always overlap.
            posted.wait_for(round);
            let completions = sender.complete(writer, handle, finished);
            poller.take(completions);
            polled.0.store(round + 1, Release);
        }
    };
    let time = together(cpu, post, poll);
    qps[0] = polling_qp;
    time
}
