//! Every operation moves the right bytes, and completes with the right fields.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

const SIZES: [usize; 8] = [0, 1, 17, 1024, 1025, 8192, 8193, 40_000];

/// Sends `message`, which `request` holds, by `op`, and checks all that both sides can see.
fn deliver(pair: &Pair, request: SendWr<'_>, message: &[u8]) {
    let Pair { a, b, .. } = pair;
    let (id, op, len) = (request.id, request.op, message.len());
    let byte_len = u32::try_from(len).unwrap();
    b.buffer.write(0, &vec![0; len + 1]);
    let received = Wc { id: !id, qp_num: b.receiving_qp_num(), byte_len, ..Wc::default() };
    let with_imm = |opcode, imm| Wc { opcode, imm: Some(imm), flags: IBV_WC_WITH_IMM, ..received };
    let (opcode, received) = match op {
        Op::Send => (IBV_WC_SEND, Some(Wc { opcode: IBV_WC_RECV, ..received })),
        Op::SendImm(imm) => (IBV_WC_SEND, Some(with_imm(IBV_WC_RECV, imm))),
        Op::Write(_) => (IBV_WC_RDMA_WRITE, None),
        Op::WriteImm(_, imm) => (IBV_WC_RDMA_WRITE, Some(with_imm(IBV_WC_RECV_RDMA_WITH_IMM, imm))),
        _ => unreachable!("{op:?} carries no message"),
    };
    if received.is_some() {
        b.receive(!id, 0..len + 1);
    }
    let sent = Wc { id, qp_num: a.qp.number(), opcode, byte_len, ..Wc::default() };
    assert_eq!(a.execute(request), sent, "{op:?}");
    if let Some(received) = received {
        assert_eq!(b.recv_cq.next(), received, "{op:?}");
    }
    assert!(b.buffer.read(0..len + 1) == [message, &[0]].concat(), "{op:?} of {len} bytes");
}

#[test]
fn sends_and_writes_of_every_size_class() {
    everywhere(|setup| {
        let pair = setup.connect();
        for (id, len) in (1 << 40..).zip(SIZES) {
            for op in pair.message_ops() {
                let message = pattern(id, len);
                pair.a.buffer.write(3, &message);
                deliver(&pair, pair.a.request(id, op, 3..3 + len), &message);
            }
        }
    });
}

#[test]
fn every_inline_size_by_burst_and_by_doorbell() {
    for sim in Sim::protocols().into_iter().flat_map(|sim| [sim.clone(), sim.no_dpm()]) {
        sim.run(|| {
            for setup in Setup::interfaces() {
                let pair = Setup { cap: cap(8, 1, inline_limit()), ..setup }.connect();
                for len in 0..=inline_limit() {
                    let message = pattern(len.into(), len as usize);
                    for op in pair.message_ops() {
                        let request = SendWr::new(len.into(), op, [Sge::inline(&message)]);
                        deliver(&pair, request.inline(), &message);
                    }
                }
            }
        });
    }
}

#[test]
fn inline_data_in_pieces_of_any_length() {
    everywhere(|setup| {
        let pair = setup.connect();
        let mut random = fastrand::Rng::with_seed(1);
        for id in 0..100 {
            let pieces: Vec<_> =
                (0..random.u64(0..=4)).map(|n| pattern(id * 4 + n, random.usize(0..=32))).collect();
            let op = random.choice(pair.message_ops()).unwrap();
            let request = SendWr::new(id, op, pieces.iter().map(|piece| Sge::inline(piece)));
            deliver(&pair, request.inline(), &pieces.concat());
        }
    });
}

#[test]
fn inline_data_is_copied_before_the_call_returns() {
    everywhere(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        let mut message = pattern(1, 100);
        Probe::new().paused(|| {
            let op = Op::Write(b.buffer.remote(0));
            a.post(&[SendWr::new(1, op, [Sge::inline(&message)]).inline()]);
            message.fill(0xee);
        });
        a.send_cq.expect_ok([1]);
        assert_eq!(b.buffer.read(0..100), pattern(1, 100));
    });
}

