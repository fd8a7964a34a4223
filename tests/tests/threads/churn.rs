//! QPs are reset and destroyed while others post, poll and arm on the same CQs and SRQ.

use std::{
    collections::HashSet,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::{
    crowd,
    tally::{Tally, id, insist, stream_of},
};

const LIVES: u64 = 12;
const STEADY_REQUESTS: u64 = 1000;
/// The stream of the one QP that lasts. Each life of another QP is a stream too.
const STEADY: u64 = 0;

#[derive(Default)]
struct Scene {
    steady: Tally,
    passing: Tally,
    receives: Mutex<HashSet<u64>>,
    next_receive: AtomicU64,
    /// The streams whose QPs have been reset or destroyed.
    ended: Mutex<HashSet<u64>>,
    finished: AtomicBool,
}

impl Scene {
    fn send(&self, pair: &Pair, id: u64) {
        let receive =
            RecvWr::new(self.next_receive.fetch_add(1, SeqCst), [pair.b.buffer.sge(0..8)]);
        insist(|| pair.b.try_post_recv(std::slice::from_ref(&receive)));
        insist(|| pair.a.try_post(&[pair.a.request(id, Op::Send, 0..8)]));
    }

    /// Gives one QP after another some work, and ends it with its completions still in the CQs.
    fn live_and_die(&self, steady: &Pair, thread: u64) {
        let can_reset = !steady.a.context.is_iwarp();
        let mut pair = steady.sibling();
        for stream in 1 + thread * LIVES..=(thread + 1) * LIVES {
            (0..10).for_each(|index| self.send(&pair, id(stream, index)));
            pair = if can_reset && stream % 2 == 0 {
                pair.reconnected()
            } else {
                drop(pair);
                steady.sibling()
            };
            self.ended.lock().unwrap().insert(stream);
        }
    }

    fn poll(&self, Pair { a, b, .. }: &Pair) {
        let (mut steady, mut passing) = (self.steady.poller(), self.passing.poller());
        while !self.finished.load(SeqCst) {
            let ended = self.ended.lock().unwrap().clone();
            for wc in a.send_cq.take(3) {
                assert!(!ended.contains(&stream_of(wc.id)), "after its QP's end: {wc:?}");
                if stream_of(wc.id) == STEADY { steady.record(&wc) } else { passing.record(&wc) }
            }
            for wc in b.recv_cq.take(3) {
                assert!(wc.is_ok() && wc.id < self.next_receive.load(SeqCst), "{wc:?}");
                assert!(self.receives.lock().unwrap().insert(wc.id), "twice: {wc:?}");
            }
            // Dawdling leaves completions in the CQs for a QP's end to find.
            thread::sleep(Duration::from_micros(200));
        }
    }

    fn arm(&self, Pair { a, b, .. }: &Pair) {
        while !self.finished.load(SeqCst) {
            for (side, cq) in [(a, &a.send_cq), (b, &b.recv_cq)] {
                cq.arm(fastrand::bool()).unwrap();
                side.channel.event(Duration::from_millis(1)).unwrap();
            }
        }
    }
}

/// Ends the polling and arming threads, also when another thread panics.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn qps_come_and_go_on_busy_queues() {
    // Unpatched qed would give the number of a QP that is reset to the next one created.
    crate::sims().for_each(|sim| {
        sim.patched().each_setup(|setup| {
            let steady = &Setup { cq_entries: 2048, ..setup }.connect();
            let scene = &Scene::default();
            thread::scope(|scope| {
                let _finish = Finish(&scene.finished);
                scope.spawn(|| scene.arm(steady));
                let churners: Vec<_> = (0..crowd())
                    .map(|thread| {
                        scope.spawn(|| scene.poll(steady));
                        scope.spawn(move || scene.live_and_die(steady, thread))
                    })
                    .collect();
                (0..STEADY_REQUESTS).for_each(|index| scene.send(steady, id(STEADY, index)));
                churners.into_iter().for_each(|churner| churner.join().unwrap());
                wait_for("the steady QP", || {
                    (scene.steady.count() == STEADY_REQUESTS).then_some(())
                });
            });
            scene.steady.assert_complete(1, STEADY_REQUESTS);
            assert_eq!(steady.a.send_cq.drain(), []);

            // Whatever the ended QPs took from the SRQ has been given back.
            let b = &steady.b;
            b.recv_cq.drain();
            let room = fill(|id| b.try_post_recv(&[RecvWr::new(id, [b.buffer.sge(0..8)])]));
            assert!(room >= setup.cap.max_recv_wr.into(), "room for {room}");
        })
    });
}

