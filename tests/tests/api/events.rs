//! Completion events and asynchronous events.

use std::time::Duration;

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

#[track_caller]
fn expect_event(side: &Side, cq: &Cq) {
    assert_eq!(side.channel.event(PATIENCE).unwrap(), Some(cq.raw()));
}

/// Without delay faults the adapter has done its work when a doorbell's store returns.
#[track_caller]
fn expect_no_event(side: &Side) {
    assert_eq!(side.channel.event(Duration::ZERO).unwrap(), None);
}

#[test]
fn each_arming_gives_one_event() {
    everywhere(|setup| {
        let pair = setup.connect();
        let a = &pair.a;
        assert!(a.execute(pair.write(0, 8)).is_ok());
        expect_no_event(a);
        // More rounds than the ring has entries.
        for id in (0..600).step_by(2) {
            a.send_cq.arm(false).unwrap();
            expect_no_event(a);
            a.post(&[pair.write(id, 8)]);
            expect_event(a, &a.send_cq);
            a.send_cq.expect_ok([id]);
            assert!(a.execute(pair.write(id + 1, 8)).is_ok());
            expect_no_event(a);
        }
    });
}

#[test]
fn arming_with_a_completion_unpolled_loses_no_wakeup() {
    everywhere(|setup| {
        let pair = setup.connect();
        pair.a.post(&[pair.write(1, 8)]);
        pair.a.post(&[pair.write(2, 8)]);
        pair.a.send_cq.expect_ok([1]);
        pair.a.send_cq.arm(false).unwrap();
        pair.a.post(&[pair.write(3, 8)]);
        expect_event(&pair.a, &pair.a.send_cq);
        pair.a.send_cq.expect_ok([2, 3]);
    });
}

#[test]
fn a_solicited_arming_outlasts_any_number_of_other_completions() {
    everywhere(|setup| {
        let pair = setup.connect();
        let Pair { a, b, .. } = &pair;
        for inline in [0, IBV_SEND_INLINE] {
            b.recv_cq.arm(true).unwrap();
            // Enough for the consumer index to be announced several times meanwhile.
            (0..600).for_each(|id| pair.check_traffic(id));
            expect_no_event(b);
            b.receive(1, 0..8);
            assert!(
                a.execute(a.request(1, Op::Send, 0..8).with(IBV_SEND_SOLICITED | inline)).is_ok()
            );
            expect_event(b, &b.recv_cq);
            b.recv_cq.expect_ok([1]);
        }
    });
}

#[test]
fn an_event_disarms_for_good() {
    everywhere(|setup| {
        let pair = setup.connect();
        pair.a.send_cq.arm(false).unwrap();
        pair.check_traffic(0);
        expect_event(&pair.a, &pair.a.send_cq);
        (0..600).for_each(|id| pair.check_traffic(id));
        expect_no_event(&pair.a);
    });
}

#[test]
fn an_error_counts_as_solicited() {
    Sim::new().run(|| {
        let b = &Pair::new().b;
        b.receive(1, 0..8);
        b.recv_cq.arm(true).unwrap();
        b.qp.set_state(IBV_QPS_ERR).unwrap();
        expect_event(b, &b.recv_cq);
        b.recv_cq.expect(IBV_WC_WR_FLUSH_ERR, [1]);
    });
}

#[test]
fn the_target_of_a_forbidden_write_hears_of_it() {
    Sim::new().each_setup(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        let outside = Op::Write(b.buffer.remote(b.buffer.size()));
        assert_eq!(a.execute(a.request(1, outside, 0..8)).status, IBV_WC_REM_ACCESS_ERR);
        let element = b.qp.raw().addr();
        assert_eq!(b.async_event(), AsyncEvent { kind: IBV_EVENT_QP_ACCESS_ERR, element });
    });
}

#[test]
fn a_drained_send_queue_is_announced() {
    Sim::new().run(|| {
        let a = &Pair::new().a;
        let attr =
            ibv_qp_attr { qp_state: IBV_QPS_SQD, en_sqd_async_notify: 1, ..Default::default() };
        a.qp.modify(attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY).unwrap();
        let element = a.qp.raw().addr();
        assert_eq!(a.async_event(), AsyncEvent { kind: IBV_EVENT_SQ_DRAINED, element });
    });
}
