//! The tests of qedr.ko and qed's RDMA code: on `kernel/tests/standin`, with `sim/guest` as the adapters.
//!
//! The tests themselves are `kernel/tests/qedr`. This puts their guest together, and makes the two
//! checks that need the host.

use super::debian::{Kernel, Line};
use super::guest::Guest;
use super::outcome::Outcome;
use super::tree::{self, Tree};
use super::vm_test::{self, Patching};
use super::{Run, cache, kbuild, series};
use crate::{apt, workspace};
use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use std::path::Path;
use xshell::{Shell, cmd};

const PACKAGES: &[&str] = &["perftest", "ibverbs-utils", "iproute2", "libucx-dev", "rdmacm-utils"];
const PROGRAMS: &[&str] =
    &["ib_write_bw", "ibv_rc_pingpong", "ibv_ud_pingpong", "rping", "ucmatose", "/bin/ip", "rdma"];
const PROVIDERS: &str = "/usr/lib/x86_64-linux-gnu/libibverbs";
const UCX_VERBS: &str = "/usr/lib/x86_64-linux-gnu/ucx/libuct_ib.so.0";
const TESTS: &str = "qedr-guest-tests";
/// Benchmarks, which run only when they are named.
const TIMING: &str = "qedr/timing/";

/// Runs the suite on one tree.
pub fn run(run: &Run) -> Result<Vec<Outcome>> {
    let built = workspace::build(run.sh)?;
    let qedr = match run.tree.patches.is_empty() {
        true => run.kernel.module(run.sh, "qedr")?,
        false => kbuild::modules(run, &run.tree.root.join(tree::QEDR), tree::QEDR)?.join("qedr.ko"),
    };
    let mut guest = guest(run, "qedr", &built, &qedr)?;
    let consumer = kbuild::modules(run, &test_module("consumer"), tree::QEDR)?;
    guest.files.copy(&consumer.join("consumer.ko"), "/qedr-modules/consumer.ko")?;
    add_ucx(run, &guest)?;
    let is_timed = run.prefixes.iter().any(|prefix| prefix.starts_with(TIMING));
    if is_timed {
        guest.memory_mib = 2048;
    }

    // The simulator plays 6.12, with no patch or with all.
    let is_simulated =
        run.kernel.line == Line::Linux6_12 && (run.is_patched || run.tree.patches.is_empty());
    let list = cmd!(run.sh, "{built}/{TESTS} --list").output()?.stdout;
    let mut symptoms = Vec::new();
    for (test, symptom) in std::str::from_utf8(&list)?.lines().filter_map(|l| l.split_once('\t')) {
        let name = format!("qedr/{test}");
        if is_timed || !name.starts_with(TIMING) {
            // One test needs the graphics device, which is slow to load.
            let loads =
                if test == "patch/dma-buf" { guest.files.module("vgem")? } else { String::new() };
            guest.test(&name, &format!("{loads}{TESTS} {test}"))?;
            symptoms.push((name, symptom));
        }
    }

    let mut outcomes = guest.run()?;
    let checks: Vec<_> = outcomes
        .iter()
        .filter_map(|outcome| match &outcome.failure {
            None if outcome.name.starts_with(TIMING) => {
                print!("{} on {}:\n{}", outcome.name, run.tree.name, outcome.output);
                None
            }
            None if is_simulated && outcome.name.ends_with("/answers") => {
                let name = format!("{}/same-as-simulator", outcome.name);
                Some(Outcome::of_check(&name, compare_answers(run, &built, outcome)))
            }
            Some(_) if !run.is_patched => {
                let (_, symptom) = symptoms.iter().find(|(name, _)| *name == outcome.name)?;
                let result = shows(outcome, symptom).err()?;
                Some(Outcome::of_check(&format!("{}/symptom", outcome.name), Err(result)))
            }
            _ => None,
        })
        .collect();
    outcomes.extend(checks);
    Ok(outcomes)
}

/// Boots Debian's kernel of `line`, such as `6.1`, loads `qedr_ko` with two RoCE adapters, and returns
/// what `script` prints. qed is the stand-in, built from that kernel's source.
pub fn boot(
    sh: &Shell,
    line: &str,
    qedr_ko: &Path,
    with_patched_qed: bool,
    script: &str,
) -> Result<String> {
    apt::ensure(sh, vm_test::PACKAGES)?;
    let kernel = &Kernel::fetch(sh, Line::from_str(line, false).map_err(|why| anyhow!(why))?)?;
    let patching = if with_patched_qed { Patching::Patched } else { Patching::Unpatched };
    let (name, patches) = patching.select(&series::read()?);
    let tree = &Tree::of(sh, kernel, &format!("boot-{name}"), patches)?;
    let run = Run { sh, kernel, tree, is_patched: with_patched_qed, prefixes: &[String::new()] };
    let mut guest = guest(&run, "boot", &workspace::build(sh)?, qedr_ko)?;
    guest.test("boot", &format!("{TESTS} --load\n{script}"))?;
    let Outcome { failure, output, console, .. } = guest.run()?.pop().context("it ran nothing")?;
    ensure!(failure.is_none(), "{}\n{output}{console}", failure.unwrap_or_default());
    Ok(output)
}

