//! Connecting two QPs of one process.

use std::{net::IpAddr, time::Duration};

use crate::{Context, Error, FULL_ACCESS, Qp, Result, cm, sys::*};

/// One end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct End<'a> {
    /// The QP's device.
    pub context: &'a Context,
    /// The QP, in the RESET or INIT state.
    pub qp: &'a Qp,
    /// The port; these adapters have only port 1.
    pub port: u8,
    /// On RoCE, the GID to use.
    pub gid_index: u8,
    /// On iWARP, where it is required, an address of the device's network interface.
    pub ip: Option<IpAddr>,
}

impl<'a> End<'a> {
    /// Port 1 and GID 0.
    pub fn new(context: &'a Context, qp: &'a Qp) -> Self {
        Self { context, qp, port: 1, gid_index: 0, ip: None }
    }

    /// Sets the address for iWARP.
    pub fn at(self, ip: impl Into<IpAddr>) -> Self {
        Self { ip: Some(ip.into()), ..self }
    }
}

/// The settings of a connection. iWARP uses only `access`, `reads` and `patience`.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// What the peer may do.
    pub access: u32,
    /// How many reads and atomics may be under way in each direction.
    pub reads: u8,
    /// One of `IBV_MTU_*`.
    pub mtu: ibv_mtu,
    /// The first packet sequence number in each direction.
    pub psn: u32,
    /// The acknowledgement timeout's exponent.
    pub timeout: u8,
    /// Retries after a timeout.
    pub retry: u8,
    /// Retries when the peer has no receive posted; 7 is for ever.
    pub rnr_retry: u8,
    /// How long to wait for each step of the connection manager.
    pub patience: Duration,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            access: FULL_ACCESS,
            reads: 16,
            mtu: IBV_MTU_1024,
            psn: 0,
            timeout: 14,
            retry: 7,
            rnr_retry: 7,
            patience: Duration::from_secs(60),
        }
    }
}

/// A connection. On iWARP it keeps its QPs alive, and dropping it disconnects them.
#[derive(Debug)]
#[must_use = "an iWARP connection ends when this is dropped"]
pub struct Connection(Option<cm::Session>);

impl Connection {
    /// On iWARP, closes the connection from its active end and waits until both ends know.
    /// RoCE has no such step.
    pub fn disconnect(self) -> Result<()> {
        self.0.map_or(Ok(()), cm::Session::disconnect)
    }
}

/// Connects two QPs: by `ibv_modify_qp` on RoCE, and through librdmacm on iWARP, where `active`
/// connects and `passive` listens on a free port.
pub fn connect(active: End<'_>, passive: End<'_>, link: &Link) -> Result<Connection> {
    active.qp.to_init(active.port, link)?;
    passive.qp.to_init(passive.port, link)?;
    if active.context.is_iwarp() {
        let ip = |end: End<'_>| end.ip.ok_or(Error { call: "connect", errno: libc::EDESTADDRREQ });
        let (from, to) = ((active.qp, ip(active)?), (passive.qp, ip(passive)?));
        return Ok(Connection(Some(cm::Session::establish(from, to, link)?)));
    }
    for (local, peer) in [(active, passive), (passive, active)] {
        let gid = peer.context.query_gid(peer.port, peer.gid_index)?;
        local.qp.to_rtr(local.port, local.gid_index, gid, peer.qp.number(), link)?;
    }
    active.qp.to_rts(link)?;
    passive.qp.to_rts(link)?;
    Ok(Connection(None))
}

impl Qp {
    /// Moves to INIT.
    pub fn to_init(&self, port: u8, link: &Link) -> Result<()> {
        let attr = ibv_qp_attr {
            qp_state: IBV_QPS_INIT,
            port_num: port,
            qp_access_flags: link.access,
            ..Default::default()
        };
        self.modify(attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
    }

    /// Moves a RoCE QP from INIT to RTR, facing QP `peer_qp` at `peer_gid`.
    pub fn to_rtr(
        &self,
        port: u8,
        gid_index: u8,
        peer_gid: [u8; 16],
        peer_qp: u32,
        link: &Link,
    ) -> Result<()> {
        let grh = ibv_global_route {
            dgid: ibv_gid { raw: peer_gid },
            sgid_index: gid_index,
            hop_limit: 64,
            ..Default::default()
        };
        let attr = ibv_qp_attr {
            qp_state: IBV_QPS_RTR,
            ah_attr: ibv_ah_attr { grh, is_global: 1, port_num: port, ..Default::default() },
            path_mtu: link.mtu,
            dest_qp_num: peer_qp,
            rq_psn: link.psn,
            max_dest_rd_atomic: link.reads,
            min_rnr_timer: 12,
            ..Default::default()
        };
        let path = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let responder = match self.kind() {
            IBV_QPT_XRC_SEND => 0,
            _ => IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        };
        self.modify(attr, path | responder)
    }

    /// Moves a RoCE QP from RTR to RTS.
    pub fn to_rts(&self, link: &Link) -> Result<()> {
        let attr = ibv_qp_attr {
            qp_state: IBV_QPS_RTS,
            sq_psn: link.psn,
            timeout: link.timeout,
            retry_cnt: link.retry,
            rnr_retry: link.rnr_retry,
            max_rd_atomic: link.reads,
            ..Default::default()
        };
        let requester = match self.kind() {
            IBV_QPT_XRC_RECV => 0,
            _ => IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
        };
        self.modify(attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | requester)
    }
}
