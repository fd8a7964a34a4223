//! Connecting, accepting, rejecting and disconnecting.
//!
//! On RoCE there are three messages (request, reply, ready), and the programs move their own QPs.
//! On iWARP there are two, and the kernel moves both QPs when the request is accepted.

use super::abi::{Accept, Connect, DatagramParameters, Event, Order, Parameters, Reject, event};
use super::datagrams::{self, status};
use super::{Caller, ConnectionManager, Id, State};
use crate::kernel::uverbs::abi::qp_type;
use crate::kernel::{Platform, require};
use crate::machine::Machine;
use nix::errno::Errno::{ECONNREFUSED, ECONNRESET, EINVAL, EISCONN, ENOENT, EOPNOTSUPP};
use qedr_model::{QpId, QpState};
use std::time::{Duration, Instant};

/// How long a request waits for a listener before it is refused. qperf and perftest call their
/// client before they listen, and count on the time that a real request takes to come.
const LISTEN_GRACE: Duration = Duration::from_secs(2);

/// The private data in RoCE's messages, which always arrives padded to this size.
const REQUEST_DATA: u8 = 56;
const REPLY_DATA: u8 = 196;
const REJECT_DATA: u8 = 148;

/// Reasons in a RoCE reject.
const GAVE_UP: u8 = 4;
const NO_LISTENER: u8 = 8;
const CONSUMER: u8 = 28;
const UNSUPPORTED_OPTION: u8 = 35;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Requested,
    /// Accepted, on RoCE, and not yet confirmed by the side that asked.
    Replied,
    Established,
    Closed,
}

/// One end of a connection.
#[derive(Clone)]
pub struct Connection {
    pub passive: bool,
    pub stage: Stage,
    /// The other end, until the connection is closed.
    pub peer: u32,
    own_qp: u32,
    /// The peer's QP, and the settings for ours.
    pub terms: Parameters,
}

/// A message's parameters as its receiver sees them.
fn received(machine: &Machine, sent: &Parameters, room: u8) -> nix::Result<Parameters> {
    require(machine.iwarp || sent.private_data_len <= room, EINVAL)?;
    let mut parameters = Parameters {
        private_data_len: machine.by_protocol(room, sent.private_data_len),
        responder_resources: sent.initiator_depth,
        initiator_depth: sent.responder_resources,
        ..Parameters::default()
    };
    let data = ..usize::from(sent.private_data_len);
    parameters.private_data[data].copy_from_slice(&sent.private_data[data]);
    if !machine.iwarp {
        (parameters.qp_num, parameters.srq) = (sent.qp_num, sent.srq);
        parameters.flow_control = sent.flow_control;
        parameters.retry_count = sent.retry_count.min(7);
        parameters.rnr_retry_count = sent.rnr_retry_count.min(7);
    }
    Ok(parameters)
}

impl Id {
    fn request_data(&self) -> u8 {
        if self.qp_type == qp_type::UD { datagrams::REQUEST_DATA } else { REQUEST_DATA }
    }

    fn qp(&self) -> Option<QpId> {
        Some(QpId { adapter: self.adapter?, number: self.connection.as_ref()?.own_qp })
    }
}

impl ConnectionManager {
    fn connection(&mut self, number: u32) -> Option<&mut Connection> {
        self.ids.get_mut(&number)?.connection.as_mut()
    }

    /// The connection of one of the caller's identifiers, as it is now.
    fn callers_connection(&mut self, caller: &Caller, number: u32) -> nix::Result<Connection> {
        self.id(caller, number)?.connection.clone().ok_or(EINVAL)
    }

    pub(super) fn advance(&mut self, ends: [u32; 2], stage: Stage) {
        for end in ends {
            self.connection(end).into_iter().for_each(|connection| connection.stage = stage);
        }
    }

    pub(super) fn connect(
        &mut self,
        platform: &mut Platform,
        caller: &Caller,
        Connect { parameters: sent, id: number }: Connect,
    ) -> nix::Result<()> {
        let id = self.id(caller, number)?;
        require(id.state == State::RouteResolved && sent.valid != 0, EINVAL)?;
        require(id.qp_type != qp_type::UD || !platform.machine.iwarp, EOPNOTSUPP)?;
        received(&platform.machine, &sent, id.request_data())?;
        if platform.machine.iwarp {
            let qp = QpId { adapter: id.adapter.ok_or(EINVAL)?, number: sent.qp_num };
            let state = platform.fabric.qp_state(qp);
            require(matches!(state, Ok(QpState::Reset | QpState::Init | QpState::Rtr)), EINVAL)?;
        }
        id.state = State::Connecting;
        id.connection = Some(Connection {
            passive: false,
            stage: Stage::Requested,
            peer: number,
            own_qp: sent.qp_num,
            terms: sent,
        });
        self.under_way.push((number, Instant::now()));
        Ok(())
    }

