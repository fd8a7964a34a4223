//! The tests of the series as a whole: its form, and `cargo xtask kernel` as a user runs it.

use super::guest::Guest;
use super::outcome::Outcome;
use super::tree::Tree;
use super::{Run, cache, series, vm_test};
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;
use std::process::Output;
use xshell::cmd;

type Check = fn(&Run) -> Result<()>;

const CHECKS: [(&str, Check); 4] = [
    ("series/form", form),
    ("series/checkpatch", checkpatch),
    ("series/command_names_a_patch_that_does_not_apply", command_refuses),
    ("series/command_builds_modules_that_load", command_builds),
];

/// Runs the suite, which is about the patched tree only.
pub fn run(run: &Run) -> Result<Vec<Outcome>> {
    let wanted = CHECKS.iter().filter(|(name, _)| run.is_patched && run.wants(name));
    Ok(wanted.map(|(name, check)| Outcome::of_check(name, check(run))).collect())
}

/// Every patch is in the series, is `git format-patch`'s work, has a test, and is documented.
fn form(run: &Run) -> Result<()> {
    let series = series::read()?;
    for file in cache::files(&series::directory())? {
        let is_listed = series.iter().any(|patch| file == Path::new(&patch.name));
        ensure!(is_listed || file == Path::new("series"), "{} is not listed", file.display());
    }
    let page = run.sh.read_file("docs/kernel.md")?;
    for patch in series {
        let (name, text) = (&patch.name, run.sh.read_file(patch.path())?);
        ensure!(
            text.starts_with("From ") && text.contains("\nSubject: [PATCH"),
            "{name} is not in the form that git format-patch writes"
        );
        ensure!(
            !patch.tests.is_empty() && patch.tests.iter().all(|test| vm_test::has_suite(test)),
            "{name} needs tests, each named SUITE/TEST, after a # in the series"
        );
        let number = name.split('-').next().unwrap_or(name);
        let row = page.lines().find(|line| line.starts_with(&format!("| {number} |")));
        let mut short_names = patch.tests.iter().filter_map(|test| test.rsplit('/').next());
        ensure!(
            row.is_some_and(|row| short_names.all(|test| row.contains(&format!("`{test}`")))),
            "docs/kernel.md has no row for {number} with its tests"
        );
    }
    Ok(())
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
            return Ok(patch.name);
        }
    }
    bail!("no patch begins with a line of its own")
}

fn command_refuses(run: &Run) -> Result<()> {
    let source = Tree::new(run.sh, "refused", &run.kernel.source(), &[])?.root;
    let patch = spoil_a_patch(run, &source)?;
    let before = cache::contents(&source)?;
    let output = cache::empty_directory("refused/modules")?;
    let result = command(run, &source, &output)?;
    let said = String::from_utf8_lossy(&result.stderr);
    ensure!(!result.status.success(), "the command succeeded");
    ensure!(said.contains(&format!("{patch} does not apply")), "it said: {said}");
    ensure!(cache::contents(&source)? == before, "it changed the source");
    ensure!(cache::files(&output)?.is_empty(), "it wrote modules");
    Ok(())
}

/// The modules load with the kernel's own ib_uverbs and qede, with no symbol version overridden.
fn command_builds(run: &Run) -> Result<()> {
    let source = Tree::new(run.sh, "accepted", &run.kernel.source(), &[])?.root;
    let output = cache::empty_directory("accepted/modules")?;
    let result = command(run, &source, &output)?;
    ensure!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
    ensure!(
        cache::contents(&source)? == cache::contents(&run.tree.root)?,
        "--in-place did not leave the patched source"
    );

    let mut guest = Guest::new(run, "modules")?;
    guest.files.load("crc8")?;
    guest.files.load("ib_uverbs")?;
    guest.files.copy(&run.kernel.module(run.sh, "qede")?, "/qede.ko")?;
    guest.files.copy(&output.join("qed.ko"), "/qed.ko")?;
    guest.files.copy(&output.join("qedr.ko"), "/qedr.ko")?;
    let script = "for m in qed qede qedr; do insmod /$m.ko; done; rmmod qedr qede qed";
    guest.test(CHECKS[3].0, script)?;
    let Outcome { failure, console, .. } = guest.run()?.pop().context("the guest ran no test")?;
    ensure!(failure.is_none(), "{}\n{console}", failure.unwrap_or_default());
    Ok(())
}

fn command(run: &Run, source: &Path, output: &Path) -> Result<Output> {
    let (xtask, headers) = (std::env::current_exe()?, run.kernel.headers());
    let command = cmd!(run.sh, "{xtask} kernel --source {source} --headers {headers} --in-place");
    Ok(command.arg("--output").arg(output).ignore_status().output()?)
}
