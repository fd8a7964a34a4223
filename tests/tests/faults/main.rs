//! Whatever the adapter and the fabric do, every accepted request completes exactly once, in
//! order, with no byte wrong; and memory stays flat however long that goes on.
//!
//! `QEDR_TEST_SEED` changes the work and the faults. `QEDR_SOAK_REQUESTS` sets the soak's length.
#![allow(clippy::cast_possible_truncation, reason = "the counts here are small")]

mod soak;
mod stream;
mod traffic;

use std::time::Duration;

use qedr_sim_control::Control;
use qedr_sim_control::model::{Counters, Faults, Probe};
use qedr_tests::{Setup, Sim, setting};

use traffic::Traffic;

/// The requests for each transport and interface.
const REQUESTS: u64 = 1500;

/// Runs checked traffic on every transport and interface under `faults`.
fn run(faults: Faults) -> Counters {
    let control = Control::connect().unwrap();
    for (index, setup) in Setup::all().into_iter().enumerate() {
        let seed = setting("QEDR_TEST_SEED", 0) << 8 | index as u64;
        let faults = Faults { seed, max_delay: Duration::from_millis(1), ..faults };
        control.probe(Probe::SetFaults(faults)).unwrap();
        Traffic::new(setup, seed, faults.kill_peer > 0.0).run(REQUESTS);
    }
    control.summary().unwrap().counters
}

/// Checks on both protocols, with coalescing and without, that the traffic survives, and that the
/// faults really struck.
fn survive(faults: Faults, struck: fn(&Counters) -> u64) {
    for sim in Sim::protocols().into_iter().flat_map(|sim| [sim.clone(), sim.coalescing()]) {
        // Only a patched qed has an XRC receive's CQE say which stream it is of.
        let counters = sim.patched().output(|| run(faults));
        println!("{counters:?}");
        assert!(struck(&counters) >= 10, "{counters:?}");
    }
}

#[test]
fn aborted_bursts() {
    survive(Faults { abort_burst: 0.5, ..Faults::default() }, |seen| {
        seen.aborted_bursts.min(seen.legacy_bursts)
    });
}

#[test]
fn dropped_doorbells() {
    survive(Faults { drop_doorbells: 0.03, ..Faults::default() }, |seen| {
        seen.dropped_doorbells.min(seen.recoveries)
    });
}

#[test]
fn delayed_and_merged_completions() {
    let faults = Faults { delay: 0.03, merge_completions: 0.6, ..Faults::default() };
    survive(faults, |seen| seen.delays.min(seen.merged_completions));
}

#[test]
fn killed_peers() {
    survive(Faults { kill_peer: 0.01, ..Faults::default() }, |seen| seen.killed_peers);
}

#[test]
fn all_faults_at_once() {
    let faults = Faults {
        abort_burst: 0.3,
        drop_doorbells: 0.03,
        delay: 0.03,
        merge_completions: 0.5,
        kill_peer: 0.01,
        ..Faults::default()
    };
    survive(faults, |seen| {
        let each = [seen.aborted_bursts, seen.recoveries, seen.delays, seen.merged_completions];
        each.into_iter().fold(seen.killed_peers, u64::min)
    });
}

#[test]
fn the_checks_notice_one_wrong_bit() {
    let outcome = Sim::new()
        .patched()
        .try_output(|| run(Faults { corrupt_payload: 0.002, ..Faults::default() }));
    assert!(!outcome.succeeded() && outcome.stderr.contains(stream::WRONG_DATA), "{outcome}");
}
