//! What firmware puts in a CQ.

use std::time::Duration;

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// `qedr_create_user_qp` copies the QP's number into its handle before qed has assigned one.
#[test]
fn an_xrc_receive_names_its_qp_only_on_a_patched_kernel() {
    let reported_and_real = || {
        let first = Setup { transport: Transport::Xrc, ..Setup::default() }.connect();
        let pair = first.sibling();
        pair.b.receive(1, 0..8);
        assert!(pair.a.execute(pair.a.request(1, Op::Send, 0..8)).is_ok());
        (pair.b.recv_cq.expect_ok([1])[0].qp_num, pair.b.qp.number())
    };
    assert_eq!(Sim::new().output(reported_and_real), (0, 0xff_0002));
    assert_eq!(Sim::new().patched().output(reported_and_real), (0xff_0002, 0xff_0002));
}

/// Firmware writes a CQ in chunks of 64 bytes (Marvell's `qedr_align_cq_entries`). So the entry
/// beside a new CQE is clobbered if it comes after, and may be written again if it comes before.
#[test]
fn completions_outlive_a_purge_wherever_they_lie_in_a_chunk() {
    let deliver = |pair: &Pair, id| {
        pair.b.receive(id, 0..8);
        assert!(pair.a.execute(pair.a.request(id, Op::Send, 0..8)).is_ok());
    };
    everywhere(|setup| {
        // An XRC receive's completion is its SRQ's, and stays when its QP goes.
        if setup.transport == Transport::Xrc {
            return;
        }
        for (live, dead) in [(1, 1), (1, 2), (2, 1), (2, 2), (3, 2), (4, 1)] {
            let kept = setup.connect();
            let doomed = kept.sibling();
            (0..live).for_each(|id| deliver(&kept, id));
            (0..dead).for_each(|id| deliver(&doomed, 100 + id));
            drop(doomed);
            deliver(&kept, live);
            assert_eq!(ids(&kept.b.recv_cq.drain()), Vec::from_iter(0..=live));
        }
    });
}

/// Posts a write with immediate under a bad key, and returns its receive's completion.
fn write_with_imm_under_a_bad_key(setup: Setup) -> (u64, ibv_wc_status) {
    let Pair { a, b, .. } = &setup.connect();
    let good = b.buffer.remote(0);
    b.receive(7, 0..8);
    let write = Op::WriteImm(Remote { rkey: good.rkey + 1, ..good }, 5);
    assert_eq!(a.execute(a.request(1, write, 0..8)).status, IBV_WC_REM_ACCESS_ERR);
    assert_eq!(b.context.async_event(Duration::ZERO).unwrap(), None);
    let done = b.recv_cq.drain();
    assert_eq!(done.len(), 1, "{done:?}");
    (done[0].id, done[0].status)
}

/// InfiniBand's rules for a responder's access violation.
#[test]
fn a_write_with_imm_under_a_bad_key_fails_its_receive() {
    let check =
        |setup| assert_eq!(write_with_imm_under_a_bad_key(setup), (7, IBV_WC_LOC_ACCESS_ERR));
    Sim::new().each_setup(check);
    Sim::new().stock().run(|| check(Setup::default()));
}

/// qed's release notes list this among the firmware's faults.
#[test]
fn an_srqs_error_is_delivered_though_its_cqe_has_the_rq_type() {
    Sim::new().options(["--quirk", "srq-errors-as-rq"]).each_setup(|setup| {
        assert_eq!(write_with_imm_under_a_bad_key(setup), (7, IBV_WC_LOC_ACCESS_ERR));
    });
}

/// `qed_roce_modify_qp` creates the responder at RTR and the requester at RTS, and tells firmware
/// of an error only for those that exist.
#[test]
fn roce_flushes_only_the_halves_of_a_qp_that_firmware_has() {
    let flushed = |reaches_rtr: bool| {
        let Pair { a, b, .. } = &Setup::default().create();
        a.qp.to_init(1, &a.setup.link).unwrap();
        a.receive(1, 0..8);
        if reaches_rtr {
            let gid = b.context.query_gid(1, 0).unwrap();
            a.qp.to_rtr(1, 0, gid, b.qp.number(), &a.setup.link).unwrap();
        }
        a.qp.set_state(IBV_QPS_ERR).unwrap();
        a.post(&[a.request(2, Op::Send, 0..8)]);
        ids(&[a.recv_cq.drain(), a.send_cq.drain()].concat())
    };
    for sim in [Sim::new(), Sim::new().stock()] {
        assert_eq!(sim.output(|| [false, true].map(flushed)), [vec![], vec![1]]);
    }
}