#[test]
fn a_qp_fails_and_is_reset_under_threads_that_post_to_it() {
    crate::sims().filter(|sim| !sim.iwarp).for_each(fail_and_reset_under_posters);
}

fn fail_and_reset_under_posters(sim: Sim) {
    sim.each_setup(|setup| {
        let pair = &setup.connect();
        let (finished, accepted) = (&AtomicBool::new(false), &AtomicU64::new(0));
        let seen = &Mutex::new(HashSet::new());
        // A simulated doorbell holds the queue's lock for a round trip to another process, so
        // posting without end would starve the reset.
        let quota = &AtomicU64::new(0);
        thread::scope(|scope| {
            let _finish = Finish(finished);
            for stream in 0..crowd() {
                scope.spawn(move || {
                    for index in (0..).take_while(|_| !finished.load(SeqCst)) {
                        if accepted.load(SeqCst) >= quota.load(SeqCst) {
                            thread::sleep(Duration::from_millis(1));
                            continue;
                        }
                        match pair.a.try_post(&[pair.write(id(stream, index), 8)]) {
                            Ok(()) => _ = accepted.fetch_add(1, SeqCst),
                            Err(Refused { errno: libc::EINVAL | libc::ENOMEM, .. }) => {
                                thread::sleep(Duration::from_micros(100));
                            }
                            Err(refused) => panic!("{refused}"),
                        }
                        for wc in pair.a.send_cq.take(2) {
                            assert!(
                                [IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR].contains(&wc.status),
                                "{wc:?}"
                            );
                            assert!(seen.lock().unwrap().insert(wc.id), "twice: {wc:?}");
                        }
                    }
                });
            }
            let gid = pair.b.context.query_gid(1, 0).unwrap();
            for round in 0..10 {
                let goal = accepted.load(SeqCst) + 5;
                quota.store(goal + 15, SeqCst);
                wait_for("more requests", || (accepted.load(SeqCst) >= goal).then_some(()));
                let qp = &pair.a.qp;
                if round % 2 == 0 {
                    qp.set_state(IBV_QPS_ERR).unwrap();
                }
                qp.set_state(IBV_QPS_RESET).unwrap();
                qp.to_init(1, &setup.link).unwrap();
                qp.to_rtr(1, 0, gid, pair.b.qp.number(), &setup.link).unwrap();
                qp.to_rts(&setup.link).unwrap();
            }
        });
        pair.a.send_cq.drain();
        pair.try_each_operation();
    });
}

/// As a connection manager's thread does, which other providers allow because they leave the CQ
/// alone until the QP is destroyed.
#[test]
fn qps_are_created_on_a_single_threaded_cq_that_another_thread_polls() {
    const QPS: u64 = 300;
    // glibc then fills freed memory, so that reading it shows.
    Sim::new().env("MALLOC_PERTURB_", "165").run(|| {
        let (a, b) = Setup { cap: cap(1, 1, 0), ..Setup::default() }.nodes();
        let attr = ibv_cq_init_attr_ex {
            cqe: 1024,
            comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS,
            flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
            ..Default::default()
        };
        // SAFETY: one thread polls the CQ, and it has finished before any QP is destroyed.
        let cq = unsafe { a.context.create_cq_ex_with(attr, None, None) }.unwrap();
        let (a, tally) = (Node { send_cq: Queue::Classic(cq.into()), ..a }, Tally::default());
        let _pairs: Vec<_> = thread::scope(|scope| {
            scope.spawn(|| tally.poll_until(&a.send_cq, QPS, |_| ()));
            let start = |stream| {
                let pair = Pair::between(&a, &b).connected();
                pair.a.post(&[pair.write(id(stream, 0), 8)]);
                pair
            };
            (0..QPS).map(start).collect()
        });
        tally.assert_complete(QPS, 1);
    });
}
