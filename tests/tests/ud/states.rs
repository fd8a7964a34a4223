//! The states of a UD QP, and flushes.

use libc::{EBUSY, EINVAL};
use qedr_tests::{Node, Setup};
use qedr_verbs::{sys::*, *};

use crate::rig::*;

#[test]
fn each_step_needs_its_attributes_and_takes_no_others() {
    sim().run(|| {
        let end = UdQp::on(&Node::open(0, &Setup::default()));
        let init =
            ibv_qp_attr { qp_state: IBV_QPS_INIT, port_num: 1, qkey: 9, ..Default::default() };
        let mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
        for (attr, mask) in [
            (init, mask & !IBV_QP_QKEY),
            (init, mask | IBV_QP_ACCESS_FLAGS),
            (ibv_qp_attr { port_num: 2, ..init }, mask),
            (ibv_qp_attr { pkey_index: 1, ..init }, mask),
            (ibv_qp_attr { qp_state: IBV_QPS_RTR, ..init }, IBV_QP_STATE),
            (ibv_qp_attr { qp_state: IBV_QPS_ERR, ..init }, IBV_QP_STATE),
            (ibv_qp_attr { qp_state: 77, ..init }, IBV_QP_STATE),
        ] {
            assert_eq!(end.qp.modify(attr, mask).unwrap_err().errno, EINVAL);
            assert_eq!(end.state(), IBV_QPS_RESET);
        }
        end.qp.modify(init, mask).unwrap();
        end.qp.set_state(IBV_QPS_RTR).unwrap();
        assert_eq!(end.qp.set_state(IBV_QPS_RTS).unwrap_err().errno, EINVAL);
        let rts = ibv_qp_attr { qp_state: IBV_QPS_RTS, sq_psn: 55, ..init };
        end.qp.modify(rts, IBV_QP_STATE | IBV_QP_SQ_PSN).unwrap();

        let (attr, made) = end.qp.query().unwrap();
        assert_eq!((attr.qp_state, attr.qkey, attr.sq_psn, attr.port_num), (IBV_QPS_RTS, 9, 55, 1));
        assert_eq!((attr.path_mtu, made.qp_type), (IBV_MTU_1024, IBV_QPT_UD));
        assert_eq!((made.recv_cq, made.cap.max_recv_wr), (end.recv_cq.raw(), end.cap.max_recv_wr));
    });
}

#[test]
fn receives_are_posted_from_init_and_filled_from_rtr_and_sends_wait_for_rts() {
    each_interface(|setup| {
        let pair = UdPair::between(
            UdQp::on(&Node::open(0, &setup)).started(),
            UdQp::on(&Node::open(1, &setup)),
        );
        let (b, back) = (&pair.b, pair.b.ah_to(&pair.a, 0));
        let reply =
            || b.try_post(&[SendWr::new(0, Op::Send, []).to(back.qp(pair.a.qp.number(), QKEY))]);
        assert_eq!(
            (b.qp.post_recv(&[RecvWr::new(0, [])]).unwrap_err().errno, reply()),
            (EINVAL, Err(EINVAL))
        );
        b.qp.step_ud(IBV_QPS_INIT, QKEY).unwrap();
        b.receive(1, 0..100);
        pair.a.post(&[pair.send(0, 1).unsignaled()]);
        b.qp.step_ud(IBV_QPS_RTR, QKEY).unwrap();
        pair.a.post(&[pair.send(0, 2).unsignaled()]);
        assert_eq!((b.recv_cq.expect_ok([1])[0].byte_len, reply()), (42, Err(EINVAL)));
        b.qp.step_ud(IBV_QPS_RTS, QKEY).unwrap();
        assert_eq!(reply(), Ok(()));
    });
}

#[test]
fn the_error_state_flushes_what_is_posted_before_and_after() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        (1..4).for_each(|id| pair.a.receive(id, 0..100));
        pair.a.qp.set_state(IBV_QPS_ERR).unwrap();
        pair.a.receive(4, 0..100);
        pair.a.post(&[pair.send(5, 1).unsignaled(), pair.send(6, 1)]);
        pair.a.recv_cq.expect(IBV_WC_WR_FLUSH_ERR, 1..=4);
        pair.a.send_cq.expect(IBV_WC_WR_FLUSH_ERR, 5..=6);
        pair.a.qp.set_state(IBV_QPS_RESET).unwrap();
        pair.a.qp.start_ud(QKEY).unwrap();
        pair.check_traffic(7);
    });
}

