//! What each QP state allows.

use libc::EINVAL;
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

#[test]
fn sends_need_rts_and_receives_need_init() {
    Sim::new().run(|| {
        for setup in Setup::interfaces() {
            let pair = setup.create();
            let Pair { a, b, .. } = &pair;
            let index = (setup.interface == Interface::Classic).then_some(0);
            let send_is_refused = || {
                assert_eq!(a.try_post(&[pair.write(1, 8)]), Err(Refused { errno: EINVAL, index }));
            };
            send_is_refused();
            let result = a.try_post_recv(&[RecvWr::new(1, [a.buffer.sge(0..8)])]);
            assert_eq!(result, Err(Refused { errno: EINVAL, index: Some(0) }));

            a.qp.to_init(1, &setup.link).unwrap();
            send_is_refused();
            a.receive(2, 0..8);

            let gid = b.context.query_gid(1, 0).unwrap();
            a.qp.to_rtr(1, 0, gid, b.qp.number(), &setup.link).unwrap();
            send_is_refused();

            a.qp.set_state(IBV_QPS_ERR).unwrap();
            a.recv_cq.expect(IBV_WC_WR_FLUSH_ERR, [2]);
            assert_eq!(a.send_cq.drain(), []);
        }
    });
}

#[test]
fn a_move_that_the_kernel_refuses_changes_nothing() {
    Sim::new().run(|| {
        let pair = Setup::default().create();
        assert_eq!(pair.a.qp.to_rts(&Link::default()).unwrap_err().errno, EINVAL);
        assert_eq!(pair.a.try_post(&[pair.write(1, 8)]).unwrap_err().errno, EINVAL);

        let pair = pair.connected();
        pair.a.post(&[pair.write(2, 8)]);
        let reset = ibv_qp_attr { qp_state: IBV_QPS_RESET, ..Default::default() };
        assert_eq!(
            pair.a.qp.modify(reset, IBV_QP_STATE | IBV_QP_SQ_PSN).unwrap_err().errno,
            EINVAL
        );
        pair.a.send_cq.expect_ok([2]);
        pair.check_traffic(3);
    });
}

#[test]
fn a_state_without_its_mask_bit_is_ignored() {
    Sim::new().run(|| {
        let pair = Pair::new();
        pair.a.post(&[pair.write(1, 8)]);
        let attr = ibv_qp_attr { qp_state: IBV_QPS_RESET, min_rnr_timer: 5, ..Default::default() };
        pair.a.qp.modify(attr, IBV_QP_MIN_RNR_TIMER).unwrap();
        pair.a.send_cq.expect_ok([1]);
        pair.check_traffic(2);
    });
}

#[test]
fn sends_posted_while_drained_go_once_the_qp_is_back_in_rts() {
    Sim::new().each_setup(|setup| {
        let pair = setup.connect();
        pair.a.buffer.write(0, &pattern(1, 8));
        pair.a.qp.set_state(IBV_QPS_SQD).unwrap();
        pair.a.post(&[pair.write(1, 8), pair.write(2, 8)]);
        assert_eq!((pair.a.send_cq.drain(), pair.b.buffer.read(0..8)), (vec![], vec![0; 8]));
        pair.a.qp.set_state(IBV_QPS_RTS).unwrap();
        pair.a.send_cq.expect_ok([1, 2]);
        assert_eq!(pair.b.buffer.read(0..8), pattern(1, 8));
    });
}

#[test]
fn iwarp_works_in_whatever_state_the_kernel_last_told_of() {
    Sim::new().iwarp().run(|| {
        for setup in Setup::interfaces() {
            let pair = setup.create();
            pair.b.receive(1, 0..8);
            let mut pair = pair.connected();
            assert_eq!((pair.a.state(), pair.b.state()), (IBV_QPS_RTS, IBV_QPS_RTS));
            assert!(pair.a.execute(pair.a.request(1, Op::Send, 0..8)).is_ok());
            pair.b.recv_cq.expect_ok([1]);

            pair.a.receive(2, 0..8);
            pair.b.receive(3, 0..8);
            pair.connection.take().unwrap().disconnect().unwrap();
            pair.a.recv_cq.expect(IBV_WC_WR_FLUSH_ERR, [2]);
            pair.b.recv_cq.expect(IBV_WC_WR_FLUSH_ERR, [3]);
        }
    });
}
