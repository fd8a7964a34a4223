//! A UD QP's send queue: the one behind `ibv_post_send` and `ibv_wr_*`.
//!
//! Requests are gathered, and [`Sender::submit`] then sends and completes them before it returns.
//! Only in the SQD state do they stay.

use super::address::Route;
use super::pacing::Verdict;
use super::queues::Dropped;
use super::sockets::Sockets;
use super::wire::{self, Flow, HEADER_BYTES, Message};
use super::{Engine, Tables};
use crate::error::{Errno, Result};
use crate::io::address::Address;
use crate::io::records::Record;
use crate::io::udp::{BATCH, Options, Outgoing};
use crate::log::log;
use crate::telemetry::increment;
use rdma_core_sys::*;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};
use triomphe::Arc;
use zerocopy::IntoBytes;

/// Where a request goes.
pub struct Target<'a> {
    pub route: &'a Route,
    pub qp_num: u32,
    pub qkey: u32,
}

#[derive(Default)]
struct Wqe {
    wr_id: u64,
    flags: u32,
    imm: Option<u32>,
    qkey: u32,
    flow: Flow,
    to: Address,
    options: Options,
    /// The index of the socket that it leaves by, once it has a target.
    socket: Option<usize>,
    /// Its part of [`Sender::sges`], and of [`Sender::inline`]. One of them is empty.
    sges: Range<usize>,
    inline: Range<usize>,
    length: usize,
    /// Its part of [`Sender::datagrams`].
    datagram: Range<usize>,
}

impl Wqe {
    fn is_signaled(&self) -> bool {
        self.flags & IBV_SEND_SIGNALED != 0
    }
}

pub struct Sender {
    engine: Arc<Engine>,
    pub(super) sockets: Sockets,
    qp_num: u32,
    cap: ibv_qp_cap,
    signal_all: bool,
    record: Record,
    wqes: Vec<Wqe>,
    sges: Vec<ibv_sge>,
    inline: Vec<u8>,
    datagrams: Vec<u8>,
    /// How many of `wqes` were submitted and have stayed.
    held: usize,
    /// How many more requests the queue takes, or why it takes none.
    room: Result<usize>,
    /// What doomed the batch that `ibv_wr_*` is building.
    pub error: Option<Errno>,
}

/// Why [`Sender::stage`] stopped.
enum Stop {
    Done,
    Wait { token: u32 },
    Fail(ibv_wc_status),
    Hold,
}

impl Sender {
    pub(super) fn new(
        engine: Arc<Engine>,
        sockets: Sockets,
        cap: ibv_qp_cap,
        signal_all: bool,
        record: Record,
    ) -> Self {
        Self {
            engine,
            qp_num: sockets.qp_num(),
            sockets,
            cap,
            signal_all,
            record,
            wqes: Vec::new(),
            sges: Vec::new(),
            inline: Vec::new(),
            datagrams: Vec::new(),
            held: 0,
            room: Ok(0),
            error: None,
        }
    }

    /// Begins a list or a batch.
    pub fn start(&mut self) {
        self.error = None;
        self.room = self.engine.tables.lock().and_then(|tables| {
            let qp = tables.qps.get(&self.qp_num).filter(|qp| qp.attributes.takes_sends());
            qp.map(|qp| (qp.send.depth - qp.send.outstanding) as usize).ok_or(Errno::INVALID)
        });
    }

    pub fn max_sges(&self) -> usize {
        self.cap.max_send_sge as usize
    }

    /// The count of requests since the start.
    fn added(&self) -> usize {
        self.wqes.len() - self.held
    }

    /// Adds a send, with no target and no data yet.
    pub fn add(&mut self, wr_id: u64, flags: u32, imm: Option<u32>) -> Result<()> {
        let has_room = Errno::NO_MEMORY.unless(self.added() < self.room?);
        has_room.inspect_err(|_| increment(&self.record.sq.refused_full))?;
        let flags = if self.signal_all { flags | IBV_SEND_SIGNALED } else { flags };
        self.wqes.try_reserve(1)?;
        self.wqes.push(Wqe { wr_id, flags, imm, ..Wqe::default() });
        Ok(())
    }

    fn last(&mut self) -> Result<&mut Wqe> {
        self.wqes[self.held..].last_mut().ok_or(Errno::INVALID)
    }

    pub fn set_target(&mut self, Target { route, qp_num, qkey }: Target) -> Result<()> {
        self.last()?;
        let (own, &Route { source, destination, .. }) = (self.qp_num, route);
        let Some(port) = route.port_of(qp_num) else {
            log!(
                Error,
                "{}: UD QP {own} ({own:#x}) can't send to QP {qp_num:#x} at {destination}: its UD is \
                 software, and reaches only qedr-rs's UD QPs (0xfe....) and multicast groups (0xffffff)",
                self.engine.name(),
            );
            return Err(Errno::INVALID);
        };
        let socket = self.sockets.at(&self.engine, source).inspect_err(|error| {
            let (name, ip) = (self.engine.name(), source.ip);
            log!(Error, "{name}: UD QP {own} ({own:#x}) can't send from GID {ip}, which must be an address of its interface: {error}");
        })?;
        let wqe = self.last()?;
        (wqe.socket, wqe.to) = (Some(socket), Address::new(destination, port, source.interface));
        (wqe.qkey, wqe.flow, wqe.options) = (qkey, route.flow, route.options);
        Ok(())
    }

