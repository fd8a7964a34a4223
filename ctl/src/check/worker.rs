//! The child processes that do a check's work, and the requester among them, which reports in lines
//! of JSON.
//!
//! libibverbs keeps a device's provider for the life of a process, so each needs its own. A crash
//! or a hang then costs only the child.

use super::datagrams::{self, Datagrams};
use super::end::End;
use super::plan::{Case, Group, Plan};
use super::responder::Responder;
use super::rig::Rig;
use super::route::Route;
use super::supervisor::Cast;
use super::throughput::{self, Throughput};
use super::trial::{self, Outcome, Stall};
use super::wire::{Order, Reply, Wire, ask};
use super::{MAX_FAILURES, latency};
use crate::library::Provider;
use crate::loaded::Server;
use anyhow::{Context as _, Result, ensure};
use qedr_verbs::Context;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::time::Duration;

/// What a worker is to do.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    Request(Job),
    Respond(End, Provider),
}

/// What a requester is to do.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub route: Route,
    pub cast: Cast,
    pub quick: bool,
    pub scope: Scope,
}

/// Which cases to run.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Scope {
    /// Just this one, to see whether it gets through.
    Probe(Case),
    /// The plan, and then the timing.
    Whole,
    /// The plan's cases that coalescing can change, and then the timing of busy queues.
    Busy,
    /// The plan, up to the first failure that no adapter is allowed.
    UntilFailure,
    /// None, but UD.
    Datagrams,
}

/// What a requester tells its parent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The wanted provider serves both ends.
    Started(Server),
    /// The next case is over.
    Case(Outcome),
    /// The next of the timed requests is measured.
    Latency(Duration),
    Throughput(Throughput),
    Datagrams(Datagrams),
    /// The worker can't go on.
    Stopped(String),
}

/// Does the task that `json` describes.
pub fn work(json: &str) -> Result<()> {
    match serde_json::from_str(json).context("this command is for qedrctl's own use")? {
        Task::Request(job) => {
            job.run().or_else(|error| tell(&Event::Stopped(format!("{error:#}"))))
        }
        Task::Respond(end, provider) => Responder::serve(end, provider),
    }
}

/// Fails once the parent has gone, which ends the worker.
fn tell(event: &Event) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(event)?)?)
}

/// What serves `end` in this process, which must be `provider`.
pub fn server_of(end: &End, provider: Provider) -> Result<Server> {
    let server = Server::of(&Context::open(&end.adapter)?).context("not a FastLinQ adapter")?;
    ensure!(server.name == provider, "{provider} did not load; {server} did");
    Ok(server)
}

impl Job {
    /// The cases to run.
    pub fn cases(&self) -> Vec<Case> {
        let mut cases = Plan::new(&self.route, self.quick).cases;
        match self.scope {
            Scope::Probe(case) => return vec![case],
            Scope::Datagrams => cases.clear(),
            Scope::Busy => cases.retain(|case| case.one_by_one),
            Scope::Whole | Scope::UntilFailure => {}
        }
        cases
    }

    /// Whether it is too short to show progress for.
    pub fn is_brief(&self) -> bool {
        matches!(self.scope, Scope::Probe(_) | Scope::Datagrams)
    }

    fn run(&self) -> Result<()> {
        let wire = &mut Wire::inherited()?;
        let server = server_of(&self.route.requester, self.cast.provider)?;
        ask!(wire, Order::Begin(self.cast.clone()), Reply::Began(_) => ())
            .context("at the responder")?;
        tell(&Event::Started(server))?;
        if matches!(self.scope, Scope::Datagrams) {
            let heard = datagrams::exchange(wire, &self.route)?;
            return heard.map_or(Ok(()), |heard| tell(&Event::Datagrams(heard)));
        }

        let limit = if matches!(self.scope, Scope::UntilFailure) { 1 } else { MAX_FAILURES };
        let (mut rig, mut failures) = (None, 0);
        for (case, seed) in self.cases().iter().zip(0..) {
            ensure!(failures < limit, "stopped after {failures} failures");
            let tried = self.attempt(wire, &mut rig, case, seed);
            let has_stalled = tried.as_ref().is_err_and(|error| error.is::<Stall>());
            failures += usize::from(tried.is_err() && case.is_certain());
            tell(&Event::Case(
                tried.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}"))),
            ))?;
            // Whatever lost one request would cost as long a wait for each that it lost.
            ensure!(!has_stalled, "stopped, as a request never completed");
        }
        drop(rig);
        if failures == 0 && matches!(self.scope, Scope::Whole | Scope::Busy) {
            self.time(wire).context("timing")?;
        }
        Ok(())
    }

    fn time(&self, wire: &mut Wire) -> Result<()> {
        if matches!(self.scope, Scope::Whole) {
            let rig = Rig::connect(wire, &self.route, Group::Classic, self.cast.provider)?;
            for case in latency::cases() {
                tell(&Event::Latency(latency::measure(wire, &rig, case, self.quick)?))?;
            }
        }
        let rig = Rig::connect(wire, &self.route, Group::Deep, self.cast.provider)?;
        tell(&Event::Throughput(throughput::measure(&rig, self.quick)?))
    }

    /// Runs `case` on the `kept` rig or a new one, and keeps that while it is sound.
    fn attempt(
        &self,
        wire: &mut Wire,
        kept: &mut Option<Rig>,
        case: &Case,
        seed: u64,
    ) -> Result<Outcome> {
        let rig = match kept.take().filter(|rig| rig.station.group == case.group) {
            Some(rig) if case.group == Group::SeveralQps => rig.add_pair(wire, &self.route)?,
            Some(rig) => rig,
            None => Rig::connect(wire, &self.route, case.group, self.cast.provider)?,
        };
        let outcome = trial::run(wire, &rig, case, seed)?;
        *kept = (outcome == Outcome::Passed).then_some(rig);
        Ok(outcome)
    }
}
