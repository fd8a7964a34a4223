//! Creation must reach the advertised limits, and fail cleanly with `errno` set.
//!
//! The `failures` suite fails every step of every call in turn.

use libc::{EINVAL, ENOMEM};
use qedr_sim_control::Call;
use qedr_tests::*;
use qedr_verbs::*;

use crate::fault;

fn node() -> Node {
    Node::open(0, &Setup::default())
}

#[test]
fn a_cq_whose_record_cannot_be_mapped_is_undone() {
    let stock = fault(Sim::new(), (ENOMEM, 0), || {
        let (context, probe) = (Context::open("qedr0").unwrap(), Probe::new());
        probe.fail_nth(Call::Mmap, 1, ENOMEM).unwrap();
        (context.create_cq(16, None).unwrap_err().errno, probe.live().cqs)
    });
    assert_eq!(stock.value, Some((ENOMEM, 1)));
}

#[test]
fn a_qp_whose_second_record_cannot_be_mapped_is_undone() {
    let stock = fault(Sim::new(), 0, || {
        let (node, probe) = (node(), Probe::new());
        let mappings =
            || std::fs::read_to_string("/proc/self/maps").unwrap().matches(" -w-s ").count();
        let (before, live) = (mappings(), probe.live());
        probe.fail_nth(Call::Mmap, 2, ENOMEM).unwrap();
        assert_eq!(node.spec().create().unwrap_err().errno, ENOMEM);
        assert_eq!(probe.live().qps, live.qps);
        mappings() - before
    });
    assert_eq!(stock.value, Some(1));
}

#[test]
fn a_refused_srq_sets_errno() {
    let stock = fault(Sim::new(), EINVAL, || node().pd.create_srq(0, 1).unwrap_err().errno);
    assert_eq!(stock.value, Some(0));
}

#[test]
fn an_iwarp_qp_as_deep_as_advertised_is_created() {
    let stock = fault(Sim::new().iwarp(), 0, || {
        let node = node();
        let depth = node.context.query_device().unwrap().max_qp_wr.try_into().unwrap();
        assert_eq!(depth, 32767);
        QpSpec { cap: cap(depth, 1, 0), ..node.spec() }
            .create()
            .err()
            .map_or(0, |error| error.errno)
    });
    assert_eq!(stock.value, Some(ENOMEM));
}

#[test]
fn a_qp_at_every_limit_at_once_works_at_full_depth() {
    const DEPTH: u32 = 32767;
    for sim in Sim::protocols() {
        sim.run(|| {
            let limit = inline_limit();
            let setup = Setup { cap: cap(DEPTH, 4, limit), cq_entries: DEPTH, ..Setup::default() };
            let Pair { a, b, .. } = &setup.connect();
            let ids = 0..u64::from(DEPTH);
            let receive =
                |id| RecvWr::new(id, [0, 64, 128, 192].map(|at| b.buffer.sge(at..at + 64)));
            let send = |id| a.request(id, Op::Send, 0..limit as usize).inline();
            b.try_post_recv(&ids.clone().map(receive).collect::<Vec<_>>()).unwrap();
            a.post(&ids.clone().map(send).collect::<Vec<_>>());
            a.send_cq.expect_ok(ids.clone());
            b.recv_cq.expect_ok(ids);
        });
    }
}

#[test]
fn a_cq_as_large_as_advertised_works() {
    let (ours, stock) = Sim::new().ours_and_stock(|| {
        let (a, b) = Setup::default().nodes();
        let most = a.context.query_device().unwrap().max_cqe.try_into().unwrap();
        let send_cq = Queue::Classic(a.context.create_cq(most, None).unwrap());
        assert!(send_cq.capacity() >= most as usize);
        let pair = Pair::between(&Node { send_cq, ..a }, &b).connected();
        pair.a.post(&[pair.write(1, 8)]);
        ids(&pair.a.send_cq.drain())
    });
    assert_eq!(ours, [1]);
    assert!(!stock.succeeded(), "{stock}");
}

#[test]
fn an_srq_reports_its_own_size() {
    let stock = fault(Sim::new(), true, || {
        let (srq, created) = node().pd.create_srq(16, 1).unwrap();
        srq.query().unwrap().max_wr == created.max_wr
    });
    assert_eq!(stock.value, Some(false));
}
