//! `cargo xtask test`: lint and every test, installing what they need.

use crate::archive::Archive;
use crate::suite::{Remark, Run};
use crate::{apt, generations, kernel, lint, middleware, package, workspace};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use std::fmt::{self, Display};
use std::thread;
use std::time::{Duration, Instant};
use xshell::{Shell, cmd};

/// The programs that the crates' tests run.
const TEST_PACKAGES: &[&str] = &[
    "binutils",
    "fio",
    "gdb",
    "ibverbs-utils",
    "iproute2",
    "libfabric-bin",
    "libopenmpi-dev",
    "librdmacm1",
    "nftables",
    "openmpi-bin",
    "perftest",
    "python3-pyverbs",
    "qperf",
    "rdmacm-utils",
    "ucx-utils",
    "valgrind",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Suite {
    /// rustfmt, clippy and shellcheck
    Lint,
    /// Every crate's tests, with real programs on the simulator
    Crates,
    /// UCX, MPI and rdma-core's newest tests, on the simulator
    Middleware,
    /// The one library under every rdma-core release
    Generations,
    /// The packages, the CMake build, the oldest Rust and aarch64
    Packages,
    /// The real kernel driver in a QEMU guest
    Vm,
    /// The cycle of qedr-rs-dkms, which runs only by name or with --all
    Dkms,
}

#[derive(clap::Args)]
pub struct Options {
    /// The suites to run [default: all]
    suites: Vec<Suite>,
    /// Run the long matrices too
    #[arg(long)]
    all: bool,
    /// Fail if any test can't be run on this machine
    #[arg(long)]
    strict: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let wanted = |suite: &&Suite| match options.suites[..] {
        [] => options.all || **suite != Suite::Dkms,
        _ => options.suites.contains(suite),
    };
    // Packaging builds in directories of its own, so it can use the time that the others idle away.
    let (beside, in_turn): (Vec<Suite>, Vec<_>) =
        Suite::value_variants().iter().filter(wanted).partition(|&&suite| suite == Suite::Packages);
    let run_each = |suites: Vec<Suite>| -> Vec<_> {
        suites.into_iter().map(|suite| suite.outcome(options)).collect()
    };
    let mut outcomes = thread::scope(|scope| {
        let beside = scope.spawn(|| {
            // On Linux this is the priority of one thread, and of the programs that it starts.
            let _ = rustix::process::nice(10);
            run_each(beside)
        });
        let mut outcomes = run_each(in_turn);
        outcomes.extend(beside.join().expect("no suite panics"));
        outcomes
    });
    outcomes.sort_by_key(|outcome| outcome.suite);
    println!();
    outcomes.iter().for_each(|outcome| print!("{outcome}"));
    judge(&outcomes, options.strict)
}

fn judge(outcomes: &[Outcome], strict: bool) -> Result<()> {
    let failures = outcomes.iter().filter(|outcome| outcome.failed).count();
    ensure!(failures == 0, "{failures} of the suites failed");
    ensure!(!strict || outcomes.iter().all(Outcome::is_whole), "some tests were not run");
    Ok(())
}

/// How a suite ended.
struct Outcome {
    suite: Suite,
    failed: bool,
    remarks: Vec<Remark>,
    time: Duration,
}

impl Outcome {
    fn is_whole(&self) -> bool {
        !self.remarks.iter().any(|remark| matches!(remark, Remark::NotRun(_)))
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verdict = match (self.failed, self.is_whole()) {
            (true, _) => "FAILED",
            (false, true) => "ok",
            (false, false) => "NOT RUN in full",
        };
        writeln!(f, "{:?}: {verdict}, in {} s", self.suite, self.time.as_secs())?;
        self.remarks.iter().try_for_each(|remark| match remark {
            Remark::NotRun(text) => writeln!(f, "  not run: {text}"),
            Remark::Note(text) => writeln!(f, "  note: {text}"),
        })
    }
}

impl Suite {
    fn outcome(self, options: &Options) -> Outcome {
        let (start, run) = (Instant::now(), Run::new(options.all));
        let result = workspace::shell().and_then(|sh| self.run(&sh, &run));
        let result = result.inspect_err(|error| eprintln!("{self:?} failed: {error:#}"));
        let (failed, remarks) = (result.is_err(), run.into_remarks());
        Outcome { suite: self, failed, remarks, time: start.elapsed() }
    }

    fn run(self, sh: &Shell, run: &Run) -> Result<()> {
        match self {
            Self::Lint => lint::run(sh),
            Self::Crates => {
                apt::ensure(sh, TEST_PACKAGES)?;
                unpack_promtool(sh)?;
                workspace::build(sh)?;
                Ok(cmd!(sh, "cargo test --release --workspace --no-fail-fast").run()?)
            }
            Self::Middleware => middleware::run(sh, run),
            Self::Generations => generations::run(sh, run),
            Self::Packages => package::test(sh, run),
            Self::Vm => kernel::test(sh, run),
            Self::Dkms => package::test_dkms(sh, run),
        }
    }
}

/// Puts `promtool` under `target/promtool`. Installing it could start a Prometheus server.
fn unpack_promtool(sh: &Shell) -> Result<()> {
    let root = workspace::target().join("promtool");
    if !root.join("usr/bin/promtool").exists() {
        let archive = Archive::open_own(sh)?;
        let is_apart = archive.field(sh, "promtool", "Version").is_ok();
        archive.unpack(sh, &[if is_apart { "promtool" } else { "prometheus" }], &root)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(say: impl FnOnce(&Run)) -> [Outcome; 1] {
        let run = Run::default();
        say(&run);
        let remarks = run.into_remarks();
        [Outcome { suite: Suite::Packages, failed: false, remarks, time: Duration::ZERO }]
    }

    #[test]
    fn what_was_not_run_is_listed_is_never_ok_and_fails_a_strict_run() {
        let outcomes = outcome(|run| run.not_run("rpms", "no tool"));
        let summary = "Packages: NOT RUN in full, in 0 s\n  not run: rpms: no tool\n";
        assert_eq!(outcomes[0].to_string(), summary);
        assert!(judge(&outcomes, false).is_ok());
        assert!(judge(&outcomes, true).is_err());
    }

    #[test]
    fn a_note_is_listed_and_passes_a_strict_run() {
        let outcomes = outcome(|run| run.note("a new release"));
        assert_eq!(outcomes[0].to_string(), "Packages: ok, in 0 s\n  note: a new release\n");
        assert!(judge(&outcomes, true).is_ok());
    }
}
