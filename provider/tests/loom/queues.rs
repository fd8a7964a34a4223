//! The hand-off of requests between a queue and its CQ.

use crate::locking::Locked;
use crate::primitives::{Arc, AtomicU8, Counts};
use crate::shadow::{self, Consumer, Producer, Wr};
use crate::srq_counts::SrqCounts;
use loom::thread;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Posts request `wr_id`, of two elements, if there is room.
fn post(producer: &mut Producer, wr_id: u8) -> bool {
    let wr = Wr { wr_id: wr_id.into(), length: wr_id.into(), kind: wr_id };
    producer.add(2, wr).inspect(|_| producer.publish()).is_some()
}

fn retire(consumer: &Consumer) -> Option<u8> {
    let mut wrs = consumer.outstanding();
    let (wr, kind) = (wrs.start != wrs.end).then(|| (wrs.oldest(), wrs.retire()))?;
    let is_whole = wr.wr_id() == kind.into() && wr.length() == kind.into();
    assert!(is_whole, "a slot was read while it was being written");
    wrs.finish();
    Some(kind)
}

fn counts() -> Counts {
    Arc::new(Default::default())
}

#[test]
fn a_slot_is_reused_only_after_its_request_is_retired() {
    // The first is limited by its slots, and the second by its elements.
    for (depth, elements) in [(1, 100), (4, 3), (2, 4)] {
        loom::model(move || {
            let (mut producer, consumer) = shadow::new(depth, elements, counts()).unwrap();
            let posting = thread::spawn(move || {
                (1..=3).filter(|&wr_id| post(&mut producer, wr_id)).collect::<Vec<_>>()
            });
            let mut retired: Vec<_> = (0..3).filter_map(|_| retire(&consumer)).collect();
            let early = retired.len();
            let posted = posting.join().unwrap();
            assert!(
                posted.len() - early <= usize::from(depth).min(elements / 2),
                "the queue was overfilled"
            );
            retired.extend(std::iter::from_fn(|| retire(&consumer)));
            assert_eq!(retired, posted);
        });
    }
}

#[test]
fn a_queue_holds_as_much_as_ever_when_its_counts_wrap() {
    for wrap in [1 << 16, 1 << 20, 1 << qedr_telemetry::COUNT_BITS] {
        loom::model(move || {
            let (mut producer, consumer) = shadow::new(4, 6, counts()).unwrap();
            producer.skip(wrap - 5);
            for _ in 0..4 {
                assert_eq!((1..=4).filter(|&wr_id| post(&mut producer, wr_id)).count(), 3);
                assert!(std::iter::from_fn(|| retire(&consumer)).eq(1..=3));
            }
        });
    }
}

#[test]
fn two_pollers_retire_each_request_once() {
    loom::model(|| {
        let (mut producer, consumer) = shadow::new(2, 4, counts()).unwrap();
        let cq = Locked::new((consumer, Vec::new()));
        let poll = |cq: &Locked<(Consumer, Vec<u8>)>| {
            cq.with(|(consumer, retired)| retired.extend(retire(consumer)));
        };

        assert!(post(&mut producer, 1));
        let shared = cq.clone();
        let other = thread::spawn(move || poll(&shared));
        assert!(post(&mut producer, 2));
        poll(&cq);
        other.join().unwrap();
        poll(&cq);
        assert_eq!(cq.with(|(_, retired)| retired.clone()), [1, 2]);
    });
}

#[test]
fn an_srqs_cqe_finds_its_receive_and_two_cqs_lose_no_count() {
    loom::model(|| {
        let (counts, producers) = (SrqCounts::new(counts()), Arc::new(AtomicU8::new(0)));
        let cqs = [1, 2].map(|cq| {
            let (consumer, producers) = (counts.consumer(cq), producers.clone());
            thread::spawn(move || {
                let has_cqe = producers.load(Acquire) != 0;
                if has_cqe {
                    assert!(consumer.outstanding() >= 1);
                    consumer.complete(1);
                }
                i64::from(has_cqe)
            })
        });
        counts.producer().publish(2);
        producers.store(2, Release);
        let completed: i64 = cqs.map(|cq| cq.join().unwrap()).iter().sum();
        assert_eq!(counts.producer().outstanding_of(2), 2 - completed);
    });
}
