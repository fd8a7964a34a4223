//! A private copy of the drivers' source, with patches applied.

use super::cache;
use super::series::Patch;
use anyhow::{Result, ensure};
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
    /// Copies the drivers from `source` and applies `patches` without fuzz. `source` is only read.
    pub fn new(sh: &Shell, name: &str, source: &Path, patches: &[Patch]) -> Result<Self> {
        let root = cache::empty_directory(&format!("{name}/source"))?;
        for part in PARTS {
            ensure!(
                source.join(part).is_dir(),
                "{} is not a kernel source: it has no {part}",
                source.display()
            );
            copy_sources(sh, &source.join(part), &root.join(part))?;
        }
        for patch in patches {
            apply(sh, &root, patch, source)?;
        }
        Ok(Self { name: name.into(), root })
    }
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
