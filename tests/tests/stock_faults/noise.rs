//! The provider must not print unless it is asked to.

use qedr_sim_control::model::{self, AsyncKind, Object};
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// `action` prints with stock, and not with our provider.
#[track_caller]
fn is_silent_but_for_stock(action: impl Fn()) {
    let [ours, stock] = [Sim::new(), Sim::new().stock()].map(|sim| sim.try_output(&action));
    assert!(ours.succeeded() && ours.stderr.is_empty(), "{ours}");
    assert!(stock.succeeded() && !stock.stderr.is_empty(), "{stock}");
}

#[test]
fn an_asynchronous_event() {
    is_silent_but_for_stock(|| {
        let a = Pair::new().a;
        Probe::new()
            .ask(model::Probe::Raise(AsyncKind::QpCatastrophic, Object::Qp(Probe::qp_id(&a))));
        assert_eq!(
            a.async_event(),
            AsyncEvent { kind: IBV_EVENT_QP_FATAL, element: a.qp.raw().addr() }
        );
    });
}

#[test]
fn a_flush() {
    is_silent_but_for_stock(|| {
        let pair = Pair::new();
        pair.a.qp.set_state(IBV_QPS_ERR).unwrap();
        assert_eq!(pair.a.execute(pair.write(1, 8)).status, IBV_WC_WR_FLUSH_ERR);
    });
}

#[test]
fn probing_for_ud() {
    is_silent_but_for_stock(|| {
        let node = Node::open(0, &Setup::default());
        QpSpec { kind: IBV_QPT_UC, ..node.spec() }.create().unwrap_err();
    });
}

#[test]
fn probing_for_the_inline_limit() {
    is_silent_but_for_stock(|| {
        let node = Node::open(0, &Setup::default());
        QpSpec { cap: cap(1, 1, 512), ..node.spec() }.create().unwrap_err();
    });
}

#[test]
fn a_full_queue() {
    is_silent_but_for_stock(|| {
        let pair = Pair::new();
        assert!((0..1000).any(|id| pair.a.try_post(&[pair.write(id, 8)]).is_err()));
    });
}

#[test]
fn an_error_completion() {
    is_silent_but_for_stock(|| {
        let Pair { a, b, .. } = &Pair::new();
        let outside = Op::Write(b.buffer.remote(b.buffer.size()));
        assert!(!a.execute(a.request(1, outside, 0..8)).is_ok());
    });
}
