//! Puts the two providers' outcomes side by side, and decides.

use super::latency;
use super::plan::{Case, Form, Group, Operation, Plan};
use super::route::Route;
use super::supervisor::Run;
use super::trial::Outcome;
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
            verdict.judge(case, form, ours.outcomes.get(index), stock.outcomes.get(index));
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
        verdict.not_run = plan.cases.len() - ours.outcomes.len();
        verdict.passed = verdict.failures.is_empty() && verdict.not_run == 0;
        verdict
    }

    fn judge(&mut self, case: &Case, form: Form, ours: Option<&Outcome>, stock: Option<&Outcome>) {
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
                let note =
                    format!("A successful {}: the adapter says \"{status}\"", case.operation);
                self.unreached.extend((!self.unreached.contains(&note)).then_some(note));
                return;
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
        // Then the number of our failures, of stock's, of unreached paths and of our passes.
        let table = [
            (passed, Some(passed), [0, 0, 0, 1]),
            (passed, None, [0, 0, 0, 1]),
            (passed, Some(failed), [0, 1, 0, 1]),
            (failed, Some(passed), [1, 0, 0, 0]),
            (failed, Some(failed), [1, 0, 0, 0]),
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
}
