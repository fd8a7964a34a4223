//! The rules for doorbells, descriptors and rings.

use super::rig::*;
use super::wqe::*;
use crate::*;

#[test]
fn bad_stores_are_named() {
    let cases: [(u16, &[u8], Rule); 13] = [
        (register::SQ, &[3, 0], Rule::StoreWidth),
        (register::SQ, &[3, 0, 0, 0, 0, 0, 0, 0], Rule::StoreWidth),
        (register::CQ, &[0, 0, 0, 1], Rule::StoreWidth),
        (4, &[0; 8], Rule::StoreWidth),
        (0, &[3, 0, 1, 0, 0, 0, 0, 0], Rule::BurstHeader),
        (register::IWARP_RQ, &[2, 0, 0, 0], Rule::NoSuchRegister),
        (0x1000 + register::SQ, &[3, 0, 0, 0], Rule::NoSuchRegister),
        (register::SQ, &[2, 0, 0, 0], Rule::NoSuchQueue),
        (register::ROCE_RQ, &[3, 0, 0, 0], Rule::NoSuchQueue),
        (register::SQ, &[3, 0, 0xff, 0xff], Rule::ProducerIndex),
        (register::ROCE_RQ, &[2, 0, 1, 1], Rule::ProducerIndex),
        (register::CQ, &[0, 0, 0, 1, 1, 0, 0, 0], Rule::ConsumerIndex),
        (register::CQ, &[0, 0, 1, 1, 0, 0, 0, 0], Rule::DoorbellFormat),
    ];
    let mut rig = Rig::roce();
    for (offset, bytes, rule) in cases {
        rig.store(A, offset, bytes);
        assert_eq!(rig.broken_rules(), [rule], "{bytes:?} at {offset:#x}");
    }
    rig.ends[A].params.user = rig.fabric.add_user(0).unwrap();
    rig.store(A, register::SQ, &[3, 0, 0, 0]);
    assert_eq!(rig.broken_rules(), [Rule::NoSuchQueue]);
}

#[test]
fn a_window_past_firmwares_256_is_named() {
    let adapter = AdapterConfig {
        protocol: Protocol::Roce,
        enhanced_dpm: true,
        legacy_dpm: true,
        windows: 512,
    };
    let mut fabric = Fabric::new(Config::new(vec![adapter]));
    let user = fabric.add_user(0).unwrap();
    let offset = 256 * u64::from(register::WINDOW_SIZE);
    fabric.store(&mut Memory::default(), std::time::Duration::ZERO, user, offset, &[0; 8]);
    assert_eq!(fabric.violations()[0].rule, Rule::WindowId);
}

#[test]
fn a_malformed_wqe_is_named_and_fails_its_qp() {
    let cases = [
        (Wqe::new(SEND).set(12, &[8]), Rule::WqeFormat),
        (Wqe::new(SEND).set(14, &[0]), Rule::WqeFormat),
        (Wqe::new(SEND).set(14, &[255]), Rule::TooManySges),
        (Wqe::new(SEND).set(4, &[1]), Rule::WqeFormat),
        (Wqe::new(SEND).flags(0x21), Rule::WqeFormat),
        (Wqe::new(READ).inline(&[1]), Rule::WqeFormat),
        (Wqe::new(SEND).inline(&[1]).set(4, &[17]), Rule::WqeFormat),
        (Wqe::new(FETCH_ADD), Rule::WqeFormat),
        ([(0, 0, 0); 5].into_iter().fold(Wqe::new(SEND), Wqe::sge), Rule::TooManySges),
        (Wqe::new(SEND).inline(&noise(129)), Rule::InlineTooLong),
        (Wqe::new(SEND).set(15, &[2]), Rule::PreviousSize),
    ];
    for (wqe, rule) in cases {
        let mut rig = Rig::iwarp();
        rig.post(&[wqe]);
        assert_eq!((rig.broken_rules(), rig.poll(A)), (vec![rule], vec![(1, 3)]));
    }
}

