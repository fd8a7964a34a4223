//! The adapter sees from our provider what it would see from stock libqedr.
//!
//! `QEDR_DIFFERENTIAL_REQUESTS` sets how many sends the main test posts through each provider, and
//! `QEDR_TEST_SEED` changes what they are.
#![allow(clippy::cast_possible_truncation, reason = "the counts here are small")]

mod coalesced;
mod compare;
mod coverage;
mod ending;
mod generate;
mod mutation;
mod reserved;
mod script;
mod session;
mod step;

use std::collections::BTreeMap;

use qedr_tests::{Sim, setting};
use qedr_verbs::sys::*;

use compare::Departure;
use coverage::{Coverage, Seen};
use generate::{Mix, Shape};
use mutation::Mutations;
use reserved::req_type::*;
use script::Script;

fn seed(run: usize) -> u64 {
    setting("QEDR_TEST_SEED", 0) << 8 | run as u64
}

fn grants_dpm(sim: &Sim) -> bool {
    sim.grants_enhanced_dpm() || sim.grants_legacy_dpm()
}

#[test]
fn random_work_matches_stock_on_every_kernel() {
    let wanted = setting("QEDR_DIFFERENTIAL_REQUESTS", 200_000);
    let sims: Vec<_> = Sim::matrix().collect();
    let sends = wanted.div_ceil(sims.len() as u64);
    let (mut roce, mut iwarp) = (Coverage::default(), Coverage::default());
    for (run, sim) in sims.iter().enumerate() {
        let coverage: Coverage = Script { seed: seed(run), sends, shape: Shape::random }.check(sim);
        assert!(grants_dpm(sim) || coverage.bursts == 0, "{sim:?}");
        if sim.iwarp { &mut iwarp } else { &mut roce }.merge(coverage);
    }
    let all: Vec<_> = (SEND..=FETCH_ADD).collect();
    let of_iwarp = [SEND, SEND_INV, WRITE, READ];
    for (coverage, kinds, inline_limit) in [(&roce, &all[..], 256), (&iwarp, &of_iwarp, 128)] {
        require_common_ground(coverage, kinds);
        coverage.require((1..=inline_limit).map(Seen::Inline));
    }
    roce.require((SEND..=FETCH_ADD).map(Seen::Xrc));
    roce.require([0x04, 0x05, 0x0a, 0x0b, 0x17].map(Seen::Enhanced));
    roce.require([IBV_WC_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR].map(Seen::Status));
    roce.require([Departure::NoEdpmOnXrc, Departure::RecordAfterReset].map(Seen::Departure));

    roce.merge(iwarp);
    let Coverage { sends, receives, bursts, completions, .. } = roce;
    println!(
        "{sends} sends, {receives} receives, {bursts} bursts and {completions} completions match"
    );
    assert!(sends >= wanted);
}

#[test]
fn coalesced_work_matches_stock() {
    let singles = |random: &mut _, iwarp, extended| {
        let shape = Shape::random(random, iwarp, extended);
        Shape { longest_list: shape.longest_list.min(2), eagerness: shape.eagerness / 4.0, ..shape }
    };
    for (run, sim) in Sim::protocols().into_iter().enumerate() {
        let mut coverage = Coverage::default();
        for (sends, shape) in [(4000, singles as fn(&mut _, _, _) -> _), (10_000, Shape::random)] {
            coverage
                .merge(Script { seed: seed(run), sends, shape }.check(&sim.clone().coalescing()));
        }
        coverage.require([Seen::Departure(Departure::SharedSendDoorbell), Seen::Batch, Seen::List]);
    }
}

