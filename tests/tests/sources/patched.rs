//! What `qedr-sim --kernel patched` answers differently. The guest compares it with the real
//! patched drivers.

use std::time::Duration;
use std::{env, fs};

use qedr_tests::*;
use qedr_verbs::sys::*;

fn on_an_srq() -> Pair {
    Setup { transport: Transport::Srq, ..Setup::default() }.connect()
}

/// The kinds of the asynchronous events that wait.
fn events(node: &Node) -> Vec<ibv_event_type> {
    let next = || node.context.async_event(Duration::ZERO).unwrap();
    std::iter::from_fn(next).map(|event| event.kind).collect()
}

#[test]
fn only_patched_drivers_list_their_patches() {
    let has = |file: &str, name| {
        let list = fs::read_to_string(format!("{}/{file}", env::var("SYSFS_PATH").unwrap()));
        list.ok().map(|list| list.lines().any(|line| line == name))
    };
    let lists = || {
        let qed = has("module/qed/parameters/patches", "qp-number-across-reset");
        (has("class/infiniband/qedr1/patches", "srq-page-size"), qed)
    };
    assert_eq!(Sim::new().output(lists), (None, None));
    assert_eq!(Sim::new().patched().output(lists), (Some(true), Some(true)));
}

#[test]
fn a_qp_on_an_srq_gets_one_last_wqe_event() {
    let after_two_moves = || {
        let pair = on_an_srq();
        (0..2).for_each(|_| pair.b.qp.set_state(IBV_QPS_ERR).unwrap());
        events(&pair.b)
    };
    for sim in Sim::protocols() {
        assert!(sim.output(after_two_moves).is_empty());
        assert_eq!(sim.patched().output(after_two_moves), [IBV_EVENT_QP_LAST_WQE_REACHED]);
    }
    Sim::new().patched().run(|| {
        let mut pair = on_an_srq();
        for _ in 0..2 {
            pair.b.qp.set_state(IBV_QPS_ERR).unwrap();
            assert_eq!(events(&pair.b), [IBV_EVENT_QP_LAST_WQE_REACHED]);
            pair = pair.reconnected();
        }
    });
}

#[test]
fn iwarps_srq_limit_and_cq_overflow_events_arrive() {
    let limit = || {
        let pair = on_an_srq();
        pair.b.srq.as_ref().unwrap().set_limit(1).unwrap();
        pair.check_traffic(1);
        events(&pair.b)
    };
    let overflow = || {
        let pair = Setup { cap: cap(1024, 1, 0), cq_entries: 1, ..Setup::default() }.connect();
        pair.a.post(&Vec::from_iter((0..1024).map(|id| pair.write(id, 8))));
        events(&pair.a).contains(&IBV_EVENT_CQ_ERR)
    };
    let sim = Sim::new().iwarp();
    assert_eq!((sim.output(limit), sim.output(overflow)), (vec![], false));
    let sim = sim.patched();
    assert_eq!(
        (sim.output(limit), sim.output(overflow)),
        (vec![IBV_EVENT_SRQ_LIMIT_REACHED], true)
    );
}

#[test]
fn an_srqs_limits_are_told_and_kept() {
    let limits = || {
        let node = Node::open(0, &Setup::default());
        let attr = node.pd.create_srq(16, 2).unwrap().0.query().unwrap();
        (node.context.query_device().unwrap().max_srq_sge, attr.max_wr, attr.max_sge)
    };
    assert_eq!(Sim::new().stock().output(limits), (0, 32767, 4));
    assert_eq!(Sim::new().stock().patched().output(limits), (4, 16, 2));
}
