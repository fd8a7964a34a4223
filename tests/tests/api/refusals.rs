//! A bad request gets a positive errno and `bad_wr`, and harms neither its list nor its queue.

use std::{ptr::null_mut, slice};

use libc::{EINVAL, ENOMEM};
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// `bad` is refused with EINVAL: alone on an idle queue, and in the middle of a list.
#[track_caller]
fn is_invalid(pair: &Pair, bad: &SendWr<'_>) {
    let a = &pair.a;
    let classic = a.setup.interface == Interface::Classic;
    let refused = |index| Err(Refused { errno: EINVAL, index: classic.then_some(index) });
    let counts =
        Probe::new().count(|| assert_eq!(a.try_post(slice::from_ref(bad)), refused(0), "{bad:?}"));
    assert_eq!(counts, Counts::default(), "{bad:?}");

    let list = [pair.write(1, 8), pair.write(2, 8), bad.clone(), pair.write(3, 8)];
    assert_eq!(a.try_post(&list), refused(2), "{bad:?}");
    if classic {
        a.send_cq.expect_ok([1, 2]);
    }
    pair.check_traffic(4);
}

#[test]
fn more_sges_than_the_adapter_takes() {
    everywhere(|setup| {
        let pair = setup.connect();
        for op in pair.message_ops().into_iter().chain([Op::Read(pair.b.buffer.remote(0))]) {
            for count in [5, 18, 19, 260] {
                is_invalid(&pair, &SendWr::new(9, op, vec![pair.a.buffer.sge(0..1); count]));
            }
        }
    });
}

#[test]
fn a_length_that_does_not_fit_its_field() {
    everywhere(|setup| {
        let pair = setup.connect();
        for lengths in [&[0x8000_0004; 2][..], &[u32::MAX, 1], &[1 << 30; 4], &[u32::MAX; 4]] {
            let sges = || lengths.iter().map(|&length| pair.a.oversized(length));
            for op in pair.message_ops() {
                is_invalid(&pair, &SendWr::new(9, op, sges()));
                is_invalid(&pair, &SendWr::new(9, op, sges()).inline());
            }
            is_invalid(&pair, &SendWr::new(9, Op::Read(pair.b.buffer.remote(0)), sges()));
        }
    });
}

#[test]
fn more_inline_data_than_the_protocol_takes() {
    everywhere(|setup| {
        let pair = setup.connect();
        let limit = inline_limit() as usize;
        let sge = |len| pair.a.buffer.sge(0..len);
        for sges in
            [vec![sge(limit + 1)], vec![sge(limit), sge(1)], vec![pair.a.oversized(1 << 31)]]
        {
            for op in pair.message_ops() {
                is_invalid(&pair, &SendWr::new(9, op, sges.clone()).inline());
            }
        }
    });
}

#[test]
fn an_opcode_that_the_adapter_lacks() {
    everywhere(|setup| {
        if setup.interface == Interface::Classic {
            let pair = setup.connect();
            for opcode in [IBV_WR_LOCAL_INV, IBV_WR_BIND_MW, IBV_WR_TSO, 11, 15, 255, 256, u32::MAX]
            {
                let request = pair.a.request(9, Op::Other(opcode), 0..8);
                is_invalid(&pair, &request);
                is_invalid(&pair, &request.inline());
            }
        }
    });
}

#[test]
fn immediate_data_on_iwarp() {
    Sim::new().iwarp().each_setup(|setup| {
        let pair = setup.connect();
        for op in [Op::SendImm(1), Op::WriteImm(pair.b.buffer.remote(0), 1)] {
            is_invalid(&pair, &pair.a.request(1, op, 0..8));
            is_invalid(&pair, &pair.a.request(1, op, 0..8).inline());
            is_invalid(&pair, &SendWr::new(1, op, []));
        }
        for imm in [IBV_QP_EX_WITH_SEND_WITH_IMM, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM] {
            let spec = QpSpec { send_ops: Some(IBV_QP_EX_WITH_SEND | imm), ..pair.a.spec() };
            assert_eq!(spec.create().unwrap_err().errno, libc::EOPNOTSUPP);
        }
    });
}

#[test]
fn an_atomic_without_exactly_one_sge() {
    Sim::new().each_setup(|setup| {
        let pair = setup.connect();
        let word = pair.b.buffer.remote(0);
        for op in [Op::FetchAdd(word, 1), Op::CompareSwap(word, 0, 1)] {
            is_invalid(&pair, &SendWr::new(9, op, []));
            is_invalid(&pair, &SendWr::new(9, op, [pair.a.buffer.sge(0..4); 2]));
        }
    });
}

