//! `cargo xtask test`: lint and every test, installing what they need.

use crate::{apt, generations, kernel, lint, package, workspace};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use std::time::Instant;
use xshell::{Shell, cmd};

/// The programs that the crates' tests run.
const TEST_PACKAGES: &[&str] = &[
    "binutils",
    "fio",
    "ibverbs-utils",
    "libfabric-bin",
    "libopenmpi-dev",
    "librdmacm1",
    "openmpi-bin",
    "perftest",
    "python3-pyverbs",
    "qperf",
    "rdmacm-utils",
    "ucx-utils",
    "valgrind",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// rustfmt, clippy and shellcheck
    Lint,
    /// Every crate's tests, with real programs on the simulator
    Crates,
    /// The one library under every rdma-core release
    Generations,
    /// The packages, the CMake build, the oldest Rust and aarch64
    Packages,
    /// The real kernel driver in a QEMU guest
    Vm,
}

#[derive(clap::Args)]
pub struct Options {
    /// The suites to run [default: all]
    suites: Vec<Suite>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let wanted = |suite: &&Suite| options.suites.is_empty() || options.suites.contains(suite);
    let mut summary = String::new();
    let mut failures = 0;
    for &suite in Suite::value_variants().iter().filter(wanted) {
        let start = Instant::now();
        let result = suite.run(sh).inspect_err(|error| eprintln!("{suite:?} failed: {error:#}"));
        failures += usize::from(result.is_err());
        let verdict = if result.is_ok() { "ok" } else { "FAILED" };
        summary += &format!("{suite:?}: {verdict}, in {} s\n", start.elapsed().as_secs());
    }
    print!("\n{summary}");
    ensure!(failures == 0, "{failures} of the suites failed");
    Ok(())
}

impl Suite {
    fn run(self, sh: &Shell) -> Result<()> {
        match self {
            Self::Lint => lint::run(sh),
            Self::Crates => {
                apt::ensure(sh, TEST_PACKAGES)?;
                workspace::build(sh)?;
                Ok(cmd!(sh, "cargo test --release --workspace --no-fail-fast").run()?)
            }
            Self::Generations => generations::run(sh),
            Self::Packages => package::test(sh),
            Self::Vm => kernel::vm_test(sh, &kernel::VmTestOptions::default()),
        }
    }
}
