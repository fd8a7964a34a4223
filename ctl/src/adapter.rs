//! The FastLinQ adapters of this machine, as sysfs and libibverbs show them.

use crate::dpm::Dpm;
use crate::loaded::Server;
use crate::output::row;
use crate::sysfs::{self, entries, read};
use qedr_verbs::Context;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

/// How a `modalias` starts for QLogic's PCI vendor number.
const QLOGIC: &str = "pci:v00001077d0000";
const NODE_TYPE_RNIC: &str = "4:";
const PORT_ACTIVE: &str = "4:";

/// What an adapter is set to speak.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Roce,
    Iwarp,
}

impl Protocol {
    /// That of the RDMA device with this sysfs directory.
    pub fn of(device: &Path) -> Self {
        let is_rnic =
            read(&device.join("node_type")).is_some_and(|t| t.starts_with(NODE_TYPE_RNIC));
        if is_rnic { Self::Iwarp } else { Self::Roce }
    }
}

impl Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
        })
    }
}

/// One RDMA device, which is one port of a card.
#[derive(Debug, Clone, Serialize)]
pub struct Adapter {
    pub name: String,
    pub protocol: Protocol,
    pub link_up: bool,
    pub interface: Option<String>,
    pub pci_id: Option<String>,
    pub firmware: Option<String>,
    /// Who serves it in this process.
    pub provider: Option<Server>,
    /// What the kernel grants, if it could be asked.
    pub dpm: Option<Dpm>,
    /// What keeps every provider from it, when that is not a matter of configuration.
    pub obstacle: Option<String>,
}

/// All of them, in order of name. One that no provider serves is included.
pub fn find_all() -> Vec<Adapter> {
    // With no RDMA support in the kernel libibverbs fails, and sysfs lists nothing either.
    let served = qedr_verbs::device_names().unwrap_or_default();
    let mut adapters: Vec<_> =
        sysfs::devices().filter_map(|directory| Adapter::examine(&directory, &served)).collect();
    adapters.sort_by_key(|adapter| (adapter.name.len(), adapter.name.clone()));
    adapters
}

/// The makes of this machine's RDMA devices.
pub struct Census {
    pub has_fastlinq: bool,
    /// The names of the devices that qedr does not drive.
    pub others: Vec<String>,
}

/// Sorts the RDMA devices by sysfs alone, which needs no provider and no permission.
pub fn census() -> Census {
    let (ours, others): (Vec<_>, Vec<_>) = sysfs::devices().partition(|device| is_fastlinq(device));
    let name = |device: &PathBuf| Some(device.file_name()?.to_string_lossy().into_owned());
    let mut others: Vec<_> = others.iter().filter_map(name).collect();
    others.sort();
    Census { has_fastlinq: !ours.is_empty(), others }
}

/// Whether the RDMA device with this sysfs directory is a FastLinQ. Soft-RoCE on a FastLinQ
/// interface can have its PCI id, and names that interface as its `parent`.
pub fn is_fastlinq(device: &Path) -> bool {
    let pci_id = read(&device.join("device/modalias")).and_then(|alias| fastlinq_id(&alias));
    pci_id.is_some() && !device.join("parent").exists()
}

/// What to tell the user when there are none.
pub fn why_none() -> &'static str {
    let is_bound = |entry: PathBuf| entry.join("vendor").exists();
    if !entries(&sysfs::path("bus/pci/drivers/qede")).any(is_bound) {
        "no FastLinQ adapter was found; to try qedr-rs without one, put \"qedr-sim run --\" \
         before the command"
    } else if sysfs::path("module/qedr").exists() {
        "a FastLinQ card is here, but it has no RDMA device; turn RDMA on in its firmware setup"
    } else {
        "a FastLinQ card is here, but its RDMA driver is not loaded; run \"modprobe qedr\""
    }
}

impl Adapter {
    /// Describes the RDMA device whose sysfs `directory` is given, if it is one of ours.
    fn examine(directory: &Path, served: &[String]) -> Option<Self> {
        let name = directory.file_name()?.to_str()?.to_owned();
        let attribute = |file: &str| read(&directory.join(file));
        let starts = |file, start| attribute(file).is_some_and(|value| value.starts_with(start));
        let pci_id = attribute("device/modalias").and_then(|alias| fastlinq_id(&alias));
        let opened = served.contains(&name).then(|| Context::open(&name));
        let provider = match &opened {
            // Soft-RoCE on a FastLinQ interface has its PCI id, and its own provider.
            Some(Ok(context)) => Some(Server::of(context)?),
            _ => pci_id.as_ref().map(|_| None)?,
        };
        let open_error = opened.and_then(Result::err).map(|error| error.to_string());

        let protocol = Protocol::of(directory);
        let dpm = device_node(&name).and_then(|node| {
            Dpm::query(&node, protocol).map_err(|error| format!("{}: {error}", node.display()))
        });
        Some(Self {
            protocol,
            link_up: starts("ports/1/state", PORT_ACTIVE),
            interface: attribute("ports/1/gid_attrs/ndevs/0"),
            pci_id,
            firmware: attribute("fw_ver"),
            obstacle: dpm.clone().err().or(open_error).filter(|_| provider.is_none()),
            dpm: dpm.ok(),
            provider,
            name,
        })
    }

    /// Writes what it is and what the kernel grants.
    pub fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let facts = [
            Some(self.protocol.to_string()),
            Some(if self.link_up { "link up" } else { "link down" }.to_owned()),
            self.interface.as_ref().map(|name| format!("interface {name}")),
            self.pci_id.as_ref().map(|id| format!("PCI {id}")),
            self.firmware.as_ref().map(|version| format!("firmware {version}")),
        ];
        row(f, &self.name, facts.into_iter().flatten().collect::<Vec<_>>().join(", "))?;
        row(f, "  DPM", self.dpm.map_or("unknown".to_owned(), |dpm| dpm.to_string()))
    }
}

/// `vendor:device`, if `modalias` is a FastLinQ's. QLogic's 7xxx devices are InfiniBand cards.
fn fastlinq_id(modalias: &str) -> Option<String> {
    let device = modalias.strip_prefix(QLOGIC)?.get(..4)?;
    (!device.starts_with('7')).then(|| format!("1077:{}", device.to_lowercase()))
}

/// The FastLinQ adapters' names, by the `MAJOR:MINOR` of their character devices.
pub fn by_device_number() -> HashMap<String, String> {
    let entry = |directory: PathBuf| {
        let name = read(&directory.join("ibdev")).filter(|name| is_fastlinq(&sysfs::device(name)));
        read(&directory.join("dev")).zip(name)
    };
    entries(&sysfs::path("class/infiniband_verbs")).filter_map(entry).collect()
}

/// The character device of the adapter `name`, or why there is none to use.
fn device_node(name: &str) -> Result<PathBuf, String> {
    let directory = entries(&sysfs::path("class/infiniband_verbs"))
        .find(|directory| read(&directory.join("ibdev")).as_deref() == Some(name))
        .ok_or("the kernel gives programs no access to it; run \"modprobe ib_uverbs\"")?;
    let version = read(&directory.join("abi_version")).unwrap_or_default();
    let known = kernel_abi::ABI_VERSION;
    if version != known.to_string() {
        return Err(format!("its kernel driver has ABI version {version}, not {known}"));
    }
    Ok(Path::new("/dev/infiniband").join(directory.file_name().unwrap_or_default()))
}
