//! What only rdma-core's source gives: the private headers, and a layout that no release has.

use super::{Fetch, Installation, release_of};
use crate::archive::Archive;
use anyhow::{Context, Result, ensure};
use std::path::Path;
use xshell::{Shell, cmd};

/// The suite whose source is also built, with one more op and the same ABI number, as several
/// releases have done to their predecessors.
const ALTERED: &str = "bookworm";
const ALTERED_ABI: u32 = 34;
const SUITES: [&str; 3] = [ALTERED, "trixie", "sid"];
const OPS: &str = "struct verbs_context_ops {\n";

/// One for each suite. Releases after `last_known` are passed over: no row describes them.
pub fn fetches(last_known: u32) -> Vec<Fetch> {
    let fetch = |suite| -> Fetch { Box::new(move |sh, to| prepare(sh, suite, last_known, to)) };
    SUITES.map(fetch).into()
}

fn prepare(
    sh: &Shell,
    suite: &str,
    last_known: u32,
    directory: &Path,
) -> Result<Option<Installation>> {
    let tarball = Archive::open_sources(sh, suite)?.upstream_tarball(sh, "rdma-core")?;
    let name = tarball.file_name().unwrap_or_default().to_string_lossy();
    let release = release_of(name.strip_prefix("rdma-core_").context("rdma-core's tarball")?)?;
    if release > last_known {
        return Ok(None);
    }
    let tree = directory.join("sources").join(&*name);
    let headers = directory.join("headers").join(release.to_string());

    let done = tree.join("done");
    if !done.exists() || !headers.exists() {
        sh.remove_path(&tree)?;
        let _in_tree = sh.push_dir(sh.create_dir(&tree)?);
        cmd!(sh, "tar --extract --strip-components=1 --file {tarball}").quiet().run()?;
        // In place, the libraries look for their configuration and providers under `build`.
        cmd!(sh, "cmake -S . -B build -DIN_PLACE=1 -DCMAKE_BUILD_TYPE=None -DNO_MAN_PAGES=1")
            .args(["-DNO_PYVERBS=1", "-DENABLE_RESOLVE_NEIGH=0", "-DENABLE_VALGRIND=0"])
            .output()?;
        cmd!(sh, "make -C build kern-abi").output()?;
        sh.remove_path(&headers)?;
        sh.create_dir(directory.join("headers"))?;
        cmd!(sh, "cp --recursive --dereference build/include {headers}").quiet().run()?;
        if suite == ALTERED {
            build_altered(sh)?;
        }
        sh.write_file(done, "")?;
    }
    Ok((suite == ALTERED).then(|| Installation {
        release,
        origin: "altered".to_owned(),
        library_path: vec![tree.join("build/lib")],
        has_glibc: false,
    }))
}

/// Builds libibverbs and stock libqedr in the current directory, with every op moved by one.
fn build_altered(sh: &Shell) -> Result<()> {
    let header = sh.read_file("libibverbs/driver.h")?;
    ensure!(header.contains(OPS), "driver.h does not declare {OPS:?}");
    sh.write_file("libibverbs/driver.h", header.replace(OPS, &format!("{OPS}void *added;\n")))?;
    let stock = format!("qedr-rdmav{ALTERED_ABI}");
    cmd!(sh, "make -C build {stock}").output()?;
    Ok(())
}