#[test]
fn a_receive_with_too_many_sges() {
    everywhere(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        for count in [5, 8, 260] {
            let receive = |id, count| RecvWr::new(id, vec![b.buffer.sge(0..8); count]);
            let result = b.try_post_recv(&[receive(1, 4), receive(2, count), receive(3, 1)]);
            assert_eq!(result, Err(Refused { errno: EINVAL, index: Some(1) }));
            b.receive(4, 0..8);
            a.post(&[a.request(1, Op::Send, 0..8), a.request(4, Op::Send, 0..8)]);
            a.send_cq.expect_ok([1, 4]);
            b.recv_cq.expect_ok([1, 4]);
        }
    });
}

#[test]
fn a_negative_sge_count() {
    Sim::new().each_setup(|setup| {
        let pair = setup.connect();
        let (send, receive) = (pair.write(1, 8), RecvWr::new(1, [pair.b.buffer.sge(0..8)]));
        for num_sge in [-1, i32::MIN] {
            for send_flags in [0, IBV_SEND_INLINE] {
                let (mut wr, mut bad) =
                    (ibv_send_wr { num_sge, send_flags, ..send.raw() }, null_mut());
                // SAFETY: the QP is live, and the request has one readable SGE.
                let result = unsafe { inline::ibv_post_send(pair.a.qp.raw(), &mut wr, &mut bad) };
                assert_eq!((result, bad), (EINVAL, &raw mut wr));
            }
            let mut wr = ibv_recv_wr { num_sge, ..receive.raw() };
            // SAFETY: as above.
            assert_eq!(unsafe { pair.b.post_recv_raw(&mut wr) }, (EINVAL, &raw mut wr));
        }
        pair.check_traffic(2);
    });
}

#[test]
fn a_list_that_overfills_the_send_queue_is_posted_up_to_there() {
    everywhere(|setup| {
        if setup.interface == Interface::Classic {
            let pair = setup.connect();
            let list: Vec<_> = (0..200).map(|id| pair.write(id, 8)).collect();
            let Refused { errno, index } = pair.a.try_post(&list).unwrap_err();
            let accepted = index.unwrap() as u64;
            assert_eq!(errno, ENOMEM);
            assert!(accepted >= pair.a.cap.max_send_wr.into());
            pair.a.send_cq.expect_ok(0..accepted);
            pair.check_traffic(1000);
        }
    });
}

#[test]
fn a_list_that_overfills_the_receive_queue_is_posted_up_to_there() {
    everywhere(|setup| {
        let pair = setup.connect();
        let Pair { a, b, .. } = &pair;
        let list: Vec<_> = (0..2000).map(|id| RecvWr::new(id, [b.buffer.sge(0..8)])).collect();
        let Refused { errno, index } = b.try_post_recv(&list).unwrap_err();
        let accepted = index.unwrap() as u64;
        assert_eq!(errno, ENOMEM);
        assert!(accepted >= setup.cap.max_recv_wr.into());
        for id in 0..accepted {
            assert!(a.execute(a.request(id, Op::Send, 0..8)).is_ok());
            b.recv_cq.expect_ok([id]);
        }
        pair.check_traffic(5000);
    });
}

#[test]
fn a_qp_takes_no_work_for_a_queue_that_it_lacks() {
    let refused = Err(Refused { errno: EINVAL, index: Some(0) });
    Sim::new().each_setup(|setup| {
        let pair = setup.connect();
        if setup.transport != Transport::Rc {
            for side in [&pair.a, &pair.b] {
                assert_eq!(side.qp.post_recv(&[RecvWr::new(1, [side.buffer.sge(0..8)])]), refused);
            }
        }
        if setup.transport == Transport::Xrc {
            assert_eq!(pair.b.qp.post_send(&[pair.b.request(1, Op::Send, 0..8)]), refused);
        }
        pair.check_traffic(2);
    });
}

#[test]
fn an_empty_list_does_nothing() {
    everywhere(|setup| {
        let pair = setup.connect();
        let counts = Probe::new().count(|| {
            pair.a.post(&[]);
            pair.b.try_post_recv(&[]).unwrap();
        });
        assert_eq!(counts, Counts::default());
        pair.check_traffic(1);
    });
}
