//! Formatting and lint, for every kind of source in the repository.

use crate::{apt, workspace};
use anyhow::Result;
use std::path::PathBuf;
use xshell::{Shell, cmd};

pub fn run(sh: &Shell) -> Result<()> {
    apt::ensure(sh, &["shellcheck", "git"])?;
    apt::ensure(sh, workspace::BUILD_PACKAGES)?;
    let scripts = shell_scripts(sh)?;
    cmd!(sh, "shellcheck {scripts...}").run()?;
    // The release profile shares its build scripts and macros with the build that follows.
    let target = workspace::target();
    for (manifest, which) in [("Cargo.toml", "--all-targets"), ("fuzz/Cargo.toml", "--bins")] {
        cmd!(sh, "cargo fmt --all --check --manifest-path {manifest}").run()?;
        cmd!(sh, "cargo clippy --release --locked --workspace {which} --manifest-path {manifest}")
            .arg("--target-dir")
            .arg(&target)
            .args(["--", "-D", "warnings"])
            .run()?;
    }
    Ok(())
}

/// Every file of the repository whose first line names a shell.
fn shell_scripts(sh: &Shell) -> Result<Vec<PathBuf>> {
    let files = cmd!(sh, "git ls-files -z --cached --others --exclude-standard").read()?;
    let is_script = |file: &&str| {
        let text = sh.read_file(file).unwrap_or_default();
        text.lines().next().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
    };
    Ok(files.split_terminator('\0').filter(is_script).map(PathBuf::from).collect())
}
