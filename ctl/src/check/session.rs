//! The requester's side of a session with a responder, on this host or on another.

use super::end::End;
use super::plan::Case;
use super::relay;
use super::route::Route;
use super::supervisor::{Cast, Launcher, Run};
use super::trial::Outcome;
use super::wire::{Order, Wire};
use super::worker::{Job, Scope};
use crate::library::Provider;
use anyhow::Result;
use std::os::unix::net::UnixStream;
use std::thread;

pub struct Session {
    pub route: Route,
    pub quick: bool,
    launcher: Launcher,
    wire: Wire,
}

impl Session {
    /// A session whose responder is behind `wire`.
    pub fn new(route: Route, quick: bool, launcher: Launcher, wire: Wire) -> Self {
        Self { route, quick, launcher, wire }
    }

    /// A session whose responders are children of this process.
    pub fn local(route: Route, quick: bool, launcher: Launcher) -> Result<Self> {
        let (near, far) = UnixStream::pair()?;
        let (end, of_responders): (End, _) = (route.responder.clone(), launcher.clone());
        thread::spawn(move || relay::serve(&mut Wire::new(far), &end, &of_responders));
        Ok(Self::new(route, quick, launcher, Wire::new(near)))
    }

    /// The job of running `scope` with `cast`.
    pub fn job(&self, cast: Cast, scope: Scope) -> Job {
        Job { route: self.route.clone(), cast, quick: self.quick, scope }
    }

    pub fn run(&self, job: &Job) -> Result<Run> {
        self.launcher.supervise(job, &self.wire)
    }

    /// Why `case` gets through with neither provider, if it does not.
    pub fn obstacle_to(&self, case: Case) -> Result<Option<String>> {
        let mut reason = None;
        for provider in [Provider::Ours, Provider::Stock] {
            match self.run(&self.job(Cast::of(provider), Scope::Probe(case)))?.outcomes.pop() {
                Some(Outcome::Failed(why)) => reason = Some(why),
                Some(_) => return Ok(None),
                None => {}
            }
        }
        Ok(reason)
    }

    /// Lets the responder go. One that has gone already is no news: the runs have said so.
    pub fn end(mut self, passed: bool) {
        let _ = self.wire.ask(&Order::End { passed });
    }
}
