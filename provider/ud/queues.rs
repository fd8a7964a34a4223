//! What a UD QP's threads share: its state, its posted receives and its counts.

use super::completions::Cqs;
use super::pacing::Peers;
use super::regions::Regions;
use super::state::Attributes;
use super::wire::{self, GRH_BYTES, HEADER_BYTES};
use crate::error::{Errno, Result};
use crate::io::records::Record;
use crate::telemetry::{increment, set};
use rdma_core_sys::*;
use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;

/// Why a datagram was lost, in the order of [`qedr_telemetry::UD_DROPS`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dropped {
    Malformed,
    WrongState,
    WrongQkey,
    NoReceive,
    Socket,
    Unsent,
}

/// The send queue or the receive queue.
pub(super) struct Side {
    /// Its CQ's key.
    pub cq: usize,
    pub depth: u32,
    /// Requests keep their places until their completions are polled, as on an adapter.
    pub outstanding: u32,
}

pub(super) struct Queues {
    pub qp_num: u32,
    pub pd: u32,
    pub attributes: Attributes,
    /// 0 until the QP first leaves RESET, which is when it attaches to its CQs.
    pub mtu: usize,
    pub send: Side,
    pub receive: Side,
    /// Sends that are done, and that the next completion will account for.
    unsignaled: u32,
    /// Each posted receive's `wr_id`, and its count of `sges`.
    receives: VecDeque<(u64, usize)>,
    sges: VecDeque<ibv_sge>,
    pub peers: Peers,
    /// What `qedrctl ps` sees.
    pub record: Record,
}

/// A send that has arrived.
pub(super) struct Arrival<'a> {
    pub send: wire::Send,
    pub from: SocketAddr,
    pub to: IpAddr,
    /// Room for the GRH, and then the payload.
    pub bytes: &'a mut [u8],
}

const _: () = assert!(HEADER_BYTES <= GRH_BYTES);

impl Queues {
    pub fn new(qp_num: u32, pd: u32, send: Side, receive: Side, record: Record) -> Self {
        Self {
            qp_num,
            pd,
            attributes: Attributes::default(),
            mtu: 0,
            send,
            receive,
            unsignaled: 0,
            receives: VecDeque::new(),
            sges: VecDeque::new(),
            peers: Peers::default(),
            record,
        }
    }

    pub fn post_receive(&mut self, cqs: &mut Cqs, wr_id: u64, sges: &[ibv_sge]) -> Result<()> {
        Errno::INVALID.unless(self.attributes.state != IBV_QPS_RESET)?;
        let has_room = Errno::NO_MEMORY.unless(self.receive.outstanding < self.receive.depth);
        has_room.inspect_err(|_| increment(&self.record.rq.refused_full))?;
        self.receives.try_reserve(1)?;
        self.sges.try_reserve(sges.len())?;
        self.receives.push_back((wr_id, sges.len()));
        self.sges.extend(sges);
        self.receive.outstanding += 1;
        increment(&self.record.rq.posted);
        if self.attributes.state == IBV_QPS_ERR {
            self.flush_receives(cqs);
        }
        Ok(())
    }

    /// Completes the oldest receive with a datagram, and returns the completion's status.
    pub fn deliver(
        &mut self,
        cqs: &mut Cqs,
        regions: &Regions,
        Arrival { send, from, to, bytes }: Arrival,
    ) -> Result<ibv_wc_status, Dropped> {
        let payload = bytes.len() - GRH_BYTES;
        match () {
            () if !self.attributes.receives() => return Err(Dropped::WrongState),
            () if payload > self.mtu => return Err(Dropped::Malformed),
            () if send.qkey != self.attributes.qkey => return Err(Dropped::WrongQkey),
            () => {}
        }
        let (wr_id, count) = self.receives.pop_front().ok_or(Dropped::NoReceive)?;
        bytes[..GRH_BYTES].copy_from_slice(&wire::grh(from.ip(), to, send.flow, payload));
        let sges = self.sges.range(..count);
        let mut wc = self.completion(wr_id, IBV_WC_RECV, IBV_WC_SUCCESS);
        if sges.clone().map(|sge| sge.length as usize).sum::<usize>() < bytes.len() {
            // That is the sender's doing, so it doesn't cost the receiver its QP.
            wc.status = IBV_WC_LOC_LEN_ERR;
        } else if regions.scatter(self.pd, sges, bytes).is_err() {
            wc.status = IBV_WC_LOC_PROT_ERR;
        } else {
            wc.byte_len = bytes.len().try_into().unwrap_or(0);
            wc.src_qp = super::address::qp_number(from.port());
            wc.wc_flags = IBV_WC_GRH | send.imm.map_or(0, |_| IBV_WC_WITH_IMM);
            wc.__bindgen_anon_1.imm_data = send.imm.unwrap_or(0);
            // On RoCE this is the kind of network header, which UCX before 1.19 goes by.
            wc.sl = if to.is_ipv4() { 2 } else { 1 };
        }
        self.sges.drain(..count);
        self.note_error(&wc);
        cqs.complete(self.receive.cq, wc, 1, send.solicited);
        if wc.status == IBV_WC_LOC_PROT_ERR {
            self.fail_into(IBV_QPS_ERR);
            self.flush_receives(cqs);
        }
        Ok(wc.status)
    }

