//! Completions must not outlive their queue.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::fault;

#[test]
fn a_destroyed_qp_leaves_no_completion() {
    // glibc then fills freed memory, so that reading it always shows.
    let sim = Sim::new().env("MALLOC_PERTURB_", "165");
    let stock = fault(sim, vec![], || {
        let pair = Pair::new();
        (1..=3).for_each(|id| pair.a.post(&[pair.write(id, 8)]));
        pair.a.qp.destroy().unwrap();
        let mut slot = [ibv_wc::default()];
        pair.a.node.send_cq.poll_into(&mut slot).unwrap().iter().map(|wc| wc.wr_id).collect()
    });
    assert!(
        stock.value.as_ref().is_some_and(|ids| !(1..=3).contains(&ids[0])),
        "no garbage wr_id: {stock}"
    );
}

#[test]
fn a_reset_qp_leaves_no_completion() {
    let stock = fault(Sim::new(), vec![], || {
        let pair = Pair::new();
        pair.a.post(&[pair.write(1, 8)]);
        pair.a.qp.set_state(IBV_QPS_ERR).unwrap();
        pair.a.qp.set_state(IBV_QPS_RESET).unwrap();
        ids(&pair.a.send_cq.take(1))
    });
    assert_eq!(stock.value, Some(vec![1]));
}

/// The ways for a pair's QPs to end. On iWARP a QP can't be used again after a reset.
fn endings(setup: &Setup) -> Vec<fn(Pair) -> Pair> {
    let replace: fn(Pair) -> Pair = |pair| {
        let (a, b) = (pair.a.node.clone(), pair.b.node.clone());
        drop(pair);
        Pair::between(&a, &b).connected()
    };
    let iwarp = Node::open(0, setup).context.is_iwarp();
    [replace].into_iter().chain((!iwarp).then_some(Pair::reconnected as _)).collect()
}

fn message(pair: &Pair, id: u64) {
    pair.b.receive(id, 0..8);
    pair.a.post(&[pair.a.request(id, Op::Send, 0..8)]);
}

#[test]
fn the_other_qps_completions_stay_in_order_wherever_the_ring_wraps() {
    everywhere(|setup| {
        for end in endings(&setup) {
            let kept = Setup { cq_entries: 60, ..setup }.connect();
            let mut ending = kept.sibling();
            for round in 0..20 {
                let ids = round * 100..round * 100 + 23;
                ids.clone().for_each(|id| message(if id % 3 == 0 { &kept } else { &ending }, id));
                ending = end(ending);
                message(&ending, 5000);
                let expected = || ids.clone().filter(|id| id % 3 == 0).chain([5000]);
                kept.a.send_cq.expect_ok(expected());
                // An XRC receive belongs to its SRQ, and outlasts the QP that brought it.
                match setup.transport {
                    Transport::Xrc => kept.b.recv_cq.expect_ok(ids.clone().chain([5000])),
                    _ => kept.b.recv_cq.expect_ok(expected()),
                };
                assert_eq!((kept.a.send_cq.drain(), kept.b.recv_cq.drain()), (vec![], vec![]));
            }
        }
    });
}

#[test]
fn removed_completions_give_back_their_room_in_the_cq_and_the_srq() {
    everywhere(|setup| {
        for end in endings(&setup).into_iter().filter(|_| setup.transport != Transport::Xrc) {
            let mut pair = Setup { cq_entries: 64, ..setup }.connect();
            // Nothing is polled, and this is several times what the CQs and the SRQ hold.
            for _ in 0..8 {
                (0..64).for_each(|id| message(&pair, id));
                pair = end(pair);
            }
            pair.check_traffic(100);
            assert_eq!(Probe::new().counters().cq_overflows, 0);
        }
    });
}

#[test]
fn room_comes_back_from_behind_a_completion_that_stays() {
    Sim::new().each_setup(|setup| {
        let kept = Setup { cq_entries: 65, ..setup }.connect();
        kept.a.post(&[kept.write(1000, 8)]);
        for _ in 0..8 {
            let ending = kept.sibling();
            (0..64).for_each(|id| ending.a.post(&[ending.write(id, 8)]));
        }
        assert_eq!(ids(&kept.a.send_cq.drain()), [1000]);
        kept.check_traffic(1);
    });
}

#[test]
fn a_half_polled_flush_goes_too() {
    everywhere(|setup| {
        for end in endings(&setup) {
            let pair = Setup { one_cq: true, ..setup }.connect();
            let a = &pair.a;
            Probe::new().paused(|| {
                a.post(&(0..10).map(|id| pair.write(id, 8)).collect::<Vec<_>>());
                if setup.transport == Transport::Rc {
                    (0..10).for_each(|id| a.receive(id, 0..8));
                }
                a.qp.set_state(IBV_QPS_ERR).unwrap();
            });
            a.send_cq.expect(IBV_WC_WR_FLUSH_ERR, 0..3);
            let pair = end(pair);
            assert_eq!(pair.a.send_cq.drain(), []);
            pair.try_each_operation();
        }
    });
}

#[test]
fn a_new_xrc_srq_does_not_inherit_the_completions_of_one_with_its_number() {
    let stock = fault(Sim::new(), vec![], || {
        let mut pair = Setup { transport: Transport::Xrc, ..Setup::default() }.connect();
        message(&pair, 1);
        let b = &mut pair.b.node;
        b.srq.take().unwrap().destroy().unwrap();
        let _successor = b.setup.create_srq(&b.pd, b.xrcd.as_ref(), &b.recv_cq).unwrap();
        ids(&b.recv_cq.drain())
    });
    assert_eq!(stock.value, Some(vec![1]));
}
