//! Memory that the adapter uses stays out of child processes.

use std::fs;

use qedr_tests::*;
use qedr_verbs::sys::*;

/// How many bytes of this process `fork` would not copy.
fn bytes_kept_from_children() -> u64 {
    let (mut total, mut size) = (0, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Size:", kib, _] => size = kib.parse::<u64>().unwrap() * 1024,
            ["VmFlags:", ref flags @ ..] if flags.contains(&"dc") => total += size,
            _ => {}
        }
    }
    total
}

#[test]
fn every_pinned_page_is_kept_from_fork_and_given_back() {
    for sim in Sim::protocols() {
        sim.run(|| {
            // SAFETY: nothing is registered yet.
            assert_eq!(unsafe { ibv_fork_init() }, 0);
            for setup in Setup::all() {
                let (before, probe) = (bytes_kept_from_children(), Probe::new());
                let pair = setup.connect();
                assert!(bytes_kept_from_children() - before >= probe.live().pinned_bytes);
                drop(pair);
                assert_eq!(bytes_kept_from_children(), before);
            }
        });
    }
}

#[test]
fn traffic_goes_on_across_a_fork() {
    Sim::new().env("RDMAV_FORK_SAFE", "1").each_setup(|setup| {
        let pair = setup.connect();
        pair.check_traffic(1);
        let mut status = -1;
        // SAFETY: the child only exits.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::_exit(0);
            }
            pair.check_traffic(2);
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert_eq!(status, 0);
        pair.check_traffic(3);
    });
}
