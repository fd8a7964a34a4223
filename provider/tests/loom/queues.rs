//! The hand-off of requests between a queue and its CQ.

use crate::ledger::{self, Cursor, Poster, Record, Retirer};
use crate::locking::Locked;
use loom::thread;

/// Posts request `wr_id`, of two elements, if there is room.
fn post(poster: &Poster, tail: &mut Cursor, wr_id: u64) -> bool {
    let end = tail.after(2);
    let has_room = poster.occupancy(end).is_some();
    if has_room {
        poster.record(*tail, Record { wr_id, details: !wr_id });
        poster.publish(end);
        *tail = end;
    }
    has_room
}

fn retire(retirer: &Retirer) -> Option<u64> {
    let (oldest, end) = retirer.outstanding();
    let wr_id = (oldest != end).then(|| retirer.wr_id(oldest))?;
    assert_eq!(retirer.details(oldest), !wr_id, "a record was read while it was being written");
    retirer.retire_to(oldest.after(2));
    Some(wr_id)
}

#[test]
fn a_slot_is_reused_only_after_its_request_is_retired() {
    // The first is limited by its slots, and the second by its elements.
    for (depth, elements) in [(1, 100), (4, 3), (2, 4)] {
        loom::model(move || {
            let (poster, retirer) = ledger::new(depth, elements).unwrap();
            let posting = thread::spawn(move || {
                let mut tail = Cursor::default();
                (1..=3).filter(|&wr_id| post(&poster, &mut tail, wr_id)).collect::<Vec<_>>()
            });
            let mut retired: Vec<_> = (0..3).filter_map(|_| retire(&retirer)).collect();
            let early = retired.len();
            let posted = posting.join().unwrap();
            assert!(posted.len() - early <= depth.min(elements / 2), "the queue was overfilled");
            retired.extend(std::iter::from_fn(|| retire(&retirer)));
            assert_eq!(retired, posted);
        });
    }
}

#[test]
fn two_pollers_retire_each_request_once() {
    loom::model(|| {
        let (poster, retirer) = ledger::new(2, 4).unwrap();
        let cq = Locked::new((retirer, Vec::new()));
        let poll = |cq: &Locked<(Retirer, Vec<u64>)>| {
            cq.with(|(retirer, retired)| retired.extend(retire(retirer)));
        };
        let mut tail = Cursor::default();
        assert!(post(&poster, &mut tail, 1));
        let shared = cq.clone();
        let other = thread::spawn(move || poll(&shared));
        assert!(post(&poster, &mut tail, 2));
        poll(&cq);
        other.join().unwrap();
        poll(&cq);
        assert_eq!(cq.with(|(_, retired)| retired.clone()), [1, 2]);
    });
}
