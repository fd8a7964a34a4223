//! Each operation, and each way for one to fail.

use std::time::Duration;

use super::rig::*;
use super::wqe::*;
use crate::*;

#[test]
fn a_send_is_gathered_and_scattered() {
    let cases = [(Rig::roce(), SEND_IMM, (0x12, 0xabcd)), (Rig::iwarp(), SEND, (0x02, 0))];
    for (mut rig, req_type, (flags, imm)) in cases {
        let data = noise(100);
        let parts =
            [rig.filled(A, 500, &data[..7]), rig.buffer(A, 0, 0), rig.filled(A, 0, &data[7..])];
        let targets = [rig.buffer(B, 900, 30), rig.buffer(B, 0, 200)];
        rig.receive(&targets);
        rig.post(&[parts.into_iter().fold(Wqe::new(req_type).word(imm), Wqe::sge)]);
        assert_eq!(rig.poll(A), [(1, 0)]);
        let [cqe] = rig.peek(B)[..] else { panic!("one receive") };
        assert_eq!(
            (cqe.flags(), cqe.word(16), cqe.word(20), cqe.word(8)),
            (flags, imm, 100, 0x5566_7788)
        );
        assert_eq!([rig.memory.get(targets[0]), &rig.memory.get(targets[1])[..70]].concat(), data);
        assert_eq!(rig.memory.get(targets[1])[70], 0);
    }
}

#[test]
fn inline_data_of_every_size_survives_the_ring_and_index_wraps() {
    let mut rig = Rig::roce();
    for count in 1..=66_000_u32 {
        let data = noise(count as usize % 256 + 1);
        let target = rig.buffer(B, 0, data.len() as u32);
        rig.post(&[Wqe::new(WRITE).remote(target).inline(&data)]);
        assert_eq!(rig.poll(A), [(count as u16, 0)]);
        assert_eq!(rig.memory.get(target), data);
    }
}

#[test]
fn a_long_write_crosses_scattered_pages_and_ends_with_its_last_byte() {
    let mut rig = Rig::roce();
    let pages: Vec<_> = (0..200).rev().map(|page| rig.ends[B].buffer + page * PAGE).collect();
    let key = rig.register(1, 0, ALL, 0x7000, Region::paged(0, pages.clone(), PAGE, 100, 800_000));
    let data = noise(700_001);
    let (source, remote) = (rig.filled(A, 0, &data), (0x7000, 0, key));
    rig.post(&[Wqe::new(WRITE).remote(remote).sge(source)]);
    let placed: Vec<_> =
        pages.iter().flat_map(|&page| rig.memory.get((page, 4096, 0))).copied().collect();
    assert!(placed[100..][..data.len()] == data);

    let (last, cqe) = (pages[700_100 / 4096] + 700_100 % 4096, rig.ends[A].cq_ring);
    assert!(rig.memory.writes.ends_with(&[last..last + 1, cqe..cqe + 64, cqe + 30..cqe + 31]));

    let copy = rig.filled(A, 0, &vec![0; data.len()]);
    rig.post(&[Wqe::new(READ).remote(remote).sge(copy)]);
    assert!(rig.memory.get(copy) == data);
}

#[test]
fn requests_in_one_list_see_each_others_data() {
    let mut rig = Rig::roce();
    let (word, next) = (rig.buffer(B, 8, 8), rig.buffer(B, 16, 8));
    let results = [0, 8, 16].map(|offset| rig.buffer(A, offset, 8));
    rig.post(&[
        Wqe::new(WRITE).remote(word).inline(&5_u64.to_le_bytes()),
        Wqe::new(FETCH_ADD).remote(word).operands(0, 2).sge(results[0]),
        Wqe::new(COMPARE_SWAP).remote(word).operands(5, 1).sge(results[1]),
        Wqe::new(COMPARE_SWAP).remote(word).operands(7, 9).sge(results[1]),
        Wqe::new(READ).remote(word).sge(results[2]),
        Wqe::new(WRITE).remote(next).sge(results[2]),
    ]);
    let values = [results[0], results[1], results[2], next].map(|place| rig.memory.get(place)[0]);
    assert_eq!(values, [5, 7, 9, 9]);
}

