//! Every test must pass, but for those that the series ties to a patch: they must fail on a tree
//! that lacks it.

use super::outcome::Outcome;
use super::series::Patch;

/// A report on `outcomes`, and whether each is right for a tree with the `applied` patches.
/// A patch's test that was `asked` for and has no outcome is wrong too.
pub fn judge(
    outcomes: &[Outcome],
    series: &[Patch],
    applied: &[Patch],
    asked: impl Fn(&str) -> bool,
) -> (String, Vec<bool>) {
    let mut lines = Vec::new();
    for Outcome { name, failure, output, console } in outcomes {
        let lacking =
            series.iter().find(|patch| patch.tests.contains(name) && !applied.contains(patch));
        lines.push(match (failure, lacking) {
            (None, None) => (true, format!("passes       {name}")),
            (Some(why), Some(_)) => (true, format!("needs patch  {name}: {why}")),
            (None, Some(patch)) => {
                (false, format!("WRONG        {name} passes without {}", patch.file))
            }
            (Some(why), None) => (false, format!("WRONG        {name}: {why}\n{output}{console}")),
        });
    }
    for patch in series {
        for test in patch.tests.iter().filter(|test| asked(test)) {
            if outcomes.iter().all(|outcome| outcome.name != *test) {
                lines.push((false, format!("WRONG        {test}, of {}, did not run", patch.file)));
            }
        }
    }
    lines.into_iter().map(|(right, line)| (format!("  {line}\n"), right)).unzip()
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::anyhow;

    fn verdicts(results: &[(&str, bool)], applied: usize) -> Vec<bool> {
        let series = [Patch {
            file: "a.patch".into(),
            needs_qed: false,
            tests: vec!["tied".into()],
            backports: Vec::new(),
        }];
        let outcome = |&(name, passes): &(&str, bool)| {
            Outcome::of_check(name, if passes { Ok(()) } else { Err(anyhow!("no")) })
        };
        judge(&results.iter().map(outcome).collect::<Vec<_>>(), &series, &series[..applied], |_| {
            true
        })
        .1
    }

    #[test]
    fn a_tied_test_must_fail_before_its_patch_and_pass_after() {
        assert_eq!(verdicts(&[("tied", false)], 0), [true]);
        assert_eq!(verdicts(&[("tied", true)], 0), [false]);
        assert_eq!(verdicts(&[("tied", true)], 1), [true]);
        assert_eq!(verdicts(&[("tied", false)], 1), [false]);
    }

    #[test]
    fn other_tests_must_pass_and_tied_ones_must_run() {
        assert_eq!(verdicts(&[("other", true)], 0), [true, false]);
        assert_eq!(verdicts(&[("other", false), ("tied", false)], 0), [false, true]);
    }
}