    pub fn set_sges(&mut self, sges: &[ibv_sge]) -> Result<()> {
        Errno::INVALID.unless(sges.len() <= self.max_sges())?;
        self.sges.try_reserve(sges.len())?;
        let start = self.sges.len();
        let wqe = self.last()?;
        (wqe.sges, wqe.inline) = (start..start + sges.len(), 0..0);
        wqe.length = sges.iter().map(|sge| sge.length as usize).sum();
        self.sges.extend_from_slice(sges);
        Ok(())
    }

    /// `pieces` add up to `length`, and are not touched if that is too much.
    pub fn set_inline<'p>(
        &mut self,
        length: usize,
        pieces: impl Iterator<Item = &'p [u8]>,
    ) -> Result<()> {
        Errno::INVALID.unless(length <= self.cap.max_inline_data as usize)?;
        self.inline.try_reserve(length)?;
        let start = self.inline.len();
        let wqe = self.last()?;
        (wqe.sges, wqe.inline, wqe.length) = (0..0, start..start + length, length);
        pieces.for_each(|piece| self.inline.extend_from_slice(piece));
        Ok(())
    }

    /// Keeps the first `count` of the requests since the start, and takes back the others.
    pub fn retract_to(&mut self, count: usize) {
        self.wqes.truncate(self.held + count);
        if self.wqes.is_empty() {
            self.sges.clear();
            self.inline.clear();
        }
    }

    /// Drops the requests that have stayed, as a reset does.
    pub(super) fn reset(&mut self) {
        self.held = 0;
        self.retract_to(0);
    }

    /// Sends all that has been added, or else takes it all back.
    pub fn submit(&mut self) -> Result<()> {
        self.error.map_or_else(|| self.send_all(), Err).inspect_err(|_| self.retract_to(0))
    }

    fn send_all(&mut self) -> Result<()> {
        let added = &self.wqes[self.held..];
        Errno::INVALID.unless(added.iter().all(|wqe| wqe.socket.is_some()))?;
        let longest = self.wqes.iter().map(|wqe| wqe.length.min(wire::LARGEST_MTU)).max();
        self.datagrams.clear();
        self.datagrams
            .try_reserve(self.wqes.len().min(BATCH) * (HEADER_BYTES + longest.unwrap_or(0)))?;

        let (mut new, mut next) = (added.len(), 0);
        let mut waits = 0;
        while next < self.wqes.len() {
            let (staged, stop) = self.stage(std::mem::take(&mut new), next)?;
            self.transmit(staged.clone());
            let failure = if let Stop::Fail(status) = stop { Some(status) } else { None };
            next = staged.end + usize::from(failure.is_some());
            waits = if staged.is_empty() { waits } else { 0 };
            self.complete(staged, failure);
            match stop {
                Stop::Done | Stop::Fail(_) => {}
                Stop::Hold => break,
                Stop::Wait { token } => {
                    self.wait_for_echo(&self.wqes[next], token, waits);
                    waits += 1;
                }
            }
        }
        self.wqes.drain(..next);
        self.held = self.wqes.len();
        self.retract_to(0);
        Ok(())
    }

    /// Counts the last `new` requests as outstanding. Then makes datagrams of those from `first` on, as far
    /// as one system call can send them.
    fn stage(&mut self, new: usize, first: usize) -> Result<(Range<usize>, Stop)> {
        let Tables { qps, regions, .. } = &mut *self.engine.tables.lock()?;
        let qp = qps.get_mut(&self.qp_num).ok_or(Errno::INVALID)?;
        self.wqes[self.wqes.len() - new..].iter().for_each(|wqe| qp.add_send(wqe.is_signaled()));
        match qp.attributes.state {
            IBV_QPS_RTS => self.datagrams.clear(),
            IBV_QPS_SQD => return Ok((first..first, Stop::Hold)),
            _ => return Ok((first..first, Stop::Fail(IBV_WC_WR_FLUSH_ERR))),
        }
        let (socket, mut end) = (self.wqes[first].socket, first);
        for wqe in self.wqes[first..].iter_mut().take(BATCH).take_while(|wqe| wqe.socket == socket)
        {
            let (start, stop) = (self.datagrams.len(), |stop| Ok((first..end, stop)));
            if wqe.length > qp.mtu {
                return stop(Stop::Fail(IBV_WC_LOC_LEN_ERR));
            }
            self.datagrams.extend_from_slice(&[0; HEADER_BYTES]);
            self.datagrams.extend_from_slice(&self.inline[wqe.inline.clone()]);
            if regions.gather(qp.pd, &self.sges[wqe.sges.clone()], &mut self.datagrams).is_err() {
                return stop(Stop::Fail(IBV_WC_LOC_PROT_ERR));
            }
            let to = wqe.to.get();
            let token = match to.ip().is_multicast() {
                true => None,
                false => match qp.peers.admit(to, HEADER_BYTES + wqe.length, Instant::now) {
                    Verdict::Go(token) => token,
                    Verdict::Wait(token) => return stop(Stop::Wait { token }),
                },
            };
            let send = wire::Send {
                // A Q_Key with its top bit set stands for the QP's own.
                qkey: if wqe.qkey >> 31 == 0 { wqe.qkey } else { qp.attributes.qkey },
                imm: wqe.imm,
                solicited: wqe.flags & IBV_SEND_SOLICITED != 0,
                flow: wqe.flow,
                token,
            };
            self.datagrams[start..][..HEADER_BYTES]
                .copy_from_slice(Message::Send(send).header().as_bytes());
            (wqe.datagram, end) = (start..self.datagrams.len(), end + 1);
        }
        Ok((first..end, Stop::Done))
    }

    /// A datagram that the host refuses is lost, as one that a switch drops would be.
    fn transmit(&self, staged: Range<usize>) {
        let mut wqes = &self.wqes[staged];
        while let [first @ Wqe { socket: Some(socket), .. }, rest @ ..] = wqes {
            let socket = &self.sockets.reader(*socket).socket;
            let bytes = |wqe: &Wqe| &self.datagrams[wqe.datagram.clone()];
            let sent = if rest.is_empty() && first.options.is_empty() {
                socket.send_plain(&first.to, bytes(first)).map(|_| 1)
            } else {
                socket.send(
                    wqes.iter().map(|wqe| Outgoing {
                        to: &wqe.to,
                        bytes: bytes(wqe),
                        options: &wqe.options,
                    }),
                    true,
                )
            };
            wqes = match sent {
                Ok(count) => &wqes[count..],
                Err(Errno::INTERRUPTED) => wqes,
                Err(error) => {
                    self.lost(first.to.get(), error);
                    rest
                }
            };
        }
    }

    #[cold]
    fn lost(&self, to: SocketAddr, error: Errno) {
        self.engine.count_drops(self.qp_num, Dropped::Unsent, 1);
        let (name, qp_num) = (self.engine.name(), self.qp_num);
        log!(
            Warn,
            "{name}: UD QP {qp_num} ({qp_num:#x}): the host did not send a datagram to {to}: {error}"
        );
    }

    /// Completes the requests that were `sent`, and the one after them if it has failed.
    fn complete(&self, sent: Range<usize>, failure: Option<ibv_wc_status>) {
        let Ok(mut tables) = self.engine.tables.lock() else { return };
        let Tables { qps, cqs, .. } = &mut *tables;
        let Some(qp) = qps.get_mut(&self.qp_num) else { return };
        for wqe in &self.wqes[sent.clone()] {
            let signaled = wqe.is_signaled();
            qp.finish_send(cqs, wqe.wr_id, signaled, IBV_WC_SUCCESS);
        }
        let Some(status) = failure else { return };
        let (name, qp_num, wr_id) = (self.engine.name(), self.qp_num, self.wqes[sent.end].wr_id);
        qp.finish_send(cqs, wr_id, true, status);
        drop(tables);
        let cause = match status {
            IBV_WC_LOC_LEN_ERR => "it is longer than the port's MTU",
            IBV_WC_LOC_PROT_ERR => "an SGE is not within a region of host memory in the QP's PD",
            _ => "it was flushed",
        };
        log!(
            if status == IBV_WC_WR_FLUSH_ERR { Debug } else { Error },
            "{name}: UD QP {qp_num} ({qp_num:#x}): send with wr_id {wr_id} ({wr_id:#x}) failed: {cause}",
        );
    }

    /// Waits a little for the echo that `wqe` needs, and longer with each of the `waits` before.
    #[cold]
    fn wait_for_echo(&self, wqe: &Wqe, token: u32, waits: u32) {
        /// The waits so far add up to about a millisecond.
        const FIRST_PROBE: u32 = 4;
        let reader = self.sockets.reader(wqe.socket.unwrap_or(0));
        if let Ok(mut tables) = self.engine.tables.lock() {
            let Tables { qps, cqs, .. } = &mut *tables;
            let cq = qps.get(&self.qp_num).and_then(|qp| cqs.0.get_mut(&qp.receive.cq));
            cq.into_iter().for_each(|cq| cq.count_as_polled());
        }
        if reader.drain(&self.engine) && waits < FIRST_PROBE {
            return;
        }
        if waits >= FIRST_PROBE {
            let probe = Message::Probe { token }.header();
            let probe = Outgoing { to: &wqe.to, bytes: probe.as_bytes(), options: &wqe.options };
            _ = reader.socket.send([probe].into_iter(), false);
        }
        // Another thread may take the echo from the socket first, so this can't wait for long.
        reader.socket.file.wait(Duration::from_micros(64 << waits.min(8)));
        reader.drain(&self.engine);
    }
}
