//! `qedrctl check`: the same traffic through our provider and through stock, on real adapters.
//!
//! Each run has two child processes with the same provider. The requester ([`worker`]) posts the
//! cases of the [`plan`], and gives orders over a [`wire`] to the [`responder`]. That is started by
//! a [`relay`], which is a thread of this process or else `check --listen` on another host.

mod datagrams;
mod departures;
mod end;
mod hosts;
mod latency;
mod message;
mod network;
mod options;
mod plan;
mod relay;
mod report;
mod responder;
mod rig;
mod route;
mod session;
mod station;
mod supervisor;
mod throughput;
mod trial;
mod verdict;
mod wire;
mod worker;

pub use options::CheckOptions;
pub use worker::work;

use crate::adapter::{self, Adapter, Protocol};
use crate::library::Provider;
use crate::output::{Exit, Format};
use crate::system::System;
use anyhow::{Result, ensure};
use datagrams::Datagrams;
use departures::Finding;
use end::End;
use hosts::Call;
use network::Fault;
use plan::{Case, Plan};
use report::{CheckReport, Peer};
use route::Route;
use session::Session;
use std::time::Duration;
use supervisor::{Cast, Launcher, Run};
use verdict::Verdict;
use worker::Scope;

/// How long to wait for any one completion or event. An adapter's own retries end far sooner.
const PATIENCE: Duration = Duration::from_secs(20);
/// A provider's run ends at this many failures, since each may cost a connection's retries.
const MAX_FAILURES: usize = 10;

/// Runs the check or this host's half of it, and prints the report.
pub fn run(options: &CheckOptions, format: Format) -> Result<Exit> {
    let is_alone = options.listen.is_none() && options.peer.is_none();
    let most = if is_alone { 2 } else { 1 };
    ensure!(
        options.address.len() <= most,
        "--address takes one address for each of this host's adapters in the check"
    );
    let (system, adapters) = (System::examine(), adapter::find_all());
    end::first_up(&adapters)?;
    match (&options.listen, &options.peer) {
        (Some(address), _) => format.print(&hosts::listen(address, options, &system, &adapters)?),
        (_, Some(address)) => format.print(&between_hosts(address, options, system, &adapters)?),
        _ => format.print(&on_this_host(options, system, &adapters)?),
    }
}

fn on_this_host(
    options: &CheckOptions,
    system: System,
    adapters: &[Adapter],
) -> Result<CheckReport> {
    let [first, mut second] = choose(adapters, options)?;
    let open = |second: &Adapter| {
        let address = |end: usize| options.address.get(end).copied();
        let second_address = address(1).or(address(0).filter(|_| first.name == second.name));
        let end = |adapter, address| End::new(adapter, options.gid_index.unwrap_or(0), address);
        let (requester, responder) = (end(first, address(0))?, end(second, second_address)?);
        let route = Route::new(requester, responder, first.dpm.unwrap_or_default())?;
        Session::local(route, options.quick, Launcher::new(&system, first)?)
    };

    let mut notes = Vec::new();
    if options.adapter.is_none() && first.name != second.name {
        let apart = match open(second) {
            Ok(session) => {
                let obstacle = session.obstacle_to(Case::smallest())?;
                session.end(obstacle.is_none());
                obstacle
            }
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(reason) = apart {
            notes.push(format!("Traffic from {} to {}: {reason}", first.name, second.name));
            second = first;
        }
    }
    let session = open(second)?;
    let mut adapters = vec![first.clone(), second.clone()];
    adapters.dedup_by(|second, first| first.name == second.name);
    let mut report = CheckReport::new(system, adapters);
    compare(&session, &mut report)?;
    report.verdict.unreached.splice(0..0, notes);
    session.end(report.verdict.passed);
    Ok(report)
}

/// The requester and the responder.
fn choose<'a>(adapters: &'a [Adapter], options: &CheckOptions) -> Result<[&'a Adapter; 2]> {
    if let Some(name) = &options.adapter {
        let second = options.second.as_ref().unwrap_or(name);
        return Ok([end::named(adapters, name)?, end::named(adapters, second)?]);
    }
    let first = end::first_up(adapters)?;
    let is_match =
        |it: &&Adapter| it.link_up && it.protocol == first.protocol && it.name != first.name;
    Ok([first, adapters.iter().find(is_match).unwrap_or(first)])
}

fn between_hosts(
    address: &str,
    options: &CheckOptions,
    system: System,
    adapters: &[Adapter],
) -> Result<CheckReport> {
    let call = match Call::make(address)? {
        Ok(call) => call,
        Err(error) => {
            let network = vec![Fault::unreachable(&error)];
            return Ok(CheckReport { network, ..CheckReport::new(system, Vec::new()) });
        }
    };
    let tcp = call.addresses;
    let (adapter, near) = End::facing(adapters, options, tcp[0])?;
    let launcher = Launcher::new(&system, adapter)?;
    let (wire, far) = call.greet()?;
    let route = Route::new(near, far, adapter.dpm.unwrap_or_default())?;
    let mut session = Session::new(route, options.quick, launcher, wire);

    let network = network::diagnose(&mut session, tcp)?;
    let peer = Some(Peer::new(&session.route));
    let mut report =
        CheckReport { peer, network, ..CheckReport::new(system, vec![adapter.clone()]) };
    if !report.network.iter().any(|fault| fault.is_fatal) {
        compare(&session, &mut report)?;
        if session.route.protocol() == Protocol::Roce && report.verdict.passed {
            let run = session.run(&session.job(Cast::of(Provider::Ours), Scope::Datagrams))?;
            report.network.extend(run.datagrams.into_iter().flat_map(Datagrams::faults));
            report.verdict.add_datagrams(&run);
        }
    }
    report.verdict.passed &= report.network.is_empty();
    session.end(report.verdict.passed);
    Ok(report)
}

/// Runs the plan with each provider, and puts what they show in `report`.
fn compare(session: &Session, report: &mut CheckReport) -> Result<()> {
    let ours = session.run(&session.job(Cast::of(Provider::Ours), Scope::Whole))?;
    let stock = session.run(&session.job(Cast::of(Provider::Stock), Scope::Whole))?;
    let mut verdict =
        Verdict::new(&session.route, Plan::new(&session.route, session.quick), &ours, &stock);
    if verdict.passed {
        let job = session.job(Cast { coalesces: true, ..Cast::of(Provider::Ours) }, Scope::Busy);
        verdict.add_coalesced(&job, &session.run(&job)?);
    } else if ours.server.is_some() && !verdict.stock_fails() {
        report.departure = Some(find_departure(session, &stock)?);
    }
    (report.ours, report.stock, report.verdict) = (ours.server, stock.server, verdict);
    Ok(())
}

fn find_departure(session: &Session, stock: &Run) -> Result<Finding> {
    departures::search(|off| {
        let cast = Cast { like_stock: Some(off.to_vec()), ..Cast::of(Provider::Ours) };
        let ours = session.run(&session.job(cast, Scope::UntilFailure))?;
        Ok(Verdict::new(&session.route, Plan::new(&session.route, session.quick), &ours, stock)
            .passed)
    })
}