    /// Hands each request that is under way to its listener, or refuses it if its time is up.
    pub(in crate::kernel) fn deliver_requests(&mut self, platform: &mut Platform) {
        for (number, sent) in std::mem::take(&mut self.under_way) {
            match self.deliver(platform, number) {
                Err(ENOENT) if sent.elapsed() < LISTEN_GRACE => self.under_way.push((number, sent)),
                Err(_) => drop(self.refuse(platform, number, NO_LISTENER, &Parameters::default())),
                Ok(()) => {}
            }
        }
    }

    /// Fails with ENOENT if nobody listens.
    fn deliver(&mut self, platform: &mut Platform, number: u32) -> nix::Result<()> {
        let Some(active) = self.ids.get(&number).cloned() else { return Ok(()) };
        let connection = active.connection.clone().filter(|it| it.stage == Stage::Requested);
        let (Some(connection), Some(wanted)) = (connection, active.destination) else {
            return Ok(());
        };
        let terms = received(&platform.machine, &connection.terms, active.request_data())?;
        let (adapter, is_lookup) =
            (self.network.adapter_at(wanted.ip()), active.qp_type == qp_type::UD);
        let mut listeners = self.ids.iter_mut();
        let listener = listeners
            .find(|(_, id)| id.listens_on(active.port_space, wanted) && id.may_use(adapter));
        let (&listener_number, listener) = listener.ok_or(ENOENT)?;
        let State::Listening(room @ 1..) = &mut listener.state else {
            return self.refuse(platform, number, CONSUMER, &Parameters::default());
        };
        *room -= 1;
        let (file, uid, host) = (listener.file, listener.uid, listener.host);
        let passive = self.insert(Id {
            file,
            uid: 0,
            host,
            qkey: None,
            qp_type: if active.qp_type == qp_type::XRC_SEND {
                qp_type::XRC_RECV
            } else {
                active.qp_type
            },
            source: Some(wanted),
            destination: active.source,
            adapter,
            connection: Some(Connection { passive: true, own_qp: 0, terms, ..connection }),
            events_reported: 0,
            ..active
        });
        self.connection(number).ok_or(EINVAL)?.peer = passive;
        let event = event::CONNECT_REQUEST;
        let mut event = Event { uid, id: passive, event, parameters: terms, ..Event::default() };
        if is_lookup {
            event = event.with(&DatagramParameters::carrying(&terms, datagrams::REQUEST_DATA)?);
        }
        self.queue(platform, file, listener_number, event);
        Ok(())
    }

    /// Tells identifier `number` that its connection will not come about, and closes both ends.
    fn refuse(
        &mut self,
        platform: &mut Platform,
        number: u32,
        reason: u8,
        sent: &Parameters,
    ) -> nix::Result<()> {
        let &mut Connection { peer, passive, .. } = self.connection(number).ok_or(EINVAL)?;
        if self.ids[&number].qp_type == qp_type::UD {
            if passive {
                // A lookup that is given up sends no message.
                self.advance([number, peer], Stage::Closed);
                return Ok(());
            }
            let status = if reason == NO_LISTENER { status::UNSUPPORTED } else { status::REJECT };
            return self.answer_lookup(platform, number, status, sent);
        }
        let parameters = received(&platform.machine, sent, REJECT_DATA)?;
        self.advance([number, peer], Stage::Closed);
        let errno = if reason == GAVE_UP { ECONNRESET } else { ECONNREFUSED };
        let status = platform.machine.by_protocol(reason.into(), -(errno as i32));
        self.report(platform, number, (event::REJECTED, status), parameters);
        Ok(())
    }

    pub(super) fn accept(
        &mut self,
        platform: &mut Platform,
        caller: &Caller,
        Accept { uid, parameters: sent, id: number, .. }: Accept,
    ) -> nix::Result<()> {
        let Connection { passive, stage, peer, .. } = self.callers_connection(caller, number)?;
        if sent.valid == 0 {
            require(!passive && stage == Stage::Replied, EINVAL)?;
            self.establish(platform, peer, Parameters::default());
            return Ok(());
        }
        require(passive && stage == Stage::Requested, EINVAL)?;
        if self.ids[&number].qp_type == qp_type::UD {
            return self.answer_lookup(platform, peer, status::SUCCESS, &sent);
        }
        self.reply(platform, number, peer, uid, &sent).inspect_err(|_| {
            let _ = self.refuse(platform, peer, CONSUMER, &Parameters::default());
        })
    }

