//! Threads that poll one CQ, or burst through one context.

use qedr_tests::*;
use qedr_verbs::{inline, sys::*};

use crate::fault;

/// How often one request completes, when a second poll starts in the middle of the first.
fn completions_from_overlapping_polls(hold_milliseconds: u64) -> usize {
    let pair = Pair::new();
    let cq = &pair.a.send_cq;
    pair.a.post(&[pair.write(1, 8)]);
    // SAFETY: the CQ is live, and the slot has room for one completion.
    let poll = |slot| unsafe { inline::ibv_poll_cq(cq.raw(), 1, slot) };
    let (first, second) = overlap(ibv_wc::default(), hold_milliseconds, poll, || cq.take(1));
    usize::try_from(first).unwrap() + second.len()
}

#[test]
fn two_threads_polling_one_cq_get_a_completion_once() {
    // Our second poll waits for the first, so only stock's hold ends early.
    assert_eq!(Sim::new().output(|| completions_from_overlapping_polls(200)), 1);
    let stock = Sim::new().stock().try_output(|| completions_from_overlapping_polls(60_000));
    assert_eq!(stock.value, Some(2), "{stock}");
}

/// How many windows are used by `count` QPs that burst from two CPUs in turn.
fn windows_used(count: usize) -> u32 {
    let first = Pair::new();
    let pairs: Vec<_> = (0..count).map(|_| first.sibling()).collect();
    let cpus = allowed_cpus();
    assert!(cpus.len() >= 2, "this test needs two CPUs");
    for (pair, &cpu) in pairs.iter().zip(cpus[..2].iter().cycle()) {
        move_to(cpu);
        assert!(pair.a.execute(pair.write(1, 8).inline()).is_ok());
    }
    Probe::new().counters().windows_used.count_ones()
}

#[test]
fn qps_that_burst_from_two_cpus_use_two_windows() {
    let sim = Sim::new().options(["--windows", "64"]);
    assert_eq!(fault(sim.clone(), 2, || windows_used(2)).value, Some(1));
    // Sixteen QPs keep a window each, and the others have one for each CPU.
    assert_eq!(fault(sim, 18, || windows_used(40)).value, Some(1));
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
