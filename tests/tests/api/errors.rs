//! Error completions, and the flushes that follow them.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// Posts `bad` between good requests. Only it fails, with `status`; those after it are flushed.
#[track_caller]
fn fails_with(pair: &Pair, bad: SendWr<'_>, status: ibv_wc_status) {
    let good = |id| pair.write(id, 8);
    let bad = SendWr { id: 3, ..bad }.unsignaled();
    pair.a.post(&[good(1), good(2).unsignaled(), bad, good(4).unsignaled(), good(5)]);
    pair.a.send_cq.expect_ok([1]);
    assert_eq!(pair.a.send_cq.expect(status, [3])[0].qp_num, pair.a.qp.number());
    pair.a.send_cq.expect(IBV_WC_WR_FLUSH_ERR, [4, 5]);
    assert_eq!(pair.a.send_cq.drain(), []);
    assert!(pair.a.setup.transport == Transport::Xrc || pair.a.state() == IBV_QPS_ERR);
}

#[test]
fn a_wrong_local_key() {
    everywhere(|setup| {
        let pair = setup.connect();
        let sge = pair.a.buffer.sge(0..8).with_lkey(pair.a.buffer.mr().lkey() + 1);
        let op = Op::Write(pair.b.buffer.remote(0));
        fails_with(&pair, SendWr::new(0, op, [sge]), IBV_WC_LOC_PROT_ERR);
    });
}

#[test]
fn a_read_into_memory_that_is_not_writable() {
    everywhere(|setup| {
        let pair = setup.connect();
        let constant = pair.a.pd.buffer(4096, 0).unwrap();
        pair.b.buffer.write(100, &pattern(1, 8));
        let read = SendWr::new(0, Op::Read(pair.b.buffer.remote(100)), [constant.sge(0..8)]);
        fails_with(&pair, read, IBV_WC_LOC_PROT_ERR);
        assert_eq!(constant.read(0..8), [0; 8]);
    });
}

#[test]
fn remote_keys_bounds_rights_and_domains_are_enforced() {
    Sim::new().each_setup(|setup| {
        for case in ["key", "bounds", "rights", "domain", "deregistered"] {
            for op in [Op::Write, Op::Read, |at| Op::FetchAdd(at, 1)] {
                let pair = setup.connect();
                let Pair { a, b, .. } = &pair;
                let pd =
                    if case == "domain" { b.context.alloc_pd().unwrap() } else { b.pd.clone() };
                let access = if case == "rights" { IBV_ACCESS_LOCAL_WRITE } else { FULL_ACCESS };
                let target = pd.buffer(4096, access).unwrap();
                let mut place = target.remote(if case == "bounds" { 4096 } else { 0 });
                place.rkey += u32::from(case == "key");
                let target = (case != "deregistered").then_some(target);
                a.buffer.write(0, &pattern(1, 8));
                fails_with(&pair, a.request(0, op(place), 0..8), IBV_WC_REM_ACCESS_ERR);
                assert!(target.is_none_or(|target| target.read(0..4096) == [0; 4096]), "{case}");
            }
        }
    });
}

#[test]
fn an_atomic_needs_the_qps_right_and_an_aligned_word() {
    Sim::new().each_setup(|setup| {
        let no_atomics = Link { access: FULL_ACCESS & !IBV_ACCESS_REMOTE_ATOMIC, ..setup.link };
        for (link, offset) in [(no_atomics, 64), (setup.link, 65)] {
            let Pair { a, b, .. } = &Setup { link, ..setup }.connect();
            let wc = a.execute(a.request(1, Op::FetchAdd(b.buffer.remote(offset), 1), 0..8));
            assert!([IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR].contains(&wc.status), "{wc:?}");
            assert_eq!(b.buffer.read(64..80), [0; 16]);
        }
    });
}

