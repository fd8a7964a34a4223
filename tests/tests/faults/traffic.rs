//! Several streams that share CQs, and an SRQ if there is one. A stream that fails is replaced.

use std::collections::VecDeque;

use fastrand::Rng;
use qedr_tests::{Node, Pair, Setup, cap, wait_for};
use qedr_verbs::{sys::*, *};

use crate::stream::{AREA, DEPTH, SLOT, Stream, check_slot};

const STREAMS: usize = 3;
/// The receives that can be outstanding in all, each with a slot after the streams' areas.
const RECEIVES: usize = STREAMS * DEPTH;

pub struct Traffic {
    random: Rng,
    may_fail: bool,
    streams: Vec<Stream>,
    nodes: (Node, Node),
    /// For each receive queue, or for the one SRQ, the slots of its receives in order.
    receives: Vec<VecDeque<usize>>,
    free_slots: Vec<usize>,
}

impl Traffic {
    pub fn new(setup: Setup, seed: u64, may_fail: bool) -> Self {
        let setup = Setup {
            cap: ibv_qp_cap { max_recv_wr: RECEIVES as u32, ..cap(DEPTH as u32, 2, 128) },
            cq_entries: RECEIVES as u32,
            buffer: STREAMS * AREA + RECEIVES * SLOT,
            link: Link { timeout: 1, retry: 1, ..Link::default() },
            ..setup
        };
        let nodes = setup.nodes();
        let queues = if nodes.1.srq.is_some() { 1 } else { STREAMS };
        Self {
            random: Rng::with_seed(seed),
            may_fail,
            streams: (0..STREAMS).map(|index| stream(&nodes, index)).collect(),
            nodes,
            receives: vec![VecDeque::new(); queues],
            free_slots: (0..RECEIVES).map(|slot| STREAMS * AREA + slot * SLOT).collect(),
        }
    }

    /// Posts at least `requests`, and waits until all are accounted for.
    pub fn run(&mut self, requests: u64) {
        let mut posted = 0;
        while posted < requests {
            let index = self.random.usize(..STREAMS);
            // Single requests to an idle queue are the ones that burst.
            let count = if self.random.bool() { 1 } else { self.random.usize(1..=DEPTH) };
            wait_for("room for more requests", || {
                let stream = &self.streams[index];
                let ready = stream.room() >= count && stream.messages.len() + count <= DEPTH;
                if ready {
                    return Some(());
                }
                self.poll();
                None
            });
            self.post(index, count);
            posted += count as u64;
            if self.random.bool() {
                self.poll();
            }
        }
        wait_for("the last completions", || {
            self.poll();
            // A failed stream is replaced only once its receives have been flushed too.
            self.streams.iter().all(|stream| stream.is_settled() && !stream.failed).then_some(())
        });
        assert_eq!((self.nodes.0.send_cq.drain(), self.nodes.1.recv_cq.drain()), (vec![], vec![]));
    }

    fn post(&mut self, index: usize, count: usize) {
        // RoCE retries a message that comes before its receive. iWARP does not.
        let late = !self.nodes.0.context.is_iwarp() && self.random.u8(..8) == 0;
        self.provide_receives(index, if late { 0 } else { count });
        self.streams[index].post(&mut self.random, count);
        self.provide_receives(index, 0);
    }

    fn queue_of(&self, index: usize) -> usize {
        index % self.receives.len()
    }

    /// Posts enough receives for the messages under way to a stream's queue, and `extra` more.
    fn provide_receives(&mut self, index: usize, extra: usize) {
        let queue = self.queue_of(index);
        let sharers = (0..STREAMS).filter(|&other| self.queue_of(other) == queue);
        let wanted = sharers.map(|other| self.streams[other].messages.len()).sum::<usize>() + extra;
        let side = &self.streams[index].pair.b;
        let mut list = Vec::new();
        while self.receives[queue].len() < wanted {
            let slot = self.free_slots.pop().expect("a slot for each message");
            let cut = slot + self.random.usize(1..SLOT);
            side.buffer.write(slot, &[0; SLOT]);
            list.push(RecvWr::new(
                slot as u64,
                [slot..cut, cut..slot + SLOT].map(|part| side.buffer.sge(part)),
            ));
            self.receives[queue].push_back(slot);
        }
        if !list.is_empty() {
            side.try_post_recv(&list).unwrap();
        }
    }

    fn poll(&mut self) {
        for wc in self.nodes.0.send_cq.take(self.random.usize(1..=DEPTH)) {
            assert!(wc.is_ok() || self.may_fail, "{wc:?}");
            let index = self.find(wc.qp_num, |pair| &pair.a.qp);
            self.streams[index].complete(&wc);
        }
        for wc in self.nodes.1.recv_cq.take(self.random.usize(1..=DEPTH)) {
            self.complete_receive(&wc);
        }
        for index in 0..STREAMS {
            // A QP's own receives must all be flushed. An SRQ's stay for the other QPs.
            let flushed = self.nodes.1.srq.is_some() || self.receives[index].is_empty();
            if self.streams[index].failed && self.streams[index].is_settled() && flushed {
                self.streams[index] = stream(&self.nodes, index);
            }
        }
    }

    fn find(&self, number: u32, qp: fn(&Pair) -> &Qp) -> usize {
        let index = self.streams.iter().position(|stream| qp(&stream.pair).number() == number);
        index.unwrap_or_else(|| panic!("a completion for QP {number:#x}, which is gone"))
    }

    fn complete_receive(&mut self, wc: &Wc) {
        let index = self.find(wc.qp_num, |pair| &pair.b.qp);
        let queue = self.queue_of(index);
        let slot =
            self.receives[queue].pop_front().unwrap_or_else(|| panic!("{wc:?} completes nothing"));
        assert_eq!(wc.id, slot as u64, "{wc:?} is out of order");
        self.free_slots.push(slot);
        if !wc.is_ok() {
            assert!(self.may_fail && wc.status == IBV_WC_WR_FLUSH_ERR, "{wc:?}");
            return check_slot(&self.nodes.1.buffer, slot, &[]);
        }
        let message = self.streams[index].messages.pop_front().expect("a message for each receive");
        assert_eq!((wc.byte_len as usize, wc.imm), (message.length, message.imm));
        check_slot(&self.nodes.1.buffer, slot, &message.bytes);
    }
}

fn stream((a, b): &(Node, Node), index: usize) -> Stream {
    Stream::new(Pair::between(a, b).connected(), index * AREA)
}
