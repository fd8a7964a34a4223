//! Connecting two QPs, in one process or one on each host.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    Context, Error, FULL_ACCESS, Qp, Result,
    cm::{Id, Offer, sys::*},
    sys::*,
};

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

/// What an end's peer must know of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Address {
    /// A RoCE QP.
    Roce {
        /// Its port's GID.
        gid: [u8; 16],
        /// Its number.
        qp_num: u32,
    },
    /// An iWARP end, and the port on which it listens if it is the passive one.
    Iwarp(SocketAddr),
}

/// An end's part in an iWARP connection. RoCE's two ends are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It connects.
    Active,
    /// It listens, on a free port.
    Passive,
}

/// One end on its way to a connection: by `ibv_modify_qp` on RoCE, through librdmacm on iWARP.
///
/// Each end is made, learns the other's [`address`](Self::address), [`start`](Self::start)s and
/// [`finish`](Self::finish)es. On RoCE neither may send until both have started.
#[derive(Debug)]
pub struct Handshake<'a> {
    end: End<'a>,
    role: Role,
    link: Link,
    address: Address,
    /// On iWARP: the listener until it has accepted, and otherwise the connection's identifier.
    id: Option<Id>,
}

impl<'a> Handshake<'a> {
    /// Moves the QP to INIT. A passive iWARP end starts to listen.
    pub fn new(end: End<'a>, role: Role, link: &Link) -> Result<Self> {
        end.qp.to_init(end.port, link)?;
        let (address, id) = if end.context.is_iwarp() {
            let ip = end.ip.ok_or(Error { call: "connect", errno: libc::EDESTADDRREQ })?;
            let id = Id::new(RDMA_PS_TCP)?;
            let port = if role == Role::Passive { id.listen((ip, 0).into())? } else { 0 };
            (Address::Iwarp((ip, port).into()), Some(id))
        } else {
            let gid = end.context.query_gid(end.port, end.gid_index)?;
            (Address::Roce { gid, qp_num: end.qp.number() }, None)
        };
        Ok(Self { end, role, link: *link, address, id })
    }

    /// What to tell the peer.
    pub fn address(&self) -> Address {
        self.address
    }

    /// On RoCE, moves the QP to RTR. On iWARP the active end sends its request, and the passive end
    /// waits for that and accepts it.
    pub fn start(&mut self, peer: Address) -> Result<()> {
        let (End { qp, port, gid_index, .. }, link) = (self.end, &self.link);
        let (id, from, to) = match (&mut self.id, self.address, peer) {
            (None, _, Address::Roce { gid, qp_num }) => {
                return qp.to_rtr(port, gid_index, gid, qp_num, link);
            }
            (Some(id), Address::Iwarp(from), Address::Iwarp(to)) => (id, from, to),
            _ => return Err(Error { call: "connect", errno: libc::EPROTOTYPE }),
        };
        // SAFETY: the QP is live, and this field never changes.
        let on_srq = !unsafe { (*qp.raw()).srq }.is_null();
        let offer = Offer { qp_num: qp.number(), on_srq, link, data: &[] };
        let timeout = link.patience;
        if self.role == Role::Active {
            id.resolve_addr(Some(from), to, timeout)?;
            id.wait(RDMA_CM_EVENT_ADDR_RESOLVED, "resolving the peer's address", timeout)?;
            id.resolve_route(timeout)?;
            id.wait(RDMA_CM_EVENT_ROUTE_RESOLVED, "resolving the route", timeout)?;
            return id.connect(offer);
        }
        let step = "waiting for the connection request";
        let event = id.wait(RDMA_CM_EVENT_CONNECT_REQUEST, step, timeout)?;
        let request = event.request.ok_or(Error { call: step, errno: libc::EPROTO })?;
        // librdmacm makes this move for a QP that it owns.
        qp.set_state(IBV_QPS_RTR)?;
        request.accept(offer)?;
        *id = request;
        Ok(())
    }

    /// On RoCE, moves the QP to RTS. On iWARP, waits until the connection is established.
    pub fn finish(self) -> Result<Connection> {
        let patience = self.link.patience;
        match &self.id {
            Some(id) => {
                id.wait(RDMA_CM_EVENT_ESTABLISHED, "establishing the connection", patience)?;
            }
            None => self.end.qp.to_rts(&self.link)?,
        }
        let qps = self.id.iter().map(|_| self.end.qp.clone()).collect();
        Ok(Connection { ids: self.id.into_iter().collect(), qps, patience })
    }
}

/// The ends of a connection that this process has. On iWARP it keeps their QPs alive, and dropping
/// it disconnects them.
#[derive(Debug)]
#[must_use = "an iWARP connection ends when this is dropped"]
pub struct Connection {
    /// The active end's comes first.
    ids: Vec<Id>,
    qps: Vec<Qp>,
    patience: Duration,
}

impl Connection {
    /// On iWARP, closes the connection and waits until its ends know. RoCE has no such step.
    pub fn disconnect(self) -> Result<()> {
        let Some((closer, others)) = self.ids.split_first() else { return Ok(()) };
        let heard = |id: &Id| id.wait(RDMA_CM_EVENT_DISCONNECTED, "disconnecting", self.patience);
        closer.disconnect()?;
        for other in others {
            heard(other)?;
            // The closer hears once this end has closed too, which it may have done already.
            let _ = other.disconnect();
        }
        heard(closer).map(drop)
    }
}

/// Connects two QPs of this process.
pub fn connect(active: End<'_>, passive: End<'_>, link: &Link) -> Result<Connection> {
    let mut active = Handshake::new(active, Role::Active, link)?;
    let mut passive = Handshake::new(passive, Role::Passive, link)?;
    active.start(passive.address())?;
    passive.start(active.address())?;
    let (mut both, passive) = (active.finish()?, passive.finish()?);
    both.ids.extend(passive.ids);
    both.qps.extend(passive.qps);
    Ok(both)
}
