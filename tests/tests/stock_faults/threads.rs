//! Threads that poll one CQ, or burst through one context.

use std::{
    ptr::null_mut,
    slice,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use qedr_tests::*;
use qedr_verbs::sys::*;

use crate::fault;

static PAGE: AtomicPtr<libc::c_void> = AtomicPtr::new(null_mut());
static FIRST_IS_STUCK: AtomicBool = AtomicBool::new(false);
static SECOND_IS_DONE: AtomicBool = AtomicBool::new(false);
static HOLD_MILLISECONDS: AtomicU64 = AtomicU64::new(0);

/// Holds the thread that first stores to the page, until the second is done or time is up.
extern "C" fn hold(_: i32) {
    FIRST_IS_STUCK.store(true, SeqCst);
    let end = Instant::now() + Duration::from_millis(HOLD_MILLISECONDS.load(SeqCst));
    while !SECOND_IS_DONE.load(SeqCst) && Instant::now() < end {
        thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: the page is ours.
    unsafe { libc::mprotect(PAGE.load(SeqCst), 1, libc::PROT_READ | libc::PROT_WRITE) };
}

/// How often one request completes, when a second poll starts in the middle of the first.
fn completions_from_overlapping_polls(hold_milliseconds: u64) -> usize {
    let pair = Pair::new();
    pair.a.post(&[pair.write(1, 8)]);
    HOLD_MILLISECONDS.store(hold_milliseconds, SeqCst);
    // SAFETY: the page reads as a zeroed completion, and the handler makes it writable.
    let slot = unsafe {
        let page = libc::mmap(
            null_mut(),
            1,
            libc::PROT_READ,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        assert_ne!(page, libc::MAP_FAILED);
        PAGE.store(page, SeqCst);
        libc::signal(libc::SIGSEGV, hold as *const () as libc::sighandler_t);
        slice::from_raw_parts_mut(page.cast::<ibv_wc>(), 1)
    };
    thread::scope(|scope| {
        let second = scope.spawn(|| {
            wait_for("the first poll", || FIRST_IS_STUCK.load(SeqCst).then_some(()));
            let count = pair.a.send_cq.take(1).len();
            SECOND_IS_DONE.store(true, SeqCst);
            count
        });
        pair.a.send_cq.poll_into(slot).unwrap().len() + second.join().unwrap()
    })
}

#[test]
fn two_threads_polling_one_cq_get_a_completion_once() {
    // Our second poll waits for the first, so only stock's hold ends early.
    assert_eq!(Sim::new().output(|| completions_from_overlapping_polls(200)), 1);
    let stock = Sim::new().stock().try_output(|| completions_from_overlapping_polls(60_000));
    assert_eq!(stock.value, Some(2), "{stock}");
}

#[test]
fn qps_that_burst_from_two_cpus_use_two_windows() {
    let stock = fault(Sim::new().options(["--windows", "64"]), 2, || {
        let first = Pair::new();
        let second = first.sibling();
        let cpus = allowed_cpus();
        assert!(cpus.len() >= 2, "this test needs two CPUs");
        for (pair, cpu) in [first, second].iter().zip(cpus) {
            move_to(cpu);
            assert!(pair.a.execute(pair.write(1, 8).inline()).is_ok());
        }
        Probe::new().counters().windows_used.count_ones()
    });
    assert_eq!(stock.value, Some(1));
}

fn allowed_cpus() -> Vec<usize> {
    // SAFETY: zeros are an empty set, and every index is within it.
    unsafe {
        let mut set = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

fn move_to(cpu: usize) {
    // SAFETY: zeros are an empty set, and the index came from one.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &set), 0);
    }
}
