//! Builds modules outside the kernel's tree.

use super::tree::{self, Tree};
use super::{Run, cache};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;
use xshell::{Cmd, Shell, cmd};

/// The argument of `make` that turns warnings into errors.
pub const STRICT: &str = "KCFLAGS=-Werror";

/// Builds the modules of `dir` for the guest, and returns the directory that holds them.
///
/// `dir` is a directory of the tree under test or of this repository. Its makefile finds the
/// drivers' source at `$(QED_SOURCE)` and `$(QEDR_SOURCE)`, and uses that of `part`. Warnings are
/// errors.
pub fn modules(run: &Run, dir: &Path, part: &str) -> Result<PathBuf> {
    with_versions(run, dir, part, "")
}

/// Builds the stand-in in `dir`. What it exports gets the versions that the module `qedr` expects.
pub fn standin(run: &Run, dir: &Path, qedr: &Path) -> Result<PathBuf> {
    // This fails for a kernel that has no symbol versions, such as sid's.
    let dump = cmd!(run.sh, "/sbin/modprobe --dump-modversions {qedr}");
    let imports = dump.ignore_status().ignore_stderr().read()?;
    let imports = imports.lines().filter_map(|line| line.split_once('\t'));
    let of_qed = imports.filter(|(_, symbol)| symbol.starts_with("qed"));
    let lines: String = of_qed.map(|(crc, symbol)| format!("#SYMVER {symbol} {crc}\n")).collect();
    with_versions(run, dir, tree::QED, &lines)
}

/// `versions` are lines in the form that genksyms writes.
fn with_versions(run: &Run, dir: &Path, part: &str, versions: &str) -> Result<PathBuf> {
    let (sh, tree, headers) = (run.sh, run.tree, run.kernel.headers());
    let inputs = [dir, &tree.root.join(tree::INCLUDE), &tree.root.join(part)].map(cache::contents);
    let inputs = inputs.into_iter().collect::<Result<Vec<_>>>()?;
    let (kernel, name) = (run.kernel.line.name(), dir.file_name().unwrap_or_default());
    // Trees that agree in what it uses share the build. A new kernel clears them all away.
    let digest = cache::digest((inputs, versions));
    let name = format!("{kernel}/debian/builds/{}-{digest:016x}", name.to_string_lossy());
    cache::directory(&name, (), |out| {
        tree::copy_sources(sh, dir, out)?;
        let given = out.join("versions");
        sh.write_file(&given, versions)?;
        // Of two lines for one symbol, modpost takes the later.
        let tool = headers.join("scripts/genksyms/genksyms");
        let genksyms = format!("genksyms={{ {}; cat {}; }}", tool.display(), given.display());
        let sources = [("QED_SOURCE", tree::QED), ("QEDR_SOURCE", tree::QEDR)]
            .map(|(name, part)| format!("{name}={}", tree.root.join(part).display()));
        let make = run.kernel.make(sh).args([&genksyms, STRICT]).args(sources);
        build(make, &headers, tree, out)
    })
}

/// Builds all of qed and qedr in `dir`, with `make`.
pub fn both_drivers(sh: &Shell, make: Cmd, headers: &Path, tree: &Tree, dir: &Path) -> Result<()> {
    tree::copy_sources(sh, &tree.root, dir)?;
    sh.write_file(dir.join("Kbuild"), format!("obj-m := {}/ {}/\n", tree::QED, tree::QEDR))?;
    build(make, headers, tree, dir)
}

/// Builds the modules of `dir` in place, with `tree`'s headers before the kernel's.
fn build(make: Cmd, headers: &Path, tree: &Tree, dir: &Path) -> Result<()> {
    for path in [headers, dir] {
        let is_plain = |c: char| c.is_alphanumeric() || "/._+-~@".contains(c);
        ensure!(
            path.to_string_lossy().chars().all(is_plain),
            "the kernel's makefiles can't work in {}: it has a space or other special character",
            path.display()
        );
    }
    let jobs = std::thread::available_parallelism()?.to_string();
    let includes = format!("NOSTDINC_FLAGS=-nostdinc -I{}/include", tree.root.display());
    // Debugging information and BTF would need pahole, and slow the build.
    let make = make
        .args(["--silent", "--jobs", &jobs, &includes, &format!("M={}", dir.display()), "-C"])
        .arg(headers)
        .args(["modules", "CONFIG_DEBUG_INFO=", "CONFIG_DEBUG_INFO_BTF_MODULES="]);
    // Its own messages say why it failed.
    let status = Command::from(make).status().context("running make")?;
    ensure!(status.success(), "the modules did not build");
    Ok(())
}

/// The names and CRCs of what qed and qede export, by the `Module.symvers` in `dir`.
pub fn qed_exports(sh: &Shell, dir: &Path) -> Result<Vec<(String, String)>> {
    let symvers = sh.read_file(dir.join("Module.symvers"))?;
    let exports = symvers.lines().filter_map(|line| {
        let mut fields = line.split('\t');
        let (crc, symbol, module) = (fields.next()?, fields.next()?, fields.next()?);
        (module.ends_with("/qed") || module.ends_with("/qede")).then(|| (symbol.into(), crc.into()))
    });
    Ok(exports.collect())
}
