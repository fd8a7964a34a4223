//! True, damaged and random CQEs, among posts, polls, resets and destroys on one shared CQ.

use super::Input;
use super::stage::Stage;
use crate::context::Protocol;
use crate::ffi::object::{self, body};
use crate::ffi::{cq::poll_cq, post};
use crate::hw::cqe::Cqe;
use rdma_core_sys::*;
use std::collections::VecDeque;
use std::ptr::null_mut;

const DEPTH: usize = 40;
const ROOM: u32 = 100;
const XRC_SRQ: u16 = 5;
/// The last QP receives through the plain SRQ.
const QPS: usize = 3;

/// A completion's `wr_id`, its QP, and whether it is a success.
type Seen = (u64, u32, bool);

/// Outstanding requests, each with whether it is signaled.
#[derive(Default)]
struct Queue {
    requests: VecDeque<(u64, bool)>,
    finished: u16,
}

impl Queue {
    fn pop(&mut self) -> (u64, bool) {
        self.finished = self.finished.wrapping_add(1);
        self.requests.pop_front().unwrap()
    }

    /// How many requests an index covers, if they are all outstanding.
    fn covered(&self, index: u16) -> Option<usize> {
        Some(index.wrapping_sub(self.finished).into())
            .filter(|n| (1..=self.requests.len()).contains(n))
    }
}

struct ModelQp {
    raw: *mut ibv_qp,
    number: u32,
    handle: u64,
    /// The send queue and the receive queue.
    queues: [Queue; 2],
}

struct World {
    stage: Stage,
    qps: Vec<ModelQp>,
    /// The plain SRQ and the XRC one, and how many receives each has outstanding.
    srqs: [(*mut ibv_srq, usize); 2],
    waiting: VecDeque<[u8; 32]>,
    written: u64,
    serial: u32,
}

pub fn completions(bytes: &[u8]) {
    let (mut input, stage) = (Input(bytes), Stage::new(Protocol::Roce, 0));
    let srqs = [None, Some(XRC_SRQ)].map(|xrc| (stage.srq(DEPTH as u32, xrc), 0));
    let mut world = World { stage, qps: vec![], srqs, waiting: [].into(), written: 0, serial: 0 };
    world.qps = (0..QPS).map(|index| world.new_qp(index)).collect();
    // How often the CQ is polled decides how full it gets.
    let poll_chances = 1 + input.below(200);
    while !input.0.is_empty() {
        let index = input.below(QPS);
        match input.below(32) {
            0..=14 => world.post(index, &mut input),
            15..=30 => world.write(index, &mut input),
            _ if input.one_in(2) => world.reset(index),
            _ => {
                world.forget(index);
                // SAFETY: the QP is not used again.
                unsafe { object::free(world.qps[index].raw) };
                world.qps[index] = world.new_qp(index);
            }
        }
        if input.one_in(poll_chances) {
            world.poll(input.below(20));
        }
    }
    world.poll(1000);
    // SAFETY: nothing is used again.
    unsafe {
        world.qps.iter().for_each(|qp| object::free(qp.raw));
        world.srqs.iter().for_each(|&(srq, _)| object::free(srq));
    }
}

fn field<const N: usize>(cqe: &[u8; 32], at: usize) -> [u8; N] {
    *cqe[at..].first_chunk().unwrap()
}

fn kind(cqe: &[u8; 32]) -> usize {
    usize::from(cqe[30] >> 1 & 3)
}

impl World {
    fn new_qp(&mut self, index: usize) -> ModelQp {
        let depth = DEPTH as u32;
        let cap = ibv_qp_cap { max_send_wr: depth, max_recv_wr: depth, ..Default::default() };
        self.serial += 1;
        let srq = (index == QPS - 1).then_some(self.srqs[0].0);
        let (raw, asked) = self.stage.qp(self.serial, cap, Some(srq));
        let handle = u64::from(asked.qp_handle_hi) << 32 | u64::from(asked.qp_handle_lo);
        ModelQp { raw, number: self.serial, handle, queues: Default::default() }
    }

    fn post(&mut self, index: usize, input: &mut Input) {
        self.serial += 1;
        let (wr_id, qp, target) = (self.serial.into(), &mut self.qps[index], input.below(4));
        let mut sge = ibv_sge { length: ROOM, ..Default::default() };
        let mut receive = ibv_recv_wr { wr_id, next: null_mut(), sg_list: &mut sge, num_sge: 1 };
        let signaled = target != 0 || input.one_in(2);
        let send_flags = if signaled { IBV_SEND_SIGNALED } else { 0 };
        let mut send = ibv_send_wr { wr_id, opcode: IBV_WR_SEND, send_flags, ..Default::default() };
        // SAFETY: the queues are alive, and the requests are whole.
        let code = unsafe {
            match target {
                0 => post::post_send(qp.raw, &mut send, &mut null_mut()),
                1 if index == QPS - 1 => return,
                1 => post::post_recv(qp.raw, &mut receive, &mut null_mut()),
                _ => post::post_srq_recv(self.srqs[target - 2].0, &mut receive, &mut null_mut()),
            }
        };
        let held =
            qp.queues.get(target).map_or_else(|| self.srqs[target - 2].1, |q| q.requests.len());
        assert_eq!(code, if held < DEPTH { 0 } else { libc::ENOMEM });
        match qp.queues.get_mut(target) {
            _ if code != 0 => {}
            Some(queue) => queue.requests.push_back((wr_id, signaled)),
            None => self.srqs[target - 2].1 += 1,
        }
    }

