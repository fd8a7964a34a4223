//! Checks that the patches are arranged as the mailing lists want them, and are all accounted for.

use super::series::{self, Patch};
use super::{cache, tree, vm_test};
use anyhow::{Context, Result, ensure};
use xshell::Shell;

/// The most patches that the lists take at once.
const LONGEST: usize = 15;
const COVER_LETTER: &str = "0000-cover-letter.patch";
/// The directory of those that are not for upstream.
const LOCAL: &str = "local";

pub fn check(sh: &Shell) -> Result<()> {
    let series = series::read()?;
    for file in cache::files(&series::directory())? {
        let is_listed =
            series.iter().flat_map(|patch| patch.files_for((0, 0))).any(|f| file.ends_with(f));
        let is_other = ["series", COVER_LETTER].iter().any(|name| file.ends_with(name));
        ensure!(is_listed || is_other, "{} is not listed", file.display());
    }
    let page = sh.read_file("docs/kernel.md")?;
    for patch in &series {
        check_patch(sh, patch, &page).with_context(|| patch.file.clone())?;
    }
    for set in series.chunk_by(|a, b| directory(a) == directory(b)) {
        check_set(sh, set).with_context(|| directory(&set[0]).to_owned())?;
    }
    check_names(sh, &series)
}

fn directory(patch: &Patch) -> &str {
    patch.file.split('/').next().unwrap_or_default()
}

fn touches_qed(text: &str) -> bool {
    let mut files = text.lines().filter_map(|line| line.strip_prefix("+++ b/"));
    files.any(|file| !file.starts_with(tree::QEDR))
}

fn check_patch(sh: &Shell, patch: &Patch, page: &str) -> Result<()> {
    let text = sh.read_file(patch.path())?;
    ensure!(text.starts_with("From "), "it is not in the form that git format-patch writes");
    ensure!(!text.contains("\nSigned-off-by:"), "the sign-off is for its sender to add");
    ensure!(patch.needs_qed || !touches_qed(&text), "it touches qed, and lacks needs-qed");
    ensure!(
        !patch.tests.is_empty() && patch.tests.iter().all(|test| vm_test::has_suite(test)),
        "it needs tests, each named SUITE/TEST, after a # in the series"
    );
    ensure!(
        page.contains(&format!("\n| `{}` |", patch.name())),
        "docs/kernel.md has no row for it"
    );
    Ok(())
}

/// The patches of one directory are one posting.
fn check_set(sh: &Shell, set: &[Patch]) -> Result<()> {
    let (name, count) = (directory(&set[0]), set.len());
    ensure!(count <= LONGEST, "it has {count} patches");
    let cover = (name != LOCAL).then(|| series::directory().join(name).join(COVER_LETTER));
    let files =
        cover.into_iter().map(|path| (0, path)).chain((1..).zip(set.iter().map(Patch::path)));
    let tree = name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('-');
    let prefix = if name == LOCAL { "PATCH".into() } else { format!("PATCH {tree}") };
    for (number, path) in files {
        let subject =
            format!("\nSubject: [{prefix} {number:00$}/{count}] ", count.to_string().len());
        let is_numbered = path.to_string_lossy().contains(&format!("/{number:04}-"));
        let has_subject = sh.read_file(&path)?.contains(&subject);
        ensure!(is_numbered && has_subject, "{} is not number {number}", path.display());
    }
    Ok(())
}

/// Each driver's `patches` file lists exactly its own patches, in order.
fn check_names(sh: &Shell, series: &[Patch]) -> Result<()> {
    let (mut qedr, mut qed) = (Vec::new(), Vec::new());
    for patch in series.iter().filter(|patch| directory(patch) != LOCAL) {
        if !patch.needs_qed {
            qedr.push(patch.name());
        } else if touches_qed(&sh.read_file(patch.path())?) {
            qed.push(patch.name());
        }
    }
    for (list, expected) in [("qedr-names", qedr), ("qed-names", qed)] {
        let patch = series.iter().find(|patch| patch.name() == list).context("no list of names")?;
        let text = sh.read_file(patch.path())?;
        let strings = text.lines().filter_map(|line| line.strip_prefix("+\t\""));
        let listed: Vec<_> = strings.filter_map(|rest| rest.split(['\\', '"']).next()).collect();
        ensure!(listed == expected, "{} must list {expected:?}", patch.file);
    }
    Ok(())
}