    pub fn finish_send(
        &mut self,
        cqs: &mut Cqs,
        wr_id: u64,
        signaled: bool,
        status: ibv_wc_status,
    ) {
        self.unsignaled += 1;
        if signaled || status != IBV_WC_SUCCESS {
            let wc = self.completion(wr_id, IBV_WC_SEND, status);
            self.note_error(&wc);
            cqs.complete(self.send.cq, wc, std::mem::take(&mut self.unsignaled), false);
        }
        if status != IBV_WC_SUCCESS && self.attributes.state == IBV_QPS_RTS {
            self.fail_into(IBV_QPS_SQE);
        }
    }

    pub fn flush_receives(&mut self, cqs: &mut Cqs) {
        self.sges.clear();
        while let Some((wr_id, _)) = self.receives.pop_front() {
            let wc = self.completion(wr_id, IBV_WC_RECV, IBV_WC_WR_FLUSH_ERR);
            self.note_error(&wc);
            cqs.complete(self.receive.cq, wc, 1, false);
        }
    }

    /// Forgets its requests, and removes their completions.
    pub fn reset(&mut self, cqs: &mut Cqs) {
        self.receives.clear();
        self.sges.clear();
        self.unsignaled = 0;
        for counts in [&self.record.sq, &self.record.rq] {
            counts.posted_before_reset.fetch_add(counts.posted.swap(0, Relaxed), Relaxed);
            [&counts.completed].into_iter().chain(&counts.posted_at).for_each(|it| set(it, 0u64));
        }
        for side in [&mut self.send, &mut self.receive] {
            if std::mem::take(&mut side.outstanding) != 0 {
                cqs.purge(side.cq, self.qp_num);
            }
        }
    }

    /// Counts a send as outstanding.
    pub fn add_send(&mut self, signaled: bool) {
        let counts = &self.record.sq;
        self.send.outstanding += 1;
        increment(&counts.posted);
        set(&counts.posted_at[usize::from(signaled)], counts.posted.load(Relaxed));
    }

    /// Frees the places of requests whose completion has been polled.
    pub fn retire(&mut self, wc: &ibv_wc, count: u32) {
        let (side, counts) = match wc.opcode {
            IBV_WC_RECV => (&mut self.receive, &self.record.rq),
            _ => (&mut self.send, &self.record.sq),
        };
        side.outstanding -= count;
        set(&counts.completed, counts.completed.load(Relaxed) + u64::from(count));
    }

    pub fn count_drops(&self, cause: Dropped, count: u32) {
        self.record.ud_drops[cause as usize].fetch_add(count.into(), Relaxed);
    }

    fn fail_into(&mut self, state: ibv_qp_state) {
        self.attributes.state = state;
        set(&self.record.state, state);
    }

    /// A flush does not replace its cause.
    fn note_error(&self, wc: &ibv_wc) {
        let is_first = || self.record.error_status.load(Relaxed) == 0;
        if wc.status != IBV_WC_SUCCESS && (wc.status != IBV_WC_WR_FLUSH_ERR || is_first()) {
            set(&self.record.error_wr_id, wc.wr_id);
            set(&self.record.error_opcode, wc.opcode);
            set(&self.record.error_status, wc.status);
        }
    }

    fn completion(&self, wr_id: u64, opcode: ibv_wc_opcode, status: ibv_wc_status) -> ibv_wc {
        ibv_wc { wr_id, opcode, status, qp_num: self.qp_num, ..ibv_wc::default() }
    }
}
