//! The guest's two Ethernet ports, addressed as if each were on a host of its own.
//!
//! A cable joins them. For RDMA, what matters is the MAC address that a route leads to, because that
//! is where firmware sends.

use crate::pair::wait_for;
use crate::rig::execute;
use anyhow::{Context, Result};
use std::fs;
use std::net::Ipv4Addr;

/// Each port's IPv4 address.
pub const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
/// Each port's IPv6 address.
pub const IPV6_ADDRESSES: [&str; 2] = ["2001:db8::1", "2001:db8::2"];
/// More addresses of the first port, to which the route is the usual local one.
pub const OWN_ADDRESSES: [&str; 2] = ["192.0.2.9", "2001:db8::9"];
/// The first port's VLAN.
pub const VLAN: u16 = 5;
/// Its address there, and one that is reached through it.
pub const VLAN_ADDRESSES: [Ipv4Addr; 2] =
    [Ipv4Addr::new(192, 0, 2, 65), Ipv4Addr::new(192, 0, 2, 66)];
/// The priority to which that VLAN maps bulk traffic.
pub const BULK_PRIORITY: u16 = 3;
/// The routing table that leads from one port to the other.
const ACROSS: u8 = 100;

fn ip(commands: &str) -> Result<()> {
    fs::write("/tmp/ip", commands)?;
    execute("ip -batch /tmp/ip")
}

/// Once for each boot: looks routes up in [`ACROSS`] before the local ones.
pub fn prepare() -> Result<()> {
    ip(&format!(
        "link set lo up
         rule add pref 1 iif lo lookup {ACROSS}
         rule add pref 2 lookup local
         rule del pref 0\n"
    ))?;
    // The same again, for IPv6.
    execute("ip -6 -batch /tmp/ip")
}

/// Gives the ports their addresses, and routes to each other.
pub fn connect_ports() -> Result<()> {
    let mut commands = OWN_ADDRESSES.map(|own| format!("address add {own} dev eth0\n")).concat();
    for addresses in [ADDRESSES, IPV6_ADDRESSES] {
        for (port, other) in [(0, 1), (1, 0)] {
            let (own, peer, mac) = (addresses[port], addresses[other], other + 1);
            commands += &format!(
                "address add {own} dev eth{port}
                 route add {peer} dev eth{port} table {ACROSS}
                 neighbour replace {peer} lladdr 02:00:00:00:00:0{mac} dev eth{port}\n"
            );
        }
    }
    ip(&commands)?;
    wait_for("the addresses", || Ok(addresses_are_ready()?.then_some(())))
}

/// Whether no IPv6 address is still tentative, which is flag 0x40 in the fifth column.
fn addresses_are_ready() -> Result<bool> {
    let table = fs::read_to_string("/proc/net/if_inet6")?;
    let mut flags = table.lines().filter_map(|line| line.split_whitespace().nth(4));
    Ok(flags.all(|flags| u8::from_str_radix(flags, 16).is_ok_and(|flags| flags & 0x40 == 0)))
}

/// Adds the VLAN, and returns the index of its RoCE v2 GID.
pub fn add_vlan() -> Result<u8> {
    let own = VLAN_ADDRESSES[0];
    ip(&format!(
        "link add link eth0 name vlan up type vlan id {VLAN} egress-qos-map 2:{BULK_PRIORITY}
         address add {own}/26 dev vlan\n"
    ))?;
    gid_index(0, own)
}

/// Waits for the RoCE v2 GID of an address of `qedrN`, and returns its index.
pub fn gid_index(adapter: usize, address: Ipv4Addr) -> Result<u8> {
    let read = |what: &str, index: u8| {
        fs::read_to_string(format!("/sys/class/infiniband/qedr{adapter}/ports/1/{what}/{index}"))
    };
    let is_it = |&index: &u8| {
        read("gids", index).is_ok_and(|gid| gid.trim().parse() == Ok(address.to_ipv6_mapped()))
            && read("gid_attrs/types", index).is_ok_and(|kind| kind.contains("v2"))
    };
    wait_for("a GID", || Ok((0..32).find(is_it))).with_context(|| format!("for {address}"))
}
