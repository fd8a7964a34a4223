//! One end of a check: an adapter, the address to use on it, and what it can do.

use super::CheckOptions;
use crate::adapter::{self, Adapter, Protocol};
use crate::gid::{self, Gid};
use crate::output::Exit;
use anyhow::{Context as _, Result};
use qedr_verbs::{Context, sys::*};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// Every FastLinQ device has this one port.
const PORT: u8 = 1;

/// What the other end must know of this one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct End {
    pub adapter: String,
    pub protocol: Protocol,
    pub firmware: Option<String>,
    pub gid_index: u8,
    /// On RoCE its GID, and on iWARP the address that the connection manager knows it by.
    pub address: IpAddr,
    /// Whether the GID is one of RoCE v1, which no router passes on and v2 does not understand.
    pub is_roce_v1: bool,
    pub has_atomics: bool,
    pub has_srq: bool,
    pub has_xrc: bool,
    pub mtu: ibv_mtu,
    pub reads: u8,
}

impl End {
    /// `adapter`, with this GID on RoCE. On iWARP it has `address`, or else its interface's first.
    pub fn new(adapter: &Adapter, gid_index: u8, address: Option<IpAddr>) -> Result<Self> {
        let name = &adapter.name;
        let not_ready = |why: &str| Exit::NoAdapter.because(format!("{name} is not ready: {why}"));
        if adapter.provider.is_none() {
            let unserved = "no provider serves it, and \"qedrctl status\" tells why";
            return Err(not_ready(adapter.obstacle.as_deref().unwrap_or(unserved)));
        }
        if !adapter.link_up {
            return Err(not_ready("its link is down"));
        }
        let (address, is_roce_v1) = match adapter.protocol {
            Protocol::Roce => {
                let gid =
                    gids_of(adapter).into_iter().find(|gid| gid.index == u16::from(gid_index));
                let gid = gid.with_context(|| {
                    format!("{name}: there is no GID at index {gid_index}; \"qedrctl status\" lists them")
                })?;
                (gid.gid.to_canonical(), !is_v2(&gid))
            }
            Protocol::Iwarp => {
                let first = || interface_addresses(adapter).min_by_key(IpAddr::is_ipv6);
                let none =
                    "its interface has no IP address; add one, or give a VLAN's in --address";
                (address.or_else(first).ok_or_else(|| not_ready(none))?, false)
            }
        };
        let context = Context::open(name)?;
        let device = context.query_device()?;
        let reads = device.max_qp_rd_atom.min(device.max_qp_init_rd_atom);
        Ok(Self {
            adapter: name.clone(),
            protocol: adapter.protocol,
            firmware: adapter.firmware.clone(),
            gid_index,
            address,
            is_roce_v1,
            has_atomics: device.atomic_cap != IBV_ATOMIC_NONE,
            has_srq: device.max_srq > 0,
            has_xrc: device.device_cap_flags & IBV_DEVICE_XRC != 0,
            mtu: context.query_port(PORT)?.active_mtu,
            reads: reads.try_into().unwrap_or(u8::MAX),
        })
    }

    /// This host's end of a check between two, whose TCP connection has the address `local` here.
    ///
    /// Unless the options say otherwise, that is the adapter and the GID with this address. If it is
    /// no adapter's, as on a management network, it is the first GID that a router would pass on.
    pub fn facing<'a>(
        adapters: &'a [Adapter],
        options: &CheckOptions,
        local: IpAddr,
    ) -> Result<(&'a Adapter, Self)> {
        let owns = |adapter: &&Adapter| match adapter.protocol {
            Protocol::Roce => gids_of(adapter).iter().any(|gid| gid.gid.to_canonical() == local),
            Protocol::Iwarp => interface_addresses(adapter).any(|address| address == local),
        };
        let adapter = match (&options.adapter, adapters.iter().find(owns)) {
            (Some(name), _) => named(adapters, name)?,
            (None, Some(owner)) => owner,
            (None, None) => first_up(adapters)?,
        };
        let rank = |gid: &Gid| {
            let address = gid.gid.to_canonical();
            (!is_v2(gid), address != local, gid.gid.is_unicast_link_local(), address.is_ipv6())
        };
        let best = || gids_of(adapter).into_iter().min_by_key(rank)?.index.try_into().ok();
        let gid_index = options.gid_index.or_else(best).unwrap_or(0);
        let address = options.address.first().copied().or(owns(&adapter).then_some(local));
        Ok((adapter, Self::new(adapter, gid_index, address)?))
    }

    /// Which kind of GID it has, in words that do not give its address away.
    pub fn describe_gid(&self) -> String {
        let family = match self.address {
            IpAddr::V4(_) => "IPv4",
            IpAddr::V6(address) if address.is_unicast_link_local() => "link-local IPv6",
            IpAddr::V6(_) => "IPv6",
        };
        let version = if self.is_roce_v1 { 1 } else { 2 };
        format!("GID {} of {} ({family}, RoCE v{version})", self.gid_index, self.adapter)
    }
}

/// The adapter with this name.
pub fn named<'a>(adapters: &'a [Adapter], name: &str) -> Result<&'a Adapter> {
    first_up(adapters)?;
    adapters.iter().find(|adapter| adapter.name == name).ok_or_else(|| {
        let names: Vec<_> = adapters.iter().map(|adapter| adapter.name.as_str()).collect();
        let known = names.join(", ");
        Exit::NoAdapter.because(format!("there is no adapter {name:?}; this machine has {known}"))
    })
}

/// The first adapter whose link is up, or else the first.
pub fn first_up(adapters: &[Adapter]) -> Result<&Adapter> {
    let first = adapters.iter().find(|adapter| adapter.link_up).or(adapters.first());
    first.ok_or_else(|| Exit::NoAdapter.because(adapter::why_none()))
}

fn gids_of(adapter: &Adapter) -> Vec<Gid> {
    gid::table(&adapter.name)
}

fn is_v2(gid: &Gid) -> bool {
    gid.kind.as_deref() == Some("RoCE v2")
}

fn interface_addresses(adapter: &Adapter) -> impl Iterator<Item = IpAddr> {
    let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let own = all.filter(|interface| Some(&interface.name) == adapter.interface.as_ref());
    own.map(|interface| interface.ip())
}