#[test]
fn a_failed_send_stops_the_send_queue_alone_until_it_is_restarted() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        let UdPair { a, b, .. } = &pair;
        b.receive(1, 0..100);
        a.post(&[
            pair.send(1, 1),
            pair.send(2, MTU + 1).unsignaled(),
            pair.send(3, 1).unsignaled(),
        ]);
        let outcomes: Vec<_> = a.send_cq.wait(3).iter().map(|wc| (wc.id, wc.status)).collect();
        assert_eq!(
            outcomes,
            [(1, IBV_WC_SUCCESS), (2, IBV_WC_LOC_LEN_ERR), (3, IBV_WC_WR_FLUSH_ERR)]
        );
        assert_eq!(a.state(), IBV_QPS_SQE);
        b.recv_cq.expect_ok([1]);

        a.receive(4, 0..100);
        b.post(&[SendWr::new(4, Op::Send, []).to(b.ah_to(a, 0).qp(a.qp.number(), QKEY))]);
        a.recv_cq.expect_ok([4]);
        a.qp.set_state(IBV_QPS_RTS).unwrap();
        pair.check_traffic(5);
    });
}

#[test]
fn sends_wait_in_sqd() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        for (next, status) in [(IBV_QPS_RTS, IBV_WC_SUCCESS), (IBV_QPS_ERR, IBV_WC_WR_FLUSH_ERR)] {
            pair.a.qp.set_state(IBV_QPS_SQD).unwrap();
            pair.b.receive(1, 0..100);
            pair.a
                .post(&[SendWr::new(1, Op::Send, [Sge::inline(&[7; 8])]).inline().to(pair.to_b())]);
            pair.a.post(&[pair.send(2, 1)]);
            settle(&pair);
            assert_eq!((pair.a.send_cq.drain(), pair.b.recv_cq.drain()), (vec![], vec![]));
            pair.a.qp.set_state(next).unwrap();
            pair.a.send_cq.expect(status, [1, 2]);
            pair.b.recv_cq.expect_ok((next == IBV_QPS_RTS).then_some(1));
            assert_eq!(pair.b.buffer.read(40..48), [7; 8]);
            settle(&pair);
        }
    });
}

#[test]
fn a_reset_or_a_destroy_removes_the_qps_completions_and_no_others() {
    sim().run(|| {
        let node = Node::open(0, &Setup::default());
        let [reset, destroyed, kept] = [1, 2, 3].map(|id| {
            let end = UdQp::on(&node).started();
            end.receive(id, 0..100);
            end.qp.set_state(IBV_QPS_ERR).unwrap();
            end
        });
        reset.qp.set_state(IBV_QPS_RESET).unwrap();
        drop(destroyed);
        assert_eq!(qedr_tests::ids(&kept.recv_cq.drain()), [3]);
    });
}

#[test]
fn a_cq_and_a_pd_are_kept_by_what_the_kernel_does_not_know() {
    sim().run(|| {
        let context = Context::open("qedr0").unwrap();
        let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(1, None).unwrap());
        let qp = QpSpec::ud(&pd, &cq, Default::default()).create().unwrap().0;
        // SAFETY: both calls are refused, and so change nothing.
        assert_eq!(unsafe { (ibv_destroy_cq(cq.raw()), ibv_dealloc_pd(pd.raw())) }, (EBUSY, EBUSY));
        let ah = pd.create_ah(0, context.query_gid(1, 0).unwrap()).unwrap();
        qp.destroy().unwrap();
        // SAFETY: as above.
        assert_eq!(unsafe { ibv_dealloc_pd(pd.raw()) }, EBUSY);
        ah.destroy().unwrap();
        cq.destroy().unwrap();
        pd.destroy().unwrap();
    });
}
