//! The fabric, and the loop that drives it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::adapter::Adapters;
use crate::dma::{Dma, Spans};
use crate::doorbell::Recovery;
use crate::faults::Dice;
use crate::log::Log;
use crate::timers::{Timer, Timers};
use crate::{Config, Counters, Faults, Host, QpId, Quirks, Violation};

/// Some adapters and the network between them.
pub struct Fabric {
    pub(crate) adapters: Adapters,
    pub(crate) log: Log,
    pub(crate) dma: Dma,
    pub(crate) dice: Dice,
    pub(crate) timers: Timers,
    pub(crate) recovery: Recovery,
    /// The time that the front end last gave.
    pub(crate) now: Duration,
    pub(crate) paused: bool,
    pub(crate) iwarp_receive_grace: Duration,
    pub(crate) switch_mtu: u16,
    pub(crate) quirks: Quirks,
    /// The requester's and the responder's memory for the request under way.
    pub(crate) local: Spans,
    pub(crate) remote: Spans,
    /// The QPs that may have something to do.
    pub(crate) ready: VecDeque<QpId>,
}

impl Fabric {
    /// A fabric with nothing created on it.
    pub fn new(config: Config) -> Self {
        Self {
            adapters: Adapters::new(&config),
            log: Log::new(config.echo_trace),
            dma: Dma::new(),
            dice: Dice::new(Faults::default()),
            timers: Timers::default(),
            recovery: Recovery::default(),
            now: Duration::ZERO,
            paused: false,
            iwarp_receive_grace: config.iwarp_receive_grace,
            switch_mtu: config.switch_mtu,
            quirks: config.quirks,
            local: Spans::default(),
            remote: Spans::default(),
            ready: VecDeque::new(),
        }
    }

    /// Does all that can be done at `now`, which counts from any fixed moment, and delivers the
    /// events. Returns when it wants to be called again, if nothing else happens first.
    pub fn run(&mut self, host: &mut dyn Host, now: Duration) -> Option<Duration> {
        self.now = now;
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Qp(qp) => self.schedule(qp),
                Timer::Burst(user, window) => self.expire_burst(host, user, window),
                Timer::Recovery => self.recover(host),
            }
        }
        while let Some(id) = if self.paused { None } else { self.ready.pop_front() } {
            if let Ok(qp) = self.adapters.qp(id) {
                qp.scheduled = false;
                self.serve(host, id);
            }
        }
        self.dma.flush(host);
        self.log.events.drain(..).for_each(|event| host.event(event));
        self.timers.next()
    }

    /// Replaces the seeded faults.
    pub fn set_faults(&mut self, faults: Faults) {
        self.dice = Dice::new(faults);
    }

    /// The totals so far.
    pub fn counters(&self) -> &Counters {
        &self.log.counters
    }

    /// The violations that no probe has taken. Any that are left at the end should fail the run.
    pub fn violations(&self) -> &[Violation] {
        &self.log.violations
    }

    /// Has the next run look at a QP.
    pub(crate) fn schedule(&mut self, id: QpId) {
        if let Ok(qp) = self.adapters.qp(id) {
            if !std::mem::replace(&mut qp.scheduled, true) {
                self.ready.push_back(id);
            }
        }
    }

    /// Has the next run look at a QP's peer, if that is waiting for something.
    pub(crate) fn wake_peer(&mut self, id: QpId) {
        let Some(peer) = self.adapters.peer(id) else { return };
        if self.send_queue(peer).is_some_and(|sq| sq.wait.is_some()) {
            self.schedule(peer);
        }
    }

    /// Has the next run look at every QP that is waiting for a timer.
    pub(crate) fn wake_waiting(&mut self) {
        for timer in self.timers.iter().collect::<Vec<_>>() {
            if let Timer::Qp(qp) = timer {
                self.schedule(qp);
            }
        }
    }

    pub(crate) fn send_queue(&mut self, id: QpId) -> Option<&mut crate::queue::SendQueue> {
        self.adapters.qp(id).ok()?.sq.as_mut()
    }
}
