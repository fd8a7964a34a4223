//! GIDs, QP numbers and address handles, in UDP's terms.

use super::settings;
use super::wire::Flow;
use crate::error::{Errno, Result};
use crate::io::address::interface_of;
use crate::io::udp::Options;
use std::net::{IpAddr, Ipv6Addr};

/// What a UD QP's number has above its port. The adapter's own numbers have 0xff there.
const QP_PREFIX: u32 = 0xfe_0000;
const MULTICAST_QP: u32 = 0xff_ffff;

pub fn qp_number(port: u16) -> u32 {
    QP_PREFIX | u32::from(port)
}

/// The IP address that a GID stands for.
pub fn ip_of(mut gid: [u8; 16]) -> IpAddr {
    // RoCE v1's form of an IPv4 group is the mapped address, but for its first two bytes.
    if gid[..12] == [0xff, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff] {
        gid[..2].fill(0);
    }
    Ipv6Addr::from(gid).to_canonical()
}

/// An entry of the port's GID table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gid {
    pub ip: IpAddr,
    /// The index of its network interface, which may be a VLAN's or a bond's.
    pub interface: u32,
}

/// An address handle.
#[derive(Debug, Clone, Copy)]
pub struct Route {
    pub source: Gid,
    pub destination: IpAddr,
    pub flow: Flow,
    pub options: Options,
    multicast_port: Option<u16>,
}

impl Route {
    /// The source need not be usable yet: UCX makes handles just to probe GIDs.
    pub fn new(source: Gid, destination: IpAddr, flow: Flow) -> Result<Self> {
        let is_same_family = source.ip.is_ipv4() == destination.is_ipv4();
        Errno::INVALID.unless(is_same_family && !destination.is_unspecified())?;
        let multicast_port =
            destination.is_multicast().then(settings::multicast_port).transpose()?;
        // For unicast the kernel ignores the hop limit of any address vector, and takes the route's.
        let (interface, hops) = match multicast_port {
            Some(_) => (Some(source.interface), Some(flow.hop_limit.max(1))),
            None => (detour(source, destination), None),
        };
        let options = Options::new(source.ip, interface, flow.traffic_class, hops);
        Ok(Self { source, destination, flow, options, multicast_port })
    }

    /// The port of a QP at the destination, unless the number can't be one of ours.
    pub fn port_of(&self, qp_num: u32) -> Option<u16> {
        let qp_num = qp_num & MULTICAST_QP;
        match self.multicast_port {
            Some(port) => (qp_num == MULTICAST_QP).then_some(port),
            None => u16::try_from(qp_num ^ QP_PREFIX).ok().filter(|&port| port != 0),
        }
    }
}

/// The interface to name for a destination on another one of this host, such as the adapter's
/// second port. The host would drop what came to it over the wire from one of its own addresses.
pub fn detour(source: Gid, destination: IpAddr) -> Option<u32> {
    let is_on_link = matches!(destination, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let may_be_elsewhere = destination != source.ip && !is_on_link;
    may_be_elsewhere.then(|| interface_of(destination))?.filter(|&index| index != source.interface)
}
