//! Posting, polling and arming at once.

use std::{sync::Mutex, thread};

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::{
    crowd,
    tally::{Tally, id, insist, stream_of},
};

const EACH: u64 = 600;

/// The simulator also delays and merges completions, so that they land in the middle of calls.
fn unsteady(body: impl Fn(Setup)) {
    for sim in crate::sims() {
        sim.options(["--fault", "delay=2", "--fault", "merge=20"])
            .each_setup(|setup| body(Setup { cap: cap(32, 2, 64), cq_entries: 1024, ..setup }));
    }
}

/// Writes each request's id to a word of its own at the peer, singly and in lists.
fn write_stream(pair: &Pair, stream: u64) {
    let mut random = fastrand::Rng::with_seed(stream);
    let mut next = 0;
    while next < EACH {
        let indices = next..EACH.min(next + random.u64(1..4));
        next = indices.end;
        let write = |index| {
            let place = word(stream, index);
            pair.a.buffer.write(place, &id(stream, index).to_ne_bytes());
            let op = Op::Write(pair.b.buffer.remote(place));
            let request = pair.a.request(id(stream, index), op, place..place + 8);
            if random.bool() { request.inline() } else { request }
        };
        let requests: Vec<_> = indices.map(write).collect();
        let mut rest = &requests[..];
        insist(|| {
            pair.a.try_post(rest).inspect_err(|refused| rest = &rest[refused.index.unwrap_or(0)..])
        });
    }
}

fn word(stream: u64, index: u64) -> usize {
    usize::try_from(stream * EACH + index).unwrap() * 8
}

/// A thread posts to each of `pairs`, which share a CQ, while others poll it.
fn write_and_poll(pairs: &[&Pair]) {
    let (Pair { a, b, .. }, streams, tally) = (pairs[0], pairs.len() as u64, Tally::default());
    let has_arrived = |wc: &Wc| {
        assert_eq!(b.buffer.read_u64(word(stream_of(wc.id), wc.id & 0xffff_ffff)), wc.id);
    };
    thread::scope(|scope| {
        for (stream, pair) in (0..).zip(pairs) {
            scope.spawn(move || write_stream(pair, stream));
            scope.spawn(|| tally.poll_until(&a.send_cq, streams * EACH, has_arrived));
        }
    });
    tally.assert_complete(streams, EACH);
    assert_eq!(a.send_cq.drain(), []);
}

fn roomy(setup: Setup) -> Pair {
    Setup { buffer: word(crowd(), 0), ..setup }.connect()
}

fn siblings(first: &Pair) -> Vec<Pair> {
    (0..crowd()).map(|_| first.sibling()).collect()
}

#[test]
fn many_post_to_one_qp_while_many_poll() {
    unsteady(|setup| {
        let pair = roomy(setup);
        write_and_poll(&(0..crowd()).map(|_| &pair).collect::<Vec<_>>());
    });
}

#[test]
fn many_qps_complete_into_one_cq() {
    unsteady(|setup| write_and_poll(&siblings(&roomy(setup)).iter().collect::<Vec<_>>()));
}

#[test]
fn many_post_receives_while_many_send_and_poll() {
    unsteady(|setup| {
        let first = roomy(setup);
        // QPs share an SRQ; without one, the threads share a QP.
        let others = if setup.transport == Transport::Rc { vec![] } else { siblings(&first) };
        let (Pair { a, b, .. }, total) = (&first, crowd() * EACH);
        let (sent, received, payloads) =
            (Tally::default(), Tally::default(), Mutex::new(Vec::new()));
        let note_payload = |wc: &Wc| {
            let payload = b.buffer.read_u64(word(stream_of(wc.id), wc.id & 0xffff_ffff));
            payloads.lock().unwrap().push(payload);
        };
        thread::scope(|scope| {
            for (stream, pair) in (0..crowd()).zip(others.iter().chain(std::iter::repeat(&first))) {
                scope.spawn(move || {
                    for index in 0..EACH {
                        let place = word(stream, index);
                        let receive =
                            [RecvWr::new(id(stream, index), [b.buffer.sge(place..place + 8)])];
                        insist(|| b.try_post_recv(&receive));
                        let payload = id(stream, index).to_ne_bytes();
                        let send =
                            [SendWr::new(id(stream, index), Op::Send, [Sge::inline(&payload)])
                                .inline()];
                        insist(|| pair.a.try_post(&send));
                    }
                });
                scope.spawn(|| received.poll_until(&b.recv_cq, total, note_payload));
            }
            sent.poll_until(&a.send_cq, total, |_| ());
        });
        sent.assert_complete(crowd(), EACH);
        received.assert_complete(crowd(), EACH);
        let mut payloads = payloads.into_inner().unwrap();
        payloads.sort_unstable();
        assert!(payloads.into_iter().eq((0..total).map(|n| id(n / EACH, n % EACH))));
    });
}

#[test]
fn a_thread_that_sleeps_on_events_misses_none() {
    unsteady(|setup| {
        let pairs = siblings(&roomy(setup));
        let (a, tally, total) = (&pairs[0].a, Tally::default(), crowd() * EACH);
        thread::scope(|scope| {
            for (stream, pair) in (0..).zip(&pairs) {
                scope.spawn(move || write_stream(pair, stream));
            }
            let mut poller = tally.poller();
            loop {
                a.send_cq.arm(false).unwrap();
                a.send_cq.drain().iter().for_each(|wc| poller.record(wc));
                if tally.count() == total {
                    break;
                }
                assert!(a.channel.event(PATIENCE).unwrap().is_some(), "a lost wakeup");
            }
        });
        tally.assert_complete(crowd(), EACH);
    });
}

/// The model fails the run if two bursts ever mix in one window.
#[test]
fn threads_that_burst_at_once_never_share_a_window() {
    for windows in ["1", "2", "8"] {
        Sim::new().options(["--windows", windows]).run(|| {
            let (a, b) = Setup::default().nodes();
            thread::scope(|scope| {
                for stream in 0..2 * crowd() {
                    let send_cq = Queue::Classic(a.context.create_cq(16, None).unwrap());
                    let [a_memory, b_memory] =
                        [&a, &b].map(|node| node.pd.buffer(4096, FULL_ACCESS).unwrap());
                    let own = Node { send_cq, buffer: a_memory, ..a.clone() };
                    let pair =
                        Pair::between(&own, &Node { buffer: b_memory, ..b.clone() }).connected();
                    scope.spawn(move || {
                        for index in 0..100 {
                            let message = pattern(id(stream, index), 200);
                            pair.a.buffer.write(0, &message);
                            let flags = if index % 2 == 0 { IBV_SEND_INLINE } else { 0 };
                            assert!(pair.a.execute(pair.write(index, 200).with(flags)).is_ok());
                            assert_eq!(pair.b.buffer.read(0..200), message);
                        }
                    });
                }
            });
            let counters = Probe::new().counters();
            assert!(counters.enhanced_bursts > 0 && counters.legacy_bursts > 0, "{counters:?}");
        });
    }
}
