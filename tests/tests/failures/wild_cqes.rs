//! CQEs with any contents can't crash or hang the provider, or make it invent a success.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;
use qedr_sim_control::model;
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::under_valgrind;

const DEPTH: u64 = 8;

/// The requests that are outstanding, by QP and direction.
struct Outstanding {
    queues: HashMap<(u32, bool), VecDeque<u64>>,
    /// An SRQ's `wr_id`s travel in its CQEs, so only their number can be checked.
    shared: u64,
}

impl Outstanding {
    /// `wc` must be for the oldest signaled request of its queue, or an error for an earlier one.
    fn retire(&mut self, wc: &Wc, cqe: &Cqe) {
        assert!(!wc.is_ok() || cqe.status == 0 || cqe.kind == 0, "{wc:?} from {cqe:?}");
        // Older firmware gives an SRQ's error CQE the type of an RQ's.
        let has_no_rq = !self.queues.contains_key(&(wc.qp_num, false));
        if cqe.kind >= 2 || cqe.kind == 1 && cqe.status != 0 && has_no_rq {
            self.shared = self.shared.checked_sub(1).expect("an outstanding receive");
            return;
        }
        let queue = self.queues.get_mut(&(wc.qp_num, cqe.kind == 0)).expect("a living queue");
        loop {
            let oldest = queue.pop_front().unwrap_or_else(|| panic!("{wc:?} from {cqe:?}"));
            if oldest == wc.id {
                break;
            }
            assert!(cqe.kind == 0 && !is_signaled(oldest), "{oldest} was lost to {wc:?}");
        }
        // A send's id is also its index. Only the requests before a failed one have succeeded.
        let done = (cqe.first & 0xffff).saturating_sub((cqe.status != 0).into());
        assert!(cqe.kind != 0 || !wc.is_ok() || wc.id < done, "{wc:?} from {cqe:?}");
    }
}

fn is_signaled(id: u64) -> bool {
    id % 3 != 0
}

/// Mostly near one of `models`, since wholly random bytes never get past the first check.
fn wild_cqe(random: &mut Rng, models: &[Cqe]) -> Cqe {
    let mut cqe = *random.choice(models).unwrap();
    for _ in 0..random.u8(..3) {
        match random.u8(..11) {
            0 => cqe.kind = random.u8(..4),
            1 => cqe.first = random.u64(..=DEPTH + 1),
            2 => cqe.first = random.u64(..),
            3 => cqe.handle ^= 1 << random.u8(..64),
            4 => cqe.handle = *random.clone().choice(&[0, u64::MAX, random.u64(..)]).unwrap(),
            5 => cqe.index = random.u16(..10),
            6 => cqe.index = random.u16(..),
            7 => cqe.status = random.u8(..14),
            8 => cqe.status = random.u8(..),
            9 => cqe.flags = random.u8(..32),
            _ => (cqe.word, cqe.length) = (random.u32(..), random.u32(..)),
        }
    }
    cqe
}

/// Feeds one CQ, which has living and destroyed QPs. Returns how many completions came of it.
fn feed(node: &Node, peer: &Node, probe: &Probe, seed: u64) -> usize {
    let mut random = Rng::with_seed(seed);
    let mut outstanding = Outstanding { queues: HashMap::new(), shared: 0 };
    let mut models = Vec::new();
    let mut load = |side: &Side, outstanding: &mut Outstanding| {
        let number = side.qp.number();
        if side.qp.kind() != IBV_QPT_XRC_RECV {
            let send = |id| side.request(id, Op::Send, 0..8);
            let send = |id| if is_signaled(id) { send(id) } else { send(id).unsignaled() };
            side.post(&(0..DEPTH).map(send).collect::<Vec<_>>());
            outstanding.queues.insert((number, true), (0..DEPTH).collect());
            models.extend([2, 3, 5, 8].map(|count| probe.send_cqe(side, count)));
        }
        if side.srq.is_none() {
            (0..DEPTH).for_each(|id| side.receive(id, 0..8));
            outstanding.queues.insert((number, false), (0..DEPTH).collect());
        }
        models.extend([probe.receive_cqe(side, 0); 4]);
    };
    let mut pairs: Vec<_> = (0..4)
        .map(|n| if n % 2 == 0 { Pair::between(node, peer) } else { Pair::between(peer, node) })
        .map(Pair::connected)
        .collect();
    let ours = |pair: &'_ Pair| {
        if pair.a.port.ip == node.port.ip { pair.a.qp.number() } else { pair.b.qp.number() }
    };
    for pair in &pairs {
        load(if pair.a.port.ip == node.port.ip { &pair.a } else { &pair.b }, &mut outstanding);
    }
    if let Some(srq) = &node.srq {
        outstanding.shared = fill(|id| srq.post_recv(&[RecvWr::new(id, [node.buffer.sge(0..8)])]));
    }

    let mut completions = 0;
    for round in 0..60 {
        if round % 25 == 24 {
            // Its handle stays among the models.
            let gone = ours(&pairs.pop().unwrap());
            outstanding.queues.retain(|&(number, _), _| number != gone);
            assert_eq!(node.send_cq.drain(), []);
        }
        let cqe = wild_cqe(&mut random, &models);
        probe.forge(node, &node.send_cq, cqe);
        let step = random.usize(1..4);
        for wc in std::iter::repeat_with(|| node.send_cq.take(step))
            .take_while(|c| !c.is_empty())
            .flatten()
        {
            outstanding.retire(&wc, &cqe);
            completions += 1;
        }
    }
    // Destroying a QP has to get through such entries too.
    (0..20).for_each(|_| probe.forge(node, &node.send_cq, wild_cqe(&mut random, &models)));
    (0..20).for_each(|_| {
        let bytes = std::array::from_fn(|_| random.u8(..));
        probe.ask(model::Probe::WriteCqe(probe.cq_id(node, &node.send_cq), bytes));
    });
    drop(pairs);
    assert!(node.send_cq.drain().iter().all(|_| node.xrcd.is_some()));
    completions
}

/// Returns how many completions came of each setup's `seeds` times 100 CQEs.
fn feed_every_setup(seeds: u64) -> Vec<u64> {
    let probe = Probe::new();
    probe.ask(model::Probe::Pause);
    let feed_setup = |setup| {
        let feed = |seed| {
            let (node, peer) = Setup { one_cq: true, cap: cap(8, 1, 0), ..setup }.nodes();
            feed(&node, &peer, &probe, seed) as u64
        };
        (0..seeds).map(feed).sum()
    };
    Setup::all().into_iter().map(feed_setup).collect()
}

#[track_caller]
fn withstands(sim: &Sim, seeds: u64) {
    let completions = sim.output(|| feed_every_setup(seeds));
    println!("{completions:?} completions, each from {} CQEs", seeds * 100);
    assert!(completions.iter().all(|&count| count > seeds * 5), "too few CQEs were believable");
}

#[test]
fn no_cqe_completes_what_is_not_outstanding() {
    withstands(&Sim::new(), 40);
}

#[test]
fn no_cqe_leads_to_freed_memory() {
    withstands(&under_valgrind(Sim::new()), 2);
}
