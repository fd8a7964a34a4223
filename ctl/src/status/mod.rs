//! `qedrctl status`.

mod reason;

use crate::adapter::{self, Adapter};
use crate::library::Provider;
use crate::output::{Exit, Report, row};
use crate::site::Site;
use crate::system::System;
use crate::{config, environment};
use anyhow::Result;
use serde::Serialize;
use std::fmt::{self, Display};

/// Everything that `status` found.
#[derive(Debug, Serialize)]
pub struct Status {
    #[serde(flatten)]
    system: System,
    /// Whether the configuration names our provider, if it can be read.
    enabled: Option<bool>,
    adapters: Vec<Served>,
}

#[derive(Debug, Serialize)]
struct Served {
    #[serde(flatten)]
    adapter: Adapter,
    /// Why our provider is not the one that serves it.
    why_not_ours: Option<String>,
}

/// Looks at the running system.
pub fn survey() -> Result<Status> {
    let site = Site::new(None, None)?;
    let system = System::examine();
    let served = |adapter: Adapter| {
        let is_ours = adapter.provider.as_ref().is_some_and(|by| by.name == Provider::Ours);
        let configured = || reason::why_not_ours(&site, &system.rdma_core, environment::drivers());
        let why_not_ours = (!is_ours).then(|| adapter.obstacle.clone().unwrap_or_else(configured));
        Served { adapter, why_not_ours }
    };
    let adapters = adapter::find_all().into_iter().map(served).collect();
    let enabled = config::read(&site).ok().map(|files| config::is_enabled(&files));
    Ok(Status { system, enabled, adapters })
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.system)?;
        let switch = self.enabled.map(|enabled| if enabled { "enabled" } else { "disabled" });
        row(
            f,
            "Configuration",
            format!("{} ({})", switch.unwrap_or("unreadable"), "/etc/libibverbs.d"),
        )?;
        for Served { adapter, why_not_ours } in &self.adapters {
            writeln!(f)?;
            adapter.describe(f)?;
            let provider = adapter.provider.as_ref().map(ToString::to_string);
            row(f, "  Served by", provider.as_deref().unwrap_or("no provider"))?;
            if let Some(reason) = why_not_ours {
                row(f, "  Because", reason)?;
            }
        }
        if self.adapters.is_empty() {
            row(f, "Adapters", adapter::why_none())?;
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