/// What both protocols must have been put through, each with its own `req_types`.
fn require_common_ground(coverage: &Coverage, req_types: &[u8]) {
    for &kind in req_types {
        coverage.require([0, 1, 2, 3, 8, 9, 10, 11].map(|flags| Seen::Flags(kind, flags)));
        let sges = if kind <= READ { 0..=4 } else { 1..=1 };
        coverage.require(sges.map(|count| Seen::Sges(kind, count)).chain([Seen::Legacy(kind)]));
    }
    coverage.require((1..=4).map(Seen::RqSges).chain((0..=4).map(Seen::SrqSges)));
    coverage.require([Seen::List, Seen::Batch, Seen::Loopback, Seen::Event, Seen::RingWrap]);
    coverage.require([Seen::BeyondCaps]);
    let statuses = [
        IBV_WC_SUCCESS,
        IBV_WC_WR_FLUSH_ERR,
        IBV_WC_LOC_LEN_ERR,
        IBV_WC_LOC_PROT_ERR,
        IBV_WC_MW_BIND_ERR,
        IBV_WC_REM_ACCESS_ERR,
        IBV_WC_REM_INV_REQ_ERR,
    ];
    coverage.require(statuses.map(Seen::Status));
    let departures = [
        Departure::OneDoorbellPerReceiveList,
        Departure::DeferredCqDoorbell,
        Departure::ListHeadWithoutDpm,
        Departure::RecordAfterBurst,
        Departure::InvalidatedKeyReported,
    ];
    coverage.require(departures.map(Seen::Departure));
}

/// Random work seldom finds a queue idle, so each kernel gets a run in which it always is.
#[test]
fn bursts_match_stocks_on_every_kernel() {
    let idle = |random: &mut _, iwarp, extended| Shape {
        posts: 200,
        mix: Mix::Any,
        ..Shape::bursting(random, iwarp, extended)
    };
    for (run, sim) in Sim::matrix().enumerate() {
        let Coverage { bursts, .. } =
            Script { seed: seed(run), sends: 500, shape: idle }.check(&sim);
        let is_right = if grants_dpm(&sim) { bursts >= 50 } else { bursts == 0 };
        assert!(is_right, "{bursts} bursts on {sim:?}");
    }
}

#[test]
fn enhanced_bursts_of_every_size_match_stocks() {
    let coverage: Coverage =
        Script { seed: 0, sends: 3000, shape: Shape::bursting }.check(&Sim::new());
    coverage.require((1..=256).map(Seen::EnhancedInline));
}

#[test]
fn the_16_bit_indices_wrap_as_stocks_do() {
    for (run, sim) in Sim::protocols().iter().enumerate() {
        let coverage: Coverage =
            Script { seed: seed(run), sends: 1, shape: Shape::long }.check(sim);
        coverage.require([Seen::SqIndexWrap, Seen::RqIndexWrap]);
    }
}

#[test]
fn a_wrong_byte_in_any_field_is_caught() {
    let brief = |random: &mut _, iwarp, extended| Shape {
        posts: 20,
        longest_list: 1,
        eagerness: 0.7,
        ..Shape::random(random, iwarp, extended)
    };
    let mut caught = BTreeMap::<String, u64>::new();
    for (run, sim) in Sim::protocols().iter().enumerate() {
        let mutations: Mutations =
            Script { seed: run as u64, sends: 1000, shape: brief }.check(sim);
        for (field, count) in mutations.caught.into_iter().filter(|&(_, count)| count > 0) {
            *caught.entry(field).or_default() += count;
        }
    }
    println!(
        "{} wrong values were caught in {} fields",
        caught.values().sum::<u64>(),
        caught.len()
    );
    let expected = [
        ("SQ WQE", 17),
        ("RQ WQE", 3),
        ("SRQ WQE", 5),
        ("SRQ pair", 2),
        ("legacy burst", 19),
        ("enhanced burst", 8),
        ("SQ doorbell", 2),
        ("RQ doorbell", 2),
        ("second RQ doorbell", 2),
        ("CQ doorbell", 4),
        ("recovery record", 5),
        ("completion", 8),
    ];
    for (kind, fields) in expected {
        let tried: Vec<_> = caught.keys().filter(|field| field.starts_with(kind)).collect();
        assert_eq!(tried.len(), fields, "{tried:?}");
    }
}
