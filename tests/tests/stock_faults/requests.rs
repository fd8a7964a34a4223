//! Requests that the adapter can't take must not reach it.
//!
//! The `api` suite's `refusals` puts the same requests through every interface.

use libc::EINVAL;
use qedr_tests::*;
use qedr_verbs::*;

use crate::{errno, fault};

/// Stock accepts what `bad` builds. We refuse it, and set `bad_wr`.
#[track_caller]
fn is_unchecked(sim: Sim, bad: impl Fn(&Pair) -> SendWr<'_>) {
    let stock = fault(sim, Some((EINVAL, Some(0))), || {
        let pair = Pair::new();
        pair.a.try_post(&[bad(&pair)]).err().map(|refused| (refused.errno, refused.index))
    });
    assert_eq!(stock.value, Some(None));
}

#[test]
fn five_sges() {
    is_unchecked(Sim::new(), |pair| SendWr::new(1, Op::Send, [pair.a.buffer.sge(0..8); 5]));
}

#[test]
fn lengths_that_overflow() {
    is_unchecked(Sim::new(), |pair| SendWr::new(1, Op::Send, [pair.a.oversized(0x8000_0004); 2]));
}

#[test]
fn an_atomic_with_two_sges() {
    is_unchecked(Sim::new(), |Pair { a, b, .. }| {
        SendWr::new(1, Op::FetchAdd(b.buffer.remote(0), 1), [a.buffer.sge(0..4); 2])
    });
}

#[test]
fn inline_data_past_iwarps_limit() {
    is_unchecked(Sim::new().iwarp(), |pair| pair.write(1, 129).inline());
}

#[test]
fn too_many_receive_sges_are_invalid_and_not_a_full_queue() {
    for transport in [Transport::Rc, Transport::Srq] {
        let stock = fault(Sim::new(), EINVAL, || {
            let b = Setup { transport, ..Setup::default() }.connect().b;
            errno(b.try_post_recv(&[RecvWr::new(1, [b.buffer.sge(0..8); 5])]))
        });
        assert_eq!(stock.value, Some(-libc::ENOMEM));
    }
}
