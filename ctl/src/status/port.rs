//! What `status` says of an adapter beyond what `check` does, whose report has no addresses.

use crate::adapter::{Adapter, Protocol};
use crate::gid::{self, Gid};
use crate::output::row;
use crate::sysfs::{self, read};
use qedr_verbs::{Context, sys};
use serde::Serialize;
use std::fmt;
use std::path::Path;

/// An adapter's port, and the kernel drivers behind it.
#[derive(Debug, Serialize)]
pub struct Port {
    /// The most payload in one packet, if a provider could ask.
    mtu: Option<u32>,
    interface_mtu: Option<u32>,
    atomics: Option<bool>,
    pub gids: Vec<Gid>,
    pub patches: Patches,
}

/// The names of our kernel patches that are running, in each driver.
#[derive(Debug, Serialize)]
pub struct Patches {
    pub qedr: Vec<String>,
    qed: Vec<String>,
}

impl Port {
    /// Looks at `adapter`'s.
    pub fn examine(adapter: &Adapter) -> Self {
        let directory = sysfs::device(&adapter.name);
        let context = adapter.provider.as_ref().and_then(|_| Context::open(&adapter.name).ok());
        let port = context.as_ref().and_then(|context| context.query_port(1).ok());
        let device = context.as_ref().and_then(|context| context.query_device().ok());
        let interface_mtu =
            |name: &String| read(&sysfs::path("class/net").join(name).join("mtu"))?.parse().ok();
        let names = |file: &Path| read(file).unwrap_or_default().lines().map(Into::into).collect();
        let is_roce = adapter.protocol == Protocol::Roce;
        Self {
            // 1 stands for 256 bytes, and each step doubles that.
            mtu: port.and_then(|port| 128u32.checked_shl(port.active_mtu)).filter(|_| is_roce),
            interface_mtu: adapter.interface.as_ref().and_then(interface_mtu),
            atomics: device.map(|device| is_roce && device.atomic_cap != sys::IBV_ATOMIC_NONE),
            gids: if is_roce { gid::table(&adapter.name) } else { Vec::new() },
            patches: Patches {
                qedr: names(&directory.join("patches")),
                qed: names(&sysfs::path("module/qed/parameters/patches")),
            },
        }
    }

    /// Writes its rows.
    pub fn describe(&self, f: &mut fmt::Formatter, protocol: Protocol) -> fmt::Result {
        let mtus = [
            self.mtu.map(|mtu| format!("{mtu} for RDMA")),
            self.interface_mtu.map(|mtu| format!("{mtu} on the interface")),
        ];
        let mtus: Vec<_> = mtus.into_iter().flatten().collect();
        row(f, "  MTU", if mtus.is_empty() { "unknown".to_owned() } else { mtus.join(", ") })?;
        let atomics = match (self.atomics, protocol) {
            (_, Protocol::Iwarp) => "no, not on iWARP",
            (Some(true), _) => "yes",
            (Some(false), _) => "no: the PCIe path to the CPU does not carry them",
            (None, _) => "unknown",
        };
        row(f, "  Atomics", atomics)?;
        for Gid { index, gid, kind, interface } in &self.gids {
            let facts = [Some(gid.to_canonical().to_string()), kind.clone()];
            let facts: Vec<_> = facts.into_iter().flatten().chain(interface.clone()).collect();
            row(f, &format!("  GID {index}"), facts.join(", "))?;
        }
        for (driver, names) in [("qedr", &self.patches.qedr), ("qed", &self.patches.qed)] {
            let list = if names.is_empty() { "none".to_owned() } else { names.join(" ") };
            row(f, &format!("  {driver} patches"), list)?;
        }
        Ok(())
    }
}
