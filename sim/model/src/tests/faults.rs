//! The seeded faults, and doorbell recovery.

use std::time::Duration;

use super::rig::*;
use super::wqe::*;
use crate::*;

fn with(faults: Faults) -> Rig {
    let mut rig = Rig::roce();
    rig.fabric.set_faults(Faults { max_delay: Duration::from_millis(1), ..faults });
    rig
}

fn add_record(rig: &mut Rig, queue: Queue) -> u64 {
    let record = rig.memory.allocate(8);
    rig.fabric.set_record(queue, record.clone()).unwrap();
    record.address()
}

#[test]
fn an_aborted_burst_runs_from_the_ring() {
    let mut rig = with(Faults { abort_burst: 1.0, ..Faults::default() });
    let target = rig.buffer(B, 0, 4);
    let doorbell = rig.enqueue(&Wqe::new(WRITE).remote(target).inline(b"ring"));
    rig.burst(A, 0, &enhanced_write(doorbell, target, b"junk"));
    assert_eq!((rig.poll(A), rig.memory.get(target)), (vec![(1, 0)], &b"ring"[..]));
}

#[test]
fn a_dropped_doorbell_waits_for_its_record() {
    let mut rig = with(Faults { drop_doorbells: 1.0, ..Faults::default() });
    let queue = Queue::Sq(rig.ends[A].qp);
    let record = add_record(&mut rig, queue);
    rig.post(&[Wqe::new(WRITE)]);
    rig.wait(Duration::from_millis(5));
    assert_eq!((rig.peek(A), rig.fabric.counters().recoveries), (vec![], 1));
    rig.memory.put(record, &[3, 0, 1, 0]);
    rig.settle();
    assert_eq!(rig.peek(A)[0].outcome(), (1, 0));
}

#[test]
fn recovery_rings_both_iwarp_doorbells_and_ignores_a_stale_record() {
    let mut rig = Rig::iwarp();
    let queues = [Queue::Sq(rig.ends[A].qp), Queue::Rq(rig.ends[B].qp)];
    let [sq, rq] = queues.map(|queue| add_record(&mut rig, queue));
    rig.post(&[Wqe::new(WRITE).flags(0), Wqe::new(SEND)]);
    rig.probe(Probe::DropDoorbells);
    rig.receive(&[(0, 0, 0)]);
    assert_eq!(rig.peek(A), []);
    [sq, rq].into_iter().for_each(|record| rig.memory.put(record, &[2, 0, 1, 0]));
    rig.probe(Probe::Recover);
    assert_eq!((rig.poll(A), rig.fabric.counters().stale_records), (vec![(2, 0)], 1));
}

#[test]
fn completions_are_merged_and_delayed_but_all_come() {
    let mut rig = with(Faults { merge_completions: 1.0, ..Faults::default() });
    rig.post(&vec![Wqe::new(WRITE); 5]);
    assert_eq!(rig.poll(A), [(5, 0)]);

    let mut rig = with(Faults { delay: 1.0, ..Faults::default() });
    rig.post(&vec![Wqe::new(WRITE); 2]);
    assert_eq!(rig.poll(A), []);
    rig.settle();
    assert_eq!(rig.poll(A), [(1, 0), (2, 0)]);
}

#[test]
fn a_killed_peer_flushes_and_falls_silent() {
    let mut rig = with(Faults { kill_peer: 1.0, ..Faults::default() });
    rig.receive(&[(0, 0, 0)]);
    rig.post(&[Wqe::new(SEND)]);
    rig.settle();
    assert_eq!((rig.poll(A), rig.poll(B)), (vec![(1, 10)], vec![(1, 7)]));
}

#[test]
fn corruption_flips_one_bit() {
    let mut rig = with(Faults { corrupt_payload: 1.0, ..Faults::default() });
    let target = rig.buffer(B, 0, 64);
    rig.post(&[Wqe::new(WRITE).remote(target).inline(&[0; 64])]);
    assert_eq!(rig.memory.get(target).iter().map(|byte| byte.count_ones()).sum::<u32>(), 1);
}
