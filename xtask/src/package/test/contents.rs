//! What is in the packages, and what their distributions' linters say of them.

use super::{Build, OLDEST_RUST, output};
use crate::package::{VERSION, files_of_kind, glibc, rpmbuild};
use crate::{conda, workspace};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use xshell::{Shell, cmd};

/// Each package, with paths that it must hold in either format.
const EXPECTED: [(&str, &[&str]); 2] = [
    (
        "qedr-rs",
        &[
            "/usr/bin/qedrctl",
            "/qedr-rs/libqedr_rs.so",
            "/libibverbs/libqedr_rs-rdmav34.so",
            "/usr/share/man/man8/qedrctl.8",
            "/usr/share/bash-completion/completions/qedrctl",
            "/usr/share/fish/vendor_completions.d/qedrctl.fish",
            "/_qedrctl",
            "/usr/share/doc/qedr-rs/CREDITS",
        ],
    ),
    (
        "qedr-simulator",
        &[
            "/usr/bin/qedr-sim",
            "/usr/share/man/man1/qedr-sim.1",
            "/libqedr_sim_preload.so",
            "/usr/share/doc/qedr-simulator/CREDITS",
        ],
    ),
];

pub fn test(sh: &Shell, build: &Build) -> Result<()> {
    let debs = files_of_kind(sh, &build.first, "deb")?;
    let rpms = files_of_kind(sh, &build.first, "rpm")?;
    ensure!([debs.len(), rpms.len()] == [EXPECTED.len(); 2], "got {debs:#?} and {rpms:#?}");
    for (((name, paths), deb), rpm) in EXPECTED.iter().zip(&debs).zip(&rpms) {
        for listing in [cmd!(sh, "dpkg-deb --contents {deb}"), cmd!(sh, "rpm -qlp {rpm}")] {
            let listing = listing.read()?;
            for path in *paths {
                ensure!(listing.contains(path), "{name} has no {path}:\n{listing}");
            }
            ensure!(!listing.contains("/etc/"), "{name} holds configuration:\n{listing}");
        }
    }

    eprint!("{}", output(cmd!(sh, "lintian --fail-on=error").args(&debs))?);
    let (tree, database) = (&build.dirs.tree, build.scratch(sh, "rpmlint")?);
    let rpmlint = cmd!(sh, "rpmlint --rpmlintrc {tree}/pkg/rpm/qedr-rs.rpmlintrc {rpms...}");
    let said = output(rpmlint.arg(tree.join("qedr-rs.spec")).env("HOME", database))?;
    ensure!(said.contains(" 0 errors"), "{said}");
    said.lines().filter(|line| line.contains(": W: ")).for_each(|line| eprintln!("{line}"));

    let unpacked = build.scratch(sh, "unpacked")?;
    for deb in &debs {
        cmd!(sh, "dpkg-deb --extract {deb} {unpacked}").quiet().run()?;
    }
    let home = unpacked.join("usr/lib/x86_64-linux-gnu/qedr-rs");
    the_oldest_rust_built_it(sh, build, &home)?;
    it_runs_on_the_oldest_glibc(sh, build, &home)?;
    credit_is_given(sh, &unpacked)?;
    rpmbuild_unpacks_the_tarball(sh, build)
}

fn the_oldest_rust_built_it(sh: &Shell, build: &Build, home: &Path) -> Result<()> {
    let version = sh.cmd(build.rust.join("bin/rustc")).arg("-vV").read()?;
    ensure!(version.starts_with(&format!("rustc {OLDEST_RUST} ")), "{version}");
    let hash = version.lines().find_map(|line| line.strip_prefix("commit-hash: "));
    // The standard library's panic messages name its source by this path.
    let mark = format!("/rustc/{}/", hash.context("rustc names no commit")?);
    let others = cmd!(sh, "grep --recursive --files-without-match {mark} {home}").read()?;
    ensure!(others.is_empty(), "another Rust built {others}");
    Ok(())
}

/// Has glibc's own loader bind every symbol of all four files, and the provider open a device.
fn it_runs_on_the_oldest_glibc(sh: &Shell, build: &Build, home: &Path) -> Result<()> {
    // This machine's builds of these need a later glibc, as conda-forge's later versions will.
    let specs = ["rdma-core=57", "libnl=3.11", "libgcc=16"].map(str::to_owned);
    let conda = conda::unpack(sh, &workspace::target(), "old-glibc", &specs)?;
    let glibc = build.sysroot.join("lib64");
    let loader = glibc.join(format!("ld-{}.so", glibc::OLDEST));
    let path = format!("{}:{}/lib", glibc.display(), conda.display());
    let old = ["--library-path", &path];

    let _eager = sh.push_env("LD_BIND_NOW", "1");
    for program in ["qedrctl", "qedr-sim"] {
        output(cmd!(sh, "{loader} {old...} {home}/{program} --help"))?;
    }
    let said =
        output(cmd!(sh, "{home}/qedr-sim run -- {loader} {old...} {conda}/bin/ibv_devinfo"))?;
    ensure!(said.contains("PORT_ACTIVE"), "{said}");
    Ok(())
}

fn credit_is_given(sh: &Shell, unpacked: &Path) -> Result<()> {
    let credits = sh.read_file(unpacked.join("usr/share/doc/qedr-rs/CREDITS"))?;
    for notice in ["\nlibc-", "\nclap-", "Permission is hereby granted"] {
        ensure!(credits.contains(notice), "CREDITS lacks {notice:?}");
    }
    ensure!(!credits.contains("bindgen-"), "CREDITS lists a crate that only builds");
    Ok(())
}

/// The step of `rpmbuild -tb` that building in place leaves out.
fn rpmbuild_unpacks_the_tarball(sh: &Shell, build: &Build) -> Result<()> {
    let dir = build.scratch(sh, "prep")?;
    let tarball = build.first.join(format!("qedr-rs-{VERSION}.tar.gz"));
    output(rpmbuild(sh, "-tp", &dir, &dir).arg(tarball))?;
    let found = cmd!(sh, "find {dir} -maxdepth 4 -name CREDITS").read()?;
    ensure!(!found.is_empty(), "rpmbuild did not unpack the tarball");
    Ok(sh.remove_path(dir)?)
}
