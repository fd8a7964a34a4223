//! The report of a check. It holds no host name, address or GUID, so it can be posted as it is.

use super::datagrams::Datagrams;
use super::departures::Finding;
use super::network::Fault;
use super::route::{Route, mtu_bytes};
use super::throughput::{LARGE, SMALL, Throughput};
use super::verdict::{Failure, Forms, Latency, Tally, Throughputs, Verdict};
use crate::adapter::{Adapter, Protocol};
use crate::loaded::Server;
use crate::output::{Bytes, Exit, Report, row};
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
    /// The responder, if it is on another host.
    pub peer: Option<Peer>,
    /// What is wrong between the two hosts.
    pub network: Vec<Fault>,
    pub ours: Option<Server>,
    pub stock: Option<Server>,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// If qedr-rs alone failed, whether a departure from stock is at fault.
    pub departure: Option<Finding>,
}

/// The other host's adapter, and the way there.
#[derive(Debug, Serialize)]
pub struct Peer {
    adapter: String,
    firmware: Option<String>,
    /// On RoCE, which GID each end used: this host's first.
    gids: Option<[String; 2]>,
    /// On RoCE, the MTU of the connections.
    mtu: Option<usize>,
}

impl Peer {
    pub fn new(route: &Route) -> Self {
        let is_roce = route.protocol() == Protocol::Roce;
        Self {
            adapter: route.responder.adapter.clone(),
            firmware: route.responder.firmware.clone(),
            gids: is_roce
                .then(|| [&route.requester, &route.responder].map(|end| end.describe_gid())),
            mtu: is_roce.then(|| mtu_bytes(route.terms.mtu)),
        }
    }
}

impl Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write_setting(f)?;
        self.write_cases(f)?;
        self.write_latency(f)?;
        self.write_throughput(f)?;
        if self.system.simulated && !self.verdict.latency.is_empty() {
            writeln!(f, "  These figures are the simulator's, and say nothing about an adapter.")?;
        }
        let Verdict { unreached, stock_failures, failures, .. } = &self.verdict;
        list(f, "Not reached", unreached)?;
        list(f, "Failed with stock only", stock_failures)?;
        list(f, "Failed", failures)?;
        list(f, "The network", &self.network)?;
        writeln!(f)?;
        self.write_conclusion(f)
    }
}

impl CheckReport {
    /// The report of a check that has run nothing yet.
    pub fn new(system: System, adapters: Vec<Adapter>) -> Self {
        let (peer, ours, stock, departure) = (None, None, None, None);
        Self {
            system,
            adapters,
            peer,
            network: Vec::new(),
            ours,
            stock,
            verdict: Verdict::default(),
            departure,
        }
    }

    /// Whether a fault of the network kept every case from running.
    fn was_cut_off(&self) -> bool {
        self.network.iter().any(|fault| fault.is_fatal)
    }

    fn write_setting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.system)?;
        self.adapters.iter().try_for_each(|adapter| adapter.describe(f))?;
        if let Some(Peer { adapter, firmware, gids, mtu }) = &self.peer {
            let firmware = firmware.as_deref().unwrap_or("unknown");
            row(f, "Peer", format!("{adapter} of another host, firmware {firmware}"))?;
            if let Some(([near, far], mtu)) = gids.as_ref().zip(*mtu) {
                row(f, "  Path", format!("from {near} to {far}, MTU {mtu}"))?;
            }
        }
        if self.was_cut_off() {
            return Ok(());
        }
        for (label, server) in [("Tested", &self.ours), ("Compared with", &self.stock)] {
            row(f, label, server.as_ref().map_or("nothing".to_owned(), ToString::to_string))?;
        }
        match &self.adapters[..] {
            [from, to] => row(f, "Traffic", format!("from {} to {}", from.name, to.name)),
            _ if self.peer.is_some() => row(f, "Traffic", "across the network"),
            _ => row(f, "Traffic", "in loopback"),
        }
    }

    fn write_cases(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.was_cut_off() {
            return Ok(());
        }
        writeln!(f, "\n{:<36}{:>9}{:>9}{:>9}", "Cases passed", "qedr-rs", "stock", "of")?;
        for Tally { group, cases, ours, stock } in &self.verdict.groups {
            writeln!(f, "  {group:<34}{ours:>9}{stock:>9}{cases:>9}")?;
        }
        if let Some([passed, cases]) = self.verdict.coalesced {
            writeln!(f, "  {:<34}{passed:>9}{:>9}{cases:>9}", "Busy queues again, coalesced", "")?;
        }
        if let Some(Datagrams { to_peer, from_peer }) = self.verdict.datagrams {
            let heard = [to_peer, from_peer].concat();
            let arrived = heard.iter().filter(|&&has_arrived| has_arrived).count();
            writeln!(
                f,
                "  {:<34}{arrived:>9}{:>9}{:>9}",
                "UD, short and long, each way",
                "",
                heard.len()
            )?;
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
                Some(stock_us) => writeln!(f, " {stock_us:>8.2} {:>8.2}", ours_us / stock_us),
                None => writeln!(f),
            }?;
        }
        Ok(())
    }

    fn write_throughput(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Throughputs { ours: ours @ Some(_), coalesced, stock } = self.verdict.throughput else {
            return Ok(());
        };
        writeln!(
            f,
            "\n{:<36}{:>9}{:>9}{:>11}",
            "Single writes on a busy queue", "qedr-rs", "stock", "coalesced"
        )?;
        let mut line = |title: String, figure: fn(Throughput) -> f64| {
            let [ours, stock, coalesced] = [ours, stock, coalesced]
                .map(|run| run.map(|run| format!("{:.2}", figure(run))).unwrap_or_default());
            writeln!(f, "  {title:<34}{ours:>9} {stock:>8} {coalesced:>10}")
        };
        let [small, large] = [SMALL, LARGE].map(|size| Bytes(size as u64));
        line(format!("{small}, thousands a second"), |run| run.messages_per_second / 1e3)?;
        line(format!("{small}, ns of CPU in each post"), |run| run.post_ns)?;
        line(format!("{large}, Gb/s"), |run| run.gigabits_per_second)
    }

    fn write_conclusion(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Verdict { passed, groups, not_run, failures, .. } = &self.verdict;
        let count = |of: fn(&Tally) -> usize| groups.iter().map(of).sum::<usize>();
        let (ours, all) = (count(|tally| tally.ours), count(|tally| tally.cases));
        if *passed {
            return writeln!(f, "PASSED: qedr-rs got all {all} cases right.");
        }
        if self.was_cut_off() {
            return writeln!(f, "FAILED: the network is at fault, and no case was run.");
        }
        if failures.is_empty() && *not_run == 0 {
            return writeln!(
                f,
                "FAILED: qedr-rs got all {all} cases right, but the network is at fault."
            );
        }
        if let Some(finding) = &self.departure {
            writeln!(f, "{finding}")?;
        }
        if self.verdict.stock_fails() {
            writeln!(
                f,
                "Stock fails too, so look at the adapter, its network and the limits first."
            )?;
        }
        let wrong = all - ours - not_run;
        if wrong + not_run == 0 {
            return writeln!(
                f,
                "FAILED: qedr-rs got all {all} cases right, and failed afterwards."
            );
        }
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
