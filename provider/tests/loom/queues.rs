//! The hand-off of requests between a queue and its CQ.

use crate::locking::Locked;
use crate::primitives::{Arc, AtomicU8};
use crate::shadow::{self, Consumer, Cursor, Producer, Wr};
use crate::srq_counts::SrqCounts;
use loom::thread;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Posts request `wr_id`, of two elements, if there is room.
fn post(producer: &Producer, tail: &mut Cursor, wr_id: u64) -> bool {
    let end = tail.after(2);
    let has_room = producer.occupancy(end).is_some();
    if has_room {
        producer.record(*tail, Wr { wr_id, info: !wr_id });
        producer.publish(end);
        *tail = end;
    }
    has_room
}

fn retire(consumer: &Consumer) -> Option<u64> {
    let (oldest, end) = consumer.outstanding();
    let wr_id = (oldest != end).then(|| consumer.wr_id(oldest))?;
    assert_eq!(consumer.info(oldest), !wr_id, "a record was read while it was being written");
    consumer.retire_to(oldest.after(2));
    Some(wr_id)
}

#[test]
fn a_slot_is_reused_only_after_its_request_is_retired() {
    // The first is limited by its slots, and the second by its elements.
    for (depth, elements) in [(1, 100), (4, 3), (2, 4)] {
        loom::model(move || {
            let (producer, consumer) = shadow::new(depth, elements).unwrap();
            let posting = thread::spawn(move || {
                let mut tail = Cursor::default();
                (1..=3).filter(|&wr_id| post(&producer, &mut tail, wr_id)).collect::<Vec<_>>()
            });
            let mut retired: Vec<_> = (0..3).filter_map(|_| retire(&consumer)).collect();
            let early = retired.len();
            let posted = posting.join().unwrap();
            assert!(posted.len() - early <= depth.min(elements / 2), "the queue was overfilled");
            retired.extend(std::iter::from_fn(|| retire(&consumer)));
            assert_eq!(retired, posted);
        });
    }
}

#[test]
fn two_pollers_retire_each_request_once() {
    loom::model(|| {
        let (producer, consumer) = shadow::new(2, 4).unwrap();
        let cq = Locked::new((consumer, Vec::new()));
        let poll = |cq: &Locked<(Consumer, Vec<u64>)>| {
            cq.with(|(consumer, retired)| retired.extend(retire(consumer)));
        };
        let mut tail = Cursor::default();
        assert!(post(&producer, &mut tail, 1));
        let shared = cq.clone();
        let other = thread::spawn(move || poll(&shared));
        assert!(post(&producer, &mut tail, 2));
        poll(&cq);
        other.join().unwrap();
        poll(&cq);
        assert_eq!(cq.with(|(_, retired)| retired.clone()), [1, 2]);
    });
}

#[test]
fn an_srqs_cqe_finds_its_receive_and_two_cqs_lose_no_count() {
    loom::model(|| {
        let (counts, producers) = (SrqCounts::new().unwrap(), Arc::new(AtomicU8::new(0)));
        let cqs = [1, 2].map(|cq| {
            let (counts, producers) = (counts.clone(), producers.clone());
            thread::spawn(move || {
                let (consumer, has_cqe) = (counts.srq_consumer(cq), producers.load(Acquire) != 0);
                if has_cqe {
                    assert!(consumer.outstanding() >= 1);
                    consumer.complete(1);
                }
                i32::from(has_cqe)
            })
        });
        counts.publish(2);
        producers.store(2, Release);
        let completed: i32 = cqs.map(|cq| cq.join().unwrap()).iter().sum();
        assert_eq!(counts.completed(), completed);
    });
}