    fn write(&mut self, index: usize, input: &mut Input) {
        let (qp, kind) = (&self.qps[index], input.below(4));
        let ahead = |queue: &Queue, by: usize| queue.finished.wrapping_add(by as u16).to_le_bytes();
        let mut cqe = [0; 32];
        cqe[..2].copy_from_slice(&ahead(&qp.queues[0], input.below(12)));
        cqe[8..16].copy_from_slice(&qp.handle.to_le_bytes());
        cqe[20] = input.below(ROOM as usize + 8) as u8;
        let last =
            if kind == 3 { XRC_SRQ.to_le_bytes() } else { ahead(&qp.queues[1], input.below(6)) };
        cqe[28..30].copy_from_slice(&last);
        cqe[30] = (kind as u8) << 1 | if input.one_in(4) { input.bytes::<1>()[0] & !7 } else { 0 };
        cqe[31] = if input.one_in(4) { input.below(14) as u8 } else { 0 };
        match input.below(16) {
            0 => cqe = input.bytes(),
            1 | 2 => cqe[input.below(32)] = input.bytes::<1>()[0],
            _ => {}
        }

        // SAFETY: the CQ is alive.
        let cq = unsafe { body(self.stage.cq) };
        if self.waiting.len() < cq.capacity() as usize {
            let entries = cq.ring.extent().1 / 32;
            assert!(self.written - self.stage.given_back() < entries - 1, "the CQ would overflow");
            let words = [0, 8, 16, 24].map(|at| u64::from_le_bytes(field(&cqe, at)));
            cq.ring.at(self.written).overwrite(Cqe(words));
            self.written += 1;
            self.waiting.push_back(cqe);
        }
    }

    fn owner(&self, cqe: &[u8; 32]) -> Option<usize> {
        self.qps.iter().position(|qp| qp.handle == u64::from_le_bytes(field(cqe, 8)))
    }

    /// Drops a QP's CQEs, and those that are nobody's. Its SRQ gets their receives back.
    fn forget(&mut self, index: usize) {
        for cqe in std::mem::take(&mut self.waiting) {
            match (kind(&cqe), self.owner(&cqe)) {
                (3, _) if field(&cqe, 28) == XRC_SRQ.to_le_bytes() => self.waiting.push_back(cqe),
                (3, _) | (_, None) => {}
                (_, Some(owner)) if owner == index => _ = self.step(&cqe),
                _ => self.waiting.push_back(cqe),
            }
        }
    }

    fn reset(&mut self, index: usize) {
        self.forget(index);
        self.qps[index].queues = Default::default();
        // SAFETY: the QP is alive.
        let qp = unsafe { body(self.qps[index].raw) };
        for state in [IBV_QPS_RESET, IBV_QPS_RTS] {
            qp.modify(Some(state), || None, || Ok(())).unwrap();
        }
    }

    /// The next completion that a CQE gives, and whether that finishes it.
    fn step(&mut self, cqe: &[u8; 32]) -> Option<(Option<Seen>, bool)> {
        let (status, flags, length) = (cqe[31], cqe[30] & 0x38, u32::from_le_bytes(field(cqe, 20)));
        let arrived = |room| status == 0 && (flags == 0x30 || flags <= 0x10 && length <= room);
        let (kind, owner) = (kind(cqe), self.owner(cqe));
        let kind = if kind == 1 && status != 0 && owner == Some(QPS - 1) { 2 } else { kind };
        if kind >= 2 {
            let number = match kind {
                2 => self.qps[owner.filter(|&owner| owner == QPS - 1)?].number,
                _ => (field(cqe, 28) == XRC_SRQ.to_le_bytes())
                    .then(|| u32::from_le_bytes(field(cqe, 8)))?,
            };
            self.srqs[kind - 2].1 = self.srqs[kind - 2].1.checked_sub(1)?;
            return Some((
                Some((u64::from_le_bytes(field(cqe, 0)), number, arrived(u32::MAX))),
                true,
            ));
        }
        let qp = &mut self.qps[owner?];
        let queue = &mut qp.queues[kind];
        if kind == 1 {
            let flushed_to = (status == 7).then(|| u16::from_le_bytes(field(cqe, 28)));
            let covered = queue.covered(flushed_to.unwrap_or(queue.finished.wrapping_add(1)))?;
            return Some((Some((queue.pop().0, qp.number, arrived(ROOM))), covered == 1));
        }
        let covered = queue.covered(u16::from_le_bytes(field(cqe, 0)))?;
        let (wr_id, signaled) = queue.pop();
        let failed = status == 11 || status != 0 && covered == 1;
        Some(((signaled || failed).then_some((wr_id, qp.number, !failed)), covered == 1))
    }

    fn poll(&mut self, most: usize) {
        let mut expected = Vec::new();
        while let Some(cqe) = self.waiting.front().copied().filter(|_| expected.len() < most) {
            let (seen, finished) = self.step(&cqe).unwrap_or((None, true));
            expected.extend(seen);
            if finished {
                self.waiting.pop_front();
            }
        }
        let mut found = vec![ibv_wc::default(); most];
        // SAFETY: the CQ is alive, and there are that many slots.
        let count = unsafe { poll_cq(self.stage.cq, most.try_into().unwrap(), found.as_mut_ptr()) };
        let found = found[..count.try_into().unwrap()].iter();
        let found: Vec<_> =
            found.map(|wc| (wc.wr_id, wc.qp_num, wc.status == IBV_WC_SUCCESS)).collect();
        assert_eq!(found, expected);
    }
}
