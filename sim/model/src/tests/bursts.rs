//! Both DPM forms, and the rules of the windows.

use super::rig::*;
use super::wqe::*;
use crate::*;

const DATA: &[u8] = b"twenty bytes of data";

/// Puts a write in A's ring, and returns its burst.
fn enhanced(rig: &mut Rig) -> Vec<u8> {
    let target = rig.buffer(B, 0, 20);
    enhanced_write(rig.enqueue(&Wqe::new(WRITE).remote(target).inline(DATA)), target, DATA)
}

fn legacy_write(rig: &mut Rig) -> Vec<u8> {
    let wqe = Wqe::new(WRITE).remote(rig.buffer(B, 0, 20)).sge(rig.filled(A, 0, DATA));
    legacy(rig.enqueue(&wqe), &wqe)
}

fn assert_written(rig: &mut Rig) {
    assert_eq!((rig.poll(A), rig.memory.get(rig.buffer(B, 0, 20))), (vec![(1, 0)], DATA));
}

#[test]
fn both_forms_work_in_any_window_and_with_wide_stores() {
    let mut rig = Rig::roce();
    let burst = enhanced(&mut rig);
    rig.burst(A, 0xc00, &burst);
    assert_written(&mut rig);
    let Counters { enhanced_bursts, windows_used, .. } = *rig.fabric.counters();
    assert_eq!((enhanced_bursts, windows_used, rig.deadline), (1, 8, None));

    for mut rig in [Rig::roce(), Rig::iwarp()] {
        let burst = legacy_write(&mut rig);
        rig.store(A, 0, &burst[..32]);
        rig.store(A, 32, &burst[32..]);
        assert_written(&mut rig);
        assert_eq!(rig.fabric.counters().legacy_bursts, 1);
    }
}

#[test]
fn a_wrong_byte_in_a_burst_is_a_violation() {
    // What means nothing here: padding; the immediate, the XRC SRQ and the second element's end.
    let spare = [|at| at >= 44, |at| matches!(at, 12..16 | 20..24 | 32..36)];
    for (build, spare) in [enhanced, legacy_write].into_iter().zip::<[fn(usize) -> bool; 2]>(spare)
    {
        for at in 0..build(&mut Rig::roce()).len() {
            let mut rig = Rig::roce();
            let mut burst = build(&mut rig);
            burst[at] ^= 0x40;
            rig.burst(A, 0, &burst);
            assert_eq!(rig.broken_rules().is_empty(), spare(at), "byte {at} of {}", burst.len());
        }
    }
}

#[test]
fn a_broken_burst_is_named_and_the_ring_serves() {
    type Mistake = fn(&mut Rig, &[u8]);
    let cases: [(Rule, Mistake); 5] = [
        (Rule::BurstMismatch, |rig, burst| rig.burst(A, 0, &[&burst[..24], &[0; 24]].concat())),
        (Rule::BurstNotContiguous, |rig, burst| {
            rig.burst(A, 0, &burst[..8]);
            rig.burst(A, 16, &burst[16..24]);
        }),
        (Rule::BurstIncomplete, |rig, burst| {
            rig.burst(A, 0, &burst[..16]);
            rig.store(A, register::SQ, &burst[..4]);
        }),
        (Rule::StrayContinuation, |rig, burst| rig.burst(A, 0, &[burst, &[0; 8]].concat())),
        (Rule::EdpmLoopback, |rig, burst| {
            let path = |to| QpChanges { path: Some(([0; 16], [to; 16])), ..QpChanges::default() };
            rig.probe(Probe::Pause);
            rig.modify(A, path(0));
            rig.burst(A, 0, burst);
            rig.modify(A, path(1));
            rig.probe(Probe::Resume);
        }),
    ];
    for (rule, mistake) in cases {
        let mut rig = Rig::roce();
        let burst = enhanced(&mut rig);
        mistake(&mut rig, &burst);
        assert_eq!(rig.broken_rules(), [rule]);
        assert_written(&mut rig);
    }
}

#[test]
fn bursts_need_a_free_window_an_idle_queue_and_the_kernels_leave() {
    let mut rig = Rig::roce();
    let first = enhanced(&mut rig);
    rig.burst(A, 0, &first[..16]);
    let second = enhanced(&mut rig);
    rig.burst(A, 0, &second);
    assert_eq!(rig.broken_rules(), [Rule::WindowShared]);

    let mut rig = Rig::roce();
    rig.post(&[Wqe::new(WRITE).flags(0)]);
    let burst = enhanced(&mut rig);
    rig.burst(A, 0, &burst);
    assert_eq!(rig.broken_rules(), [Rule::BurstOnBusyQueue]);

    let without_dpm = Rig::new(Protocol::Roce, false).connected();
    let cases = [(Rig::iwarp(), Rule::DpmNotGranted), (without_dpm, Rule::DpmNotGranted)];
    for (mut rig, rule) in cases.into_iter().chain([(super::shared::xrc(), Rule::EdpmOnXrc)]) {
        let burst = enhanced(&mut rig);
        rig.store(A, 0, &burst);
        assert_eq!(rig.broken_rules(), [rule]);
    }

    let mut rig = Rig::roce();
    let wqe = Wqe::new(WRITE).remote(rig.buffer(B, 0, 0)).sge(rig.buffer(A, 0, 8193));
    let burst = legacy(rig.enqueue(&wqe), &wqe);
    rig.burst(A, 0, &burst);
    assert_eq!(rig.broken_rules(), [Rule::BurstUnsuitable]);
}

#[test]
fn a_slow_burst_times_out_blamelessly() {
    let mut rig = Rig::roce();
    let burst = enhanced(&mut rig);
    rig.burst(A, 0, &burst[..16]);
    rig.settle();
    assert_written(&mut rig);
    rig.burst(A, 16, &burst[16..]);
    assert_eq!((rig.poll(A), rig.fabric.counters().aborted_bursts), (vec![], 1));
}
