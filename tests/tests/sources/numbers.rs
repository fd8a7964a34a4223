//! What becomes of a QP's number.

use qedr_tests::*;
use qedr_verbs::sys::*;

/// `qed_roce_modify_qp` gives the icids back at RESET, and nothing takes them again.
#[test]
fn a_reset_gives_the_qps_number_away_unless_the_kernel_is_mended() {
    let is_shared = || {
        let first = Pair::new();
        [IBV_QPS_ERR, IBV_QPS_RESET].into_iter().for_each(|to| first.a.qp.set_state(to).unwrap());
        let second = first.sibling();
        second.check_traffic(1);
        second.a.qp.number() == first.a.qp.number()
    };
    assert!(Sim::new().output(is_shared) && Sim::new().stock().output(is_shared));
    assert!(!Sim::new().patched().output(is_shared));
}

#[test]
fn a_reconnected_qp_is_safe_only_while_no_other_is_created() {
    let reconnect = |then_create: bool| {
        let pair = Pair::new().reconnected();
        let _other = then_create.then(|| pair.sibling());
        pair.check_traffic(1);
    };
    Sim::new().run(|| reconnect(false));
    Sim::new().patched().run(|| reconnect(true));
    let outcome = Sim::new().try_output(|| drop(Pair::new().reconnected().sibling()));
    assert!(outcome.status == Some(125) && outcome.stderr.contains("SharedQpNumber"), "{outcome}");
}

/// `qed_roce_destroy_qp` does nothing for a QP in RESET, though a new one holds its icids.
#[test]
fn a_qp_that_is_destroyed_unused_keeps_its_number_unless_the_kernel_is_mended() {
    let numbers = || {
        let node = Node::open(0, &Setup::default());
        [(); 2].map(|()| node.side(node.spec()).qp.number())
    };
    assert_eq!(Sim::new().output(numbers), [0xff_0000, 0xff_0002]);
    assert_eq!(Sim::new().patched().output(numbers), [0xff_0000; 2]);
}

/// `qed_roce_query_qp` refuses a requester that has no responder.
#[test]
fn an_xrc_send_qp_cannot_be_queried_from_rts_on() {
    let errno = || {
        let pair = Setup { transport: Transport::Xrc, ..Setup::default() }.create();
        assert_eq!(pair.a.state(), IBV_QPS_RESET);
        pair.connected().a.qp.query().err().map(|error| error.errno)
    };
    for sim in [Sim::new(), Sim::new().stock()] {
        assert_eq!(sim.output(errno), Some(libc::EINVAL));
    }
}
