//! What the simulator says on standard error.

use qedr_sim_control::Summary;
use std::fmt::Display;
use std::io::{self, Write};

/// The most violations to print. One mistake in a provider tends to repeat for every request.
pub const VIOLATIONS_SHOWN: usize = 10;

/// Prints a line in one piece, as the programs share the stream. Its reader may be gone.
pub fn say(text: impl Display) {
    let _ = io::stderr().write_all(format!("qedr-sim: {text}\n").as_bytes());
}

/// Prints who served and what ran unless `quiet`, and in any case why the run fails.
pub fn print(summary: &Summary, quiet: bool) {
    if !quiet {
        for served in &summary.providers {
            let kind = if served.ours { "qedr-rs" } else { "not qedr-rs" };
            say(format!("served by {} ({kind})", served.path.display()));
        }
        let counters = &summary.counters;
        say(if summary.providers.is_empty() {
            "no provider opened a device".to_owned()
        } else {
            format!(
                "{} requests, {} bytes, {} enhanced bursts, {} legacy bursts, {} error completions",
                counters.requests,
                counters.bytes,
                counters.enhanced_bursts,
                counters.legacy_bursts,
                counters.error_cqes
            )
        });
    }
    if let Some(first) = summary.violations.first() {
        let count = summary.violations.len();
        say(format!("the run fails; violation 1 of {count}: {first}"));
    }
}
