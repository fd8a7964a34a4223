//! The time from posting one request on an idle queue to polling its completion.

use super::message::{Memory, Message};
use super::plan::{Case, Group, Operation};
use super::rig::Rig;
use anyhow::{Result, ensure};
use qedr_verbs::Wc;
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
pub fn measure(rig: &Rig, case: &Case, quick: bool) -> Result<Duration> {
    let mut rng = fastrand::Rng::with_seed(0);
    let message = Message::new(case, 0, &mut rng);
    let request = [message.request(rig, &Memory::random(case, &mut rng))];
    let is_received = case.operation.is_received();
    let mut times = Vec::new();
    for _ in 0..if quick { 21 } else { 1001 } {
        if is_received {
            rig.receive(&[message.receive(rig)])?;
        }
        let start = Instant::now();
        rig.post(&request)?;
        let mut done = rig.requester.completions(1)?;
        times.push(start.elapsed());
        if is_received && done[0].is_ok() {
            done = rig.responder.completions(1)?;
        }
        ensure!(done.iter().all(Wc::is_ok), "completed with {done:?}");
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}
