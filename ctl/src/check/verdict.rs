//! Puts the two providers' outcomes side by side, and decides.

use super::datagrams::Datagrams;
use super::latency;
use super::plan::{Case, Form, Group, Operation, Plan};
use super::route::Route;
use super::supervisor::Run;
use super::throughput::Throughput;
use super::trial::Outcome;
use super::worker::Job;
use crate::adapter::Protocol;
use serde::Serialize;
use std::time::Duration;

/// The findings of a check.
#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub passed: bool,
    pub groups: Vec<Tally>,
    /// The cases that our provider never got to.
    pub not_run: usize,
    /// How many of our passed cases were due to take each way to the adapter.
    pub forms: Forms,
    pub latency: Vec<Latency>,
    pub throughput: Throughputs,
    /// How many of the cases that coalescing can change passed with it, and of how many.
    pub coalesced: Option<[usize; 2]>,
    /// Between two hosts on RoCE, which of UD's datagrams arrived.
    pub datagrams: Option<Datagrams>,
    pub failures: Vec<Failure>,
    /// What went wrong with stock alone, which does not fail the check.
    pub stock_failures: Vec<Failure>,
    pub unreached: Vec<String>,
}

/// How many cases of a group each provider passed.
#[derive(Debug, Serialize)]
pub struct Tally {
    pub group: Group,
    pub cases: usize,
    pub ours: usize,
    pub stock: usize,
}

/// A count for each [`Form`].
#[derive(Debug, Default, Serialize)]
pub struct Forms {
    pub enhanced_dpm: usize,
    pub legacy_dpm: usize,
    pub doorbell: usize,
}

/// The median times of one request.
#[derive(Debug, Serialize)]
pub struct Latency {
    pub request: String,
    pub ours_us: f64,
    pub stock_us: Option<f64>,
}

/// The figures of each run that got as far.
#[derive(Debug, Default, Serialize)]
pub struct Throughputs {
    pub ours: Option<Throughput>,
    pub coalesced: Option<Throughput>,
    pub stock: Option<Throughput>,
}

/// Something that went wrong.
#[derive(Debug, Serialize)]
pub struct Failure {
    pub case: String,
    pub reason: String,
    pub stock_fails_too: bool,
}

impl Verdict {
    /// Judges the runs of `plan`.
    pub fn new(route: &Route, plan: Plan, ours: &Run, stock: &Run) -> Self {
        let mut verdict = Self { unreached: plan.unreached, ..Self::default() };
        for (index, case) in plan.cases.iter().enumerate() {
            let form = case.form(route);
            let [ours, mut stock] = [ours, stock].map(|run| run.outcomes.get(index));
            // On iWARP a refusal tears the connection down, and its status goes by who sees that first.
            if let (Protocol::Iwarp, Some(Outcome::Refused(_)), Some(Outcome::Refused(_))) =
                (route.protocol(), ours, stock)
            {
                stock = ours;
            }
            verdict.judge(case, form, ours, stock);
        }
        if let Some(reason) = ours.stopped.clone() {
            let case = "The run with qedr-rs".to_owned();
            verdict.failures.push(Failure { case, reason, stock_fails_too: false });
        }
        if let Some(reason) = &stock.stopped {
            verdict.unreached.push(format!("A full comparison with stock: {reason}"));
        }
        let micros = |time: &Duration| time.as_nanos() as f64 / 1e3;
        for (index, (case, time)) in latency::cases().iter().zip(&ours.latencies).enumerate() {
            let stock_us = stock.latencies.get(index).map(micros);
            verdict.latency.push(Latency {
                request: case.describe(),
                ours_us: micros(time),
                stock_us,
            });
        }
        verdict.throughput =
            Throughputs { ours: ours.throughput, coalesced: None, stock: stock.throughput };
        verdict.not_run = plan.cases.len() - ours.outcomes.len();
        verdict.passed = verdict.failures.is_empty() && verdict.not_run == 0;
        verdict
    }

    /// Adds the run with coalescing, whose cases have all passed without it.
    pub fn add_coalesced(&mut self, job: &Job, run: &Run) {
        let cases = job.cases();
        let failure = |case, reason: &String| Failure {
            case,
            reason: reason.clone(),
            stock_fails_too: false,
        };
        for (case, outcome) in cases.iter().zip(&run.outcomes) {
            if let (Outcome::Failed(reason), true) = (outcome, case.is_certain()) {
                self.failures.push(failure(
                    format!("{}, {}: {}", job.cast, case.group, case.describe()),
                    reason,
                ));
            }
        }
        let stopped = run
            .stopped
            .as_ref()
            .map(|reason| failure(format!("The run with {}", job.cast), reason));
        self.failures.extend(stopped);
        let passed = run.outcomes.iter().filter(|&outcome| *outcome == Outcome::Passed).count();
        self.coalesced = Some([passed, cases.len()]);
        self.throughput.coalesced = run.throughput;
        self.passed = self.failures.is_empty();
    }

