//! conda-forge's builds of rdma-core, which fill most of the gaps between Debian's.

use super::{Fetch, Installation, release_of};
use crate::suite::Run;
use crate::{conda, workspace};
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use xshell::{Shell, cmd};

/// The last release before ours that conda-forge has. The provider must decline it.
const TOO_OLD: u32 = 28;

/// One for each release on offer up to `last_known`, and one for the latest.
pub fn fetches(sh: &Shell, run: &Run, last_known: u32) -> Result<Vec<Fetch>> {
    if !run.has_micromamba(sh, "conda-forge's releases of rdma-core") {
        return Ok(Vec::new());
    }
    let root = workspace::target().join("conda");
    let found = cmd!(sh, "micromamba search --json --root-prefix {root} rdma-core")
        .args(["--override-channels", "--channel", "conda-forge"])
        .read()?;
    let found: serde_json::Value = serde_json::from_str(&found)?;
    let builds = found["result"]["pkgs"].as_array().filter(|builds| !builds.is_empty());
    let builds = builds.context("conda-forge lists no rdma-core")?.iter();
    let releases = builds.map(|build| release_of(build["version"].as_str().unwrap_or_default()));
    let releases = releases.collect::<Result<BTreeSet<_>>>()?;
    let fetch = |&release| -> Fetch { Box::new(move |sh, _| unpack(sh, release).map(Some)) };
    let later = releases.range(last_known + 1..).next_back();
    Ok(releases.range(TOO_OLD..=last_known).chain(later).map(fetch).collect())
}

fn unpack(sh: &Shell, release: u32) -> Result<Installation> {
    let (name, spec) = (format!("rdma-core-{release}"), format!("rdma-core={release}"));
    let prefix = conda::unpack(sh, &workspace::target(), &name, &[spec])?;
    Ok(Installation {
        release,
        origin: "conda".to_owned(),
        library_path: vec![prefix.join("lib/libibverbs"), prefix.join("lib")],
        has_glibc: false,
    })
}
