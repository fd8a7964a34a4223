//! rdma_ucm, and the RoCE and iWARP connection managers behind it.
//!
//! Messages between the two ends are never lost. Ports belong to the fabric, and
//! have nothing to do with the host's.
//!
//! `AF_IB` is refused, which makes librdmacm keep to its commands for IP addresses.

mod abi;
mod addresses;
mod connection;
mod datagrams;
mod qp_attributes;

use super::pipes::FileId;
use super::uverbs::abi::qp_type;
use super::{Platform, decode, numbers::Numbers, require};
use crate::bus::{self, Process};
use crate::network::Network;
use abi::{CreateId, Event, Header, Parameters, Question, SetOption, event, port_space};
use connection::Connection;
use nix::errno::Errno::{EAFNOSUPPORT, EAGAIN, EINVAL, ENOENT, ENOSYS};
use qedr_model::{AdapterId, QpId};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Instant;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    Bound,
    AddressResolved,
    RouteResolved,
    /// With room for this many requests that have not been read.
    Listening(u32),
    /// From the request on, for good.
    Connecting,
}

/// An `rdma_cm_id`.
#[derive(Clone, Default)]
struct Id {
    file: FileId,
    /// What its events carry. A requested connection has none until it is accepted.
    uid: u64,
    port_space: u16,
    qp_type: u8,
    /// A UD identifier's Q_Key, once it has been asked for one.
    qkey: Option<u32>,
    /// Where each adapter has a host of its own, that of the program's.
    host: Option<AdapterId>,
    state: State,
    source: Option<SocketAddr>,
    destination: Option<SocketAddr>,
    adapter: Option<AdapterId>,
    reuse_address: bool,
    one_family: Option<bool>,
    type_of_service: u8,
    ack_timeout: Option<u8>,
    connection: Option<Connection>,
    events_reported: u32,
}

/// Every identifier, and every event that has not been read.
#[derive(Default)]
pub struct ConnectionManager {
    network: Network,
    /// For identifiers and memberships alike.
    numbers: Numbers,
    memberships: HashMap<u32, datagrams::Membership>,
    ids: BTreeMap<u32, Id>,
    /// Each event with the identifier that must acknowledge it. Its file's pipe has a byte for it.
    events: HashMap<FileId, VecDeque<(u32, Event)>>,
    /// The identifier of each connected iWARP QP.
    by_qp: HashMap<QpId, u32>,
    /// The identifiers whose request has found no listener yet, and when they sent it.
    under_way: Vec<(u32, Instant)>,
    last_port: u16,
}

/// One command's caller.
struct Caller {
    process: Process,
    file: FileId,
    output_length: usize,
}

impl Caller {
    fn respond(&self, address: u64, response: &(impl IntoBytes + Immutable)) -> nix::Result<()> {
        let bytes = response.as_bytes();
        self.process.write(address, &bytes[..bytes.len().min(self.output_length)])
    }
}

impl ConnectionManager {
    pub(super) fn new(network: Network) -> Self {
        Self { network, ..Self::default() }
    }

    /// Serves a command. The numbers are those of `RDMA_USER_CM_CMD_*`.
    pub(super) fn write(
        &mut self,
        platform: &mut Platform,
        process: Process,
        file: FileId,
        bytes: &[u8],
    ) -> nix::Result<()> {
        let (header, body) = Header::read_from_prefix(bytes).map_err(|_| EINVAL)?;
        let body = body.get(..header.input.into()).ok_or(EINVAL)?;
        let caller = &Caller { process, file, output_length: header.output.into() };
        match header.command {
            0 => self.create_id(caller, decode(body)),
            1 => {
                let Question { response, id, .. } = decode(body);
                let reported = self.id(caller, id)?.events_reported;
                self.destroy(platform, id);
                caller.respond(response, &reported)
            }
            2 => self.bind(caller, decode(body)),
            3 => self.resolve_address(platform, caller, decode(body)),
            4 => self.resolve_route(platform, caller, decode(body)),
            5 => self.query_route(platform, caller, decode(body)),
            6 => self.connect(platform, caller, decode(body)),
            7 => self.listen(caller, decode(body)),
            8 => self.accept(platform, caller, decode(body)),
            9 => self.reject(platform, caller, decode(body)),
            10 => self.disconnect(platform, caller, decode(body)),
            11 => self.qp_attributes(platform, caller, decode(body)),
            12 => self.get_event(caller, decode(body)),
            13 => Err(ENOSYS),
            14 => self.set_option(caller, decode(body)),
            15 => self.notify(caller, decode(body)),
            16 => self.join(platform, caller, decode(body)),
            17 => self.leave(platform, caller, decode(body)),
            18 => self.migrate(platform, caller, decode(body)),
            19..=22 => Err(EAFNOSUPPORT),
            _ => Err(EINVAL),
        }
    }

