//! The cross-build for aarch64, and the refusal of any other architecture.

use super::{Build, cmake, output, refused, suite};
use crate::archive::Archive;
use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const AARCH64: &str = "aarch64-unknown-linux-gnu";
/// Linux on an architecture that we don't support. conda-forge has few to choose from.
const UNSUPPORTED: &str = "armv7-linux-androideabi";

/// The targets whose standard libraries the tests take.
pub const TARGETS: [&str; 3] = ["x86_64-unknown-linux-gnu", AARCH64, UNSUPPORTED];

/// The crates whose unit tests run under QEMU: all that are shipped for aarch64.
const CRATES: [&str; 5] = ["kernel-abi", "rdma-core-sys", "qedr-rs", "qedr-verbs", "qedrctl"];

/// UD probes a receive's pages with `rt_sigpending` of one byte. Linux writes that byte, but QEMU's
/// user mode writes eight, which this test rightly reports.
const NOT_UNDER_QEMU: &str = "any_datagrams_write_what_the_model_says_and_no_more";

/// Only the provider is worth optimising here: it holds the barriers and the volatile stores.
const PROFILE: &str = "\
[profile.release]
opt-level = 0
[profile.release.package.qedr-rs]
opt-level = 3
";

pub fn test(build: &Build) -> Result<()> {
    let sh = build.shell(None)?;
    let home = build.scratch(&sh, "cargo-home")?;
    sh.write_file(home.join("config.toml"), PROFILE)?;
    sh.set_var("CARGO_HOME", home);
    aarch64(&sh, build)?;
    let check = cmd!(sh, "cargo check --release --locked --package=qedr-rs --target={UNSUPPORTED}");
    refused(check, "supports only Linux on x86-64 and little-endian aarch64")
}

fn aarch64(sh: &Shell, build: &Build) -> Result<()> {
    let debian = build.scratch(sh, "arm64")?;
    let packages =
        ["libibverbs1", "libibverbs-dev", "librdmacm-dev", "libnl-3-200", "libnl-route-3-200"];
    Archive::open_foreign(sh, &suite(sh)?, "arm64")?.unpack(sh, &packages, &debian)?;
    let libraries = ["usr/lib", "lib"].map(|lib| debian.join(lib).join("aarch64-linux-gnu"));
    let path = libraries.each_ref().map(|dir| dir.display().to_string()).join(":");
    let flags = format!("-L{}\x1f-Clink-arg=-Wl,-rpath-link={path}", libraries[0].display());
    sh.set_var("CARGO_ENCODED_RUSTFLAGS", flags);
    sh.set_var("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu");
    sh.set_var("QEMU_SET_ENV", format!("LD_LIBRARY_PATH={path}"));

    let linker = cmd!(sh, "sh -c 'command -v aarch64-linux-gnu-gcc'").read()?;
    let options = [
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        &format!("-DCMAKE_C_COMPILER={linker}"),
        "-DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64",
        "-DCMAKE_INSTALL_PREFIX=/usr",
        "-DCMAKE_INSTALL_LIBDIR=lib64",
    ];
    let installed = cmake::build_and_install(sh, build, &options, "/usr", "lib64")?.destdir;
    for file in sh.read_dir(installed.join("usr/lib64/qedr-rs"))? {
        let header = cmd!(sh, "readelf --file-header {file}").read()?;
        ensure!(header.contains("AArch64"), "{}:\n{header}", file.display());
    }

    let crates = CRATES.map(|name| format!("--package={name}"));
    let said = output(
        cmd!(sh, "cargo test --release --locked --lib --bins --target={AARCH64} {crates...}")
            .args(["--", "--skip", NOT_UNDER_QEMU])
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", linker)
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64"),
    )?;
    let passed = said.lines().filter(|line| line.ends_with(" ... ok")).count();
    ensure!(passed > 0, "no unit test ran:\n{said}");
    eprintln!("packages: {passed} unit tests passed on aarch64, without {NOT_UNDER_QEMU}");
    Ok(())
}
