//! A fresh Debian system in a directory, with stock rdma-core and a user who may sudo.

use super::{attempt, output, suite};
use crate::{apt, archive};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use xshell::{Cmd, Shell};

/// With all that our packages recommend, as nothing in the root can reach a mirror.
const PACKAGES: &str = "--include=ibverbs-providers,iproute2,perftest,rpm,sudo";

/// The user's PATH. Its last entries are for files that the tests put there.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/opt/qedr/bin:/opt/spare";

/// Runs `$3` as the user `$2` in the root `$0`, with PATH `$1` and only a loopback network.
const ENTER: &str = r#"
    mount -t proc proc "$0/proc"
    ip link set lo up
    exec chroot --userspec="$2:$2" "$0" env -i PATH="$1" HOME=/home/admin sh -ec "cd ~ || cd /; $3"
"#;

const SET_UP: &str = r#"
    useradd --create-home --uid 1000 admin
    printf '%s\n' 'Defaults !fqdn, !secure_path' 'admin ALL = NOPASSWD: ALL' > /etc/sudoers.d/admin
    echo force-unsafe-io > /etc/dpkg/dpkg.cfg.d/unsafe-io
"#;

/// The system's directory.
pub struct Root(PathBuf);

impl Root {
    /// Makes `dir/root` anew, of this machine's Debian release.
    pub fn bootstrap(sh: &Shell, dir: &Path) -> Result<Self> {
        let root = Self(dir.join("root"));
        root.remove(sh)?;
        let cache = format!("--cache-dir={}", sh.create_dir(dir.join("debs"))?.display());
        let debootstrap =
            isolated(sh)?.args(["debootstrap", "--variant=minbase", PACKAGES, &cache]);
        output(debootstrap.arg(suite(sh)?).arg(&root.0).arg(archive::mirror(sh)?))?;
        output(root.command_as(sh, "0", SET_UP)?)?;
        Ok(root)
    }

    /// The directory, as this machine sees it.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs a shell script as the user, in their home, and returns all that it prints.
    pub fn run(&self, sh: &Shell, script: &str) -> Result<String> {
        let (succeeded, said) = attempt(self.command_as(sh, "1000", script)?)?;
        ensure!(succeeded, "`{script}` failed in {}:\n{said}", self.0.display());
        Ok(said)
    }

    fn command_as<'a>(&self, sh: &'a Shell, user: &str, script: &str) -> Result<Cmd<'a>> {
        let enter = isolated(sh)?.args(["--net", "sh", "-ec", ENTER]);
        Ok(enter.arg(&self.0).args([PATH, user, script]))
    }

    /// Copies the contents of the directory `from` to `to`, a directory in the root.
    pub fn copy_in(&self, sh: &Shell, from: &Path, to: &str) -> Result<()> {
        let rsync = ["rsync", "--recursive", "--links", "--executability", "--keep-dirlinks"];
        let copy = apt::as_root(sh)?.args(rsync).arg("--mkpath").arg(from.join(""));
        output(copy.arg(self.0.join(to).join(""))).map(drop)
    }

    /// Deletes the system.
    pub fn remove(&self, sh: &Shell) -> Result<()> {
        output(apt::as_root(sh)?.args(["rm", "-rf", "--one-file-system"]).arg(&self.0)).map(drop)
    }
}

/// `unshare`, as root and with a time limit. No mount or process of its command outlives it.
fn isolated(sh: &Shell) -> Result<Cmd<'_>> {
    let limited = apt::as_root(sh)?.args(["timeout", "--foreground", "--signal=KILL", "15m"]);
    Ok(limited.args(["unshare", "--mount", "--pid", "--kill-child"]))
}
