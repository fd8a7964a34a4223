//! The requester's QP, connected to a responder that takes its orders by wire.

use super::plan::Group;
use super::route::Route;
use super::station::Station;
use super::wire::{Order, Reply, Wire, ask};
use crate::library::Provider;
use anyhow::Result;
use qedr_verbs::{Remote, Role, SendWr, sys::IBV_SEND_INLINE};

/// The requester, and what it knows of the responder.
pub struct Rig {
    pub station: Station,
    /// The start of the responder's buffer.
    buffer: Remote,
}

impl Rig {
    /// Makes both ends and connects them.
    pub fn connect(
        wire: &mut Wire,
        route: &Route,
        group: Group,
        provider: Provider,
    ) -> Result<Self> {
        let station = Station::open(&route.requester, route.terms, group, provider, Role::Active)?;
        Self::join(wire, route, station, false)
    }

    /// Goes on with another pair of QPs, on the same queues and memory.
    pub fn add_pair(mut self, wire: &mut Wire, route: &Route) -> Result<Self> {
        self.station.add_qp()?;
        Self::join(wire, route, self.station, true)
    }

    fn join(
        wire: &mut Wire,
        route: &Route,
        mut station: Station,
        is_sibling: bool,
    ) -> Result<Self> {
        let open = Order::Open { group: station.group, terms: route.terms, is_sibling };
        let (address, buffer, srqn) = ask!(
            wire,
            open,
            Reply::Opened { address, buffer, rkey, srqn } => (address, Remote { addr: buffer, rkey }, srqn)
        )?;
        station.aim_at(srqn);
        station.connect(
            wire,
            |_, _, _| Ok(address),
            |wire, own| ask!(wire, Order::Start(own), Reply::Done => ()),
        )?;
        Ok(Self { station, buffer })
    }

    /// A place in the responder's buffer.
    pub fn remote(&self, offset: usize) -> Remote {
        Remote { addr: self.buffer.addr.wrapping_add(offset as u64), ..self.buffer }
    }

    /// Posts `requests` together.
    pub fn post(&self, requests: &mut [SendWr]) -> Result<()> {
        if self.station.group.is_xrc() && self.station.provider == Provider::Stock {
            // Stock overwrites its own stack when it sends inline data on XRC.
            requests.iter_mut().for_each(|request| request.flags &= !IBV_SEND_INLINE);
        }
        Ok(self.station.try_post(requests)?)
    }
}