/// Adds the program that closes UCX's endpoints, and the transport that UCX loads for it.
fn add_ucx(run: &Run, guest: &Guest) -> Result<()> {
    let source = run.sh.read_file(test_module("ucx").join("close.c"))?;
    let program = cache::directory("ucx", &source, |dir| {
        qedr_cc::build(&source, &["-Wall", "-Werror", "-luct", "-lucs"], &dir.join("ucx-close"));
        Ok(())
    })?;
    guest.files.program(program.join("ucx-close"))?;
    guest.files.copy_linked(Path::new(UCX_VERBS), UCX_VERBS)
}

fn test_module(name: &str) -> std::path::PathBuf {
    workspace::root().join("kernel/tests").join(name)
}

/// A guest with the RDMA core, the drivers, both providers and the programs.
fn guest<'a>(run: &'a Run, name: &str, built: &Path, qedr: &Path) -> Result<Guest<'a>> {
    apt::ensure(run.sh, PACKAGES)?;
    let mut guest = Guest::new(run, name)?;
    guest.launcher = vec![built.join("qedr-guest").into()];
    guest.setup = format!("{TESTS} --prepare");
    let files = &mut guest.files;
    ["rdma_ucm", "8021q"].iter().try_for_each(|module| files.load(module))?;

    let standin = kbuild::standin(run, &test_module("standin"), qedr)?;
    files.copy(&standin.join("qed.ko"), "/qedr-modules/qed.ko")?;
    files.copy(qedr, "/qedr-modules/qedr.ko")?;

    let installed = run.sh.read_dir(PROVIDERS)?;
    let suffix =
        installed.iter().find_map(|file| file.file_name()?.to_str()?.strip_prefix("libqedr-"));
    let suffix = suffix.with_context(|| format!("stock libqedr is not in {PROVIDERS}"))?;
    let stock = format!("{PROVIDERS}/libqedr-{suffix}");
    files.copy_linked(Path::new(&stock), &stock)?;
    // The second is where qedrctl looks.
    for path in [&format!("{PROVIDERS}/libqedr_rs-{suffix}"), "/usr/bin/libqedr_rs.so"] {
        files.copy_linked(&built.join("libqedr_rs.so"), path)?;
    }
    // libibverbs complains if this directory is missing.
    files.write("/etc/libibverbs.d/none.driver", "")?;

    PROGRAMS.iter().try_for_each(|program| files.program(program))?;
    [TESTS, "qedrctl"].iter().try_for_each(|program| files.program(built.join(program)))?;
    Ok(guest)
}

/// Checks that a test failed as its defect makes it fail, and not for some other reason.
fn shows(outcome: &Outcome, symptom: &str) -> Result<()> {
    let is_shown = outcome.output.contains(symptom) || outcome.console.contains(symptom);
    ensure!(
        is_shown,
        "its failure doesn't say \"{symptom}\":\n{}{}",
        outcome.output,
        outcome.console
    );
    Ok(())
}

/// Compares what the real driver answered with what the simulator answers, line by line.
fn compare_answers(run: &Run, built: &Path, real: &Outcome) -> Result<()> {
    let options = [("/iwarp/", "--iwarp"), ("/no-dpm/", "--no-dpm")];
    let options =
        options.iter().filter(|(part, _)| real.name.contains(part)).map(|&(_, flag)| flag);
    let kernel = if run.is_patched { &["--kernel", "patched"][..] } else { &[] };
    let simulated = cmd!(
        run.sh,
        "{built}/qedr-sim run --quiet {options...} {kernel...} -- {built}/{TESTS} --answers"
    )
    .read()?;
    let [real, simulated] =
        [&real.output, &simulated].map(|text| text.trim().lines().collect::<Vec<_>>());
    let differences: Vec<_> = std::iter::zip(&real, &simulated)
        .filter(|(real, simulated)| real != simulated)
        .map(|(real, simulated)| difference(real, simulated))
        .collect();
    ensure!(
        differences.is_empty(),
        "{} answers differ:{}",
        differences.len(),
        differences.concat()
    );
    let (real, simulated) = (real.len(), simulated.len());
    ensure!(real == simulated && real > 0, "{real} answers, against the simulator's {simulated}");
    Ok(())
}

/// Two answers, without the fields in which they agree.
fn difference(real: &str, simulated: &str) -> String {
    let question = real.split(':').next().unwrap_or_default().trim();
    let fields = std::iter::zip(real.split(", "), simulated.split(", ")).filter(|(a, b)| a != b);
    let (real, simulated): (Vec<_>, Vec<_>) = fields.unzip();
    format!("\n    {question}: the driver says {real:?}, and the simulator {simulated:?}")
}