#[test]
fn gathers_and_scatters_with_every_sge_count() {
    everywhere(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        // 120 bytes in `count` pieces, in falling order of address.
        let pieces = |count: usize| (0..count).rev().map(move |n| n * 200..n * 200 + 120 / count);
        let contents = |side: &Side, count| -> Vec<u8> {
            pieces(count).flat_map(|range| side.buffer.read(range)).collect()
        };
        for (id, (from, to)) in (0..).zip((1..=4).flat_map(|n| (1..=4).map(move |m| (n, m)))) {
            a.buffer.write(0, &pattern(id, 1000));
            let scatter = RecvWr::new(id, pieces(to).map(|range| b.buffer.sge(range)));
            b.try_post_recv(&[scatter]).unwrap();
            let sges = || pieces(from).map(|range| a.buffer.sge(range));
            assert_eq!(a.execute(SendWr::new(id, Op::Send, sges())).byte_len, 120);
            assert_eq!(b.recv_cq.expect_ok([id])[0].byte_len, 120);
            assert_eq!(contents(b, to), contents(a, from));

            assert!(a.execute(SendWr::new(id, Op::Write(b.buffer.remote(2000)), sges())).is_ok());
            assert_eq!(b.buffer.read(2000..2120), contents(a, from));

            b.buffer.write(2000, &pattern(!id, 120));
            assert!(a.execute(SendWr::new(id, Op::Read(b.buffer.remote(2000)), sges())).is_ok());
            assert_eq!(contents(a, from), pattern(!id, 120));
        }
    });
}

#[test]
fn requests_with_no_sge() {
    everywhere(|setup| {
        let pair = setup.connect();
        for op in pair.message_ops() {
            deliver(&pair, SendWr::new(1, op, []), &[]);
        }
        let read = pair.a.execute(SendWr::new(2, Op::Read(pair.b.buffer.remote(0)), []));
        assert_eq!((read.status, read.byte_len), (IBV_WC_SUCCESS, 0));
    });
}

#[test]
fn reads_of_every_size_class() {
    everywhere(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        for (id, len) in (0..).zip(SIZES) {
            b.buffer.write(5, &pattern(id, len + 1));
            let wc = a.execute(a.request(id, Op::Read(b.buffer.remote(5)), 0..len));
            let (byte_len, qp_num) = (len.try_into().unwrap(), a.qp.number());
            assert_eq!(wc, Wc { id, opcode: IBV_WC_RDMA_READ, byte_len, qp_num, ..Wc::default() });
            assert!(a.buffer.read(0..len + 1) == [pattern(id, len), vec![0]].concat());
        }
    });
}

#[test]
fn atomics_return_the_old_value_and_store_the_new() {
    const OLD: u64 = 0x0102_0304_ffff_fffe;
    const NEW: u64 = 0xa1a2_a3a4_a5a6_a7a8;
    Sim::new().each_setup(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        let word = b.buffer.remote(64);
        for (op, opcode, after) in [
            (Op::FetchAdd(word, 1 << 32 | 3), IBV_WC_FETCH_ADD, 0x0102_0306_0000_0001),
            (Op::CompareSwap(word, OLD, NEW), IBV_WC_COMP_SWAP, NEW),
            (Op::CompareSwap(word, OLD ^ 1 << 63, NEW), IBV_WC_COMP_SWAP, OLD),
        ] {
            b.buffer.write(64, &OLD.to_ne_bytes());
            a.buffer.write(8, &[0; 8]);
            let wc = a.execute(a.request(7, op, 8..16));
            assert_eq!((wc.status, wc.opcode, wc.byte_len), (IBV_WC_SUCCESS, opcode, 8));
            assert_eq!((a.buffer.read_u64(8), b.buffer.read_u64(64)), (OLD, after), "{op:?}");
        }
    });
}

#[test]
fn a_list_of_mixed_requests_runs_in_order() {
    everywhere(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        a.buffer.write(0, &pattern(1, 300));
        b.receive(9, 1000..1100);
        a.post(&[
            a.request(1, Op::Write(b.buffer.remote(0)), 0..100),
            a.request(2, Op::Write(b.buffer.remote(50)), 100..200).inline(),
            a.request(3, Op::Read(b.buffer.remote(0)), 500..650),
            a.request(4, Op::Send, 200..300),
        ]);
        a.send_cq.expect_ok(1..=4);
        b.recv_cq.expect_ok([9]);
        let source = pattern(1, 300);
        assert_eq!(a.buffer.read(500..650), [&source[..50], &source[100..200]].concat());
        assert_eq!(b.buffer.read(1000..1100), source[200..]);
    });
}

