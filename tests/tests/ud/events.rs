//! Completion events, which come through the kernel's channel from a hidden QP.

use std::time::Duration;

use qedr_sim_control::Control;
use qedr_tests::{Node, PATIENCE, Pair, Setup, cap};
use qedr_verbs::{sys::*, *};

use crate::rig::*;

#[track_caller]
fn expect_event(node: &Node, cq: &Cq) {
    assert_eq!(node.channel.event(PATIENCE).unwrap(), Some(cq.raw()));
}

/// The simulator raises an event before the doorbell that causes it returns.
#[track_caller]
fn expect_none(pair: &UdPair) {
    settle(pair);
    for end in [&pair.a, &pair.b] {
        assert_eq!(end.channel.event(Duration::ZERO).unwrap(), None);
    }
}

#[test]
fn an_armed_cq_gives_one_event_to_a_program_that_does_not_poll() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        let UdPair { a, b, .. } = &pair;
        // More rounds than the hidden QP's ring or the CQ has entries.
        for round in 0..600 {
            (0..2).for_each(|id| b.receive(id, 0..100));
            a.send_cq.arm(false).unwrap();
            b.recv_cq.arm(false).unwrap();
            a.post(&[pair.send(0, 1), pair.send(1, 1)]);
            expect_event(a, &a.send_cq);
            expect_event(b, &b.recv_cq);
            a.send_cq.expect_ok(0..2);
            b.recv_cq.expect_ok(0..2);
            if round % 100 == 0 {
                expect_none(&pair);
                assert_eq!((a.send_cq.drain(), b.recv_cq.drain()), (vec![], vec![]));
            }
        }
    });
}

#[test]
fn events_keep_coming_while_nothing_is_polled() {
    sim().run(|| {
        let pair = UdPair::with(Setup { cap: cap(500, 1, 0), cq_entries: 500, ..Setup::default() });
        for id in 0..500 {
            pair.a.send_cq.arm(false).unwrap();
            pair.a.post(&[pair.send(id, 1)]);
            expect_event(&pair.a, &pair.a.send_cq);
        }
        pair.a.send_cq.expect_ok(0..500);
    });
}

#[test]
fn a_cq_armed_for_solicited_events_waits_for_one_or_for_an_error() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        pair.b.recv_cq.arm(true).unwrap();
        pair.carry(pair.send(1, 1));
        expect_none(&pair);
        pair.carry(pair.send(2, 1).with(IBV_SEND_SOLICITED));
        expect_event(&pair.b, &pair.b.recv_cq);

        pair.b.recv_cq.arm(true).unwrap();
        pair.b.receive(3, 0..100);
        pair.b.qp.set_state(IBV_QPS_ERR).unwrap();
        expect_event(&pair.b, &pair.b.recv_cq);
    });
}

#[test]
fn a_cq_may_be_armed_before_it_has_a_ud_qp_and_serves_rc_too() {
    sim().run(|| {
        let rc =
            Pair::between(&Node::open(0, &Setup::default()), &Node::open(1, &Setup::default()))
                .connected();
        rc.b.recv_cq.arm(false).unwrap();
        let pair = UdPair::between(UdQp::on(&rc.a).started(), UdQp::on(&rc.b).started());
        expect_none(&pair);
        for id in 1..4 {
            pair.check_traffic(id);
            expect_event(&rc.b, &rc.b.recv_cq);
            rc.b.recv_cq.arm(false).unwrap();
            rc.check_traffic(id);
            expect_event(&rc.b, &rc.b.recv_cq);
            rc.b.recv_cq.arm(false).unwrap();
        }
    });
}

/// After a spell of polling, the socket is the pollers' to read.
#[test]
fn a_program_that_stops_polling_still_gets_its_messages() {
    sim().run(|| {
        let pair = UdPair::new();
        for round in 0..40 {
            for id in 0..50 {
                pair.b.receive(id, 0..100);
                pair.a.post(&[pair.send(id, 1)]);
                while pair.b.recv_cq.take(1).is_empty() {}
                pair.a.send_cq.expect_ok([id]);
            }
            let sleeps = round % 2 == 0;
            pair.b.receive(1, 0..100);
            pair.a.buffer.write(0, &[round + 1]);
            if sleeps {
                pair.b.recv_cq.arm(false).unwrap();
            }
            pair.a.post(&[pair.send(1, 1)]);
            if sleeps {
                expect_event(&pair.b, &pair.b.recv_cq);
            }
            qedr_tests::wait_for("the data", || {
                (pair.b.buffer.read(40..41) == [round + 1]).then_some(())
            });
            pair.a.send_cq.expect_ok([1]);
            pair.b.recv_cq.expect_ok([1]);
        }
    });
}

#[test]
fn the_hidden_qp_is_one_for_each_cq_with_a_channel_and_goes_with_it() {
    sim().run(|| {
        let live = || Control::connect().unwrap().live().unwrap();
        let context = Context::open("qedr0").unwrap();
        let (pd, channel) = (context.alloc_pd().unwrap(), context.create_channel().unwrap());
        let before = live();
        for (channel, hidden) in [(None, 0), (Some(&channel), 1)] {
            let cq = context.create_cq(8, channel).unwrap();
            let qps = [(); 3].map(|()| QpSpec::ud(&pd, &cq, cap(1, 1, 0)).create().unwrap().0);
            assert_eq!(live().qps, 0);
            qps.iter().for_each(|qp| qp.start_ud(QKEY).unwrap());
            assert_eq!(live().qps, hidden);
            drop(qps);
            cq.destroy().unwrap();
            assert_eq!(live(), before);
        }
    });
}
