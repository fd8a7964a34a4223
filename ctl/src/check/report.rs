//! The report of a check. It holds no host name, address or GUID, so it can be posted as it is.

use super::verdict::{Failure, Forms, Latency, Tally, Verdict};
use crate::adapter::Adapter;
use crate::loaded::Server;
use crate::output::{Exit, Report, row};
use crate::system::System;
use serde::Serialize;
use std::fmt::{self, Display};

/// Where a check ran and what it found.
#[derive(Debug, Serialize)]
pub struct CheckReport {
    #[serde(flatten)]
    pub system: System,
    /// The requester, and the responder unless that is the same.
    pub adapters: Vec<Adapter>,
    pub ours: Option<Server>,
    pub stock: Option<Server>,
    #[serde(flatten)]
    pub verdict: Verdict,
}

impl Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write_setting(f)?;
        self.write_cases(f)?;
        self.write_latency(f)?;
        let Verdict { unreached, stock_failures, failures, .. } = &self.verdict;
        list(f, "Not reached", unreached)?;
        list(f, "Failed with stock only", stock_failures)?;
        list(f, "Failed", failures)?;
        writeln!(f)?;
        self.write_conclusion(f)
    }
}

impl CheckReport {
    fn write_setting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.system)?;
        self.adapters.iter().try_for_each(|adapter| adapter.describe(f))?;
        for (label, server) in [("Tested", &self.ours), ("Compared with", &self.stock)] {
            row(f, label, server.as_ref().map_or("nothing".to_owned(), ToString::to_string))?;
        }
        match &self.adapters[..] {
            [from, to] => row(f, "Traffic", format!("from {} to {}", from.name, to.name)),
            _ => row(f, "Traffic", "in loopback"),
        }
    }

    fn write_cases(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "\n{:<36}{:>9}{:>9}{:>9}", "Cases passed", "qedr-rs", "stock", "of")?;
        for Tally { group, cases, ours, stock } in &self.verdict.groups {
            writeln!(f, "  {group:<34}{ours:>9}{stock:>9}{cases:>9}")?;
        }
        let Forms { enhanced_dpm, legacy_dpm, doorbell } = self.verdict.forms;
        writeln!(
            f,
            "  Due to go by enhanced DPM: {enhanced_dpm}; by legacy DPM: {legacy_dpm}; \
             by doorbell: {doorbell}"
        )
    }

    fn write_latency(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.verdict.latency.is_empty() {
            return Ok(());
        }
        let title = "Post to completion, median in us";
        writeln!(f, "\n{title:<36}{:>9}{:>9}{:>9}", "qedr-rs", "stock", "ratio")?;
        for Latency { request, ours_us, stock_us } in &self.verdict.latency {
            write!(f, "  {request:<34}{ours_us:>9.2}")?;
            match stock_us {
                Some(stock_us) => writeln!(f, "{stock_us:>9.2}{:>9.2}", ours_us / stock_us),
                None => writeln!(f),
            }?;
        }
        if self.system.simulated {
            writeln!(f, "  These times are the simulator's, and say nothing about an adapter.")?;
        }
        Ok(())
    }

    fn write_conclusion(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Verdict { passed, groups, not_run, failures, stock_failures, .. } = &self.verdict;
        let count = |of: fn(&Tally) -> usize| groups.iter().map(of).sum::<usize>();
        let (ours, all) = (count(|tally| tally.ours), count(|tally| tally.cases));
        if *passed {
            return writeln!(f, "PASSED: qedr-rs got all {all} cases right.");
        }
        if !stock_failures.is_empty() || failures.iter().any(|failure| failure.stock_fails_too) {
            writeln!(
                f,
                "Stock fails too, so look at the adapter, its network and the limits first."
            )?;
        }
        let wrong = all - ours - not_run;
        writeln!(
            f,
            "FAILED: qedr-rs got {ours} cases right and {wrong} wrong; {not_run} were not run."
        )
    }
}

fn list(f: &mut fmt::Formatter, title: &str, items: &[impl Display]) -> fmt::Result {
    if !items.is_empty() {
        writeln!(f, "\n{title}")?;
    }
    items.iter().try_for_each(|item| writeln!(f, "  {item}"))
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n    {}", self.case, self.reason)
    }
}

impl Report for CheckReport {
    fn exit(&self) -> Exit {
        if self.verdict.passed { Exit::Success } else { Exit::Failure }
    }
}
