//! What `ibv_wr_*` promises beyond `ibv_post_send`.

use libc::{EINVAL, ENOMEM, EOPNOTSUPP};
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

fn with_batches(body: impl Fn(&Pair)) {
    everywhere(|setup| {
        if setup.interface == Interface::Extended {
            body(&setup.connect());
        }
    });
}

/// Opens a batch that holds `count` writes.
fn batch_of(pair: &Pair, count: u64) -> Batch<'_> {
    let mut batch = pair.a.qp.batch();
    for id in 0..count {
        let request = SendWr { srqn: pair.a.peer_srqn, ..pair.write(id, 100) };
        batch.push(&if id % 2 == 0 { request.inline() } else { request });
    }
    batch
}

/// `attempt` reaches neither the adapter nor the peer, and leaves the queue idle and empty.
#[track_caller]
fn leaves_no_trace(pair: &Pair, attempt: impl FnOnce()) {
    let (a, probe) = (&pair.a, Probe::new());
    a.buffer.write(0, &pattern(1, 100));
    pair.b.buffer.write(0, &[0; 100]);
    assert_eq!(probe.count(attempt), Counts::default());
    probe.losing_doorbells(|| ());
    assert_eq!((a.send_cq.drain(), pair.b.buffer.read(0..100)), (vec![], vec![0; 100]));

    assert_eq!(probe.count(|| a.post(&[pair.write(77, 8)])).legacy_bursts, 1);
    a.send_cq.expect_ok([77]);
    let depth = a.cap.max_send_wr.into();
    batch_of(pair, depth).complete().unwrap();
    a.send_cq.expect_ok(0..depth);
}

#[test]
fn nothing_is_sent_until_the_batch_is_complete() {
    with_batches(|pair| {
        pair.a.buffer.write(0, &pattern(1, 100));
        let mut batch = None;
        assert_eq!(Probe::new().count(|| batch = Some(batch_of(pair, 3))), Counts::default());
        batch.unwrap().complete().unwrap();
        pair.a.send_cq.expect_ok(0..3);
        assert_eq!(pair.b.buffer.read(0..100), pattern(1, 100));
    });
}

#[test]
fn an_aborted_batch_leaves_no_trace() {
    with_batches(|pair| {
        for count in [0, 1, 2, 64, 500] {
            leaves_no_trace(pair, || batch_of(pair, count).abort());
        }
        leaves_no_trace(pair, || batch_of(pair, 1).begin(1, 0, Op::Send));
    });
}

#[test]
fn a_batch_that_does_not_fit_fails_whole() {
    with_batches(|pair| {
        leaves_no_trace(pair, || {
            assert_eq!(batch_of(pair, 500).complete().unwrap_err().errno, ENOMEM)
        });
    });
}

#[test]
fn a_bad_request_fails_the_whole_batch() {
    with_batches(|pair| {
        let bad = SendWr::new(9, Op::Send, [pair.a.buffer.sge(0..1); 5]);
        leaves_no_trace(pair, || {
            let result = pair.a.try_post(&[pair.write(1, 8), bad, pair.write(2, 8)]);
            assert_eq!(result.unwrap_err().errno, EINVAL);
        });
    });
}

#[test]
fn a_failed_batch_spares_the_requests_in_flight() {
    with_batches(|pair| {
        Probe::new().paused(|| {
            batch_of(pair, 40).complete().unwrap();
            assert_eq!(batch_of(pair, 500).complete().unwrap_err().errno, ENOMEM);
            batch_of(pair, 20).abort();
            batch_of(pair, 10).complete().unwrap();
        });
        pair.a.send_cq.expect_ok((0..40).chain(0..10));
    });
}

