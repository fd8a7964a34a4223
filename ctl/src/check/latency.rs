//! The time from posting one request on an idle queue to polling its completion.

use super::plan::{Case, Group, LIST_LENGTH, Operation};
use super::rig::Rig;
use super::trial::Round;
use super::wire::Wire;
use anyhow::{Result, ensure};
use qedr_verbs::{Wc, sys::IBV_SEND_SIGNALED};
use std::time::{Duration, Instant};

/// The requests that are timed: between them they take each way to the adapter.
pub fn cases() -> [Case; 5] {
    let case = |operation, size| Case::new(Group::Classic, operation, size);
    [
        Case { inline: true, ..case(Operation::Send, 64) },
        Case { inline: true, ..case(Operation::Write, 64) },
        case(Operation::Write, 64),
        case(Operation::Read, 64),
        case(Operation::Write, 1 << 16),
    ]
}

/// The median over many requests.
pub fn measure(wire: &mut Wire, rig: &Rig, case: Case, quick: bool) -> Result<Duration> {
    let case = Case { list: LIST_LENGTH / 2, ..case };
    let mut times = Vec::new();
    for seed in 0..if quick { 3 } else { 125 } {
        let round = Round::prepare(wire, case, seed)?;
        for request in round.requests(rig) {
            let mut request = [request.with(IBV_SEND_SIGNALED)];
            let start = Instant::now();
            rig.post(&mut request)?;
            let done = rig.station.completions(1)?;
            times.push(start.elapsed());
            ensure!(done.iter().all(Wc::is_ok), "completed with {done:?}");
        }
        round.settle(wire, rig)?;
    }
    Ok(median(times))
}

/// The middle one of some times.
pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times.get(times.len() / 2).copied().unwrap_or_default()
}
