//! Reading a socket, and acting on what the network has sent.

use super::address::{Gid, detour};
use super::pacing::Senders;
use super::queues::{Arrival, Dropped};
use super::wire::{GRH_BYTES, HEADER_BYTES, LARGEST_MTU, Message};
use super::{Engine, Tables};
use crate::error::{Errno, Result};
use crate::io::address::Address;
use crate::io::udp::{Options, Outgoing, Socket};
use crate::log::log;
use crate::sync::lock::Lock;
use rdma_core_sys::{IBV_WC_LOC_LEN_ERR, IBV_WC_SUCCESS};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use triomphe::Arc;
use zerocopy::{FromZeros, IntoBytes};

/// A datagram is read to this offset, so that its payload follows room for the GRH.
pub(super) const LEAD: usize = GRH_BYTES - HEADER_BYTES;
/// The most datagrams that one socket gives before others get their turn.
const TURN: usize = 64;

/// Whether to wait for another thread that is reading the socket, which lets that thread run.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    None,
    Some,
}

/// A QP's socket at one of its GIDs, or in a multicast group.
pub(super) struct Reader {
    pub socket: Socket,
    pub qp_num: u32,
    /// The address that it is bound to.
    pub local: Gid,
    /// Whether a datagram has come since the service last looked.
    pub had_traffic: AtomicBool,
    /// Holding it keeps the datagrams in order.
    turn: Lock<Turn>,
}

struct Turn {
    buffer: Box<[u8]>,
    /// Whether the last read found a datagram.
    is_busy: bool,
    socket_buffer: u32,
    /// How many of the socket's own drops have been counted.
    drops: u32,
    senders: Senders,
    /// The last sender that got an echo, and the way to it.
    way_back: Option<(IpAddr, Options)>,
}

impl Reader {
    pub fn new(socket: Socket, qp_num: u32, local: Gid) -> Result<Arc<Self>> {
        let buffer = FromZeros::new_box_zeroed_with_elems(GRH_BYTES + LARGEST_MTU);
        let turn = Lock::new(Turn {
            buffer: buffer.map_err(|_| Errno::NO_MEMORY)?,
            is_busy: false,
            socket_buffer: socket.receive_buffer()?,
            drops: 0,
            senders: Senders::default(),
            way_back: None,
        });
        let reader = Self { socket, qp_num, local, had_traffic: AtomicBool::new(false), turn };
        Arc::try_new(reader).map_err(|_| Errno::NO_MEMORY)
    }

    /// Reads what waits, and says whether there was anything.
    pub fn drain(&self, engine: &Engine) -> bool {
        self.read(engine, Patience::Some, |_| TURN)
    }

    /// The same, but a lone datagram is returned at once, without the call that finds no other.
    pub fn read_for_poll(&self, engine: &Engine, patience: Patience) -> bool {
        self.read(engine, patience, |turn| if turn.is_busy { TURN / 4 } else { 1 })
    }

    fn read(&self, engine: &Engine, patience: Patience, most: impl Fn(&Turn) -> usize) -> bool {
        let turn = match patience {
            Patience::None => self.turn.try_lock(),
            Patience::Some => self.turn.lock_within(Duration::from_millis(1)).ok(),
        };
        let Some(mut turn) = turn else { return false };
        let most = most(&turn);
        let count = (0..most).take_while(|_| self.read_one(engine, &mut turn).is_some()).count();
        turn.is_busy = count == most;
        if count != 0 {
            self.had_traffic.store(true, Relaxed);
        }
        // The socket can have been full only if there was plenty to read.
        if let Some(Ok(drops)) = (count >= TURN / 4).then(|| self.socket.drops()) {
            let new = drops.wrapping_sub(std::mem::replace(&mut turn.drops, drops));
            (new != 0).then(|| engine.count_drops(self.qp_num, Dropped::Socket, new));
        }
        count != 0
    }

    fn read_one(&self, engine: &Engine, turn: &mut Turn) -> Option<()> {
        let (length, from) = self.socket.receive(&mut turn.buffer[LEAD..])?;
        let bytes = turn.buffer.get_mut(..LEAD + length).unwrap_or_default();
        let (token, outcome) =
            engine.tables.lock().ok()?.accept(self.qp_num, from, self.local.ip, bytes);
        let (name, qp_num) = (engine.name(), self.qp_num);
        match outcome {
            Ok(IBV_WC_SUCCESS) => {}
            Ok(status) => log!(
                Error,
                "{name}: UD QP {qp_num} ({qp_num:#x}): a receive from {from} failed: {}",
                if status == IBV_WC_LOC_LEN_ERR {
                    "its buffer must hold the message and a GRH of 40 bytes"
                } else {
                    "its buffer is not mapped, writable memory of a region in the QP's PD"
                },
            ),
            Err(cause) => {
                engine.count_drops(qp_num, cause, 1);
                log!(
                    Debug,
                    "{name}: UD QP {qp_num} ({qp_num:#x}): dropped a datagram from {from}: {cause:?}"
                );
            }
        }
        if let Some(token) = token.filter(|_| !self.local.ip.is_multicast()) {
            self.echo(turn, from, token);
        }
        Some(())
    }

    /// An echo is no longer than what asks for it, and is never itself answered.
    fn echo(&self, turn: &mut Turn, to: SocketAddr, token: u32) {
        let window = turn.senders.window(to, turn.socket_buffer);
        let header = Message::Echo { token, window }.header();
        let (address, bytes) =
            (Address::new(to.ip(), to.port(), self.local.interface), header.as_bytes());
        let known = turn.way_back.filter(|&(ip, _)| ip == to.ip());
        let find = || (to.ip(), Options::new(self.local.ip, detour(self.local, to.ip()), 0, None));
        let (_, options) = turn.way_back.insert(known.unwrap_or_else(find));
        _ = self.socket.send([Outgoing { to: &address, bytes, options }].into_iter(), false);
    }
}

impl Tables {
    /// Acts on the datagram at [`LEAD`] in `bytes`. Returns the token to echo, and how it fared.
    pub(super) fn accept(
        &mut self,
        qp_num: u32,
        from: SocketAddr,
        to: IpAddr,
        bytes: &mut [u8],
    ) -> (Option<u32>, Result<u32, Dropped>) {
        let Some(qp) = self.qps.get_mut(&qp_num) else { return (None, Err(Dropped::WrongState)) };
        match bytes.get(LEAD..).and_then(Message::parse) {
            Some((Message::Send(send), _)) => (
                send.token,
                qp.deliver(&mut self.cqs, &self.regions, Arrival { send, from, to, bytes }),
            ),
            Some((Message::Probe { token }, _)) => (Some(token), Ok(IBV_WC_SUCCESS)),
            Some((Message::Echo { token, window }, _)) => {
                qp.peers.echoed(from, token, window);
                (None, Ok(IBV_WC_SUCCESS))
            }
            None => (None, Err(Dropped::Malformed)),
        }
    }
}
