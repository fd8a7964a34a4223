//! Linking against an old glibc, so that the packages install on RHEL 8.

use crate::conda;
use anyhow::{Context, Result, ensure};
use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

/// The oldest glibc on which the packages must run.
pub const OLDEST: &str = "2.28";

/// Where a sysroot has the C library's start files and linker scripts.
const LIBRARIES: &str = "usr/lib64";

/// conda-forge's sysroot of the oldest glibc, kept under `target`.
pub fn conda_sysroot(sh: &Shell, target: &Path) -> Result<PathBuf> {
    let platform = if ARCH == "x86_64" { "64" } else { ARCH };
    let spec = format!("sysroot_linux-{platform}={OLDEST}");
    let prefix = conda::unpack(sh, target, "sysroot", &[spec])?;
    Ok(prefix.join(format!("{ARCH}-conda-linux-gnu/sysroot")))
}

/// The absolute path of a sysroot that the user named.
pub fn given_sysroot(dir: &Path) -> Result<PathBuf> {
    let libc = dir.join(LIBRARIES).join("libc.so");
    ensure!(libc.exists(), "{} is not a sysroot: it has no {LIBRARIES}/libc.so", dir.display());
    Ok(dir.canonicalize()?)
}

/// rustc's flags for linking against the C library in `sysroot`.
pub fn link_flags(sysroot: &Path) -> [String; 3] {
    [
        format!("--sysroot={}", sysroot.display()),
        // Without this, gcc finds the machine's own start files and libc first.
        format!("-B{}", sysroot.join(LIBRARIES).display()),
        // The machine's libibverbs, which we link to, needs the machine's glibc. The one that
        // is loaded at run time needs whichever is there.
        "-Wl,--allow-shlib-undefined".to_owned(),
    ]
    .map(|argument| format!("-Clink-arg={argument}"))
}

/// Fails if any binary in `rpm` needs a glibc later than the oldest.
pub fn check_rpm(sh: &Shell, rpm: &Path) -> Result<()> {
    let requirements = cmd!(sh, "rpm --query --requires --package {rpm}").read()?;
    let newest = newest_needed(&requirements).context("the rpm does not require glibc")?;
    ensure!(
        numbers(newest) <= numbers(OLDEST),
        "{} needs glibc {newest}, but must run on {OLDEST}",
        rpm.display()
    );
    Ok(())
}

/// The latest version in requirements such as `libc.so.6(GLIBC_2.17)(64bit)`.
fn newest_needed(requirements: &str) -> Option<&str> {
    let versions = requirements.split(['(', ')']).filter_map(|part| part.strip_prefix("GLIBC_"));
    versions.max_by_key(|version| numbers(version))
}

/// A version in comparable form. One with no number, such as `PRIVATE`, is later than any.
fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map(|part| part.parse().unwrap_or(u32::MAX)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        let old = "libc.so.6()(64bit)\nlibc.so.6(GLIBC_2.9)(64bit)\nlibm.so.6(GLIBC_2.28)(64bit)\n";
        assert_eq!(newest_needed(old), Some("2.28"));
        assert_eq!(newest_needed(&format!("{old}libc.so.6(GLIBC_2.34)")), Some("2.34"));
        assert_eq!(newest_needed(&format!("libc.so.6(GLIBC_PRIVATE){old}")), Some("PRIVATE"));
        assert_eq!(newest_needed("/bin/sh\n"), None);
    }
}
