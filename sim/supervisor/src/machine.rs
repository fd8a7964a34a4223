//! The simulated machine: its two adapters, their addresses and limits, and its kernel's age.

use crate::network::Network;
use crate::options::Options;
use clap::ValueEnum;
use kernel_abi::dpm_flags::{IWARP_LEGACY, ROCE_EDPM_MODE, ROCE_ENHANCED, ROCE_LEGACY};
use qedr_model::{AdapterConfig, AdapterId, Gid, Protocol};
use std::net::IpAddr;

/// Both adapters.
pub const ADAPTERS: [AdapterId; 2] = [0, 1];
/// Each adapter's only port.
pub const PORT: u8 = 1;
/// QLogic, and a FastLinQ QL41000.
pub const PCI_ID: (u32, u32) = (0x1077, 0x8070);
/// The firmware that Linux 6.12 loads.
pub const FIRMWARE: [u8; 4] = [8, 59, 1, 0];
/// The hop limit of Linux's routes.
pub const HOP_LIMIT: u8 = 64;

/// The depth of a send, receive or shared receive queue.
pub const MAX_WR: u32 = 0x7fff;
/// The SGEs in one request.
pub const MAX_SGE: u32 = 4;
/// The bytes in the most pages that firmware can be told of.
pub const MAX_RING_SIZE: u32 = 0xffff * 4096;
/// The size of a CQE.
pub const CQE_SIZE: u32 = 32;

/// A generation of the kernel driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Generation {
    /// From before DPM was reported
    NoDpmFlag,
    /// Reports `dpm_enabled`
    DpmEnabled,
    /// Reports `dpm_flags` and the DPM sizes, and keeps doorbell recovery records
    DpmSizes,
    /// Linux 6.12
    Current,
    /// Linux 6.12 with this project's patches to qedr and qed
    Patched,
}

/// What the command line chose about the machine.
#[derive(Debug, Clone, Copy)]
pub struct Machine {
    pub iwarp: bool,
    pub network: Network,
    pub generation: Generation,
    pub windows: u16,
    pub atomics: bool,
    pub plain_doorbells: bool,
    /// The connections that qed asks firmware for.
    pub connections: u16,
    mtus: [u16; 2],
    dpm: bool,
}

impl Machine {
    /// The machine that `options` describe.
    pub fn new(options: &Options) -> Self {
        Self {
            iwarp: options.iwarp,
            network: options.network,
            generation: options.kernel,
            windows: options.windows,
            atomics: !options.no_atomics,
            plain_doorbells: options.plain_doorbells,
            connections: options.max_qps,
            mtus: options.mtu,
            dpm: !options.no_dpm,
        }
    }

    /// One of two values, by protocol.
    pub fn by_protocol<T>(&self, roce: T, iwarp: T) -> T {
        if self.iwarp { iwarp } else { roce }
    }

    /// The protocol of both adapters.
    pub fn protocol(&self) -> Protocol {
        self.by_protocol(Protocol::Roce, Protocol::Iwarp)
    }

    /// Whether the drivers have this project's patches.
    pub fn is_patched(&self) -> bool {
        self.generation == Generation::Patched
    }

    /// The most QPs. On iWARP qed keeps some connections for those yet to be accepted.
    pub fn max_qps(&self) -> u16 {
        self.connections - self.by_protocol(0, 256)
    }

    /// The largest CQ that is advertised. Unpatched, that leaves out the ring's spare entry.
    pub fn max_cqe(&self) -> u32 {
        MAX_RING_SIZE / CQE_SIZE - u32::from(self.is_patched())
    }

    /// The SGEs advertised for an SRQ. Unpatched qedr never copies this limit from qed.
    pub fn max_srq_sge(&self) -> u32 {
        if self.is_patched() { MAX_SGE } else { 0 }
    }

    /// A port's MTU, as an `ib_mtu`.
    pub fn active_mtu(&self, adapter: AdapterId) -> u8 {
        (self.mtus[usize::from(adapter)].ilog2() - 7).try_into().unwrap_or(u8::MAX)
    }

    /// The `ib_mtu` of a path that rdma_cm resolves.
    pub fn path_mtu(&self) -> u8 {
        self.active_mtu(0).min(self.active_mtu(1))
    }

    /// The MTU of a port's Ethernet interface: the default, jumbo frames, or else one with
    /// room for the headers.
    pub fn interface_mtu(&self, adapter: AdapterId) -> u16 {
        match self.mtus[usize::from(adapter)] {
            1024 => 1500,
            4096 => 9000,
            payload => payload + 104,
        }
    }

    /// The most inline data in a request.
    pub fn max_inline(&self) -> u32 {
        self.by_protocol(256, 128)
    }

    /// The size of each port's GID table.
    pub fn gid_slots(&self) -> u8 {
        self.by_protocol(128, 1)
    }

    /// What the kernel says of DPM, without the bit for the size fields.
    pub fn dpm_flags(&self) -> u8 {
        match self.generation {
            _ if !self.dpm => 0,
            Generation::NoDpmFlag => 0,
            Generation::DpmEnabled => 1,
            Generation::DpmSizes => self.by_protocol(ROCE_ENHANCED | ROCE_LEGACY, IWARP_LEGACY),
            Generation::Current | Generation::Patched => {
                self.by_protocol(ROCE_ENHANCED | ROCE_LEGACY | ROCE_EDPM_MODE, IWARP_LEGACY)
            }
        }
    }

    /// Either adapter, as the model needs to know it.
    pub fn adapter_config(&self) -> AdapterConfig {
        AdapterConfig {
            protocol: self.protocol(),
            enhanced_dpm: self.dpm_flags() & self.by_protocol(ROCE_ENHANCED, 0) != 0,
            legacy_dpm: self.dpm_flags() & self.by_protocol(ROCE_LEGACY, IWARP_LEGACY) != 0,
            windows: self.windows,
        }
    }

    /// The used entries of an adapter's GID table. An iWARP GID is the MAC address.
    pub fn gids(&self, adapter: AdapterId) -> Vec<Gid> {
        if !self.iwarp {
            return self.network.addresses(adapter).map(gid_of).collect();
        }
        let mut gid = [0; 16];
        gid[..6].copy_from_slice(&mac(adapter));
        vec![gid]
    }
}

/// A locally administered address.
pub fn mac(adapter: AdapterId) -> [u8; 6] {
    [0x02, 0x0e, 0x1e, 0, 0, adapter + 1]
}

/// The EUI-64 of the MAC address.
pub fn guid(adapter: AdapterId) -> [u8; 8] {
    let [a, b, c, d, e, f] = mac(adapter);
    [a ^ 2, b, c, 0xff, 0xfe, d, e, f]
}

/// The RoCE v2 GID of an address.
pub fn gid_of(address: IpAddr) -> Gid {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}
