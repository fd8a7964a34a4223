//! A private copy of the drivers' source, with patches applied.

use super::cache;
use super::series::Patch;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

/// qed's directory in a kernel source.
pub const QED: &str = "drivers/net/ethernet/qlogic/qed";
/// qedr's directory.
pub const QEDR: &str = "drivers/infiniband/hw/qedr";
/// The headers that they share.
pub const INCLUDE: &str = "include/linux/qed";
/// All that a patch may touch.
pub const PARTS: [&str; 3] = [QED, QEDR, INCLUDE];

/// The [`PARTS`] of a kernel source.
pub struct Tree {
    /// `unpatched`, `patched`, or `first-N` for the first N patches.
    pub name: String,
    /// The top directory.
    pub root: PathBuf,
}

impl Tree {
    /// Copies the drivers from `source`, a directory or a tarball, and applies `patches` without
    /// fuzz. `source` is only read.
    pub fn new(sh: &Shell, name: &str, source: &Path, patches: &[Patch]) -> Result<Self> {
        let root = cache::empty_directory(&format!("{name}/source"))?;
        let copied = if source.is_dir() {
            PARTS.iter().try_for_each(|part| copy_sources(sh, &source.join(part), &root.join(part)))
        } else {
            extract(sh, source, &root, &[])
        };
        copied.with_context(|| format!("{} is not a kernel's source", source.display()))?;
        for patch in patches {
            apply(sh, &root, patch, source)?;
        }
        Ok(Self { name: name.into(), root })
    }
}

/// Unpacks the [`PARTS`] of a kernel's source `tarball`, and the `extra` files, into `to`.
pub fn extract(sh: &Shell, tarball: &Path, to: &Path, extra: &[&str]) -> Result<()> {
    sh.create_dir(to)?;
    let parts = PARTS.iter().chain(extra).map(|part| format!("*/{part}"));
    Ok(cmd!(sh, "tar --extract --force-local --file {tarball} --directory {to} --no-same-owner")
        .args(["--strip-components=1", "--wildcards", "--no-wildcards-match-slash"])
        .args(parts)
        .env("XZ_DEFAULTS", "--threads=0")
        .quiet()
        .run()?)
}

/// Copies the source files and makefiles under `from`, and nothing that a build has left there.
pub fn copy_sources(sh: &Shell, from: &Path, to: &Path) -> Result<()> {
    for file in cache::files(from)? {
        let name = file.to_string_lossy();
        let is_source =
            [".c", ".h", "Makefile", "Kbuild", "Kconfig"].iter().any(|end| name.ends_with(end));
        if is_source && !name.ends_with(".mod.c") {
            sh.write_file(to.join(&file), sh.read_binary_file(from.join(&file))?)?;
        }
    }
    Ok(())
}

fn apply(sh: &Shell, root: &Path, patch: &Patch, source: &Path) -> Result<()> {
    let path = patch.path();
    let output = cmd!(sh, "patch -p1 --fuzz=0 --forward --batch -d {root} -i {path}")
        .args(["--no-backup-if-mismatch", "--reject-file=-"])
        .ignore_status()
        .output()?;
    ensure!(
        output.status.success(),
        "{} does not apply to {}; nothing was changed\n{}",
        patch.name,
        source.display(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim_end()
    );
    Ok(())
}