#[test]
fn a_list_costs_two_calls_to_the_host() {
    let mut rig = Rig::roce();
    let write = Wqe::new(WRITE).remote(rig.buffer(B, 0, 0)).inline(&noise(16));
    rig.post(std::slice::from_ref(&write));
    rig.memory.calls = 0;
    rig.post(&vec![write; 64]);
    assert_eq!((rig.memory.calls, rig.peek(A).len()), (2, 65));
}

#[test]
fn keys_bounds_rights_and_domains_are_checked_on_both_sides() {
    let spoilers: [fn(&mut Rig, usize) -> Buffer; 6] = [
        |rig, end| (rig.ends[end].buffer, 8, rig.ends[end].key + 1),
        |rig, end| (rig.ends[end].buffer, 8, 0x7700),
        |rig, end| rig.buffer(end, BUFFER - 7, 8),
        |rig, end| (rig.ends[end].buffer - 1, 8, rig.ends[end].key),
        |rig, end| (0, 8, rig.register(end as u8, 9, ALL, 0, Region::contiguous(0, 0, 8))),
        |rig, end| {
            (0, 8, rig.register(end as u8, 0, Access::default(), 0, Region::contiguous(0, 0, 8)))
        },
    ];
    for spoil in spoilers {
        let mut rig = Rig::roce();
        let (local, remote) = (spoil(&mut rig, A), rig.buffer(B, 0, 8));
        rig.post(&[Wqe::new(READ).remote(remote).sge(local), Wqe::new(SEND)]);
        assert_eq!((rig.poll(A), rig.state(B)), (vec![(1, 4), (2, 11)], QpState::Rts));

        let mut rig = Rig::roce();
        let (local, remote) = (rig.buffer(A, 0, 8), spoil(&mut rig, B));
        rig.post(&[Wqe::new(WRITE).remote(remote).sge(local)]);
        assert_eq!((rig.poll(A), rig.state(B)), (vec![(1, 7)], QpState::Error));
        assert_eq!(rig.async_events(), [AsyncKind::AccessError]);

        let mut rig = Rig::roce();
        let target = spoil(&mut rig, B);
        rig.receive(&[target]);
        rig.post(&[Wqe::new(SEND).inline(&noise(8))]);
        assert_eq!((rig.poll(A), rig.poll(B)), (vec![(1, 8)], vec![(1, 4)]));
    }
}

#[test]
fn the_responder_refuses_what_it_cannot_take() {
    let mut rig = Rig::roce();
    rig.receive(&[rig.buffer(B, 0, 7)]);
    rig.post(&[Wqe::new(SEND).inline(&noise(8))]);
    assert_eq!((rig.poll(A), rig.poll(B)), (vec![(1, 6)], vec![(1, 2)]));

    let mut rig = Rig::roce();
    rig.post(&[Wqe::new(FETCH_ADD).remote(rig.buffer(B, 4, 8)).sge(rig.buffer(A, 0, 8))]);
    assert_eq!((rig.poll(A), rig.async_events()), (vec![(1, 6)], vec![AsyncKind::InvalidRequest]));

    let mut rig = Rig::roce();
    rig.modify(B, QpChanges { access: Some(Access::default()), ..QpChanges::default() });
    rig.post(&[Wqe::new(WRITE).remote(rig.buffer(B, 0, 0)).inline(&[1])]);
    assert_eq!(rig.poll(A), [(1, 6)]);
}

#[test]
fn an_invalidated_key_stops_working() {
    let mut rig = Rig::roce();
    let target = rig.buffer(B, 0, 8);
    rig.receive(&[target]);
    rig.post(&[Wqe::new(SEND_INV).word(target.2), Wqe::new(WRITE).remote(target).inline(&[1])]);
    let cqe = rig.peek(B)[0];
    assert_eq!((cqe.flags(), cqe.word(16), rig.poll(A)), (0x0a, target.2, vec![(1, 0), (2, 7)]));
}

