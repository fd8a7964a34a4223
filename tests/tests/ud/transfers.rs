//! Messages, their completions, and requests that are refused.

use libc::{EINVAL, ENOMEM, EOPNOTSUPP};
use qedr_tests::{Interface, Node, Pair, Setup, cap, ids, pattern};
use qedr_verbs::{sys::*, *};

use crate::rig::*;

#[test]
fn every_size_arrives_behind_a_grh_and_nothing_else_is_written() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        let UdPair { a, b, .. } = &pair;
        for (id, length) in (1..).zip([0, 1, 3, 255, 256, 1023, MTU]) {
            a.buffer.write(0, &pattern(id, length));
            b.buffer.write(0, &[0; 2 * MTU]);
            let wc = pair.carry(pair.send(id, length));
            let expected = Wc {
                id,
                qp_num: b.qp.number(),
                src_qp: a.qp.number(),
                opcode: IBV_WC_RECV,
                byte_len: (GRH_BYTES + length).try_into().unwrap(),
                flags: IBV_WC_GRH,
                ..Wc::default()
            };
            assert_eq!(wc, expected);
            assert_eq!(
                b.buffer.read(GRH_BYTES..GRH_BYTES + length + 9),
                [pattern(id, length), vec![0; 9]].concat()
            );
        }
    });
}

#[test]
fn immediate_data_arrives_with_or_without_a_payload() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        for (imm, sges) in [(0x0102_0304, vec![pair.a.buffer.sge(0..8)]), (0, vec![])] {
            let wc = pair.carry(SendWr::new(1, Op::SendImm(imm), sges).to(pair.to_b()));
            assert_eq!((wc.imm, wc.flags), (Some(imm), IBV_WC_GRH | IBV_WC_WITH_IMM));
        }
    });
}

#[test]
fn inline_data_needs_no_key() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        let data = pattern(1, pair.a.cap.max_inline_data as usize + 1);
        let send = |end| {
            let pieces = [&data[..5], &[], &data[5..end]].map(Sge::inline);
            SendWr::new(1, Op::Send, pieces).inline().to(pair.to_b())
        };
        assert_eq!(pair.a.try_post(&[send(data.len())]), Err(EINVAL));
        pair.carry(send(data.len() - 1));
        assert_eq!(
            pair.b.buffer.read(GRH_BYTES..GRH_BYTES + data.len() - 1),
            data[..data.len() - 1]
        );
    });
}

/// UCX needs six. The GRH is split too.
#[test]
fn six_sges_gather_and_scatter() {
    each_interface(|setup| {
        let pair = UdPair::with(Setup { cap: cap(8, 6, 0), ..setup });
        let UdPair { a, b, .. } = &pair;
        a.buffer.write(0, &pattern(1, 8192));
        let from = [700..800, 0..1, 9..9, 4090..4100, 50..139, 5000..5300];
        let into = [6000..6030, 0..0, 100..111, 4000..4200, 200..600, 900..999];
        b.qp.post_recv(&[RecvWr::new(1, into.clone().map(|it| b.buffer.sge(it)))]).unwrap();
        a.post(
            &[SendWr::new(1, Op::Send, from.clone().map(|it| a.buffer.sge(it))).to(pair.to_b())],
        );
        assert_eq!(b.recv_cq.expect_ok([1])[0].byte_len, 540);
        let received = into.map(|it| b.buffer.read(it)).concat();
        assert_eq!(received[GRH_BYTES..540], from.map(|it| a.buffer.read(it)).concat());

        let seven = [a.buffer.sge(0..1); 7];
        assert_eq!(a.try_post(&[SendWr::new(2, Op::Send, seven).to(pair.to_b())]), Err(EINVAL));
        assert_eq!(a.qp.post_recv(&[RecvWr::new(2, seven)]).unwrap_err().errno, EINVAL);
    });
}

