//! rdma-core's own test suite, from Debian's `python3-pyverbs`.

mod suite;

use std::thread;

use qedr_tests::Sim;

use suite::Suite;

/// Runs the suite on both providers. Ours must pass `at_least` tests, all of stock's among them,
/// and fail none.
fn compare(sim: Sim, selection: &[String], at_least: usize) {
    let suite = Suite::new("/".as_ref());
    let (ours, stock) = thread::scope(|scope| {
        let stock = scope.spawn(|| suite.run(&sim.clone().stock(), selection));
        (suite.run(&sim, selection), stock.join().unwrap())
    });
    let log = &ours.log;
    assert!(ours.passed.len() >= at_least, "only {} passed:\n{log}", ours.passed.len());
    assert!(stock.passed.len() >= at_least / 3, "stock is no control:\n{}", stock.log);
    let lost: Vec<_> = stock.passed.difference(&ours.passed).collect();
    assert!(lost.is_empty(), "only stock passes {lost:?}:\n{log}");
    assert!(ours.failed.is_empty(), "{:?} failed:\n{log}", ours.failed);
}

#[test]
fn on_roce() {
    compare(Sim::new(), &[], 90);
}

/// The tests left out need UD, connect their QPs by GID, or expect RoCE's handshake or its
/// acknowledgement timeout.
#[test]
fn on_iwarp() {
    let modules = ["test_cq.CQAPITest", "test_cqex.CQEXAPITest", "test_device", "test_pd"];
    let connections = ["async_read", "async_write", "async_reject_traffic", "sync_traffic"];
    let selection = (modules.map(|module| format!("tests.{module}")).into_iter())
        .chain(connections.map(|test| format!("tests.test_rdmacm.CMTestCase.test_rdmacm_{test}")))
        .collect::<Vec<_>>();
    compare(Sim::new().iwarp(), &selection, 25);
}
