//! The tests of qedr.ko: on `kernel/tests/standin`, with `sim/guest` as the adapters.
//!
//! The tests themselves are `kernel/tests/qedr`. This puts their guest together, and makes the two
//! checks that need the host.

use super::guest::Guest;
use super::outcome::Outcome;
use super::{Run, kbuild, tree};
use crate::{apt, workspace};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use xshell::cmd;

const PACKAGES: &[&str] = &["perftest", "ibverbs-utils", "rdmacm-utils"];
const PROGRAMS: &[&str] = &["ib_write_bw", "ibv_rc_pingpong", "rping"];
const PROVIDERS: &str = "/usr/lib/x86_64-linux-gnu/libibverbs";
const TESTS: &str = "qedr-guest-tests";
/// The one test of qed's own RDMA code, which the stand-in replaces for all the others.
const MODIFY_TEST: (&str, &str) = ("qedr/patch/qed-modify-failure", "left the QP in state");

/// Runs the suite on one tree.
pub fn run(run: &Run) -> Result<Vec<Outcome>> {
    apt::ensure(run.sh, PACKAGES)?;
    let built = workspace::build(run.sh)?;
    let mut guest = guest(run, &built)?;

    let mut symptoms = vec![(MODIFY_TEST.0.to_owned(), MODIFY_TEST.1)];
    if run.wants(MODIFY_TEST.0) {
        let module = kbuild::modules(run, &workspace::root().join("kernel/tests/modify"))?;
        guest.files.copy(&module.join("modify_test.ko"), "/modify_test.ko")?;
        guest.test(MODIFY_TEST.0, "insmod /modify_test.ko 2>/dev/null")?;
    }
    let list = cmd!(run.sh, "{built}/{TESTS} --list").output()?.stdout;
    for (name, symptom) in std::str::from_utf8(&list)?.lines().filter_map(|l| l.split_once('\t')) {
        // The simulator plays the unpatched driver.
        if !(name.ends_with("/answers") && run.is_patched) {
            guest.test(&format!("qedr/{name}"), &format!("{TESTS} {name}"))?;
            symptoms.push((format!("qedr/{name}"), symptom));
        }
    }

    let mut outcomes = guest.run()?;
    let checks: Vec<_> = outcomes
        .iter()
        .filter_map(|outcome| match &outcome.failure {
            None if outcome.name.ends_with("/answers") => {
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

/// A guest with the RDMA core, the driver, both providers and the programs.
fn guest<'a>(run: &'a Run, built: &Path) -> Result<Guest<'a>> {
    let mut guest = Guest::new(run, "qedr")?;
    guest.launcher = vec![built.join("qedr-guest").into()];
    guest.setup = "ip link set lo up".into();
    let files = &mut guest.files;
    files.load("rdma_ucm")?;

    let standin = kbuild::modules(run, &workspace::root().join("kernel/tests/standin"))?;
    files.copy(&standin.join("qed_standin.ko"), "/qedr-modules/qed_standin.ko")?;
    let qedr = match run.tree.name.as_str() {
        "unpatched" => run.kernel.module(run.sh, "qedr")?,
        _ => kbuild::modules(run, &run.tree.root.join(tree::QEDR))?.join("qedr.ko"),
    };
    files.copy(&qedr, "/qedr-modules/qedr.ko")?;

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
    let simulated =
        cmd!(run.sh, "{built}/qedr-sim run --quiet {options...} -- {built}/{TESTS} --answers")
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
