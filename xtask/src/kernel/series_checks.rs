//! The tests of the series as a whole: its form, and `cargo xtask kernel` as a user runs it.

use super::debian::Line;
use super::guest::Guest;
use super::outcome::Outcome;
use super::tree::{self, Tree};
use super::{Run, cache, kbuild, series, series_form};
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;
use std::process::Output;
use xshell::cmd;

type Check = (&'static str, fn(&Run) -> Result<()>);

/// The checks on 6.12.
const CHECKS: [Check; 4] = [
    ("series/form", |run| series_form::check(run.sh)),
    ("series/checkpatch", checkpatch),
    ("series/command_names_a_patch_that_does_not_apply", command_refuses),
    ("series/command_builds_modules_that_load", command_builds),
];
/// Those on another kernel, whose compiler this machine may lack.
const OTHER_KERNELS: [Check; 2] = [CHECKS[1], ("series/modules_build_and_load", drivers_build)];
/// Those on a 6.12 from another Debian release: the user's command needs the kernel's own compiler.
const FOREIGN: [Check; 4] = [CHECKS[0], CHECKS[1], CHECKS[2], OTHER_KERNELS[1]];

/// Runs the suite, which is about the patched tree only.
pub fn run(run: &Run) -> Result<Vec<Outcome>> {
    let checks = match (run.kernel.line, run.kernel.is_foreign) {
        (Line::Linux6_12, false) => &CHECKS[..],
        (Line::Linux6_12, true) => &FOREIGN,
        _ => &OTHER_KERNELS,
    };
    let wanted = checks.iter().filter(|(name, _)| run.is_patched && run.wants(name));
    Ok(wanted.map(|(name, check)| Outcome::of_check(name, check(run))).collect())
}

/// checkpatch finds no error. A sign-off is for the person who sends a patch upstream to add.
fn checkpatch(run: &Run) -> Result<()> {
    let script = run.kernel.source().join("scripts/checkpatch.pl");
    let patches: Vec<_> = series::read()?.iter().map(series::Patch::path).collect();
    let count = patches.len();
    let report =
        cmd!(run.sh, "perl {script} --no-tree --no-signoff {patches...}").ignore_status().read()?;
    ensure!(report.matches("total: 0 errors").count() == count, "checkpatch says:\n{report}");
    Ok(())
}

/// Changes a line of `source` that a late patch, and none before it, has as its outermost context,
/// which fuzz would let pass. Returns the patch's name.
fn spoil_a_patch(run: &Run, source: &Path) -> Result<String> {
    let mut series = series::read()?;
    let mut texts: Vec<_> =
        series.iter().map(|patch| run.sh.read_file(patch.path())).collect::<Result<_, _>>()?;
    while let Some((patch, text)) = series.pop().zip(texts.pop()) {
        let (file, hunks) = text
            .split_once("\n+++ b/")
            .and_then(|(_, rest)| rest.split_once('\n'))
            .context("no diff")?;
        let line = hunks.lines().nth(1).and_then(|line| line.strip_prefix(' ')).unwrap_or_default();
        let code = run.sh.read_file(source.join(file)).unwrap_or_default();
        if code.matches(line).count() == 1 && texts.iter().all(|other| !other.contains(line)) {
            run.sh.write_file(source.join(file), code.replace(line, &format!("{line} /**/")))?;
            return Ok(patch.file);
        }
    }
    bail!("no patch begins with a line of its own")
}

fn command_refuses(run: &Run) -> Result<()> {
    let source = Tree::of(run.sh, run.kernel, "refused", Vec::new())?.root;
    let patch = spoil_a_patch(run, &source)?;
    let before = cache::contents(&source)?;
    let output = cache::empty_directory("6.12/refused/modules")?;
    let result = command(run, &source, &output)?;
    let said = String::from_utf8_lossy(&result.stderr);
    ensure!(!result.status.success(), "the command succeeded");
    ensure!(said.contains(&format!("{patch} does not apply")), "it said: {said}");
    ensure!(cache::contents(&source)? == before, "it changed the source");
    ensure!(cache::files(&output)?.is_empty(), "it wrote modules");
    Ok(())
}

fn command_builds(run: &Run) -> Result<()> {
    let source = Tree::of(run.sh, run.kernel, "accepted", Vec::new())?.root;
    let output = cache::empty_directory("6.12/accepted/modules")?;
    let result = command(run, &source, &output)?;
    let said = String::from_utf8_lossy(&result.stderr);
    ensure!(result.status.success() && !said.to_lowercase().contains("warning"), "{said}");
    ensure!(
        cache::contents(&source)? == cache::contents(&run.tree.root)?,
        "--in-place did not leave the patched source"
    );
    load(run, &output.join("qed.ko"), &output.join("qedr.ko"))
}

fn drivers_build(run: &Run) -> Result<()> {
    let (&Run { sh, kernel, tree, .. }, headers) = (run, run.kernel.headers());
    let inputs = (cache::contents(&tree.root)?, &headers);
    let built = cache::directory(&format!("{}/build/drivers", tree.name), inputs, |dir| {
        kbuild::both_drivers(sh, kernel.make(sh).arg(kbuild::STRICT), &headers, tree, dir)
    })?;
    load(run, &built.join(tree::QED).join("qed.ko"), &built.join(tree::QEDR).join("qedr.ko"))
}

/// The modules load with the kernel's own ib_uverbs and qede, with no symbol version overridden.
fn load(run: &Run, qed: &Path, qedr: &Path) -> Result<()> {
    let mut guest = Guest::new(run, "modules")?;
    guest.files.load("crc8")?;
    guest.files.load("ib_uverbs")?;
    guest.files.copy(&run.kernel.module(run.sh, "qede")?, "/qede.ko")?;
    guest.files.copy(qed, "/qed.ko")?;
    guest.files.copy(qedr, "/qedr.ko")?;
    let script = "for m in qed qede qedr; do insmod /$m.ko; done; rmmod qedr qede qed";
    guest.test(&run.prefixes[0], script)?;
    let Outcome { failure, console, .. } = guest.run()?.pop().context("the guest ran no test")?;
    ensure!(failure.is_none(), "{}\n{console}", failure.unwrap_or_default());
    Ok(())
}

fn command(run: &Run, source: &Path, output: &Path) -> Result<Output> {
    let (xtask, headers) = (std::env::current_exe()?, run.kernel.headers());
    let command = cmd!(run.sh, "{xtask} kernel --source {source} --headers {headers} --in-place");
    Ok(command.arg("--output").arg(output).ignore_status().output()?)
}
