//! The UDP port space on RoCE: looking up a service's QP (SIDR), and multicast groups.
//!
//! The kernel passes QP numbers on without looking them up, so they may be the provider's own.

use super::abi::{AddressHandle, DatagramParameters, Event, Join, Parameters, Question, event};
use super::connection::Stage;
use super::{Caller, ConnectionManager, Id, State};
use crate::kernel::uverbs::abi::qp_type;
use crate::kernel::{Platform, decode, require};
use crate::machine::{self, HOP_LIMIT};
use nix::errno::Errno::{EINVAL, ENOENT, ENOSYS, EOPNOTSUPP};
use std::net::IpAddr;
use zerocopy::IntoBytes;

/// `RDMA_UDP_QKEY`.
pub const DEFAULT_QKEY: u32 = 0x0123_4567;
/// The private data in SIDR's two messages, which always arrives padded to this size.
pub const REQUEST_DATA: u8 = 180;
const REPLY_DATA: u8 = 136;
const MULTICAST_QP: u32 = 0xff_ffff;

/// `enum ib_cm_sidr_status`.
pub mod status {
    pub const SUCCESS: u8 = 0;
    pub const UNSUPPORTED: u8 = 1;
    pub const REJECT: u8 = 2;
}

/// An identifier's membership of a group.
pub struct Membership {
    pub id: u32,
    pub events_reported: u32,
}

impl DatagramParameters {
    /// One with the private data of `sent`, padded to `room`.
    pub fn carrying(sent: &Parameters, room: u8) -> nix::Result<Self> {
        require(sent.private_data_len <= room, EINVAL)?;
        let mut parameters = Self { private_data_len: room, ..Self::default() };
        let data = ..usize::from(sent.private_data_len);
        parameters.private_data[data].copy_from_slice(&sent.private_data[data]);
        Ok(parameters)
    }
}

impl Event {
    /// The same event, with the other member of its union.
    pub fn with(self, parameters: &DatagramParameters) -> Self {
        let front = &self.as_bytes()[..std::mem::offset_of!(Self, parameters)];
        decode(&[front, parameters.as_bytes()].concat())
    }
}

impl ConnectionManager {
    /// The address vector from an identifier's own address to `destination`.
    pub(super) fn address_vector(&self, id: &Id, destination: IpAddr) -> Option<AddressHandle> {
        let source = id.source?.ip();
        let sgid_index = self.network.addresses(id.adapter?).position(|own| own == source)?;
        Some(AddressHandle {
            dgid: machine::gid_of(destination),
            sgid_index: sgid_index.try_into().ok()?,
            hop_limit: HOP_LIMIT,
            traffic_class: id.type_of_service,
            is_global: 1,
            port_num: machine::PORT,
            ..AddressHandle::default()
        })
    }

    /// Sends the reply to the lookup that identifier `number` made, which ends the exchange.
    pub(super) fn answer_lookup(
        &mut self,
        platform: &mut Platform,
        number: u32,
        status: u8,
        sent: &Parameters,
    ) -> nix::Result<()> {
        let mut parameters = DatagramParameters::carrying(sent, REPLY_DATA)?;
        let id = self.ids.get(&number).ok_or(EINVAL)?;
        let (file, uid, peer) = (id.file, id.uid, id.connection.as_ref().ok_or(EINVAL)?.peer);
        let qkey = if sent.qkey == 0 { DEFAULT_QKEY } else { sent.qkey };
        let (event, status) = match status {
            status::SUCCESS if id.qkey.is_some_and(|own| own != qkey) => {
                (event::ADDR_ERROR, -(EINVAL as i32))
            }
            status::SUCCESS => {
                let destination = id.destination.ok_or(EINVAL)?.ip();
                parameters.ah_attr = self.address_vector(id, destination).ok_or(EINVAL)?;
                (parameters.qp_num, parameters.qkey) = (sent.qp_num, qkey);
                (event::ESTABLISHED, 0)
            }
            refusal => (event::UNREACHABLE, refusal.into()),
        };
        self.advance([number, peer], Stage::Closed);
        let event = Event { uid, id: number, event, status, ..Event::default() };
        self.queue(platform, file, number, event.with(&parameters));
        Ok(())
    }

    pub(super) fn join(
        &mut self,
        platform: &mut Platform,
        caller: &Caller,
        request: Join,
    ) -> nix::Result<()> {
        let group = request.address.parse()?.ok_or(EINVAL)?.ip();
        let id = self.id(caller, request.id)?.clone();
        let is_bound = matches!(id.state, State::Bound | State::AddressResolved);
        require(is_bound && id.adapter.is_some() && id.qp_type == qp_type::UD, EINVAL)?;
        require(!platform.machine.iwarp, ENOSYS)?;
        require(!group.is_unspecified(), EINVAL)?;
        // The kernel has no IPv6 groups on RoCE v2.
        require(group.is_ipv4(), EOPNOTSUPP)?;
        let parameters = DatagramParameters {
            qp_num: MULTICAST_QP,
            qkey: id.qkey.unwrap_or(DEFAULT_QKEY),
            ah_attr: self.address_vector(&id, group).ok_or(EINVAL)?,
            ..DatagramParameters::default()
        };
        let number = self.numbers.take();
        self.memberships.insert(number, Membership { id: request.id, events_reported: 0 });
        let (uid, event) = (request.uid, event::MULTICAST_JOIN);
        let event = Event { uid, id: number, event, ..Event::default() };
        self.queue(platform, caller.file, request.id, event.with(&parameters));
        caller.respond(request.response, &number)
    }

    pub(super) fn leave(
        &mut self,
        platform: &mut Platform,
        caller: &Caller,
        Question { response, id: number, .. }: Question,
    ) -> nix::Result<()> {
        let &Membership { id, events_reported } = self.memberships.get(&number).ok_or(ENOENT)?;
        self.id(caller, id)?;
        self.memberships.remove(&number);
        self.numbers.free(number);
        self.withdraw(platform, caller.file, |_, event| event.id == number);
        caller.respond(response, &events_reported)
    }
}
