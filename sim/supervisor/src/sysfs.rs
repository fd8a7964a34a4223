//! The part of sysfs that describes the simulated adapters.

use crate::machine::{self, ADAPTERS, FIRMWARE, Machine, PCI_ID};
use crate::patches;
use qedr_model::AdapterId;
use qedr_sim_link::{INTERFACES, NODES};
use std::fmt::Display;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

struct Directory(PathBuf);

impl Directory {
    fn child(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        let path = self.0.join(name);
        fs::create_dir_all(&path)?;
        Ok(Self(path))
    }

    fn put(&self, files: &[(&str, &dyn Display)]) -> io::Result<()> {
        files.iter().try_for_each(|(name, text)| fs::write(self.0.join(name), format!("{text}\n")))
    }
}

/// Hexadecimal, with a colon after each `group` bytes.
fn hex_groups(bytes: &[u8], group: usize) -> String {
    let digits = |group: &[u8]| group.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>();
    bytes.chunks(group).map(|group| digits(group).concat()).collect::<Vec<_>>().join(":")
}

/// Writes the whole tree under `root`.
pub fn create(root: &Path, machine: &Machine) -> io::Result<()> {
    let class = Directory(root.to_owned()).child("class")?;
    class.child("infiniband_verbs")?.put(&[("abi_version", &6)])?;
    class.child("misc/rdma_cm")?.put(&[("abi_version", &4)])?;
    if machine.is_patched() {
        let parameters = class.child("../module/qed/parameters")?;
        parameters.put(&[("patches", &patches::QED.replace(' ', "\n"))])?;
    }
    ADAPTERS.into_iter().try_for_each(|adapter| create_adapter(&class, machine, adapter))
}

fn create_adapter(class: &Directory, machine: &Machine, adapter: AdapterId) -> io::Result<()> {
    let name = format!("qedr{adapter}");
    let interface = INTERFACES[usize::from(adapter)].name.to_string_lossy();
    let (node, (vendor, part)) = (&NODES[usize::from(adapter)], PCI_ID);

    let pci = class.child(format!("../devices/pci0000:00/0000:f0:00.{adapter}"))?;
    let ids = format!("v{vendor:08X}d{part:08X}sv{vendor:08X}sd00000000");
    pci.put(&[
        ("vendor", &format!("{vendor:#06x}")),
        ("device", &format!("{part:#06x}")),
        ("modalias", &format!("pci:{ids}bc02sc00i00")),
        ("numa_node", &-1),
    ])?;
    let function = |class_name: &str, name: &str| {
        let directory = pci.child(format!("{class_name}/{name}"))?;
        symlink(&directory.0, class.child(class_name)?.0.join(name))?;
        symlink(&pci.0, directory.0.join("device"))?;
        io::Result::Ok(directory)
    };

    function("net", &interface)?.put(&[
        ("address", &hex_groups(&machine::mac(adapter), 1)),
        ("mtu", &machine.interface_mtu(adapter)),
        ("operstate", &"up"),
    ])?;
    function("infiniband_verbs", &format!("uverbs{adapter}"))?.put(&[
        ("ibdev", &name),
        ("dev", &format!("{}:{}", node.major, node.minor)),
        ("abi_version", &kernel_abi::ABI_VERSION),
    ])?;
    let device = function("infiniband", &name)?;
    let guid = hex_groups(&machine::guid(adapter), 2);
    device.put(&[
        ("node_type", &machine.by_protocol("1: CA", "4: RNIC")),
        ("node_guid", &guid),
        ("sys_image_guid", &guid),
        ("node_desc", &"QLogic 579xx RoCE HCA"),
        ("fw_ver", &FIRMWARE.map(|part| part.to_string()).join(".")),
        ("hw_rev", &"0x0"),
        ("hca_type", &format!("FastLinQ QL{part:x} {}", machine.by_protocol("RoCE", "iWARP"))),
    ])?;
    if machine.is_patched() {
        device.put(&[("patches", &patches::QEDR.replace(' ', "\n"))])?;
    }

    let port = device.child("ports/1")?;
    port.put(&[
        ("state", &"4: ACTIVE"),
        ("phys_state", &"5: LinkUp"),
        ("link_layer", &"Ethernet"),
        ("rate", &"25 Gb/sec (1X EDR)"),
        ("lid", &"0x0"),
    ])?;
    if !machine.iwarp {
        port.child("pkeys")?.put(&[("0", &"0xffff")])?;
    }
    let (gids, types) = (port.child("gids")?, port.child("gid_attrs/types")?);
    let (interfaces, used) = (port.child("gid_attrs/ndevs")?, machine.gids(adapter));
    for (index, gid) in used.iter().enumerate() {
        let index = &index.to_string();
        gids.put(&[(index, &hex_groups(gid, 2))])?;
        types.put(&[(index, &machine.by_protocol("RoCE v2", "IB/RoCE v1"))])?;
        interfaces.put(&[(index, &interface)])?;
    }
    // Links are quicker to make than hundreds of files.
    pci.put(&[("unused_gid", &hex_groups(&[0; 16], 2))])?;
    for index in used.len()..machine.gid_slots().into() {
        fs::hard_link(pci.0.join("unused_gid"), gids.0.join(index.to_string()))?;
        fs::hard_link(types.0.join("0"), types.0.join(index.to_string()))?;
    }
    fs::remove_file(pci.0.join("unused_gid"))
}
