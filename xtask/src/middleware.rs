//! `cargo xtask test middleware`: UCX, three MPIs and rdma-core's newest tests, on the simulator.
//!
//! This fetches what Debian's release lacks, and then runs `tests/tests/middleware`:
//!
//! - `target/conda/openmpi/` and `target/conda/mpich/` are conda-forge's environments.
//! - `target/sid/` has Debian unstable's Python and pyverbs, with the libraries that they need.

use crate::archive::Archive;
use crate::suite::Run;
use crate::{apt, conda, generations, workspace};
use anyhow::Result;
use std::path::Path;
use xshell::{Shell, cmd};

const PACKAGES: &[&str] = &[
    "iproute2",
    "libopenmpi-dev",
    "libucx-dev",
    "nftables",
    "openmpi-bin",
    "patchelf",
    "ucx-utils",
];

const FABRICS: [&str; 3] = ["ucx=1.22.0", "libfabric=2.6.0", "rdma-core=65.0"];
const MPIS: [(&str, &str); 2] = [("openmpi", "openmpi=5.0.11"), ("mpich", "mpich=5.0.2")];

pub fn run(sh: &Shell, run: &Run) -> Result<()> {
    workspace::build(sh)?;
    apt::ensure(sh, PACKAGES)?;
    let target = workspace::target();
    let mut skipped = Vec::new();
    if run.has_micromamba(sh, "conda-forge's UCX, Open MPI 5 and MPICH") {
        for (name, mpi) in MPIS {
            let specs: Vec<_> = FABRICS.into_iter().chain([mpi]).map(String::from).collect();
            conda::install(sh, &target, name, &specs)?;
        }
    } else {
        skipped.push("--skip=conda");
    }
    if !unpack_pyverbs(sh, run, &target.join("sid"))? {
        skipped.push("--skip=pyverbs");
    }
    cmd!(sh, "cargo test --release --workspace --test middleware -- --ignored {skipped...}")
        .env("QEDR_MIDDLEWARE", &target)
        .run()?;
    Ok(())
}

/// Says whether sid has an rdma-core that the provider serves. A newer one is only reported.
fn unpack_pyverbs(sh: &Shell, run: &Run, root: &Path) -> Result<bool> {
    let Some(sid) = run.if_published(Archive::open(sh, "sid"))? else { return Ok(false) };
    let version = sid.field(sh, "python3-pyverbs", "Version")?;
    if generations::release_of(&version)? > generations::last_known_release(sh)? {
        run.note(format!(
            "sid's rdma-core {version} is newer than the table, so its tests were left out"
        ));
        return Ok(false);
    }
    sh.remove_path(root)?;
    let packages = sid.with_dependencies(sh, &["python3-pyverbs", "ibverbs-providers"])?;
    sid.unpack(sh, &packages, root)?;

    // Variables would not do: they would reach the simulator too, and can't choose the linker.
    let libraries = root.join("usr/lib").join(cmd!(sh, "cc -print-multiarch").read()?);
    let python = root.join("usr/bin/python3").canonicalize()?;
    let linker = cmd!(sh, "patchelf --print-interpreter {python}").read()?;
    let linker = libraries.join(Path::new(&linker).file_name().unwrap_or_default());
    let path = std::env::join_paths([&libraries, &libraries.join("libibverbs")])?;
    cmd!(sh, "patchelf --force-rpath --set-rpath {path} {python}").quiet().run()?;
    cmd!(sh, "patchelf --set-interpreter {linker} {python}").quiet().run()?;
    Ok(true)
}
