//! The adapters' IP addresses, and the network namespaces that hold them.

use crate::machine::{self, ADAPTERS};
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{Pid, getegid, geteuid, gethostname, sethostname};
use qedr_model::AdapterId;
use qedr_sim_link::{INTERFACES, REAL_INTERFACES_VARIABLE};
use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};

/// Holds the path of a directory with the second host's `sys` and boot id, and a link to its namespace.
const PEER_VARIABLE: &str = "QEDR_SIM_PEER";
const OWN_NAMESPACE: &str = "/proc/self/ns/net";

/// The value of `--network`.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Network {
    /// The machine's own: 127.0.0.1 and ::1, and 127.0.0.2
    #[default]
    Loopback,
    /// A new network namespace: 192.0.2.1 and 2001:db8::1, and 192.0.2.2 and 2001:db8::2
    Private,
    /// As private, with qedr1 in a second namespace, which `qedr-sim peer` enters
    TwoHosts,
}

impl Network {
    /// An adapter's IP addresses, in the order of its RoCE GID table.
    pub fn addresses(self, adapter: AdapterId) -> impl Iterator<Item = IpAddr> {
        let (ipv4, ipv6) = if self == Self::Loopback {
            let interface = &INTERFACES[usize::from(adapter)];
            (interface.ipv4.into(), interface.has_ipv6.then_some(Ipv6Addr::LOCALHOST))
        } else {
            let host = adapter + 1;
            let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into());
            (Ipv4Addr::new(192, 0, 2, host), Some(ipv6))
        };
        [IpAddr::V4(ipv4)].into_iter().chain(ipv6.map(IpAddr::V6))
    }

    /// The adapter that has `address`.
    pub fn adapter_at(self, address: IpAddr) -> Option<AdapterId> {
        ADAPTERS.into_iter().find(|&adapter| self.addresses(adapter).any(|own| own == address))
    }

    /// The one adapter of the host that a process is on, or `None` if that host has both.
    pub fn host_of(self, pid: Pid) -> Option<AdapterId> {
        let namespace = |path: &str| fs::read_link(path).ok();
        (self == Self::TwoHosts)
            .then(|| (namespace(&format!("/proc/{pid}/ns/net")) != namespace(OWN_NAMESPACE)).into())
    }

    /// Moves this process to a new namespace, if the network has one, and makes the interfaces: the
    /// two ends of a veth pair. Returns the second host, if there is one.
    pub fn create(
        self,
        [first_mtu, second_mtu]: [u16; 2],
        command: &mut Command,
    ) -> Result<Option<Peer>> {
        if self == Self::Loopback {
            return Ok(None);
        }
        command.env(REAL_INTERFACES_VARIABLE.to_str()?, "1");
        enter_new_namespace().context("--network needs root, or user namespaces")?;
        ip(&format!("link add qede0 mtu {first_mtu} type veth peer name qede1 mtu {second_mtu}"))?;
        self.configure(0)?;
        if self == Self::Private {
            return self.configure(1).map(|()| None);
        }
        let home = File::open(OWN_NAMESPACE)?;
        unshare(CloneFlags::CLONE_NEWNET)?;
        let peer = Peer { namespace: File::open(OWN_NAMESPACE)?, home };
        setns(&peer.home, CloneFlags::CLONE_NEWNET)?;
        ip(&format!("link set qede1 netns {}", peer.path().display()))?;
        peer.within(|| self.configure(1))?;
        Ok(Some(peer))
    }

    /// Brings an interface up. Its neighbours are fixed, so that no datagram waits for ARP.
    fn configure(self, adapter: AdapterId) -> Result<()> {
        let mac = |adapter| machine::mac(adapter).map(|byte| format!("{byte:02x}")).join(":");
        let (name, other) = (format!("qede{adapter}"), 1 - adapter);
        let mut script = format!("link set lo up\nlink set {name} address {} up\n", mac(adapter));
        for (own, theirs) in self.addresses(adapter).zip(self.addresses(other)) {
            let (prefix, flags) = if own.is_ipv4() { (24, "") } else { (64, "nodad") };
            script += &format!("address add {own}/{prefix} dev {name} {flags}\n");
            script += &format!("neighbour add {theirs} lladdr {} dev {name}\n", mac(other));
        }
        ip(&script)
    }
}

/// A user without the right to make one becomes root of a new user namespace first.
fn enter_new_namespace() -> Result<()> {
    if unshare(CloneFlags::CLONE_NEWNET).is_ok() {
        return Ok(());
    }
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    Ok(fs::write("/proc/self/gid_map", format!("0 {group} 1"))?)
}

/// Runs iproute2's commands, one to a line.
fn ip(script: &str) -> Result<()> {
    let ip = Command::new("ip").args(["-batch", "-"]).stdin(Stdio::piped()).spawn();
    let mut ip = ip.context("--network needs iproute2's ip")?;
    writeln!(ip.stdin.take().context("no pipe to ip")?, "{script}")?;
    ensure!(ip.wait()?.success(), "ip could not set up the network");
    Ok(())
}

/// The second host's network namespace.
pub struct Peer {
    namespace: File,
    home: File,
}

impl Peer {
    fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", process::id(), self.namespace.as_raw_fd()).into()
    }

    /// Runs `action` with this process on the second host.
    pub fn within<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
        let result = action();
        setns(&self.home, CloneFlags::CLONE_NEWNET)?;
        result
    }

    /// Fills `directory` with what [`become_peer`] needs, but for the sysfs, and tells `command`.
    pub fn publish(&self, directory: &Path, command: &mut Command) -> Result<()> {
        command.env(PEER_VARIABLE, directory);
        fs::write(directory.join("boot_id"), fs::read("/proc/sys/kernel/random/uuid")?)?;
        Ok(std::os::unix::fs::symlink(self.path(), directory.join("net"))?)
    }
}

/// Takes an adapter out of the sysfs at `root`, whose host does not have it.
pub fn hide_adapter(root: &Path, adapter: AdapterId) -> std::io::Result<()> {
    let links = ["net/qede", "infiniband/qedr", "infiniband_verbs/uverbs"];
    links.iter().try_for_each(|link| fs::remove_file(root.join(format!("class/{link}{adapter}"))))
}

/// Moves this process to the second host, and sets `command` up to see that host's adapter.
pub fn become_peer(command: &mut Command) -> Result<()> {
    let directory = env::var_os(PEER_VARIABLE).map(PathBuf::from);
    let directory = directory.context("`peer` works only under `run --network two-hosts`")?;
    setns(File::open(directory.join("net"))?, CloneFlags::CLONE_NEWNET)?;
    // MPI tells hosts apart by their names, and UCX by their boot ids.
    let mut name = std::ffi::OsString::from("peer-");
    name.push(gethostname()?);
    unshare(CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWNS)?;
    let (boot_id, none) = (directory.join("boot_id"), None::<&str>);
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
    mount(Some(&boot_id), "/proc/sys/kernel/random/boot_id", none, MsFlags::MS_BIND, none)?;
    sethostname(name.to_string_lossy().chars().take(64).collect::<String>())?;
    command.env("SYSFS_PATH", directory.join("sys"));
    Ok(())
}
