//! `QEDR_RS_LIKE_STOCK` turns off the departures that it names, and no others.

use qedr_tests::*;
use qedr_verbs::*;

const NAMES: [&str; 4] = ["dpm-windows", "late-cq-doorbell", "receive-lists", "small-rings"];

/// For each of [`NAMES`] but the first, a figure that the departure changes.
fn figures() -> [u64; 3] {
    let probe = Probe::new();
    let Pair { a, b, .. } = &Pair::new();
    let list: Vec<_> = (0..10).map(|id| RecvWr::new(id, [b.buffer.sge(0..8)])).collect();
    let rq_doorbells = probe.count(|| b.try_post_recv(&list).unwrap()).rq_doorbells;
    let send = |id| assert!(a.execute(a.request(id, Op::Send, 0..8)).is_ok());
    let cq_doorbells = probe.count(|| (0..10).for_each(send)).cq_doorbells;
    let before = probe.live().pinned_bytes;
    let _deep = QpSpec { cap: cap(1024, 1, 0), ..a.spec() }.create().unwrap();
    [cq_doorbells, rq_doorbells, probe.live().pinned_bytes - before]
}

#[test]
fn each_name_gives_stocks_figure() {
    let (ours, stock) = (Sim::new().output(figures), Sim::new().stock().output(figures));
    assert!(ours.iter().zip(stock).all(|(&ours, stock)| ours < stock), "{ours:?}, {stock:?}");
    let with = |names| Sim::new().env("QEDR_RS_LIKE_STOCK", names).output(figures);
    assert_eq!((with(NAMES[0]), with("all")), (ours, stock));
    for (index, name) in NAMES[1..].iter().enumerate() {
        let mut expected = ours;
        expected[index] = stock[index];
        assert_eq!(with(name), expected, "{name}");
    }
}

#[test]
fn without_dpm_windows_every_burst_goes_through_the_first() {
    let sim = Sim::new().options(["--quirk", "refuse-dpm-windows"]);
    sim.env("QEDR_RS_LIKE_STOCK", NAMES[0]).run(|| {
        let first = Pair::new();
        let pairs: Vec<_> = (0..8).map(|_| first.sibling()).collect();
        let write = |pair: &Pair| assert!(pair.a.execute(pair.write(1, 8)).is_ok());
        assert_eq!(Probe::new().count(|| pairs.iter().for_each(write)).legacy_bursts, 8);
    });
}

#[test]
fn a_name_that_means_nothing_is_reported_as_text() {
    let sim = Sim::new().env("QEDR_RS_LIKE_STOCK", "small-rings,\x1b[2Jrings");
    let outcome = sim.try_output(|| Pair::new().check_traffic(1));
    assert!(outcome.succeeded(), "{outcome}");
    assert!(
        outcome.stderr.contains(r#"ignoring "\x1b[2Jrings" in QEDR_RS_LIKE_STOCK"#),
        "{outcome}"
    );
}