#[test]
fn a_message_longer_than_its_receive_fails_on_both_sides() {
    Sim::new().each_setup(|setup| {
        let pair = setup.connect();
        pair.a.buffer.write(100, &pattern(1, 65));
        pair.b.receive(9, 100..164);
        fails_with(&pair, pair.a.request(0, Op::Send, 100..165), IBV_WC_REM_INV_REQ_ERR);
        assert_eq!(
            pair.b.recv_cq.expect(IBV_WC_LOC_LEN_ERR, [9])[0].qp_num,
            pair.b.receiving_qp_num()
        );
        assert_eq!(pair.b.buffer.read(164..165), [0]);
    });
}

#[test]
fn a_failed_receive_flushes_the_rest_of_its_queue() {
    Sim::new().run(|| {
        for setup in Setup::interfaces() {
            let pair = setup.connect();
            let b = &pair.b;
            let wrong = b.buffer.sge(0..64).with_lkey(b.buffer.mr().lkey() + 1);
            b.try_post_recv(&[RecvWr::new(7, [wrong]), RecvWr::new(8, [])]).unwrap();
            b.receive(9, 0..64);
            fails_with(&pair, pair.a.request(0, Op::Send, 0..64), IBV_WC_REM_OP_ERR);
            b.recv_cq.expect(IBV_WC_LOC_PROT_ERR, [7]);
            b.recv_cq.expect(IBV_WC_WR_FLUSH_ERR, [8, 9]);
        }
    });
}

#[test]
fn a_send_waits_for_a_receive_or_runs_out_of_retries() {
    Sim::new().each_setup(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        a.post(&[a.request(1, Op::Send, 0..8)]);
        assert_eq!(a.send_cq.drain(), []);
        b.receive(2, 0..8);
        a.send_cq.expect_ok([1]);
        b.recv_cq.expect_ok([2]);

        let pair = Setup { link: Link { rnr_retry: 0, ..setup.link }, ..setup }.connect();
        fails_with(&pair, pair.a.request(0, Op::Send, 0..8), IBV_WC_RNR_RETRY_EXC_ERR);
    });
}

#[test]
fn a_peer_that_is_gone_exhausts_the_retries() {
    Sim::new().each_setup(|setup| {
        let link = Link { timeout: 8, retry: 1, ..setup.link };
        let Pair { a, b, .. } = Setup { link, ..setup }.connect();
        let write = |id| a.request(id, Op::Write(b.node.buffer.remote(0)), 0..8);
        b.qp.destroy().unwrap();
        a.post(&[write(1), write(2)]);
        a.send_cq.expect(IBV_WC_RETRY_EXC_ERR, [1]);
        a.send_cq.expect(IBV_WC_WR_FLUSH_ERR, [2]);
    });
}

#[test]
fn flushes_come_in_order_however_few_are_polled_at_a_time() {
    for sim in Sim::protocols() {
        sim.run(|| {
            for (setup, step) in Setup::interfaces().into_iter().flat_map(|s| [(s, 1), (s, 7)]) {
                let a = &Setup { one_cq: true, ..setup }.connect().a;
                (100..140).for_each(|id| a.receive(id, 0..8));
                a.qp.set_state(IBV_QPS_ERR).unwrap();
                (0..40).for_each(|id| a.post(&[a.request(id, Op::Send, 0..8).unsignaled()]));
                let flushed: Vec<_> = (0..80 / step).flat_map(|_| a.send_cq.wait(step)).collect();
                let flushed = [flushed, a.send_cq.wait(80 % step)].concat();
                assert!(flushed.iter().all(|wc| wc.status == IBV_WC_WR_FLUSH_ERR));
                let (sends, receives): (Vec<_>, Vec<_>) =
                    ids(&flushed).into_iter().partition(|&id| id < 100);
                assert_eq!((sends, receives), ((0..40).collect(), (100..140).collect()));
            }
        });
    }
}

#[test]
fn an_error_on_one_qp_leaves_the_others_of_its_cq_working() {
    everywhere(|setup| {
        let healthy = setup.connect();
        let broken = healthy.sibling();
        let wrong = broken.a.buffer.sge(0..8).with_lkey(0);
        let op = Op::Write(broken.b.buffer.remote(0));
        fails_with(&broken, SendWr::new(0, op, [wrong]), IBV_WC_LOC_PROT_ERR);
        healthy.check_traffic(1);
    });
}
