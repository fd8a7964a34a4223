//! Where the repository is, and how to build it.

use crate::apt;
use anyhow::Result;
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

/// The Debian packages that building and running the workspace takes.
pub const BUILD_PACKAGES: &[&str] =
    &["gcc", "libc6-dev", "libclang-dev", "libibverbs-dev", "librdmacm-dev", "ibverbs-providers"];

/// The repository's top directory.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the repository")
}

/// Cargo's output directory.
pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// A shell in the repository's top directory.
pub fn shell() -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(root());
    Ok(sh)
}

/// Builds every crate for release, and returns the directory of the results.
pub fn build(sh: &Shell) -> Result<PathBuf> {
    apt::ensure(sh, BUILD_PACKAGES)?;
    cmd!(sh, "cargo build --release --workspace").run()?;
    Ok(target().join("release"))
}
