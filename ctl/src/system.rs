//! The software and limits around the adapters: the head of every report.

use crate::loaded;
use crate::output::{Bytes, row};
use qedr_verbs::sys::private;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use std::fmt::{self, Display};

/// Below this, common programs can't register their buffers. Distributions default to 8 MiB or
/// less, which `ib_write_bw -a` alone exceeds.
const ENOUGH_LOCKED_MEMORY: u64 = 64 << 20;

/// This machine, as far as it matters to a provider.
#[derive(Debug, Serialize)]
pub struct System {
    version: &'static str,
    kernel: String,
    architecture: &'static str,
    /// Whether the adapters are `qedr-sim`'s.
    pub simulated: bool,
    pub rdma_core: RdmaCore,
    pub locked_memory: LockedMemory,
}

/// The libibverbs that this process has.
#[derive(Debug, Serialize)]
pub struct RdmaCore {
    pub library: String,
    /// The first and last release with its layout.
    releases: Option<[u32; 2]>,
    pub abi: Option<u32>,
    /// Why our provider declines it.
    unsupported: Option<String>,
}

/// `RLIMIT_MEMLOCK`, which bounds a user's queues and registered memory.
#[derive(Debug, Serialize)]
pub struct LockedMemory {
    /// In bytes, if there is one.
    limit: Option<u64>,
    too_low: bool,
}

impl System {
    /// Looks at it.
    pub fn examine() -> Self {
        let found = private::Library::find().map(|library| library.generation);
        let limit = getrlimit(Resource::Memlock).current;
        Self {
            version: env!("CARGO_PKG_VERSION"),
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            architecture: std::env::consts::ARCH,
            simulated: std::env::var_os("QEDR_SIM").is_some(),
            rdma_core: RdmaCore {
                library: loaded::libibverbs(),
                releases: found.ok().map(|row| [*row.releases.start(), *row.releases.end()]),
                abi: found.ok().map(|row| row.abi),
                unsupported: found.err().map(|reason| reason.to_string()),
            },
            locked_memory: LockedMemory {
                limit,
                too_low: limit.is_some_and(|limit| limit < ENOUGH_LOCKED_MEMORY),
            },
        }
    }
}

impl Display for System {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { version, kernel, architecture, .. } = self;
        let adapters = if self.simulated { ", with SIMULATED adapters" } else { "" };
        row(f, "qedr-rs", format!("{version} on Linux {kernel}, {architecture}{adapters}"))?;
        row(f, "rdma-core", &self.rdma_core)?;
        row(f, "Locked memory", &self.locked_memory)
    }
}

impl RdmaCore {
    /// That our provider declines it and why, if it does.
    pub fn refusal(&self) -> Option<String> {
        let reason = self.unsupported.as_ref()?;
        Some(format!("qedr-rs declines this rdma-core: {reason}; look for a newer qedr-rs"))
    }
}

impl Display for RdmaCore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.releases.zip(self.abi) {
            Some(([first, last], abi)) if first == last => write!(f, "{first}, ABI {abi}"),
            Some(([first, last], abi)) => write!(f, "{first} to {last}, ABI {abi}"),
            None => write!(f, "unknown generation"),
        }?;
        write!(f, " ({})", self.library)
    }
}

impl Display for LockedMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(limit) = self.limit else { return f.write_str("unlimited") };
        write!(f, "{}", Bytes(limit))?;
        if self.too_low {
            writeln!(f, ", which is TOO LOW for most RDMA programs that don't run as root.")?;
            writeln!(f, "{:16}Put \"* - memlock unlimited\" in /etc/security/limits.conf and", "")?;
            write!(f, "{:16}log in again, or give a service LimitMEMLOCK=infinity.", "")?;
        }
        Ok(())
    }
}