#[test]
fn a_list_keeps_its_order_and_only_signaled_sends_complete() {
    each_interface(|setup| {
        for signal_all in [false, true] {
            let pair = UdPair::with(Setup { signal_all, ..setup });
            let sizes = (0..64).map(|id| (id, usize::try_from(id).unwrap()));
            let signaled = |id| if id % 32 == 31 { IBV_SEND_SIGNALED } else { 0 };
            let list: Vec<_> = sizes
                .map(|(id, size)| pair.send(id, size).unsignaled().with(signaled(id)))
                .collect();
            (0..64).for_each(|id| pair.b.receive(id, 0..200));
            pair.a.post(&list);
            let expected = (0..64).filter(|&id| signal_all || signaled(id) != 0);
            assert_eq!(ids(&pair.a.send_cq.drain()), expected.collect::<Vec<_>>());
            assert!(
                pair.b
                    .recv_cq
                    .expect_ok(0..64)
                    .iter()
                    .all(|wc| u64::from(wc.byte_len) == 40 + wc.id)
            );
        }
    });
}

#[test]
fn requests_keep_their_places_until_their_completions_are_polled() {
    each_interface(|setup| {
        let pair = UdPair::with(Setup { cap: cap(3, 1, 0), ..setup });
        let UdPair { a, b, .. } = &pair;
        for _ in 0..3 {
            (0..3).for_each(|id| b.receive(id, 0..100));
            a.post(&[pair.send(0, 1).unsignaled(), pair.send(1, 1).unsignaled(), pair.send(2, 1)]);
            assert_eq!(a.try_post(&[pair.send(3, 1)]), Err(ENOMEM));
            settle(&pair);
            assert_eq!(b.qp.post_recv(&[RecvWr::new(3, [])]).unwrap_err().errno, ENOMEM);
            a.send_cq.expect_ok([2]);
            b.recv_cq.expect_ok(0..3);
        }
    });
}

#[test]
fn a_list_stops_at_a_bad_request_and_a_batch_is_all_or_nothing() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        let write = SendWr { op: Op::Write(pair.b.buffer.remote(0)), ..pair.send(2, 1) };
        let nowhere = SendWr::new(2, Op::Send, []);
        for bad in [write, nowhere] {
            let list = [pair.send(1, 1), bad, pair.send(3, 1)];
            if setup.interface == Interface::Classic {
                pair.b.receive(1, 0..100);
                let refused = pair.a.qp.post_send(&list).unwrap_err();
                assert_eq!((refused.errno, refused.index), (EINVAL, Some(1)));
                pair.a.send_cq.expect_ok([1]);
                pair.b.recv_cq.expect_ok([1]);
            } else {
                assert!(matches!(pair.a.try_post(&list), Err(EINVAL | EOPNOTSUPP)));
                let mut batch = pair.a.qp.batch();
                batch.push(&pair.send(4, 1));
                batch.abort();
            }
            pair.check_traffic(5);
        }
    });
}

#[test]
fn only_the_right_qkey_gets_in() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        let with = |id, qkey| pair.send(id, 7).to(pair.ah.qp(pair.b.qp.number(), qkey));
        pair.b.receive(9, 0..100);
        pair.a.post(&[with(1, QKEY + 1), with(2, 0)]);
        settle(&pair);
        assert_eq!((pair.b.recv_cq.drain(), pair.b.buffer.read(0..100)), (vec![], vec![0; 100]));
        // With its top bit set, a request's Q_Key stands for its QP's own.
        pair.a.post(&[with(3, 1 << 31)]);
        pair.b.recv_cq.expect_ok([9]);
        pair.a.send_cq.expect_ok(1..=3);

        pair.b.qp.modify(ibv_qp_attr { qkey: 5, ..Default::default() }, IBV_QP_QKEY).unwrap();
        pair.a.post(&[pair.send(4, 99).unsignaled()]);
        assert_eq!(pair.carry(with(5, 5)).byte_len, 47);
    });
}

#[test]
fn a_datagram_that_finds_no_receive_is_dropped() {
    sim().run(|| {
        let pair = UdPair::new();
        pair.a.post(&[pair.send(1, 7)]);
        pair.a.send_cq.expect_ok([1]);
        settle(&pair);
        pair.check_traffic(2);
    });
}

#[test]
fn a_receive_that_is_too_small_fails_alone() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        pair.a.buffer.write(0, &pattern(1, 100));
        pair.b.receive(1, 0..139);
        pair.a.post(&[pair.send(1, 100).unsignaled()]);
        pair.b.recv_cq.expect(IBV_WC_LOC_LEN_ERR, [1]);
        assert_eq!(pair.b.buffer.read(0..200), [0; 200]);
        pair.check_traffic(2);
    });
}

