//! SRQs and XRC.

use std::time::Duration;

use super::rig::*;
use super::wqe::*;
use crate::*;

struct Shared {
    id: SrqId,
    ring: Producer,
    pair: u64,
}

impl Shared {
    fn new(rig: &mut Rig, xrcd: Option<u16>) -> Self {
        let [ring, producers] = [PAGE; 2].map(|len| rig.memory.allocate(len));
        let (producer, pair) = (Producer::at(&ring), producers.address());
        let xrc = xrcd.map(|xrcd| (xrcd, rig.ends[B].cq));
        let id = rig
            .fabric
            .create_srq(1, SrqParams { pd: 0, ring, page_size: 4096, producers, xrc })
            .unwrap();
        Self { id, ring: producer, pair }
    }

    fn post(&mut self, rig: &mut Rig, wr_id: u64, buffer: Buffer) {
        let wqe = [&wr_id.to_le_bytes()[..], &1_u64.to_le_bytes(), &receive_sge(buffer)].concat();
        self.ring.push(&mut rig.memory, &wqe);
        rig.memory
            .put(self.pair, &[self.ring.elements, self.ring.wqes].map(u32::to_le_bytes).concat());
    }
}

fn on_srq() -> (Rig, Shared) {
    let mut rig = Rig::new(Protocol::Roce, true);
    let srq = Shared::new(&mut rig, None);
    rig.rebuild(B, |params| (params.rq, params.srq) = (None, Some(srq.id)));
    (rig.connected(), srq)
}

pub fn xrc() -> Rig {
    let mut rig = Rig::new(Protocol::Roce, true);
    rig.rebuild(A, |params| (params.kind, params.rq) = (QpKind::XrcSend, None));
    rig.rebuild(B, |params| (params.kind, params.sq, params.rq) = (QpKind::XrcRecv(5), None, None));
    rig.connected()
}

#[test]
fn an_srq_is_read_again_until_it_has_a_receive() {
    let (mut rig, mut srq) = on_srq();
    let target = rig.buffer(B, 0, 3);
    rig.post(&[Wqe::new(SEND).inline(b"abc")]);
    srq.post(&mut rig, 77, target);
    rig.settle();
    let cqe = rig.peek(B)[0];
    assert_eq!((cqe.flags(), cqe.word(0), rig.memory.get(target)), (4, 77, &b"abc"[..]));
    rig.move_to(B, QpState::Error);
    assert_eq!(rig.async_events(), []);
}

#[test]
fn the_limit_event_counts_receives_that_are_not_fetched_yet() {
    let (mut rig, mut srq) = on_srq();
    rig.fabric.set_srq_limit(srq.id, 2).unwrap();
    let mut events = Vec::new();
    for posts in [3, 1, 0, 0] {
        (0..posts).for_each(|_| srq.post(&mut rig, 0, (0, 0, 0)));
        rig.post(&[Wqe::new(SEND)]);
        events.push(rig.async_events());
    }
    assert_eq!(events, [vec![], vec![], vec![AsyncKind::SrqLimit], vec![]]);
}

#[test]
fn a_producer_pair_must_agree_with_the_ring() {
    let (mut rig, mut srq) = on_srq();
    srq.post(&mut rig, 0, (0, 0, 0));
    rig.memory.put(srq.pair, &[1]);
    rig.post(&[Wqe::new(SEND)]);
    assert_eq!(rig.broken_rules(), [Rule::ProducerIndex]);
}

#[test]
fn xrc_delivers_to_the_named_srq_of_its_own_domain() {
    let to = |id: u16| Wqe::new(SEND).set(8, &id.to_le_bytes());
    for (stray, event) in [(0, AsyncKind::XrcDomainError), (9, AsyncKind::InvalidXrcSrq)] {
        let mut rig = xrc();
        let [_, mut srq] = [6, 5].map(|xrcd| Shared::new(&mut rig, Some(xrcd)));
        srq.post(&mut rig, 8, (0, 0, 0));
        rig.post(&[to(srq.id.id), to(stray)]);
        rig.wait(Duration::ZERO);
        let cqe = rig.peek(B)[0];
        assert_eq!((cqe.flags(), cqe.word(8), cqe.outcome()), (6, 0x5566_7788, (1, 0)));
        assert_eq!((rig.poll(A), rig.async_events()), (vec![(1, 0), (2, 12)], vec![event]));
    }
}
