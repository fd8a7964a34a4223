//! The child process that runs a check with one provider, and reports in lines of JSON.
//!
//! libibverbs keeps a device's provider for the life of a process, so each needs its own. A crash
//! or a hang then costs only the child.

use super::plan::{Case, Plan};
use super::rig::Rig;
use super::route::Route;
use super::trial::{self, Outcome};
use super::{MAX_FAILURES, latency};
use crate::library::Provider;
use crate::loaded::Server;
use anyhow::{Context as _, Result, ensure};
use qedr_verbs::Context;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::time::Duration;

/// What a worker is to do.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub route: Route,
    pub provider: Provider,
    pub quick: bool,
    /// Run only the plan's first case.
    pub probe: bool,
}

/// What a worker tells its parent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The wanted provider serves both ends.
    Started(Server),
    /// The next case of the plan is over.
    Case(Outcome),
    /// The next of the timed requests is measured.
    Latency(Duration),
    /// The worker can't go on.
    Stopped(String),
}

/// Does the job that `json` describes.
pub fn work(json: &str) -> Result<()> {
    let job: Job = serde_json::from_str(json).context("this command is for qedrctl's own use")?;
    job.run().or_else(|error| tell(&Event::Stopped(format!("{error:#}"))))
}

/// Fails once the parent has gone, which ends the worker.
fn tell(event: &Event) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(event)?)?)
}

impl Job {
    /// The cases to run.
    pub fn cases(&self) -> Vec<Case> {
        let mut cases = Plan::new(&self.route, self.quick).cases;
        cases.truncate(if self.probe { 1 } else { cases.len() });
        cases
    }

    fn run(&self) -> Result<()> {
        self.server(&self.route.responder.adapter)?;
        tell(&Event::Started(self.server(&self.route.requester.adapter)?))?;

        let mut rig = None;
        let mut failures = 0;
        for (case, seed) in self.cases().iter().zip(0..) {
            ensure!(failures < MAX_FAILURES, "stopped after {failures} failures");
            let tried = self.attempt(&mut rig, case, seed);
            let outcome = tried.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")));
            failures += usize::from(matches!(outcome, Outcome::Failed(_)));
            tell(&Event::Case(outcome))?;
        }
        drop(rig);
        if !self.probe && failures == 0 {
            let cases = latency::cases();
            let rig = Rig::connect(&self.route, cases[0].group, self.provider)?;
            for case in cases {
                let time = latency::measure(&rig, &case, self.quick).context("timing")?;
                tell(&Event::Latency(time))?;
            }
        }
        Ok(())
    }

    fn server(&self, adapter: &str) -> Result<Server> {
        let server = Server::of(&Context::open(adapter)?).context("not a FastLinQ adapter")?;
        ensure!(server.name == self.provider, "{} did not load; {server} did", self.provider);
        Ok(server)
    }

    /// Runs `case` on the `kept` rig or a new one, and keeps that while it is sound.
    fn attempt(&self, kept: &mut Option<Rig>, case: &Case, seed: u64) -> Result<Outcome> {
        let rig = match kept.take().filter(|rig| rig.group == case.group) {
            Some(rig) => rig,
            None => Rig::connect(&self.route, case.group, self.provider)?,
        };
        let outcome = trial::run(&rig, case, seed)?;
        *kept = (outcome == Outcome::Passed).then_some(rig);
        Ok(outcome)
    }
}