    fn reply(
        &mut self,
        platform: &mut Platform,
        passive: u32,
        active: u32,
        uid: u64,
        sent: &Parameters,
    ) -> nix::Result<()> {
        let reply = Parameters { retry_count: 0, ..received(&platform.machine, sent, REPLY_DATA)? };
        let own = self.connection(passive).ok_or(EINVAL)?;
        own.own_qp = sent.qp_num;
        own.terms.responder_resources = sent.responder_resources;
        own.terms.initiator_depth = sent.initiator_depth;
        let terms = Parameters { private_data_len: 0, ..own.terms };
        if platform.machine.iwarp {
            let [Some(a), Some(b)] = [active, passive].map(|end| self.ids[&end].qp()) else {
                return Err(EINVAL);
            };
            platform.fabric.connect(a, b).map_err(|_| EINVAL)?;
            self.by_qp.extend([(a, active), (b, passive)]);
        }
        self.ids.entry(passive).and_modify(|id| id.uid = uid);
        if platform.machine.iwarp {
            self.establish(platform, active, reply);
            self.establish(platform, passive, terms);
        } else {
            let other = self.connection(active).ok_or(EINVAL)?;
            other.terms = Parameters { retry_count: other.terms.retry_count.min(7), ..reply };
            self.advance([active, passive], Stage::Replied);
            self.report(platform, active, (event::CONNECT_RESPONSE, 0), reply);
        }
        Ok(())
    }

    fn establish(&mut self, platform: &mut Platform, number: u32, parameters: Parameters) {
        let peer = self.connection(number).map_or(number, |connection| connection.peer);
        self.advance([number, peer], Stage::Established);
        self.report(platform, number, (event::ESTABLISHED, 0), parameters);
    }

    /// Data came before the last message did. Here that message is never late, so it will follow.
    pub(super) fn notify(&mut self, caller: &Caller, request: Order) -> nix::Result<()> {
        match self.callers_connection(caller, request.id)?.stage {
            Stage::Replied => Ok(()),
            Stage::Established => Err(EISCONN),
            _ => Err(EINVAL),
        }
    }

    pub(super) fn reject(
        &mut self,
        platform: &mut Platform,
        caller: &Caller,
        Reject { id, private_data_len, reason, private_data, .. }: Reject,
    ) -> nix::Result<()> {
        let reason = if reason == 0 { CONSUMER } else { reason };
        require(matches!(reason, CONSUMER | UNSUPPORTED_OPTION), EINVAL)?;
        let Connection { stage, peer, .. } = self.callers_connection(caller, id)?;
        require(matches!(stage, Stage::Requested | Stage::Replied), EINVAL)?;
        let sent = Parameters { private_data, private_data_len, ..Parameters::default() };
        self.refuse(platform, peer, reason, &sent)
    }

    pub(super) fn disconnect(
        &mut self,
        platform: &mut Platform,
        caller: &Caller,
        number: u32,
    ) -> nix::Result<()> {
        self.callers_connection(caller, number)?;
        self.hang_up(platform, number, true);
        Ok(())
    }

    /// Ends an established connection, and tells both ends.
    fn hang_up(&mut self, platform: &mut Platform, number: u32, graceful: bool) {
        let Some(&mut Connection { stage: Stage::Established, peer, .. }) = self.connection(number)
        else {
            return;
        };
        self.advance([number, peer], Stage::Closed);
        for end in [number, peer] {
            if let Some(qp) = self.ids[&end].qp().filter(|qp| self.by_qp.get(qp) == Some(&end)) {
                self.by_qp.remove(&qp);
                // The adapter may have closed it already.
                let _ = platform.fabric.disconnect(qp, graceful);
            }
            self.report(platform, end, (event::DISCONNECTED, 0), Parameters::default());
        }
    }

    /// The adapter has closed an iWARP connection.
    pub(in crate::kernel) fn closed(&mut self, platform: &mut Platform, qp: QpId) {
        if let Some(&number) = self.by_qp.get(&qp) {
            self.hang_up(platform, number, false);
        }
    }

    /// Tells the peer of an identifier that is being destroyed.
    pub(super) fn abandon(&mut self, platform: &mut Platform, number: u32) {
        self.under_way.retain(|&(requester, _)| requester != number);
        let Some(&mut Connection { stage, peer, passive, .. }) = self.connection(number) else {
            return;
        };
        if matches!(stage, Stage::Requested | Stage::Replied) {
            let reason = if stage == Stage::Requested && !passive { GAVE_UP } else { CONSUMER };
            let _ = self.refuse(platform, peer, reason, &Parameters::default());
        }
        self.hang_up(platform, number, false);
    }
}