#[test]
fn a_fenced_write_forwards_what_a_read_fetched() {
    for sim in Sim::protocols() {
        sim.options(["--fault", "delay"]).each_setup(|setup| {
            let Pair { a, b, .. } = &setup.connect();
            for id in 0..10 {
                b.buffer.write(0, &pattern(id, 5000));
                a.post(&[
                    a.request(id, Op::Read(b.buffer.remote(0)), 0..5000).unsignaled(),
                    a.request(id, Op::Write(b.buffer.remote(5000)), 0..5000).with(IBV_SEND_FENCE),
                ]);
                a.send_cq.expect_ok([id]);
                assert!(b.buffer.read(5000..10_000) == pattern(id, 5000));
            }
        });
    }
}

#[test]
fn only_signaled_requests_complete_unless_the_qp_signals_all() {
    everywhere(|setup| {
        for (signal_all, expected) in [(false, vec![2, 5, 8]), (true, (0..9).collect())] {
            let pair = Setup { signal_all, ..setup }.connect();
            let write = |id| pair.write(id, 8);
            for id in 0..9 {
                pair.a.post(&[if id % 3 == 2 { write(id) } else { write(id).unsignaled() }]);
            }
            pair.a.send_cq.expect_ok(expected);
            assert_eq!(pair.a.send_cq.drain(), []);
        }
    });
}

#[test]
fn rings_and_16_bit_indices_wrap() {
    const LIST: u64 = 50;
    Sim::new().each_setup(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        let slot = |id: u64| usize::try_from(id % LIST).unwrap() * 128;
        // Sizes vary, so that requests straddle the ring's end at every offset.
        let message = |id: u64| pattern(id, usize::try_from(id % 97).unwrap());
        for first in (0..66_000).step_by(usize::try_from(LIST).unwrap()) {
            let ids = first..first + LIST;
            let messages: Vec<_> = ids.clone().map(message).collect();
            let halves = |id| [0, 64].map(|at| b.buffer.sge(slot(id) + at..slot(id) + at + 64));
            let receives: Vec<_> = ids.clone().map(|id| RecvWr::new(id, halves(id))).collect();
            b.try_post_recv(&receives).unwrap();
            let send = |(id, message)| SendWr::new(id, Op::Send, [Sge::inline(message)]).inline();
            let sends: Vec<_> =
                ids.clone().zip(messages.iter().map(|m| &m[..])).map(send).collect();
            a.post(&sends);
            a.send_cq.expect_ok(ids.clone());
            for (wc, message) in b.recv_cq.expect_ok(ids).iter().zip(&messages) {
                assert_eq!(
                    &b.buffer.read(slot(wc.id)..slot(wc.id) + wc.byte_len as usize),
                    message
                );
            }
        }
    });
}

#[test]
fn both_directions_through_one_cq_in_loopback() {
    for sim in Sim::protocols() {
        sim.run(|| {
            for setup in Setup::interfaces() {
                let Pair { a, b, .. } = &Setup { loopback: true, one_cq: true, ..setup }.connect();
                for (id, from, to) in [(1, a, b), (2, b, a)] {
                    from.buffer.write(0, &pattern(id, 64));
                    to.receive(id, 100..164);
                    assert_eq!(from.execute(from.request(id, Op::Send, 0..64).inline()).id, id);
                    assert_eq!(to.recv_cq.expect_ok([id])[0].opcode, IBV_WC_RECV);
                    assert_eq!(to.buffer.read(100..164), pattern(id, 64));
                }
            }
        });
    }
}

#[test]
fn a_region_is_addressed_by_its_iova() {
    Sim::new().run(|| {
        let Pair { a, b, .. } = &Pair::new();
        let start = b.buffer.as_ptr().wrapping_add(4096);
        // SAFETY: the buffer outlives the region, and is only ever copied.
        let region = unsafe { b.pd.reg_mr(start, 4096, 0, FULL_ACCESS) }.unwrap();
        a.buffer.write(0, &pattern(1, 32));
        let op = Op::Write(Remote { addr: 16, rkey: region.rkey() });
        assert!(a.execute(a.request(1, op, 0..32)).is_ok());
        assert_eq!(b.buffer.read(4112..4144), pattern(1, 32));
    });
}
