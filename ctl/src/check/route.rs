//! The two ends of a check, and what both of them can do.

use crate::adapter::{Adapter, Protocol};
use crate::cli::CheckOptions;
use crate::dpm::Dpm;
use crate::output::Exit;
use anyhow::{Context as _, Result, ensure};
use qedr_verbs::{Context, Link, sys::*};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// Every FastLinQ device has this one port.
const PORT: u8 = 1;

/// One end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub adapter: String,
    pub gid_index: u8,
    /// On iWARP, the address that the connection manager knows it by.
    pub address: Option<IpAddr>,
}

/// From the adapter that posts the requests to the one that answers them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Route {
    pub requester: Endpoint,
    pub responder: Endpoint,
    pub protocol: Protocol,
    /// The requester's.
    pub dpm: Dpm,
    pub has_atomics: bool,
    pub has_srq: bool,
    pub has_xrc: bool,
    mtu: ibv_mtu,
    reads: u8,
}

impl Route {
    /// The route between `ends`, which may be one adapter twice.
    pub fn new(ends: [&Adapter; 2], options: &CheckOptions) -> Result<Self> {
        let [from, to] = ends;
        ensure!(
            from.protocol == to.protocol,
            "{} is set to {} and {} to {}, so they can't talk",
            from.name,
            from.protocol,
            to.name,
            to.protocol
        );
        let address = |end: usize| options.address.get(end).copied();
        let peer_address = address(1).or(address(0).filter(|_| from.name == to.name));
        let mut route = Self {
            requester: Endpoint::new(from, options.gid_index, address(0))?,
            responder: Endpoint::new(to, options.gid_index, peer_address)?,
            protocol: from.protocol,
            dpm: from.dpm.unwrap_or_default(),
            has_atomics: true,
            has_srq: true,
            has_xrc: true,
            mtu: IBV_MTU_4096,
            reads: Link::default().reads,
        };
        for adapter in ends {
            route.narrow(adapter, options.gid_index).with_context(|| adapter.name.clone())?;
        }
        Ok(route)
    }

    /// Drops whatever `adapter` can't do.
    fn narrow(&mut self, adapter: &Adapter, gid_index: u8) -> Result<()> {
        let context = Context::open(&adapter.name)?;
        let has_gid = context.query_gid(PORT, gid_index).is_ok_and(|gid| gid != [0; 16]);
        ensure!(
            has_gid || self.protocol == Protocol::Iwarp,
            "there is no GID at index {gid_index}; \"ibv_devinfo -v\" lists them"
        );
        let device = context.query_device()?;
        self.has_atomics &= device.atomic_cap != IBV_ATOMIC_NONE;
        self.has_srq &= device.max_srq > 0;
        self.has_xrc &= device.device_cap_flags & IBV_DEVICE_XRC != 0;
        self.mtu = self.mtu.min(context.query_port(PORT)?.active_mtu);
        let reads = device.max_qp_rd_atom.min(device.max_qp_init_rd_atom);
        self.reads = self.reads.min(reads.try_into().unwrap_or(u8::MAX));
        Ok(())
    }

    /// Whether both ends are one adapter.
    pub fn is_loopback(&self) -> bool {
        self.requester.adapter == self.responder.adapter
    }

    /// The most bytes that a request can carry inline.
    pub fn inline_limit(&self) -> usize {
        match self.protocol {
            Protocol::Roce => 256,
            Protocol::Iwarp => 128,
        }
    }

    /// The payload of a full packet.
    pub fn mtu_bytes(&self) -> usize {
        128 << self.mtu
    }

    /// The settings for a connection along it.
    pub fn link(&self) -> Link {
        Link { mtu: self.mtu, reads: self.reads, patience: super::PATIENCE, ..Link::default() }
    }
}

impl Endpoint {
    fn new(adapter: &Adapter, gid_index: u8, address: Option<IpAddr>) -> Result<Self> {
        let name = &adapter.name;
        let not_ready = |why: &str| Exit::NoAdapter.because(format!("{name} is not ready: {why}"));
        if adapter.provider.is_none() {
            let unserved = "no provider serves it, and \"qedrctl status\" tells why";
            return Err(not_ready(adapter.obstacle.as_deref().unwrap_or(unserved)));
        }
        if !adapter.link_up {
            return Err(not_ready("its link is down"));
        }
        let address = match adapter.protocol {
            Protocol::Roce => None,
            Protocol::Iwarp => {
                Some(address.or_else(|| first_address(adapter)).ok_or_else(|| {
                    not_ready(
                        "its interface has no IP address; add one, or give a VLAN's in --address",
                    )
                })?)
            }
        };
        Ok(Self { adapter: name.clone(), gid_index, address })
    }
}

/// The first IPv4 address of the adapter's interface, or else its first IPv6 address.
fn first_address(adapter: &Adapter) -> Option<IpAddr> {
    let all = if_addrs::get_if_addrs().ok()?.into_iter();
    let own = all.filter(|interface| Some(&interface.name) == adapter.interface.as_ref());
    own.map(|interface| interface.ip()).min_by_key(IpAddr::is_ipv6)
}
