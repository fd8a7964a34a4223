//! Shared receive queues.

use std::time::Duration;

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

fn with_srqs(body: impl Fn(Setup)) {
    // Unpatched, an XRC receive names no QP, and iWARP's SRQ events are lost.
    for sim in Sim::protocols() {
        sim.patched().each_setup(|setup| {
            if setup.transport != Transport::Rc {
                body(setup);
            }
        });
    }
}

#[test]
fn several_qps_draw_on_one_queue_in_order() {
    with_srqs(|setup| {
        let first = setup.connect();
        let (second, third) = (first.sibling(), first.sibling());
        let slot = |n: usize| n * 100..n * 100 + 100;
        let id = |n: usize| u64::MAX - n as u64;
        (0..30).for_each(|n| first.b.receive(id(n), slot(n)));
        for (n, Pair { a, b, .. }) in (0..30).zip([&first, &third, &second].into_iter().cycle()) {
            a.buffer.write(0, &pattern(id(n), 100));
            assert!(a.execute(a.request(0, Op::Send, 0..100)).is_ok());
            assert_eq!(b.recv_cq.expect_ok([id(n)])[0].qp_num, b.qp.number());
            assert_eq!(b.buffer.read(slot(n)), pattern(id(n), 100));
        }
    });
}

#[test]
fn the_limit_event_comes_once_for_each_arming() {
    with_srqs(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        let srq = b.srq.as_ref().unwrap();
        let consume = |count| {
            (0..count).for_each(|_| assert!(a.execute(a.request(0, Op::Send, 0..8)).is_ok()))
        };
        (0..20).for_each(|id| b.receive(id, 0..8));
        for limit in [15, 5] {
            srq.set_limit(limit).unwrap();
            assert_eq!(srq.query().unwrap().srq_limit, limit);
            consume(4);
            assert_eq!(b.context.async_event(Duration::ZERO).unwrap(), None);
            consume(2);
            let element = srq.raw().addr();
            assert_eq!(b.async_event(), AsyncEvent { kind: IBV_EVENT_SRQ_LIMIT_REACHED, element });
            consume(if limit == 15 { 4 } else { 1 });
            assert_eq!(b.context.async_event(Duration::ZERO).unwrap(), None);
        }
    });
}

#[test]
fn a_qp_in_error_leaves_the_queues_requests_to_the_others() {
    with_srqs(|setup| {
        let kept = setup.connect();
        let failed = kept.sibling();
        kept.b.receive(1, 0..8);
        failed.b.qp.set_state(IBV_QPS_ERR).unwrap();
        assert_eq!(kept.b.recv_cq.drain(), []);
        assert!(kept.a.execute(kept.a.request(2, Op::Send, 0..8)).is_ok());
        kept.b.recv_cq.expect_ok([1]);
    });
}

#[test]
fn resizing_and_an_unreachable_limit_are_refused() {
    with_srqs(|setup| {
        let srq = Node::open(0, &setup).srq.unwrap();
        let before = srq.query().unwrap();
        let larger = ibv_srq_attr { max_wr: before.max_wr + 1, ..before };
        assert_eq!(srq.modify(larger, IBV_SRQ_MAX_WR).unwrap_err().errno, libc::EINVAL);
        assert_eq!(srq.set_limit(before.max_wr + 1).unwrap_err().errno, libc::EINVAL);
        assert_eq!(srq.query().unwrap().max_wr, before.max_wr);
    });
}
