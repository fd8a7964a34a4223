//! `qedrctl` as an owner of adapters runs it, on the simulator.

mod check;
mod generations;
mod hosts;
mod machine;
mod metrics;
mod ps;
mod status;
mod ucx;

use qedr_tests::{Sim, built};
use serde_json::Value;
use std::process::Command;

/// A finished run.
struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn said(self, words: &str) -> Self {
        let all = [self.stdout.as_str(), &self.stderr].concat();
        assert!(all.contains(words), "{words:?} is not in:\n{all}");
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Runs `qedrctl` with the blank-separated `arguments`.
fn qedrctl(sim: &Sim, arguments: &str) -> Run {
    Run::of(sim.command(built("qedrctl")).args(arguments.split(' ')))
}

/// The names of the groups in a check's report, each of which both providers passed in full.
#[track_caller]
fn groups_passed(report: &Value) -> Vec<&str> {
    let groups = report["groups"].as_array().unwrap();
    for group in groups {
        assert!(group["cases"].as_u64().unwrap() > 0);
        assert_eq!([&group["ours"], &group["stock"]], [&group["cases"]; 2], "{report:#}");
    }
    groups.iter().map(|group| group["group"].as_str().unwrap()).collect()
}

/// The groups that a check has on `sim`'s adapters.
fn all_groups(sim: &Sim) -> Vec<&'static str> {
    let xrc: &[_] = if sim.iwarp { &[] } else { &["xrc", "xrc_extended"] };
    [
        &["classic", "extended", "thread_domain", "srq"],
        xrc,
        &["deep", "deep_extended", "several_qps", "events", "errors"],
    ]
    .concat()
}