    /// Destroys the identifiers of a closed file.
    pub(super) fn release(&mut self, platform: &mut Platform, file: FileId) {
        let held = self.ids.iter().filter(|(_, id)| id.file == file);
        for number in held.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.destroy(platform, number);
        }
        self.events.remove(&file);
    }

    fn id(&mut self, caller: &Caller, number: u32) -> nix::Result<&mut Id> {
        let id = self.ids.get_mut(&number).ok_or(ENOENT)?;
        require(id.file == caller.file, EINVAL).map(|()| id)
    }

    fn insert(&mut self, id: Id) -> u32 {
        let number = self.numbers.take();
        self.ids.insert(number, id);
        number
    }

    fn create_id(&mut self, caller: &Caller, request: CreateId) -> nix::Result<()> {
        let CreateId { uid, port_space, .. } = request;
        let qp_type = match port_space {
            port_space::TCP => qp_type::RC,
            port_space::UDP | port_space::IPOIB => qp_type::UD,
            port_space::IB => request.qp_type,
            _ => return Err(EINVAL),
        };
        let host = self.network.host_of(caller.process.pid);
        let id = Id { file: caller.file, uid, port_space, qp_type, host, ..Id::default() };
        caller.respond(request.response, &self.insert(id))
    }

    fn destroy(&mut self, platform: &mut Platform, number: u32) {
        self.abandon(platform, number);
        let Some(id) = self.ids.remove(&number) else { return };
        self.numbers.free(number);
        self.memberships.retain(|&membership, it| {
            (it.id == number).then(|| self.numbers.free(membership)).is_none()
        });
        // A listener's requests go with it if nobody has seen them.
        for event in self.withdraw(platform, id.file, |owner, _| owner == number) {
            if event.event == event::CONNECT_REQUEST {
                self.destroy(platform, event.id);
            }
        }
    }

    fn queue(&mut self, platform: &mut Platform, file: FileId, owner: u32, event: Event) {
        self.events.entry(file).or_default().push_back((owner, event));
        platform.pipes.push(file, &[0]);
    }

    /// Reports an event to an identifier, unless the program has yet to accept it.
    fn report(
        &mut self,
        platform: &mut Platform,
        number: u32,
        (event, status): (u32, i32),
        parameters: Parameters,
    ) {
        if let Some(&Id { file, uid: uid @ 1.., .. }) = self.ids.get(&number) {
            let event = Event { uid, id: number, event, status, parameters, ..Event::default() };
            self.queue(platform, file, number, event);
        }
    }

    /// Takes unread events out of a file. `unwanted` is given each with its owner.
    fn withdraw(
        &mut self,
        platform: &mut Platform,
        file: FileId,
        unwanted: impl Fn(u32, &Event) -> bool,
    ) -> Vec<Event> {
        let queue = self.events.entry(file).or_default();
        let (withdrawn, kept): (VecDeque<_>, _) =
            queue.drain(..).partition(|(owner, event)| unwanted(*owner, event));
        *queue = kept;
        if !withdrawn.is_empty() {
            let mut surplus = 0..withdrawn.len();
            platform.pipes.withdraw(file, 1, |_| surplus.next().is_some());
        }
        withdrawn.into_iter().map(|(_, event)| event).collect()
    }

    fn get_event(&mut self, caller: &Caller, response: u64) -> nix::Result<()> {
        let queue = self.events.get_mut(&caller.file);
        let (owner, event) = queue.and_then(VecDeque::pop_front).ok_or(EAGAIN)?;
        if let Some(membership) = self.memberships.get_mut(&event.id) {
            membership.events_reported += 1;
            return caller.respond(response, &event);
        }
        let owner = self.id(caller, owner)?;
        owner.events_reported += 1;
        if let (State::Listening(room), event::CONNECT_REQUEST) = (&mut owner.state, event.event) {
            *room += 1;
        }
        caller.respond(response, &event)
    }

    fn migrate(
        &mut self,
        platform: &mut Platform,
        caller: &Caller,
        Question { response, id: number, argument: old_fd }: Question,
    ) -> nix::Result<()> {
        let old_fd = old_fd.try_into().map_err(|_| ENOENT)?;
        let old_file = bus::open_file(caller.process.pid, old_fd).map_err(|_| ENOENT)?.inode;
        let id = self.id(&Caller { file: old_file, ..*caller }, number)?;
        id.file = caller.file;
        let reported = id.events_reported;
        for event in self.withdraw(platform, old_file, |owner, _| owner == number) {
            self.ids.entry(event.id).and_modify(|id| id.file = caller.file);
            self.queue(platform, caller.file, number, event);
        }
        caller.respond(response, &reported)
    }

    fn set_option(&mut self, caller: &Caller, request: SetOption) -> nix::Result<()> {
        let id = self.id(caller, request.id)?;
        require(request.level == 0 && request.name <= 3, ENOSYS)?;
        let mut value = [0; 4];
        let size = if matches!(request.name, 1 | 2) { 4 } else { 1 };
        require(request.length.try_into() == Ok(size), EINVAL)?;
        caller.process.read(request.value, &mut value[..size])?;
        let is_set = value != [0; 4];
        match (request.name, id.state) {
            (0, _) => id.type_of_service = value[0],
            (1, State::Listening(_)) => return Err(EINVAL),
            (1, state) if is_set || state == State::Idle => id.reuse_address = is_set,
            (2, State::Idle | State::Bound) => id.one_family = Some(is_set),
            (3, _) if matches!(id.qp_type, qp_type::RC | qp_type::XRC_SEND) => {
                id.ack_timeout = Some(value[0]);
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}
