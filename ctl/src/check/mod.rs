//! `qedrctl check`: the same traffic through our provider and through stock, on real adapters.

mod latency;
mod message;
mod plan;
mod report;
mod rig;
mod route;
mod supervisor;
mod trial;
mod verdict;
mod worker;

pub use worker::work;

use crate::adapter::{self, Adapter};
use crate::cli::CheckOptions;
use crate::library::Provider;
use crate::output::Exit;
use crate::system::System;
use anyhow::{Context, Result, ensure};
use plan::Plan;
use report::CheckReport;
use route::Route;
use std::time::Duration;
use supervisor::Run;
use trial::Outcome;
use verdict::Verdict;
use worker::Job;

/// How long to wait for any one completion or event. An adapter's own retries end far sooner.
const PATIENCE: Duration = Duration::from_secs(20);
/// A provider's run ends at this many failures, since each may cost a whole wait.
const MAX_FAILURES: usize = 10;

/// Runs the check.
pub fn run(options: &CheckOptions) -> Result<CheckReport> {
    ensure!(options.address.len() <= 2, "--address takes one address for each of two adapters");
    let system = System::examine();
    let adapters = adapter::find_all();
    let mut ends = choose(&adapters, options)?;
    let abi =
        system.rdma_core.abi.with_context(|| system.rdma_core.refusal().unwrap_or_default())?;
    let first = ends[0];
    let supervise = |route: &Route, provider, probe| {
        let job = Job { route: route.clone(), provider, quick: options.quick, probe };
        supervisor::supervise(&job, first, abi)
    };

    let mut notes = Vec::new();
    if options.adapter.is_none() && ends[0].name != ends[1].name {
        let apart = match Route::new(ends, options) {
            Ok(route) => why_apart(|provider| supervise(&route, provider, true))?,
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(reason) = apart {
            notes.push(format!("Traffic from {} to {}: {reason}", first.name, ends[1].name));
            ends[1] = first;
        }
    }
    let route = Route::new(ends, options)?;
    let ours = supervise(&route, Provider::Ours, false)?;
    let stock = supervise(&route, Provider::Stock, false)?;

    let mut plan = Plan::new(&route, options.quick);
    plan.unreached.splice(0..0, notes);
    let verdict = Verdict::new(&route, plan, &ours, &stock);
    let mut adapters = ends.map(Adapter::clone).to_vec();
    adapters.dedup_by(|second, first| first.name == second.name);
    Ok(CheckReport { system, adapters, ours: ours.server, stock: stock.server, verdict })
}

/// The requester and the responder.
fn choose<'a>(adapters: &'a [Adapter], options: &CheckOptions) -> Result<[&'a Adapter; 2]> {
    let Some(any) = adapters.first() else {
        return Err(Exit::NoAdapter.because(adapter::why_none()));
    };
    let named = |name: &String| {
        adapters.iter().find(|adapter| adapter.name == *name).ok_or_else(|| {
            let names: Vec<_> = adapters.iter().map(|adapter| adapter.name.as_str()).collect();
            let known = names.join(", ");
            Exit::NoAdapter
                .because(format!("there is no adapter {name:?}; this machine has {known}"))
        })
    };
    if let Some(name) = &options.adapter {
        return Ok([named(name)?, named(options.peer.as_ref().unwrap_or(name))?]);
    }
    let mut up = adapters.iter().filter(|adapter| adapter.link_up);
    let first = up.next().unwrap_or(any);
    Ok([first, up.find(|other| other.protocol == first.protocol).unwrap_or(first)])
}

/// Why a message gets through with neither provider, if it does not.
fn why_apart(probe: impl Fn(Provider) -> Result<Run>) -> Result<Option<String>> {
    let mut reason = None;
    for provider in [Provider::Ours, Provider::Stock] {
        match probe(provider)?.outcomes.pop() {
            Some(Outcome::Failed(why)) => reason = Some(why),
            Some(_) => return Ok(None),
            None => {}
        }
    }
    Ok(reason)
}
