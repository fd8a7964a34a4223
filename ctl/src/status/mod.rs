//! `qedrctl status`.

mod port;
mod prefixes;
mod reason;
mod warnings;

use crate::adapter::{self, Adapter};
use crate::library::Provider;
use crate::output::{Exit, Report, row};
use crate::site::Site;
use crate::system::System;
use crate::{config, environment};
use anyhow::Result;
use port::Port;
use serde::Serialize;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use warnings::Warning;

/// Everything that `status` found.
#[derive(Debug, Serialize)]
pub struct Status {
    #[serde(flatten)]
    system: System,
    /// Whether the configuration names our provider, if it can be read.
    enabled: Option<bool>,
    /// The directory of this process's libibverbs.
    #[serde(skip)]
    configuration: PathBuf,
    adapters: Vec<Served>,
    warnings: Vec<Warning>,
}

#[derive(Debug, Serialize)]
struct Served {
    #[serde(flatten)]
    adapter: Adapter,
    #[serde(flatten)]
    port: Port,
    why_no_dpm: Option<&'static str>,
    /// Why our provider is not the one that serves it.
    why_not_ours: Option<String>,
}

/// Looks at the running system.
pub fn survey() -> Result<Status> {
    let system = System::examine();
    let own_prefix = prefixes::of_library(Path::new(&system.rdma_core.library));
    let site = own_prefix.map_or_else(|| Site::new(None, None), Ok)?;
    let served = |adapter: Adapter| {
        let is_ours = adapter.provider.as_ref().is_some_and(|by| by.name == Provider::Ours);
        let configured = || reason::why_not_ours(&site, &system.rdma_core, environment::drivers());
        let why_not_ours = (!is_ours).then(|| adapter.obstacle.clone().unwrap_or_else(configured));
        let why_no_dpm = adapter.dpm.and_then(|dpm| dpm.why_off());
        Served { port: Port::examine(&adapter), why_no_dpm, adapter, why_not_ours }
    };
    let adapters: Vec<_> = adapter::find_all().into_iter().map(served).collect();
    let enabled = config::read(&site).ok().map(|files| config::is_enabled(&files));
    let warnings = warnings::find(&adapters, &Site::new(None, None)?, enabled == Some(true));
    Ok(Status { system, enabled, configuration: site.verbs_directory(), adapters, warnings })
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.system)?;
        let switch = self.enabled.map(|enabled| if enabled { "enabled" } else { "disabled" });
        row(
            f,
            "Configuration",
            format!("{} ({})", switch.unwrap_or("unreadable"), self.configuration.display()),
        )?;
        for Served { adapter, port, why_no_dpm, why_not_ours } in &self.adapters {
            writeln!(f)?;
            adapter.describe(f)?;
            why_no_dpm.iter().try_for_each(|reason| row(f, "", reason))?;
            port.describe(f, adapter.protocol)?;
            let provider = adapter.provider.as_ref().map(ToString::to_string);
            row(f, "  Served by", provider.as_deref().unwrap_or("no provider"))?;
            if let Some(reason) = why_not_ours {
                row(f, "  Because", reason)?;
            }
        }
        if self.adapters.is_empty() {
            row(f, "Adapters", adapter::why_none())?;
        }
        for Warning { problem, cure, .. } in &self.warnings {
            writeln!(f)?;
            row(f, "Warning", problem)?;
            row(f, "  Cure", cure)?;
        }
        Ok(())
    }
}

impl Report for Status {
    fn exit(&self) -> Exit {
        if self.adapters.is_empty() {
            Exit::NoAdapter
        } else if self.adapters.iter().any(|served| served.why_not_ours.is_some()) {
            Exit::Failure
        } else {
            Exit::Success
        }
    }
}