#[test]
fn the_mtu_is_the_ports() {
    sim().options(["--mtu", "4096"]).run(|| {
        let pair = UdPair::new();
        pair.a.buffer.write(0, &pattern(1, 4096));
        pair.carry(pair.send(1, 4096));
        assert_eq!(pair.b.buffer.read(GRH_BYTES..GRH_BYTES + 4096), pattern(1, 4096));
        pair.a.post(&[pair.send(2, 4097)]);
        pair.a.send_cq.expect(IBV_WC_LOC_LEN_ERR, [2]);
    });
}

#[test]
fn ud_and_rc_share_a_cq_and_neither_starves() {
    sim().run(|| {
        for setup in Setup::interfaces() {
            let setup = Setup { one_cq: true, ..setup };
            let rc = Pair::between(&Node::open(0, &setup), &Node::open(1, &setup)).connected();
            let pair = UdPair::between(UdQp::on(&rc.a).started(), UdQp::on(&rc.b).started());
            for id in 0..20 {
                rc.a.post(&[rc.write(id, 8)]);
                pair.a.post(&[pair.send(100 + id, 8)]);
            }
            let first: Vec<_> = (0..4).flat_map(|_| ids(&rc.a.send_cq.take(1))).collect();
            assert!(first.contains(&0) && first.contains(&100), "{first:?}");
            let (ud, adapters): (Vec<_>, Vec<_>) =
                first.into_iter().chain(ids(&rc.a.send_cq.wait(36))).partition(|&id| id >= 100);
            assert_eq!((adapters, ud), ((0..20).collect(), (100..120).collect()));
            drop(pair);
            rc.check_traffic(7);
        }
    });
}

#[test]
fn what_ud_cannot_do_is_refused_at_creation() {
    let refusal = |spec: QpSpec| spec.create().unwrap_err().errno;
    sim().run(|| {
        let node = Node::open(0, &Setup::default());
        let (spec, srq) = (UdQp::spec(&node), node.pd.create_srq(4, 1).unwrap().0);
        assert_eq!(refusal(QpSpec { srq: Some(&srq), ..spec }), EOPNOTSUPP);
        assert_eq!(
            refusal(QpSpec { send_ops: Some(IBV_QP_EX_WITH_RDMA_WRITE), ..spec }),
            EOPNOTSUPP
        );
        assert_eq!(refusal(QpSpec { recv_cq: None, ..spec }), EINVAL);
        assert_eq!(refusal(QpSpec { cap: cap(1 << 15, 1, 0), ..spec }), EINVAL);
        assert_eq!(refusal(QpSpec { cap: cap(1, 17, 0), ..spec }), EINVAL);
        assert_eq!(refusal(QpSpec { cap: cap(1, 1, 1025), ..spec }), EINVAL);
        assert_eq!(sockets().len(), 0);
    });
    for sim in [sim().iwarp(), sim().env("QEDR_RS_UD", "off"), sim().env("QEDR_RS_UD", "of")] {
        sim.run(|| {
            let node = Node::open(0, &Setup::default());
            assert_eq!(refusal(UdQp::spec(&node)), EOPNOTSUPP);
            assert_eq!(node.pd.create_ah(0, [1; 16]).unwrap_err().errno, EOPNOTSUPP);
        });
    }
}

#[test]
fn threads_post_and_poll_at_once() {
    const EACH: u64 = 2000;
    sim().run(|| {
        let pair = UdPair::deep(8000);
        (0..4 * EACH).for_each(|id| pair.b.receive(id, 0..100));
        let mut seen = std::thread::scope(|scope| {
            let pair = &pair;
            let work = |thread: u32| {
                let imms = (0..EACH.try_into().unwrap()).map(|count: u32| thread << 16 | count);
                imms.for_each(|imm| {
                    pair.a.post(&[SendWr { op: Op::SendImm(imm), ..pair.send(0, 8) }])
                });
                pair.b.recv_cq.wait(EACH.try_into().unwrap())
            };
            let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || work(thread)));
            threads.map(|thread| thread.join().unwrap()).concat()
        });
        seen.sort_by_key(|wc| wc.id);
        for thread in 0..4 {
            let own = seen.iter().filter_map(|wc| wc.imm.filter(|imm| imm >> 16 == thread));
            assert!(own.map(|imm| u64::from(imm & 0xffff)).eq(0..EACH));
        }
    });
}
