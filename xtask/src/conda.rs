//! Packages from conda-forge, fetched by micromamba.

use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use xshell::{Shell, cmd};

/// micromamba's instances would wait for each other's lock on its cache, and slowly.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Whether micromamba is on PATH.
pub fn available(sh: &Shell) -> bool {
    cmd!(sh, "micromamba --version").quiet().output().is_ok()
}

/// Unpacks `specs`, without their dependencies, into `target/conda/NAME`, and returns that
/// directory. It is kept for as long as the specs stay the same.
pub fn unpack(sh: &Shell, target: &Path, name: &str, specs: &[String]) -> Result<PathBuf> {
    create(sh, target, name, specs, &["--no-deps"])
}

/// As [`unpack`], with their dependencies: a whole environment.
pub fn install(sh: &Shell, target: &Path, name: &str, specs: &[String]) -> Result<PathBuf> {
    create(sh, target, name, specs, &[])
}

fn create(
    sh: &Shell,
    target: &Path,
    name: &str,
    specs: &[String],
    options: &[&str],
) -> Result<PathBuf> {
    let _turn = ONE_AT_A_TIME.lock();
    let root = target.join("conda");
    let prefix = root.join(name);
    let stamp = prefix.join("specs");
    let wanted = specs.join(" ");
    if sh.read_file(&stamp).is_ok_and(|found| found == wanted) {
        return Ok(prefix);
    }
    ensure!(available(sh), "fetching {wanted} from conda-forge needs micromamba on PATH");
    eprintln!("Fetching from conda-forge: {wanted}");
    sh.remove_path(&prefix)?;
    cmd!(sh, "micromamba create --quiet --yes {options...} --root-prefix {root} --prefix {prefix}")
        .args(["--override-channels", "--channel", "conda-forge"])
        .args(specs)
        .quiet()
        .run()?;
    sh.write_file(stamp, wanted)?;
    Ok(prefix)
}
