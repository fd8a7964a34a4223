//! The rdma-core binaries of each Debian suite.

use super::{Fetch, Installation, release_of};
use crate::archive::Archive;
use anyhow::Result;
use std::path::Path;
use xshell::{Shell, cmd};

/// Debian 11, 12, 13 and unstable.
const SUITES: [&str; 4] = ["bullseye", "bookworm", "trixie", "sid"];
const PACKAGES: [&str; 2] = ["libibverbs1", "ibverbs-providers"];

/// One for each suite.
pub fn fetches() -> Vec<Fetch> {
    let fetch = |suite| -> Fetch { Box::new(move |sh, to| unpack(sh, suite, to).map(Some)) };
    SUITES.map(fetch).into()
}

fn unpack(sh: &Shell, suite: &str, directory: &Path) -> Result<Installation> {
    let archive = Archive::open(sh, suite)?;
    let version = |package| archive.field(sh, package, "Version");
    let (theirs, format) = (version("libc6")?, "${Version}\n");
    let ours = cmd!(sh, "dpkg-query --show --showformat {format} libc6").read()?;
    let ours = ours.lines().next().unwrap_or_default();
    let has_glibc = cmd!(sh, "dpkg --compare-versions {theirs} gt {ours}").quiet().run().is_ok();

    let root = directory.join("debian").join(suite);
    sh.remove_path(&root)?;
    // Its name gained a suffix in Debian 13.
    let rdmacm = archive.command(sh, "apt-cache").args(["pkgnames", "librdmacm1"]).read()?;
    let needed = archive.dependencies(sh, "libibverbs1")?;
    let netlink = needed.iter().map(String::as_str).filter(|name| name.starts_with("libnl"));
    let packages = PACKAGES.into_iter().chain(netlink).chain(rdmacm.lines());
    archive.unpack(sh, &packages.chain(has_glibc.then_some("libc6")).collect::<Vec<_>>(), &root)?;
    let triplet = cmd!(sh, "cc -print-multiarch").read()?;
    let libdir = root.join("usr/lib").join(&triplet);
    Ok(Installation {
        release: release_of(&version("libibverbs1")?)?,
        origin: suite.to_owned(),
        library_path: vec![libdir.join("libibverbs"), libdir, root.join("lib").join(triplet)],
        has_glibc,
    })
}
