//! Queues must know how full they are, and say so with a positive errno.

use libc::ENOMEM;
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::{errno, fault};

fn sixteen_deep(transport: Transport) -> Pair {
    Setup { cap: cap(16, 1, 0), transport, ..Setup::default() }.connect()
}

/// Posts ids from 0 up until one is refused. Returns how many went, and the errno.
fn until_refused(post: impl Fn(u64) -> std::result::Result<(), Refused>) -> (u64, i32) {
    (0..).map(|id| (id, errno(post(id)))).find(|&(_, errno)| errno != 0).unwrap()
}

fn overfill_receives(b: &Side) -> (u64, i32) {
    until_refused(|id| b.try_post_recv(&[RecvWr::new(id, [b.buffer.sge(0..8)])]))
}

#[test]
fn every_accepted_receive_returns() {
    let (ours, stock) = Sim::new().ours_and_stock(|| {
        let Pair { a, b, .. } = &sixteen_deep(Transport::Rc);
        let (accepted, errno) = overfill_receives(b);
        // Stock's ring accounting gives way after the first lap, so look no further.
        let lap = accepted.min(16);
        (0..lap).for_each(|id| assert!(a.execute(a.request(id, Op::Send, 0..8)).is_ok()));
        (accepted, errno, ids(&b.recv_cq.drain()) == Vec::from_iter(0..lap))
    });
    assert!(ours.0 >= 16 && (ours.1, ours.2) == (ENOMEM, true), "{ours:?}");
    assert_eq!(stock.value, Some((253, -ENOMEM, false)));
}

#[test]
fn a_full_send_queue_is_positive_enomem() {
    let stock = fault(Sim::new(), ENOMEM, || {
        let pair = sixteen_deep(Transport::Rc);
        until_refused(|id| pair.a.try_post(&[pair.write(id, 8)])).1
    });
    assert_eq!(stock.value, Some(-ENOMEM));
}

#[test]
fn a_full_srq_is_positive_enomem() {
    for transport in [Transport::Srq, Transport::Xrc] {
        let stock = fault(Sim::new(), ENOMEM, || overfill_receives(&sixteen_deep(transport).b).1);
        assert_eq!(stock.value, Some(-ENOMEM));
    }
}

#[test]
fn every_queue_refills_to_the_same_depth_and_returns_every_id() {
    everywhere(|setup| {
        for depth in [1, 16, 100] {
            let Pair { a, b, .. } = &Setup { cap: cap(depth, 1, 0), ..setup }.connect();
            let laps = [(); 3].map(|()| {
                let receives = fill(|id| b.try_post_recv(&[RecvWr::new(id, [b.buffer.sge(0..8)])]));
                let sends =
                    fill(|id| a.try_post(&[a.request(id, Op::Write(b.buffer.remote(0)), 0..8)]));
                a.send_cq.expect_ok(0..sends);
                (0..receives)
                    .for_each(|id| assert!(a.execute(a.request(id, Op::Send, 0..8)).is_ok()));
                b.recv_cq.expect_ok(0..receives);
                (sends, receives)
            });
            assert_eq!(laps, [laps[0]; 3]);
            assert!(laps[0].0.min(laps[0].1) >= depth.into());
        }
    });
}

#[test]
fn an_unsupported_opcode_does_not_end_the_use_of_dpm() {
    let stock = fault(Sim::new(), 5, || {
        let pair = Pair::new();
        assert!(pair.a.execute(pair.write(0, 8)).is_ok());
        pair.a.try_post(&[pair.a.request(1, Op::Other(IBV_WR_BIND_MW), 0..8)]).unwrap_err();
        let work =
            || (0..5).for_each(|id| assert!(pair.a.execute(pair.write(id, 8).inline()).is_ok()));
        Probe::new().count(work).enhanced_bursts
    });
    assert_eq!(stock.value, Some(0));
}

#[test]
fn no_refusal_ends_the_use_of_dpm() {
    everywhere(|setup| {
        let pair = setup.connect();
        let (a, word) = (&pair.a, pair.b.buffer.remote(0));
        let atomic = (!a.context.is_iwarp()).then(|| SendWr::new(1, Op::FetchAdd(word, 1), []));
        for bad in [
            SendWr::new(1, Op::Send, [a.buffer.sge(0..1); 5]),
            SendWr::new(1, Op::Send, [a.oversized(u32::MAX); 2]),
            pair.write(1, 257).inline(),
        ]
        .into_iter()
        .chain(atomic)
        {
            a.try_post(&[bad]).unwrap_err();
            assert_eq!(Probe::new().count(|| a.post(&[pair.write(2, 8)])).legacy_bursts, 1);
            a.send_cq.expect_ok([2]);
        }
    });
}