#[test]
fn a_message_waits_for_a_receive_as_long_as_its_retries_last() {
    let mut rig = Rig::roce();
    rig.post(&[Wqe::new(WRITE_IMM)]);
    assert_eq!((rig.poll(A), rig.deadline), (vec![], None));
    rig.receive(&[(0, 0, 0)]);
    assert_eq!((rig.poll(A), rig.peek(B)[0].flags()), (vec![(1, 0)], 0x32));

    rig.modify(A, QpChanges { rnr_retry: Some(3), ..QpChanges::default() });
    rig.post(&[Wqe::new(SEND)]);
    rig.settle();
    assert_eq!((rig.poll(A), rig.now), (vec![(2, 9)], 3 * Duration::from_micros(640)));
}

#[test]
fn a_dead_peer_exhausts_the_retries() {
    let mut rig = Rig::roce();
    rig.post(&[Wqe::new(SEND), Wqe::new(SEND)]);
    rig.fabric.halt_user(rig.ends[B].params.user);
    rig.wait(Duration::ZERO);
    rig.settle();
    assert_eq!((rig.poll(A), rig.now), (vec![(1, 10), (2, 11)], Duration::from_millis(30)));
}

#[test]
fn an_iwarp_connection_ends_at_both_ends() {
    let mut rig = Rig::iwarp();
    rig.receive(&[(0, 0, 0)]);
    rig.move_to(A, QpState::Sqd);
    let ended = |end: usize| Event::Disconnected {
        qp: rig.ends[end].qp,
        initiator: end == A,
        graceful: true,
    };
    assert_eq!(rig.memory.events, [ended(A), ended(B)]);
    assert_eq!((rig.poll(B), rig.state(A)), (vec![(1, 7)], QpState::Error));

    let mut rig = Rig::iwarp();
    rig.post(&[Wqe::new(SEND)]);
    rig.settle();
    assert_eq!((rig.poll(A), rig.async_events()), (vec![(1, 8)], vec![AsyncKind::QpCatastrophic]));
}

#[test]
fn sqd_holds_requests_until_rts() {
    let mut rig = Rig::roce();
    rig.modify(
        A,
        QpChanges { state: Some(QpState::Sqd), notify_drained: true, ..QpChanges::default() },
    );
    rig.post(&[Wqe::new(WRITE)]);
    assert_eq!((rig.poll(A), rig.async_events()), (vec![], vec![AsyncKind::SqDrained]));
    rig.move_to(A, QpState::Rts);
    assert_eq!(rig.poll(A), [(1, 0)]);
}

#[test]
fn a_reset_qp_starts_again_and_must_be_rung_again_after_init() {
    let mut rig = Rig::roce();
    rig.receive(&[(0, 0, 0)]);
    rig.post(&[Wqe::new(SEND), Wqe::new(SEND)]);
    for end in [A, B] {
        rig.move_to(end, QpState::Reset);
        rig.move_to(end, QpState::Init);
        assert_eq!(rig.poll(end), [(1, 0)]);
        let end = &mut rig.ends[end];
        (end.sq.elements, end.sq.wqes, end.rq.elements, end.rq.wqes, end.previous) =
            (0, 0, 0, 0, 0);
    }
    let doorbell = rig.enqueue_receive(&[(0, 0, 0)]).to_le_bytes();
    rig.store(B, register::ROCE_RQ, &doorbell);
    let mut rig = rig.connected();
    rig.post(&[Wqe::new(SEND)]);
    assert_eq!(rig.poll(A), []);
    rig.store(B, register::ROCE_RQ, &doorbell);
    assert_eq!((rig.poll(A), rig.poll(B)), (vec![(1, 0)], vec![(1, 0)]));
}
