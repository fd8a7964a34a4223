//! What is particular to XRC.

use std::os::fd::AsFd;

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

fn with_xrc(body: impl Fn(Setup)) {
    Sim::new().run(|| {
        Setup::interfaces()
            .into_iter()
            .for_each(|s| body(Setup { transport: Transport::Xrc, ..s }));
    });
}

#[test]
fn each_request_names_its_own_srq() {
    with_xrc(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        let other_cq = Queue::Classic(b.context.create_cq(16, None).unwrap());
        let (other, _) = b.pd.create_xrc_srq(4, 1, b.xrcd.as_ref().unwrap(), &other_cq).unwrap();
        other.post_recv(&[RecvWr::new(20, [b.buffer.sge(100..200)])]).unwrap();
        b.receive(10, 0..100);
        a.buffer.write(0, &pattern(1, 200));
        a.post(&[
            a.request(1, Op::Send, 100..200).to_srq(other.number().unwrap()),
            a.request(2, Op::Send, 0..100).inline(),
        ]);
        a.send_cq.expect_ok([1, 2]);
        other_cq.expect_ok([20]);
        b.recv_cq.expect_ok([10]);
        assert_eq!(b.buffer.read(0..200), pattern(1, 200));
    });
}

#[test]
fn an_srq_of_another_domain_is_out_of_reach() {
    with_xrc(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        let stranger = Node::open(1, &setup);
        let srq = stranger.srq.as_ref().unwrap();
        srq.post_recv(&[RecvWr::new(1, [stranger.buffer.sge(0..8)])]).unwrap();
        assert!(!a.execute(a.request(1, Op::Send, 0..8).to_srq(srq.number().unwrap())).is_ok());
        assert_eq!((stranger.recv_cq.drain(), b.recv_cq.drain()), (vec![], vec![]));
    });
}

#[test]
fn an_opened_qp_outlives_the_handle_that_created_it() {
    with_xrc(|setup| {
        let Pair { a, b, connection } = setup.connect();
        let opened = b.xrcd.as_ref().unwrap().open_qp(b.qp.number()).unwrap();
        assert_eq!((opened.number(), opened.kind()), (b.qp.number(), IBV_QPT_XRC_RECV));
        b.qp.destroy().unwrap();
        let pair = Pair { connection, a, b: Side { qp: opened, ..b } };
        assert_eq!(pair.b.state(), IBV_QPS_RTS);
        pair.check_traffic(1);
        pair.b.qp.set_state(IBV_QPS_ERR).unwrap();
        assert_eq!(pair.b.state(), IBV_QPS_ERR);
    });
}

#[test]
fn contexts_share_a_domain_through_a_file() {
    with_xrc(|setup| {
        let file = tempfile::tempfile().unwrap();
        let join = || {
            let mut node = Node::open(1, &setup);
            let xrcd = node.context.open_xrcd(Some(file.as_fd())).unwrap();
            node.srq = Some(node.pd.create_xrc_srq(4, 1, &xrcd, &node.recv_cq).unwrap().0);
            Node { xrcd: Some(xrcd), ..node }
        };
        let (owner, guest) = (join(), join());
        let Pair { a, b, connection } = Pair::between(&Node::open(0, &setup), &owner).connected();
        let qp = guest.xrcd.as_ref().unwrap().open_qp(b.qp.number()).unwrap();
        let peer_srqn = Some(guest.srq.as_ref().unwrap().number().unwrap());
        let pair =
            Pair { connection, a: Side { peer_srqn, ..a }, b: Side { node: guest, qp, ..b } };
        pair.check_traffic(1);
        assert_eq!(owner.recv_cq.drain(), []);
    });
}

#[test]
fn opening_a_qp_that_is_not_there_fails() {
    with_xrc(|setup| {
        let b = setup.connect().b;
        let elsewhere = b.context.open_xrcd(None).unwrap();
        assert_eq!(elsewhere.open_qp(b.qp.number()).unwrap_err().errno, libc::EINVAL);
    });
}

#[test]
fn iwarp_has_no_xrc() {
    Sim::new().iwarp().run(|| {
        let node = Node::open(0, &Setup::default());
        assert_eq!(node.context.open_xrcd(None).unwrap_err().errno, libc::EOPNOTSUPP);
        let spec = QpSpec::xrc_send(&node.pd, &node.send_cq, cap(4, 1, 0));
        assert_eq!(spec.create().unwrap_err().errno, libc::EOPNOTSUPP);
    });
}
