//! CQs: flushes, overflow and events.

use super::rig::*;
use super::wqe::*;
use crate::*;

const NEXT: u8 = 0x10;
const SOLICITED: u8 = 0x08;

fn events(rig: &Rig) -> u64 {
    rig.fabric.counters().cq_events
}

#[test]
fn a_flush_covers_only_what_did_not_finish() {
    let mut rig = Rig::roce();
    rig.post(&[Wqe::new(WRITE).flags(0), Wqe::new(SEND).flags(0), Wqe::new(WRITE)]);
    rig.move_to(A, QpState::Error);
    assert_eq!(rig.poll(A), [(1, 0), (3, 11)]);
    rig.post(&[Wqe::new(WRITE).flags(0)]);
    assert_eq!(rig.poll(A), [(4, 11)]);

    (0..3).for_each(|_| rig.receive(&[(0, 0, 0)]));
    rig.move_to(B, QpState::Error);
    rig.receive(&[(0, 0, 0)]);
    assert_eq!(rig.poll(B), [(3, 7), (4, 7)]);
}

#[test]
fn a_cq_holds_one_entry_less_than_its_ring() {
    let mut rig = Rig::roce();
    rig.post(&vec![Wqe::new(WRITE); 127]);
    assert_eq!((rig.peek(A).len(), rig.async_events()), (127, vec![]));
    rig.post(&[Wqe::new(WRITE)]);
    assert_eq!(rig.async_events(), [AsyncKind::CqOverflow, AsyncKind::QpCatastrophic]);
    assert_eq!((rig.peek(A), rig.state(A)), (vec![], QpState::Error));
}

#[test]
fn arming_fires_once_and_misses_nothing() {
    let mut rig = Rig::roce();
    rig.ring_cq(A, NEXT);
    rig.ring_cq(A, 0);
    assert_eq!(events(&rig), 0);
    rig.post(&[Wqe::new(WRITE), Wqe::new(WRITE)]);
    assert_eq!(rig.memory.events, [Event::Completion { cq: rig.ends[A].cq, handle: 0xc0 }]);
    rig.ring_cq(A, NEXT);
    assert_eq!(events(&rig), 2, "entries were waiting");
    rig.peek(A);
    rig.ring_cq(A, NEXT);
    assert_eq!(rig.fabric.destroy_cq(rig.ends[A].cq), Ok(2));
}

#[test]
fn a_solicited_arm_waits_for_a_solicited_message_or_an_error() {
    let mut rig = Rig::roce();
    (0..3).for_each(|_| rig.receive(&[(0, 0, 0)]));
    rig.ring_cq(B, SOLICITED);
    rig.post(&[Wqe::new(SEND)]);
    assert_eq!(events(&rig), 0);
    rig.post(&[Wqe::new(SEND).flags(8)]);
    rig.peek(B);
    rig.ring_cq(B, SOLICITED);
    assert_eq!(events(&rig), 1);
    rig.move_to(B, QpState::Error);
    assert_eq!(events(&rig), 2);
}

#[test]
fn probes_pause_forge_and_describe() {
    let mut rig = Rig::roce();
    let End { qp, cq, .. } = rig.ends[A];
    rig.probe(Probe::Pause);
    rig.post(&[Wqe::new(WRITE)]);
    let Reply::Qp(info) = rig.probe(Probe::DescribeQp(qp)) else { panic!("a wrong reply") };
    let sq = info.sq.unwrap();
    assert_eq!((info.sq_icid, info.send_cq, sq.producer, sq.consumer), (3, Some(cq), 1, 0));
    rig.probe(Probe::Step);
    rig.post(&[Wqe::new(WRITE)]);
    assert_eq!(rig.poll(A), [(1, 0)]);

    rig.probe(Probe::WriteCqe(cq, [0xfe; 32]));
    assert_eq!(rig.peek(A)[0].0[29..], [0xfe, 0xff, 0xfe]);
    assert!(matches!(rig.probe(Probe::Kill(QpId { number: 7, ..qp })), Reply::Failed(_)));
}

#[test]
fn the_trace_reads_well() {
    let mut rig = Rig::roce();
    rig.probe(Probe::KeepTrace(true));
    rig.post(&[Wqe::new(WRITE_IMM).word(7).remote((0x10, 0, 0x100)).inline(b"hi")]);
    let Reply::Trace(trace) = rig.probe(Probe::TakeTrace) else { panic!("a wrong reply") };
    assert_eq!(
        trace.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "qedr0 QP 0xff0002 SQ doorbell: producer 1",
            "qedr0 QP 0xff0002 SQ WQE 0: WriteWithImm of 2 bytes at 0x10 key 0x100, immediate 0x7, \
             signaled, inline 6869",
            "qedr0 CQ 0 CQE 0: SQ up to 1, remote access error, QP handle 0x1122334455667788",
        ]
    );
}
