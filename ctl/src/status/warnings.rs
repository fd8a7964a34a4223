//! What is likely to go wrong on this machine, and the cure.

use super::{Served, prefixes};
use crate::adapter::{self, Protocol};
use crate::files::{File, bytes};
use crate::library::libdirs;
use crate::site::Site;
use crate::{config, environment, firmware, open_mpi, sysfs, ucx};
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// One thing that will bite.
#[derive(Debug, Serialize)]
pub struct Warning {
    /// A name that scripts can rely on.
    kind: &'static str,
    pub problem: String,
    pub cure: String,
}

/// All of them. `is_enabled` tells whether the system's own libibverbs has been switched.
pub fn find(adapters: &[Served], system: &Site, is_enabled: bool) -> Vec<Warning> {
    if adapters.is_empty() {
        return Vec::new();
    }
    let prefixes = prefixes::in_use();
    let mut warnings = of_adapters(adapters);
    warnings.extend(adapters.iter().filter_map(vlan_priority));
    if adapters.iter().any(is_roce) {
        warnings.extend([system].into_iter().chain(&prefixes).filter_map(ucx_settings));
        warnings.extend([system].into_iter().chain(&prefixes).filter_map(open_mpi_settings));
    }
    if is_enabled {
        warnings.extend(prefixes.iter().filter_map(own_libibverbs));
    }
    warnings
}

fn is_roce(served: &Served) -> bool {
    served.adapter.protocol == Protocol::Roce
}

fn of_adapters(adapters: &[Served]) -> Vec<Warning> {
    let warn = |kind, applies: fn(&Served) -> bool, problem: &str, cure: &str| {
        let names = adapters.iter().filter(|a| applies(a)).map(|a| a.adapter.name.as_str());
        let names = names.collect::<Vec<_>>().join(", ");
        let problem = format!("{names}: {problem}");
        (!names.is_empty()).then(|| Warning { kind, problem, cure: cure.to_owned() })
    };
    let warnings = [
        warn(
            "firmware-srqs",
            |served| firmware::fails_with_many_srqs(&served.adapter.name),
            "with more than 32 SRQs in use, this firmware can stop traffic or crash the machine",
            "keep to 32, which \"qedrctl ps\" watches. The fix is in firmware 8.70.1.0, which only \
             Marvell's own driver loads",
        ),
        warn(
            "firmware-reads",
            |served| is_roce(served) && firmware::fails_under_reads(&served.adapter.name),
            "answering many RDMA reads under load can make this firmware crash the machine",
            "have programs write instead, as UCX does with UCX_RNDV_SCHEME=put_zcopy. The fix is \
             in firmware 8.70.3.0, which only Marvell's own driver loads",
        ),
        warn(
            "stale-dpm",
            |served| is_roce(served) && served.adapter.dpm.is_some_and(|dpm| dpm.is_on()),
            "a DCBX update while any QP exists turns DPM off, and the kernel still says it is on",
            "set up DCB and PFC before starting RDMA programs. After a change, stop them all and \
             have DCBX negotiate again",
        ),
    ];
    warnings.into_iter().flatten().collect()
}

fn vlan_priority(served: &Served) -> Option<Warning> {
    let is_vlan = |interface: &&String| {
        let uevent = sysfs::read(&sysfs::path("class/net").join(interface).join("uevent"));
        uevent.is_some_and(|text| text.lines().any(|line| line == "DEVTYPE=vlan"))
    };
    let vlan = served.port.gids.iter().filter_map(|gid| gid.interface.as_ref()).find(is_vlan)?;
    let is_patched = served.port.patches.qedr.iter().any(|name| name == "vlan-priority");
    (!is_patched).then(|| Warning {
        kind: "vlan-priority",
        problem: format!(
            "{}: this kernel sends all RoCE on {vlan} with VLAN priority 0, so PFC on another \
             priority does not protect it",
            served.adapter.name
        ),
        cure: "install qedr-rs-dkms, which takes the priority from the service level, or turn PFC \
               on for priority 0"
            .to_owned(),
    })
}

fn ucx_settings(site: &Site) -> Option<Warning> {
    let prefix = site.prefix.as_deref().unwrap_or(Path::new("/usr"));
    libdirs(&site.tree, prefix).iter().find(|libdir| libdir.join("libucp.so.0").exists())?;
    let system_wide = ucx::read(site).map(|file| file.content).unwrap_or_default();
    let others = adapter::census().others;
    if !others.is_empty() && ucx::edit::has_added_lines(bytes(&system_wide)) {
        let problem = format!("UCX's settings for FastLinQ also apply to {}", others.join(", "));
        let cure = format!("{}, which takes them out", site.how_to_enable());
        return Some(Warning { kind: "ucx-other-adapters", problem, cure });
    }

    let personal = |name| fs::read(PathBuf::from(env::var_os(name)?).join("ucx.conf")).ok();
    let files = [system_wide, personal("HOME"), personal("UCX_CONFIG_DIR")];
    let is_missing = |setting: &&ucx::Setting| {
        !setting.is_in_environment() && !files.iter().any(|file| setting.is_in_file(bytes(file)))
    };
    let missing: Vec<_> = ucx::SETTINGS.iter().filter(is_missing).map(|s| s.name).collect();
    let per_job = "run eval \"$(qedrctl env)\" in each job";
    let can_enable = others.is_empty() && site.verbs_directory().is_dir();
    (!missing.is_empty()).then(|| Warning {
        kind: "ucx-settings",
        problem: format!(
            "the UCX in {} lacks {}, so its jobs can be slow or hang",
            prefix.display(),
            missing.join(", ")
        ),
        cure: if can_enable {
            format!("{}, or {per_job}", site.how_to_enable())
        } else {
            per_job.into()
        },
    })
}

fn open_mpi_settings(site: &Site) -> Option<Warning> {
    let prefix = site.prefix.as_deref().unwrap_or(Path::new("/usr"));
    // Open MPI 5's library, and where RHEL keeps it.
    let names = ["libopen-pal.so.80", "openmpi/lib/libopen-pal.so.80"];
    let has_library = |libdir: &&PathBuf| names.iter().any(|name| libdir.join(name).exists());
    libdirs(&site.tree, prefix).iter().find(has_library)?;

    let has_list = |name: &PathBuf| {
        File::read(&site.tree, name).is_ok_and(|file| open_mpi::is_in_file(bytes(&file.content)))
    };
    let personal =
        env::var_os("HOME").map(|home| Path::new(&home).join(".openmpi/mca-params.conf"));
    let is_users = open_mpi::VARIABLES.iter().any(|name| env::var_os(name).is_some())
        || personal.iter().any(has_list);
    let lacking = open_mpi::files(site).into_iter().find(|name| !has_list(name))?;
    (!is_users).then(|| Warning {
        kind: "open-mpi-settings",
        problem: format!(
            "{} does not exclude libfabric's rxd, so Open MPI 5 can hang in MPI_Accumulate",
            lacking.display()
        ),
        cure: format!("{}, or run eval \"$(qedrctl env)\" in each job", site.how_to_enable()),
    })
}

fn own_libibverbs(site: &Site) -> Option<Warning> {
    let files = config::read(site).ok()?;
    let drivers = environment::drivers().map(|(_, value)| value).unwrap_or_default();
    let is_chosen = environment::first_provider(&drivers).is_some();
    (!is_chosen && !config::is_enabled(&files)).then_some(Warning {
        kind: "own-libibverbs",
        problem: format!(
            "{} has a libibverbs of its own, which does not load qedr-rs",
            site.prefix.as_ref()?.display()
        ),
        cure: site.how_to_enable(),
    })
}
