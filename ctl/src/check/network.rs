//! Tells apart the ways in which the network between two hosts can be wrong.

use super::plan::{Case, Group, Operation};
use super::route::mtu_bytes;
use super::session::Session;
use crate::adapter::Protocol;
use anyhow::Result;
use qedr_verbs::sys::IBV_MTU_256;
use serde::Serialize;
use std::fmt::{self, Display};
use std::net::IpAddr;

/// A kind of fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Unreachable,
    WrongGid,
    RdmaBlocked,
    MtuMismatch,
    UdDropped,
}

/// One fault, in words that hold no address.
#[derive(Debug, Serialize)]
pub struct Fault {
    pub kind: Kind,
    pub detail: String,
    /// Whether no case can run because of it.
    #[serde(skip)]
    pub is_fatal: bool,
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let title = match self.kind {
            Kind::Unreachable => "The peer is unreachable",
            Kind::WrongGid => "Wrong GID",
            Kind::RdmaBlocked => "RDMA is blocked",
            Kind::MtuMismatch => "MTU mismatch",
            Kind::UdDropped => "A firewall drops UD",
        };
        write!(f, "{title}\n    {}", self.detail)
    }
}

impl Fault {
    /// The TCP connection to the listener failed.
    pub fn unreachable(error: &std::io::Error) -> Self {
        let cure = match error.kind() {
            std::io::ErrorKind::ConnectionRefused => {
                "The host answers, so start \"qedrctl check --listen\" there, at that address"
            }
            _ => {
                "Look at the address, the links, the routes, and the firewall on the listener's TCP port"
            }
        };
        let detail = format!("Not even TCP gets through: {error}. {cure}.");
        Self { kind: Kind::Unreachable, detail, is_fatal: true }
    }
}

/// Tries the smallest packet and then the largest. Lowers the session's MTU to one that gets through.
///
/// `tcp` has the addresses between which TCP is known to work: this host's, and the peer's.
pub fn diagnose(session: &mut Session, tcp: [IpAddr; 2]) -> Result<Vec<Fault>> {
    if let Some(fault) = no_contact(session, tcp)? {
        return Ok(vec![fault]);
    }
    let route = &session.route;
    let [here, there] = [&route.requester, &route.responder].map(|end| mtu_bytes(end.mtu));
    // TCP agrees on a segment size by itself.
    let ports = (here != there && route.protocol() == Protocol::Roce).then(|| Fault {
        kind: Kind::MtuMismatch,
        detail: format!(
            "This host's port has an RDMA MTU of {here} and the peer's of {there}, and a program that \
             goes by its own port's fails. Give both interfaces the same MTU."
        ),
        is_fatal: false,
    });
    Ok(ports.into_iter().chain(narrow_path(session)?).collect())
}

fn no_contact(session: &Session, tcp: [IpAddr; 2]) -> Result<Option<Fault>> {
    let (near, far) = (&session.route.requester, &session.route.responder);
    let fault = |kind, detail| Ok(Some(Fault { kind, detail, is_fatal: true }));
    let gids =
        format!("This host uses {}, and the peer {}", near.describe_gid(), far.describe_gid());
    let cure = "\"qedrctl status\" lists each host's GIDs, and --gid-index chooses one.";
    let is_roce = near.protocol == Protocol::Roce;
    let are_alike =
        (near.address.is_ipv4(), near.is_roce_v1) == (far.address.is_ipv4(), far.is_roce_v1);
    if is_roce && !are_alike {
        return fault(Kind::WrongGid, format!("{gids}, which can't talk to each other. {cure}"));
    }
    let Some(why) = session.obstacle_to(Case::smallest())? else { return Ok(None) };
    let is_tcps_path = [near.address, far.address] == tcp && !near.is_roce_v1;
    match (is_roce, is_tcps_path) {
        (true, false) => fault(
            Kind::WrongGid,
            format!(
                "{gids}. TCP gets through by another way, but nothing does between those ({why}). {cure}"
            ),
        ),
        (true, true) => fault(
            Kind::RdmaBlocked,
            format!(
                "TCP gets through between these two addresses, and RoCE does not, with either provider \
                 ({why}). Look for a switch or router that drops UDP port 4791."
            ),
        ),
        (false, true) => fault(
            Kind::RdmaBlocked,
            format!(
                "TCP gets through between these two addresses, and iWARP does not, with either provider \
                 ({why}). Look for a switch or router that lets only some TCP ports pass."
            ),
        ),
        (false, false) => fault(
            Kind::Unreachable,
            format!(
                "The hosts reach each other, but their adapters' addresses do not ({why}). Give those to \
                 --listen and --peer."
            ),
        ),
    }
}

/// The fault of a path that drops full packets, in either direction.
fn narrow_path(session: &mut Session) -> Result<Option<Fault>> {
    let passes = |session: &Session| {
        let size = 2 * mtu_bytes(session.route.terms.mtu).max(4096);
        let obstacle = |operation| session.obstacle_to(Case::new(Group::Classic, operation, size));
        anyhow::Ok(obstacle(Operation::Write)?.is_none() && obstacle(Operation::Read)?.is_none())
    };
    let wanted = session.route.terms.mtu;
    let mut has_passed = passes(session)?;
    while !has_passed
        && session.route.protocol() == Protocol::Roce
        && session.route.terms.mtu > IBV_MTU_256
    {
        session.route.terms.mtu -= 1;
        has_passed = passes(session)?;
    }
    let cure =
        "Raise the MTU of the switches and routers between the hosts, or lower the interfaces'.";
    let detail = match [wanted, session.route.terms.mtu].map(mtu_bytes) {
        [wanted, found] if has_passed && wanted == found => return Ok(None),
        [wanted, found] if has_passed => {
            format!(
                "Packets of {found} bytes get through, and those of the ports' {wanted} are lost. {cure}"
            )
        }
        _ if session.route.protocol() == Protocol::Iwarp => {
            format!("Small messages get through, and large ones are lost. {cure}")
        }
        // Size has nothing to do with it, and the cases will show what has.
        _ => {
            session.route.terms.mtu = wanted;
            return Ok(None);
        }
    };
    Ok(Some(Fault { kind: Kind::MtuMismatch, detail, is_fatal: !has_passed }))
}
