//! A private copy of the drivers' source, with patches applied.

use super::cache;
use super::debian::Kernel;
use super::series::{self, Patch, Version};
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
    /// Its directory under `target/kernel`, such as `6.12/patched`.
    pub name: String,
    /// The top directory.
    pub root: PathBuf,
    /// The patches that it has.
    pub patches: Vec<Patch>,
}

impl Tree {
    /// The drivers of one of Debian's kernels.
    pub fn of(sh: &Shell, kernel: &Kernel, name: &str, patches: Vec<Patch>) -> Result<Self> {
        let name = format!("{}/{name}", kernel.line.name());
        Self::new(sh, &name, (&kernel.source(), kernel.version), patches)
    }

    /// Copies the drivers from `source`, a directory or a tarball, and applies `patches` without
    /// fuzz. `source` is only read.
    pub fn new(
        sh: &Shell,
        name: &str,
        (source, version): (&Path, Version),
        patches: Vec<Patch>,
    ) -> Result<Self> {
        let root = cache::empty_directory(&format!("{name}/source"))?;
        let copied = if source.is_dir() {
            PARTS.iter().try_for_each(|part| copy_sources(sh, &source.join(part), &root.join(part)))
        } else {
            extract(sh, source, &root, &[])
        };
        copied.with_context(|| format!("{} is not a kernel's source", source.display()))?;
        for file in patches.iter().flat_map(|patch| patch.files_for(version)) {
            apply(sh, &root, file, source)?;
        }
        Ok(Self { name: name.into(), root, patches })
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

fn apply(sh: &Shell, root: &Path, file: &str, source: &Path) -> Result<()> {
    let path = series::directory().join(file);
    let output = cmd!(sh, "patch -p1 --fuzz=0 --forward --batch -d {root} -i {path}")
        .args(["--no-backup-if-mismatch", "--reject-file=-"])
        .ignore_status()
        .output()?;
    ensure!(
        output.status.success(),
        "{file} does not apply to {}; nothing was changed\n{}",
        source.display(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim_end()
    );
    Ok(())
}
