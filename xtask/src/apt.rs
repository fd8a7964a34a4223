//! Installs the Debian packages that a task lacks.

use anyhow::{Context, Result};
use std::sync::{Mutex, PoisonError};
use xshell::{Shell, cmd};

/// Whether the package lists have been refreshed. Holding it keeps two threads out of dpkg.
static UPDATED: Mutex<bool> = Mutex::new(false);

const PATIENT: &str = "-oDPkg::Lock::Timeout=600";

/// Refreshes the machine's package lists, once.
pub fn update(sh: &Shell) -> Result<()> {
    update_once(sh, &mut UPDATED.lock().unwrap_or_else(PoisonError::into_inner))
}

fn update_once(sh: &Shell, updated: &mut bool) -> Result<()> {
    if !*updated {
        as_root(sh)?.args(["apt-get", "-qq", PATIENT, "update"]).run()?;
        *updated = true;
    }
    Ok(())
}

/// Installs those of `packages` that are missing, and says which.
pub fn ensure(sh: &Shell, packages: &[&str]) -> Result<()> {
    let mut updated = UPDATED.lock().unwrap_or_else(PoisonError::into_inner);
    let format = "${db:Status-Status} ${Package}\n";
    let known = cmd!(sh, "dpkg-query --show --showformat {format} {packages...}")
        .ignore_status()
        .ignore_stderr()
        .read()
        .with_context(|| format!("this needs Debian, for the packages {}", packages.join(" ")))?;
    let installed: Vec<_> = known.lines().filter_map(|l| l.strip_prefix("installed ")).collect();
    let missing: Vec<_> = packages.iter().copied().filter(|p| !installed.contains(p)).collect();
    if missing.is_empty() {
        return Ok(());
    }

    eprintln!("Installing missing Debian packages: {}", missing.join(" "));
    update_once(sh, &mut updated)?;
    as_root(sh)?
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", PATIENT])
        .args(["install", "--yes", "--no-install-recommends"])
        .args(missing)
        .ignore_stdout()
        .run()?;
    Ok(())
}

/// `env`, run as root: the arguments added to it are variables and then a command.
pub fn as_root(sh: &Shell) -> Result<xshell::Cmd<'_>> {
    let is_root = cmd!(sh, "id -u").read()? == "0";
    Ok(if is_root { cmd!(sh, "env") } else { cmd!(sh, "sudo env") })
}
