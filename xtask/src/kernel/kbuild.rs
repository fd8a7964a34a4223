//! Builds modules outside the kernel's tree.

use super::tree::{self, Tree};
use super::{Run, cache};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;
use xshell::{Cmd, Shell, cmd};

/// Builds the modules of `dir` for the guest, and returns the directory that holds them.
///
/// `dir` is a directory of the tree under test or of this repository. In the latter case its
/// makefile finds qed's source at `$(QED_SOURCE)`. Warnings are errors. Symbols that qed and qede
/// export get the CRCs that Debian's have, so that any qedr.ko loads on a stand-in for them.
pub fn modules(run: &Run, dir: &Path) -> Result<PathBuf> {
    let (sh, tree, headers) = (run.sh, run.tree, run.kernel.headers());
    let qed = tree.root.join(tree::QED);
    let mut inputs = vec![cache::contents(dir)?, cache::contents(&tree.root.join(tree::INCLUDE))?];
    if !dir.starts_with(&tree.root) {
        inputs.push(cache::contents(&qed)?);
    }
    let name =
        format!("{}/build/{}", tree.name, dir.file_name().unwrap_or_default().to_string_lossy());
    cache::directory(&name, (inputs, &headers), |out| {
        tree::copy_sources(sh, dir, out)?;
        let crcs = out.join("debian.crcs");
        let lines = qed_exports(sh, &headers)?
            .into_iter()
            .map(|(symbol, crc)| format!("#SYMVER {symbol} {crc}\n"));
        sh.write_file(&crcs, lines.collect::<String>())?;
        // Of two lines for one symbol, modpost takes the later.
        let genksyms = format!("genksyms={{ scripts/genksyms/genksyms; cat {}; }}", crcs.display());
        let source = format!("QED_SOURCE={}", qed.display());
        self::run(make(sh, &headers, tree, out)?.args([&genksyms, &source, "KCFLAGS=-Werror"]))
    })
}

/// The command that builds the modules of `dir` in place, with `tree`'s headers before the kernel's.
pub fn make<'a>(sh: &'a Shell, headers: &Path, tree: &Tree, dir: &Path) -> Result<Cmd<'a>> {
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
    Ok(cmd!(sh, "make --silent -j{jobs} -C {headers} M={dir} {includes} modules")
        .args(["CONFIG_DEBUG_INFO=", "CONFIG_DEBUG_INFO_BTF_MODULES="]))
}

/// Runs a command from [`make`], whose own messages say why it failed.
pub fn run(make: Cmd) -> Result<()> {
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
