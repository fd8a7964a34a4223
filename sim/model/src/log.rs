//! Everything that the model reports: events, trace, violations and counters.

use std::fmt::Display;

use crate::{AsyncKind, Counters, Event, Object, TraceEvent, Violation};

/// After this many, violations are only counted, so that a broken provider can't exhaust memory.
const MAX_VIOLATIONS: usize = 1000;

#[derive(Default)]
pub struct Log {
    pub counters: Counters,
    pub violations: Vec<Violation>,
    /// Held until the memory writes before them have been made.
    pub events: Vec<Event>,
    echo: bool,
    kept: Option<Vec<TraceEvent>>,
}

impl Log {
    pub fn new(echo: bool) -> Self {
        Self { echo, ..Self::default() }
    }

    /// Records a trace event, which is built only if someone is listening.
    pub fn trace(&mut self, build: impl FnOnce() -> TraceEvent) {
        if !self.echo && self.kept.is_none() {
            return;
        }
        let event = build();
        if self.echo {
            self.events.push(Event::Trace(event.clone()));
        }
        if let Some(kept) = &mut self.kept {
            kept.push(event);
        }
    }

    pub fn keep_trace(&mut self, keep: bool) {
        self.kept = keep.then(|| self.take_trace());
    }

    pub fn keeps_trace(&self) -> bool {
        self.kept.is_some()
    }

    pub fn take_trace(&mut self) -> Vec<TraceEvent> {
        self.kept.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn violate(&mut self, place: impl Display, violation: Violation) {
        self.counters.violations += 1;
        if self.violations.len() < MAX_VIOLATIONS {
            let violation =
                Violation::new(violation.rule, format!("{place}: {}", violation.detail));
            self.events.push(Event::Violation(violation.clone()));
            self.violations.push(violation);
        }
    }

    pub fn raise(&mut self, kind: AsyncKind, object: Object, handle: u64) {
        self.events.push(Event::Async { kind, object, handle });
    }
}
