//! DPM, and doorbell recovery after it.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::fault;

fn xrc() -> Pair {
    Setup { transport: Transport::Xrc, ..Setup::default() }.connect()
}

#[test]
fn an_inline_write_on_an_idle_xrc_qp_is_sent_without_edpm() {
    let stock = fault(Sim::new(), (vec![1], pattern(1, 32), 0), || {
        let pair = xrc();
        pair.a.buffer.write(0, &pattern(1, 32));
        let counts = Probe::new().count(|| pair.a.post(&[pair.write(1, 32).inline()]));
        (ids(&pair.a.send_cq.drain()), pair.b.buffer.read(0..32), counts.window_stores)
    });
    assert!(
        stock.killed_by(libc::SIGSEGV)
            || stock.killed_by(libc::SIGABRT)
            || stock.killed_by(libc::SIGBUS)
    );
}

/// Posts `op` with the inline flag on an idle QP. Returns the completions and the word fetched.
fn fetch_inline(pair: &Pair, op: fn(Remote) -> Op) -> (Vec<u64>, u64) {
    pair.a.buffer.write(0, &[0; 8]);
    pair.b.buffer.write(0, &77u64.to_ne_bytes());
    pair.a.post(&[pair.a.request(1, op(pair.b.buffer.remote(0)), 0..8).inline()]);
    (ids(&pair.a.send_cq.drain()), pair.a.buffer.read_u64(0))
}

const FETCHES: [fn(Remote) -> Op; 3] =
    [Op::Read, |at| Op::FetchAdd(at, 1), |at| Op::CompareSwap(at, 0, 1)];

#[test]
fn the_inline_flag_means_nothing_on_a_read_or_an_atomic() {
    for op in FETCHES {
        let stock = fault(Sim::new(), (vec![1], 77), || fetch_inline(&Pair::new(), op));
        assert_eq!(stock.value, Some((vec![], 0)));
    }
    everywhere(|setup| {
        let pair = setup.connect();
        // iWARP has only the read.
        for op in FETCHES.into_iter().take(if pair.a.context.is_iwarp() { 1 } else { 3 }) {
            assert_eq!(fetch_inline(&pair, op), (vec![1], 77));
        }
        let long = pair.a.request(2, Op::Read(pair.b.buffer.remote(0)), 0..1000);
        assert_eq!(pair.a.execute(long.inline()).byte_len, 1000);
    });
}

#[test]
fn the_recovery_record_holds_a_bursts_index() {
    for flags in [IBV_SEND_INLINE, 0] {
        let stock = fault(Sim::new(), vec![2], || {
            let pair = Pair::new();
            assert!(pair.a.execute(pair.write(1, 9000)).is_ok());
            Probe::new().losing_doorbells(|| pair.a.post(&[pair.write(2, 8).with(flags)]));
            ids(&pair.a.send_cq.drain())
        });
        assert_eq!(stock.value, Some(vec![]));
    }
}