#[test]
fn setters_out_of_place_fail_the_batch() {
    with_batches(|pair| {
        let sge = pair.a.buffer.sge(0..8);
        let fails = |calls: &dyn Fn(&mut Batch<'_>)| {
            leaves_no_trace(pair, || {
                let mut batch = pair.a.qp.batch();
                calls(&mut batch);
                assert_eq!(batch.complete().unwrap_err().errno, EINVAL);
            });
        };
        fails(&|batch| batch.set_sge(sge));
        fails(&|batch| batch.set_inline_data(sge));
        let word = pair.b.buffer.remote(0);
        let atomic = (!pair.a.context.is_iwarp()).then_some(Op::FetchAdd(word, 1));
        for op in [Op::Read(word)].into_iter().chain(atomic) {
            fails(&|batch| {
                batch.begin(1, IBV_SEND_SIGNALED, op);
                batch.set_inline_data(sge);
            });
        }
    });
}

#[test]
fn lengths_wider_than_32_bits_are_not_truncated() {
    with_batches(|pair| {
        let piece = |length| ibv_data_buf { addr: pair.a.buffer.as_ptr().cast(), length };
        for pieces in [&[piece(1 << 32 | 8)][..], &[piece(usize::MAX), piece(9)]] {
            leaves_no_trace(pair, || {
                let mut batch = pair.a.qp.batch();
                batch.begin(1, IBV_SEND_SIGNALED, Op::Write(pair.b.buffer.remote(0)));
                // SAFETY: the pieces are past the inline limit, so they must not be read.
                unsafe { batch.set_inline_data_list(pieces) };
                assert_eq!(batch.complete().unwrap_err().errno, EINVAL);
            });
        }
    });
}

#[test]
fn inline_data_is_copied_by_its_setter() {
    with_batches(|Pair { a, b, .. }| {
        for count in [1, 3] {
            let mut batch = a.qp.batch();
            for (id, offset) in (0..count).zip([0, 50, 100]) {
                let mut scratch = pattern(count + id, 50);
                batch.begin(id, IBV_SEND_SIGNALED, Op::Write(b.buffer.remote(offset)));
                batch.set_inline_data(Sge::inline(&scratch));
                scratch.fill(0xee);
                std::hint::black_box(&scratch);
                // Either setter may come first.
                a.peer_srqn.inspect(|&srqn| batch.set_xrc_srqn(srqn));
            }
            batch.complete().unwrap();
            a.send_cq.expect_ok(0..count);
            let expected: Vec<_> = (0..count).flat_map(|id| pattern(count + id, 50)).collect();
            assert_eq!(b.buffer.read(0..expected.len()), expected);
        }
    });
}

#[test]
fn the_setter_and_not_the_flag_makes_data_inline() {
    with_batches(|pair| {
        let Pair { a, b, .. } = pair;
        a.buffer.write(0, &pattern(1, 1000));
        let mut batch = a.qp.batch();
        batch.begin(1, IBV_SEND_SIGNALED | IBV_SEND_INLINE, Op::Write(b.buffer.remote(0)));
        a.peer_srqn.inspect(|&srqn| batch.set_xrc_srqn(srqn));
        batch.set_sge(a.buffer.sge(0..1000));
        batch.complete().unwrap();
        a.send_cq.expect_ok([1]);
        assert_eq!(b.buffer.read(0..1000), pattern(1, 1000));
    });
}

#[test]
fn batches_and_lists_interleave_on_one_qp() {
    with_batches(|pair| {
        for id in 0..20 {
            let request = [SendWr { srqn: pair.a.peer_srqn, ..pair.write(id, 8) }];
            match id % 3 {
                0 => pair.a.qp.post_send(&request).unwrap(),
                _ => pair.a.qp.post_batch(&request).unwrap(),
            }
        }
        pair.a.send_cq.expect_ok(0..20);
    });
}

#[test]
fn only_the_adapters_operations_can_be_asked_for() {
    Sim::new().run(|| {
        let node = Node::open(0, &Setup::default());
        let create = |send_ops| QpSpec { send_ops, ..node.spec() }.create().map(|(qp, _)| qp);
        for flag in (0..32).map(|bit| 1 << bit) {
            match create(Some(flag)) {
                Ok(qp) => assert!(flag & ALL_SEND_OPS != 0 && !qp.raw_ex().is_null(), "{flag:#x}"),
                Err(error) => assert_eq!((flag & ALL_SEND_OPS, error.errno), (0, EOPNOTSUPP)),
            }
        }
        assert!(create(None).unwrap().raw_ex().is_null());
    });
}