#[test]
fn receives_and_their_doorbells_are_checked() {
    let mut rig = Rig::roce();
    rig.receive(&[(0, 0, 0); 5]);
    rig.receive(&[(0, 0, 0), (0, 0, 1 << 26)]);
    assert_eq!(rig.broken_rules(), [Rule::TooManySges, Rule::WqeFormat]);

    let mut rig = Rig::iwarp();
    let doorbell = rig.enqueue_receive(&[(0, 0, 0)]);
    rig.store(B, register::IWARP_RQ, &doorbell.to_le_bytes());
    rig.post(&[Wqe::new(SEND)]);
    assert_eq!(rig.poll(A), [], "only the second doorbell makes a receive count");
    rig.receive(&[(0, 0, 0)]);
    assert_eq!(
        (rig.broken_rules(), rig.poll(A)),
        (vec![Rule::MissingSecondDoorbell], vec![(1, 0)])
    );
}

#[test]
fn a_send_queue_must_be_ready_and_have_room() {
    let mut rig = Rig::new(Protocol::Roce, true);
    rig.move_to(A, QpState::Rtr);
    rig.post(&[Wqe::new(WRITE)]);
    assert_eq!(rig.broken_rules(), [Rule::SendBeforeReady]);

    let mut rig = Rig::roce();
    rig.post(&vec![Wqe::new(WRITE).flags(0); 128]);
    assert_eq!(rig.broken_rules(), []);
    rig.post(&[Wqe::new(WRITE)]);
    assert_eq!(rig.broken_rules(), [Rule::RingOverrun]);
}

#[test]
fn rings_must_be_whole_pages_that_firmware_can_count() {
    let mut rig = Rig::iwarp();
    let params = rig.ends[A].params.clone();
    for (address, len) in [(8, PAGE), (0, PAGE + 16), (0, 0), (0, 513 * PAGE)] {
        let rq = Some(Region::contiguous(0, address, len));
        assert!(rig.fabric.create_qp(QpParams { rq, ..params.clone() }).is_err());
        assert_eq!(rig.broken_rules(), [Rule::RingShape]);
    }
    let ring = Region::contiguous(0, 0, 2 * PAGE);
    assert!(
        rig.fabric
            .create_cq(CqParams { user: params.user, handle: 0, capacity: 127, ring })
            .is_err()
    );
    assert_eq!(rig.broken_rules(), [Rule::CqSize]);
}

#[test]
fn no_store_or_ring_contents_make_the_model_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..200 {
        let mut rig = if round % 2 == 0 { Rig::roce() } else { Rig::iwarp() };
        rig.probe(Probe::KeepTrace(true));
        let small = |random: &mut fastrand::Rng| random.u8(..) >> random.u8(4..8);
        for ring in [rig.ends[A].sq.base, rig.ends[B].rq.base] {
            rig.memory.put(ring, &(0..PAGE).map(|_| small(&mut random)).collect::<Vec<_>>());
        }
        for _ in 0..100 {
            let (offset, width) = random
                .choice([
                    (0, 8),
                    (8, 8),
                    (0x210, 4),
                    (0x260, 8),
                    (0x2c8, 4),
                    (0x2d8, 4),
                    (0x358, 4),
                ])
                .unwrap();
            let bytes = [
                random.u8(..4),
                0,
                small(&mut random),
                0,
                random.u8(..) & 0x43,
                small(&mut random),
                random.u8(..9),
                0,
            ];
            rig.store(random.usize(..2), offset, &bytes[..width]);
        }
        let Reply::Trace(trace) = rig.probe(Probe::TakeTrace) else { panic!("a wrong reply") };
        assert!(trace.iter().all(|event| event.to_string().starts_with("qedr")));
        assert!(!rig.broken_rules().is_empty());
    }
}
