//! The two ways of counting flushes, which the estimates rest on.

use qedr_bench::cases::{IDLE, Sends, Traffic, WRITES, Work, inline, sends};
use qedr_bench::contestant::Contestant;
use qedr_bench::fences::Counts;
use qedr_bench::pool::Worker;
use qedr_bench::worker::{Abilities, Order};

/// Stock, whose doorbells no change of ours can move.
fn stock(traffic: Traffic) -> Worker {
    let bench = env!("CARGO_BIN_EXE_qedr-bench").as_ref();
    let mut worker = Contestant::Stock.start(bench, None, false).unwrap();
    worker.ask::<()>(&Order::Prepare(Work::Data(traffic), Abilities::Classic)).unwrap();
    worker
}

#[test]
fn tracing_and_watching_both_see_a_doorbell_for_each_list_and_each_poll() {
    for (list, doorbells) in [(1, 65.0), (16, 5.0)] {
        let mut worker = stock(sends(Sends { list, ..WRITES }));
        assert_eq!(worker.ask::<Counts>(&Order::Count(64)).unwrap().flushes, doorbells / 64.0);
        assert_eq!(worker.ask::<f64>(&Order::Watch).unwrap(), doorbells / 64.0);
    }
}

#[test]
fn a_burst_is_flushed_once_for_each_64_bytes() {
    // A header, an address and 64 bytes are 11 words in two lines. The poll rings the CQ's doorbell.
    let counts: Counts = stock(sends(inline(IDLE, 64, 1))).ask(&Order::Count(1)).unwrap();
    assert_eq!((counts.doorbell_stores, counts.flushes), (12.0, 3.0));
}
