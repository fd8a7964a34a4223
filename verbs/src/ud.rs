//! UD: address handles, the states of a UD QP, and multicast groups.

use std::{
    marker::PhantomData,
    net::{IpAddr, Ipv6Addr},
};

use crate::{Cq, Object, Pd, Qp, QpSpec, Result, error::code, sys::*};

/// The bytes that come before the message in each UD receive.
pub const GRH_BYTES: usize = 40;
/// The QP number with which a send goes to a multicast group.
pub const MULTICAST_QP: u32 = 0xff_ffff;
/// The `send_ops_flags` of UD's two operations.
pub const UD_SEND_OPS: u32 = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;

/// An address handle.
pub type Ah = Object<ibv_ah>;

/// Where a UD send goes.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    pub(crate) ah: *mut ibv_ah,
    pub(crate) qp_num: u32,
    pub(crate) qkey: u32,
    _ah: PhantomData<&'a Ah>,
}

// SAFETY: it stands for a reference to an `Ah`.
unsafe impl Send for Destination<'_> {}
// SAFETY: as above.
unsafe impl Sync for Destination<'_> {}

/// The RoCE v2 GID of an address.
pub fn gid_of(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => Ipv6Addr::octets(&ip),
    }
}

impl Ah {
    /// A QP at this address.
    pub fn qp(&self, qp_num: u32, qkey: u32) -> Destination<'_> {
        Destination { ah: self.raw(), qp_num, qkey, _ah: PhantomData }
    }
}

impl Pd {
    /// An address handle from one of the first port's GIDs to `dgid`.
    pub fn create_ah(&self, sgid_index: u8, dgid: [u8; 16]) -> Result<Ah> {
        let dgid = ibv_gid { raw: dgid };
        let grh = ibv_global_route { dgid, sgid_index, hop_limit: 64, ..Default::default() };
        self.create_ah_with(ibv_ah_attr { grh, is_global: 1, port_num: 1, ..Default::default() })
    }

    /// `ibv_create_ah`.
    pub fn create_ah_with(&self, mut attr: ibv_ah_attr) -> Result<Ah> {
        // SAFETY: the domain is live.
        Ah::create("ibv_create_ah", [self.as_parent()], || unsafe {
            ibv_create_ah(self.raw(), &mut attr)
        })
    }

    /// `ibv_create_ah_from_wc`: the way back to the sender of a receive that began with `grh`.
    ///
    /// # Panics
    /// If `grh` is too short.
    pub fn create_ah_from_grh(&self, grh: &[u8]) -> Result<Ah> {
        let mut wc = ibv_wc { wc_flags: IBV_WC_GRH, ..Default::default() };
        // SAFETY: any 40 bytes are a GRH.
        let mut grh = unsafe { grh[..GRH_BYTES].as_ptr().cast::<ibv_grh>().read_unaligned() };
        // SAFETY: the domain is live.
        Ah::create("ibv_create_ah_from_wc", [self.as_parent()], || unsafe {
            ibv_create_ah_from_wc(self.raw(), &mut wc, &mut grh, 1)
        })
    }
}

impl<'a> QpSpec<'a> {
    /// A UD QP with one CQ.
    pub fn ud(pd: &'a Pd, cq: &'a Cq, cap: ibv_qp_cap) -> Self {
        Self { kind: IBV_QPT_UD, ..Self::rc(pd, cq, cap) }
    }
}

impl Qp {
    /// Moves a UD QP one step on its way from RESET, to INIT, RTR or RTS.
    pub fn step_ud(&self, qp_state: ibv_qp_state, qkey: u32) -> Result<()> {
        let mask = match qp_state {
            IBV_QPS_INIT => IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
            IBV_QPS_RTS => IBV_QP_SQ_PSN,
            _ => 0,
        };
        self.modify(
            ibv_qp_attr { qp_state, qkey, port_num: 1, ..Default::default() },
            IBV_QP_STATE | mask,
        )
    }

    /// Moves a UD QP from RESET to RTS.
    pub fn start_ud(&self, qkey: u32) -> Result<()> {
        [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS]
            .into_iter()
            .try_for_each(|state| self.step_ud(state, qkey))
    }

    /// `ibv_attach_mcast`.
    pub fn attach_mcast(&self, group: [u8; 16]) -> Result<()> {
        // SAFETY: the QP is live.
        code("ibv_attach_mcast", unsafe {
            ibv_attach_mcast(self.raw(), &ibv_gid { raw: group }, 0)
        })
    }

    /// `ibv_detach_mcast`.
    pub fn detach_mcast(&self, group: [u8; 16]) -> Result<()> {
        // SAFETY: the QP is live.
        code("ibv_detach_mcast", unsafe {
            ibv_detach_mcast(self.raw(), &ibv_gid { raw: group }, 0)
        })
    }
}
