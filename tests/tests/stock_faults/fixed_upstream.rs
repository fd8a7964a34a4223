//! Faults that stock once had. Today's stock must pass too, which shows that each test is fair.

use libc::{EINVAL, EOPNOTSUPP};
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// Runs `body` with every setup on our provider, and with the plain one on stock.
#[track_caller]
fn on_both(sim: Sim, body: impl Fn(Setup)) {
    sim.each_setup(&body);
    sim.stock().run(|| body(Setup::default()));
}

#[test]
fn work_posted_in_the_error_state_is_flushed_even_if_unsignaled() {
    for sim in Sim::protocols() {
        on_both(sim, |setup| {
            let pair = setup.connect();
            let a = &pair.a;
            a.qp.set_state(IBV_QPS_ERR).unwrap();
            a.post(&[pair.write(1, 8).unsignaled()]);
            a.post(&[pair.write(2, 8).inline(), pair.write(3, 8).unsignaled()]);
            a.send_cq.expect(IBV_WC_WR_FLUSH_ERR, 1..=3);
            if setup.transport == Transport::Rc {
                a.receive(4, 0..8);
                a.recv_cq.expect(IBV_WC_WR_FLUSH_ERR, [4]);
            }
        });
    }
}

#[test]
fn receives_posted_in_init_are_announced_at_rtr() {
    on_both(Sim::new(), |setup| {
        let pair = setup.create();
        pair.b.qp.to_init(1, &setup.link).unwrap();
        (1..=3).for_each(|id| pair.b.receive(id, 0..8));
        let Pair { a, b, .. } = &pair.connected();
        (1..=3).for_each(|id| assert!(a.execute(a.request(id, Op::Send, 0..8)).is_ok()));
        b.recv_cq.expect_ok(1..=3);
    });
}

#[test]
fn a_receive_with_no_sge_keeps_the_ring_in_step() {
    on_both(Sim::new(), |setup| {
        let pair = setup.connect();
        let Pair { a, b, .. } = &pair;
        for id in 0..200 {
            b.try_post_recv(&[RecvWr::new(id, [])]).unwrap();
            assert!(a.execute(a.request(id, Op::WriteImm(b.buffer.remote(0), 5), 0..8)).is_ok());
            assert_eq!(b.recv_cq.expect_ok([id])[0].imm, Some(5));
            pair.check_traffic(id);
        }
    });
}

#[test]
fn queues_of_size_zero_work() {
    for sim in Sim::protocols() {
        on_both(sim, |setup| {
            if setup.transport == Transport::Rc {
                let (a, b) = setup.nodes();
                let send_only = ibv_qp_cap { max_recv_wr: 0, max_recv_sge: 0, ..setup.cap };
                let receive_only = ibv_qp_cap { max_send_wr: 0, max_send_sge: 0, ..setup.cap };
                let a = a.side(QpSpec { cap: send_only, ..a.spec() });
                let b = b.side(QpSpec { cap: receive_only, ..b.spec() });
                Pair { connection: None, a, b }.connected().check_traffic(1);
            }
        });
    }
}

#[test]
fn atomics_are_refused_without_pcie_atomics() {
    let sim = Sim::new().options(["--no-atomics"]);
    let refusal = |pair: &Pair| {
        let add = pair.a.request(1, Op::FetchAdd(pair.b.buffer.remote(0), 1), 0..8);
        let errno = pair.a.try_post(&[add]).unwrap_err().errno;
        pair.check_traffic(2);
        errno
    };
    assert_eq!(sim.clone().stock().output(|| refusal(&Pair::new())), -EINVAL);
    sim.each_setup(|setup| match setup.interface {
        Interface::Classic => assert_eq!(refusal(&setup.connect()), EINVAL),
        Interface::Extended => {
            let node = Node::open(0, &setup);
            let all = QpSpec { send_ops: Some(ALL_SEND_OPS), ..node.spec() };
            assert_eq!(all.create().unwrap_err().errno, EOPNOTSUPP);
            let atomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
            QpSpec { send_ops: Some(ALL_SEND_OPS & !atomics), ..node.spec() }.create().unwrap();
        }
    });
}

#[test]
fn an_unknown_mask_bit_and_other_qp_types_are_unsupported() {
    on_both(Sim::new(), |setup| {
        let node = Node::open(0, &setup);
        let good = QpSpec::rc(&node.pd, &node.send_cq, setup.cap).raw();
        for mut attr in [
            ibv_qp_init_attr_ex { comp_mask: good.comp_mask | 1 << 20, ..good },
            ibv_qp_init_attr_ex {
                comp_mask: good.comp_mask | IBV_QP_INIT_ATTR_MAX_TSO_HEADER,
                ..good
            },
            ibv_qp_init_attr_ex { qp_type: IBV_QPT_UC, ..good },
            ibv_qp_init_attr_ex { qp_type: IBV_QPT_UC, ..good },
        ] {
            // SAFETY: every object in `attr` is live.
            let create = || unsafe { inline::ibv_create_qp_ex(node.context.raw(), &mut attr) };
            assert_eq!(errno_of(create), EOPNOTSUPP);
        }
    });
}

#[test]
fn a_cq_of_an_impossible_size_is_invalid() {
    on_both(Sim::new(), |setup| {
        let context = Context::open("qedr0").unwrap();
        let most = u32::try_from(context.query_device().unwrap().max_cqe).unwrap();
        for entries in [0, most + 1, i32::MAX as u32, u32::MAX] {
            let result = match setup.interface {
                Interface::Classic => context.create_cq(entries, None),
                Interface::Extended => context.create_cq_ex(entries, None).map(Cq::from),
            };
            assert_eq!(result.unwrap_err().errno, EINVAL, "{entries} entries");
        }
    });
}
