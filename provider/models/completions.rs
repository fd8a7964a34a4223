//! True, damaged and random CQEs, among posts, polls, resets and destroys on one shared CQ.

use super::Input;
use super::device::{FakeDevice, ToState, either_path, with_device};
use crate::context::Protocol;
use crate::hw::cqe::Cqe;
use crate::qp::Qp;
use crate::qp::connected::Receives;
use crate::queue::sq::Request;
use crate::srq::Srq;
use rdma_core_sys::*;
use std::collections::VecDeque;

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

struct ModelQp<'a> {
    real: Qp<'a>,
    number: u32,
    handle: u64,
    /// The send queue and the receive queue.
    queues: [Queue; 2],
}

struct World<'a> {
    device: FakeDevice<'a>,
    qps: Vec<ModelQp<'a>>,
    /// The plain SRQ and the XRC one, and how many receives each has outstanding.
    srqs: [(&'a Srq<'a>, usize); 2],
    waiting: VecDeque<[u8; 32]>,
    written: u64,
    serial: u32,
}

pub fn completions(bytes: &[u8]) {
    with_device(Protocol::Roce, 0, |device| {
        let srqs = [None, Some(XRC_SRQ)].map(|xrc| device.srq(DEPTH as u32, xrc));
        play(device, srqs.each_ref().map(|srq| (srq, 0)), Input(bytes));
    });
}

fn play<'a>(device: FakeDevice<'a>, srqs: [(&'a Srq<'a>, usize); 2], mut input: Input) {
    let mut world = World { device, qps: vec![], srqs, waiting: [].into(), written: 0, serial: 0 };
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
                world.qps.remove(index);
                let qp = world.new_qp(index);
                world.qps.insert(index, qp);
            }
        }
        if input.one_in(poll_chances) {
            world.poll(input.below(20));
        }
    }
    world.poll(1000);
}

fn field<const N: usize>(cqe: &[u8; 32], at: usize) -> [u8; N] {
    *cqe[at..].first_chunk().unwrap()
}

fn kind(cqe: &[u8; 32]) -> usize {
    usize::from(cqe[30] >> 1 & 3)
}

impl<'a> World<'a> {
    fn new_qp(&mut self, index: usize) -> ModelQp<'a> {
        let depth = DEPTH as u32;
        let cap = ibv_qp_cap { max_send_wr: depth, max_recv_wr: depth, ..Default::default() };
        self.serial += 1;
        let (cq, srq) = (self.device.cq, self.srqs[0].0);
        let receives = if index == QPS - 1 { Receives::Srq(cq, srq) } else { Receives::Rq(cq) };
        let (real, handle) = self.device.qp(self.serial, cap, receives);
        ModelQp { real, number: self.serial, handle, queues: Default::default() }
    }

    fn post(&mut self, index: usize, input: &mut Input) {
        self.serial += 1;
        let (wr_id, qp, target) = (self.serial.into(), &mut self.qps[index], input.below(4));
        let sges = [ibv_sge { length: ROOM, ..Default::default() }];
        let signaled = target != 0 || input.one_in(2);
        let flags = if signaled { IBV_SEND_SIGNALED } else { 0 };
        let result = match (target, qp.real.rq()) {
            (0, _) => {
                let sq = &mut qp.real.sq().unwrap().lock().unwrap().queue;
                let request = Request { wr_id, flags, ..Request::default() };
                either_path(|path| sq.add(path, &request, &[])).map(|_| sq.submit())
            }
            (1, None) => return,
            (1, Some(rq)) => {
                let mut rq = rq.lock().unwrap();
                either_path(|path| rq.add(path, wr_id, &sges)).map(|()| rq.submit())
            }
            _ => {
                let mut srq = self.srqs[target - 2].0.queue.lock().unwrap();
                either_path(|path| srq.add(path, wr_id, &sges)).map(|()| srq.submit())
            }
        };
        let code = result.map_or_else(|error| error.code(), |()| 0);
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

        let cq = self.device.cq;
        if self.waiting.len() < cq.capacity() as usize {
            let entries = cq.cursor.ring.extent().1 / 32;
            assert!(self.written - self.device.given_back() < entries - 1, "the CQ would overflow");
            let entry: Cqe = zerocopy::transmute!(cqe);
            cq.cursor.ring.at(self.written).write(entry);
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
        for state in [IBV_QPS_RESET, IBV_QPS_RTS] {
            self.qps[index].real.modify(&ToState(state)).unwrap();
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
        let found = self.device.poll(most).into_iter();
        let found: Vec<_> =
            found.map(|wc| (wc.wr_id, wc.qp_num, wc.status == IBV_WC_SUCCESS)).collect();
        assert_eq!(found, expected);
    }
}