    /// Adds the run that sent datagrams. Their loss is the network's fault, and is not judged here.
    pub fn add_datagrams(&mut self, run: &Run) {
        self.datagrams = run.datagrams;
        if let Some(reason) = run.stopped.clone() {
            self.failures.push(Failure { case: "UD".to_owned(), reason, stock_fails_too: false });
            self.passed = false;
        } else if run.datagrams.is_none() {
            self.note("UD: QEDR_RS_UD turns it off on one of the hosts".to_owned());
        }
    }

    /// Whether stock got a case wrong that no adapter may.
    pub fn stock_fails(&self) -> bool {
        !self.stock_failures.is_empty()
            || self.failures.iter().any(|failure| failure.stock_fails_too)
    }

    fn note(&mut self, unreached: String) {
        self.unreached.extend((!self.unreached.contains(&unreached)).then_some(unreached));
    }

    fn judge(&mut self, case: &Case, form: Form, ours: Option<&Outcome>, stock: Option<&Outcome>) {
        if matches!(ours, Some(Outcome::Failed(_))) && ours == stock && !case.is_certain() {
            let (group, operation) = (case.group, case.operation);
            return self.note(format!(
                "{group}, some cases of {operation}: the adapter does not do what the verbs define, \
                 and does the same with stock"
            ));
        }
        let stock_fails = matches!(stock, Some(Outcome::Failed(_)));
        let failure = |reason: &str| Failure {
            case: format!("{}: {}", case.group, case.describe()),
            reason: reason.to_owned(),
            stock_fails_too: stock_fails,
        };
        let is_sound = |outcome| matches!(outcome, Some(&(Outcome::Passed | Outcome::Refused(_))));
        let is_compared = is_sound(ours) && is_sound(stock);
        let differs = is_compared && ours != stock;
        match (ours, stock) {
            (Some(Outcome::Failed(reason)), _) => self.failures.push(failure(reason)),
            (Some(ours), Some(stock)) if differs => {
                self.failures.push(failure(&format!("{ours:?}, but with stock {stock:?}")));
            }
            (Some(_), Some(Outcome::Failed(reason))) => self.stock_failures.push(failure(reason)),
            _ => {}
        }
        if let Some(Outcome::Refused(status)) = ours.filter(|_| !differs) {
            if case.operation != Operation::BadRead {
                let operation = case.operation;
                return self
                    .note(format!("A successful {operation}: the adapter says \"{status}\""));
            }
        }

        let passed = usize::from(is_sound(ours) && !differs);
        *match form {
            Form::EnhancedDpm => &mut self.forms.enhanced_dpm,
            Form::LegacyDpm => &mut self.forms.legacy_dpm,
            Form::Doorbell => &mut self.forms.doorbell,
        } += passed;
        if self.groups.last().is_none_or(|tally| tally.group != case.group) {
            self.groups.push(Tally { group: case.group, cases: 0, ours: 0, stock: 0 });
        }
        if let Some(tally) = self.groups.last_mut() {
            tally.cases += 1;
            tally.ours += passed;
            tally.stock += usize::from(is_sound(stock));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_failures_and_differences_count_against_us() {
        let (passed, failed) = (&Outcome::Passed, &Outcome::Failed("wrong data".to_owned()));
        let refused = &Outcome::Refused("remote access error".to_owned());
        let failed_otherwise = &Outcome::Failed("another error".to_owned());
        // Then the number of our failures, of stock's, of unreached paths and of our passes.
        let table = [
            (passed, Some(passed), [0, 0, 0, 1]),
            (passed, None, [0, 0, 0, 1]),
            (passed, Some(failed), [0, 1, 0, 1]),
            (failed, Some(passed), [1, 0, 0, 0]),
            (failed, Some(failed), [0, 0, 1, 0]),
            (failed, Some(failed_otherwise), [1, 0, 0, 0]),
            (refused, Some(refused), [0, 0, 1, 0]),
            (refused, Some(passed), [1, 0, 0, 0]),
            (passed, Some(refused), [1, 0, 0, 0]),
        ];
        for (ours, stock, expected) in table {
            let mut verdict = Verdict::default();
            let case = Case::new(Group::Classic, Operation::SendInv, 1);
            verdict.judge(&case, Form::Doorbell, Some(ours), stock);
            let Verdict { failures, stock_failures, unreached, forms, .. } = verdict;
            let found = [failures.len(), stock_failures.len(), unreached.len(), forms.doorbell];
            assert_eq!(found, expected, "{ours:?} beside {stock:?}");
        }
    }

    #[test]
    fn a_plain_send_must_work_whatever_stock_gets() {
        let (mut verdict, failed) = (Verdict::default(), Outcome::Failed("wrong data".to_owned()));
        verdict.judge(&Case::smallest(), Form::Doorbell, Some(&failed), Some(&failed));
        assert!(verdict.failures.len() == 1 && verdict.stock_fails());
    }
}
