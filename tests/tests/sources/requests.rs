//! Requests that the adapter does not carry out.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// `__qedr_post_send` refuses both opcodes on iWARP, so firmware has never been given either.
#[test]
fn iwarp_has_no_immediate_data() {
    for op in [|_| Op::SendImm(1), |to| Op::WriteImm(to, 1)] {
        let (ours, stock) = Sim::new().iwarp().ours_and_stock(|| {
            let Pair { a, b, .. } = &Pair::new();
            b.receive(1, 0..8);
            a.try_post(&[a.request(1, op(b.buffer.remote(0)), 0..8)]).err().map(|it| it.errno)
        });
        assert_eq!(ours, Some(libc::EINVAL));
        assert!(stock.value == Some(None) && stock.stderr.contains("ImmOnIwarp"), "{stock}");
    }
    Sim::new().iwarp().run(|| {
        let node = Node::open(0, &Setup::default());
        for flag in [IBV_QP_EX_WITH_SEND_WITH_IMM, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM] {
            let created = QpSpec { send_ops: Some(flag), ..node.spec() }.create();
            assert_eq!(created.unwrap_err().errno, libc::EOPNOTSUPP);
        }
    });
}

/// `qed_iwarp_create_qp` leaves `ATOMIC_EN` clear, and no later command sets it.
#[test]
fn an_iwarp_responder_refuses_atomics() {
    for sim in [Sim::new().iwarp(), Sim::new().iwarp().stock()] {
        sim.run(|| {
            let Pair { a, b, .. } = &Pair::new();
            let add = a.request(1, Op::FetchAdd(b.buffer.remote(0), 1), 0..8);
            assert_eq!(a.execute(add).status, IBV_WC_REM_INV_REQ_ERR);
            assert_eq!(b.buffer.read_u64(0), 0);
        });
    }
}

/// `qedr_reg_user_mr` makes a `QED_RDMA_TID_REGISTERED_MR`, which InfiniBand lets no peer invalidate.
#[test]
fn an_ordinary_region_cannot_be_invalidated() {
    let statuses = || {
        let Pair { a, b, .. } = &Pair::new();
        b.receive(1, 0..8);
        let sent = a.execute(a.request(1, Op::SendInv(b.buffer.mr().rkey()), 0..8));
        (sent.status, b.recv_cq.next().status)
    };
    assert_eq!(Sim::new().output(statuses), (IBV_WC_REM_INV_REQ_ERR, IBV_WC_MW_BIND_ERR));
    assert_eq!(Sim::new().invalidating().output(statuses), (IBV_WC_SUCCESS, IBV_WC_SUCCESS));
}

/// qedr never looks at `IB_ZERO_BASED`, and `ib_uverbs_reg_mr` wants an iova that lies in its page
/// as the memory does. Stock passes both on as they are.
#[test]
fn the_kernel_goes_by_the_iova_alone() {
    Sim::new().stock().run(|| {
        let Pair { a, b, .. } = &Pair::new();
        let start = b.buffer.as_ptr();
        // SAFETY: the buffer outlives the regions, and is only ever copied.
        let register = |start, iova, flags| unsafe { b.pd.reg_mr(start, 64, iova, flags) };
        let unaligned = register(start.wrapping_add(8), 0, FULL_ACCESS);
        assert_eq!(unaligned.unwrap_err().errno, libc::EINVAL);

        let address = start.addr() as u64;
        let region = register(start, address, FULL_ACCESS | IBV_ACCESS_ZERO_BASED).unwrap();
        let write =
            |addr| a.execute(a.request(1, Op::Write(Remote { addr, rkey: region.rkey() }), 0..8));
        assert_eq!(
            [address + 8, 8].map(|addr| write(addr).status),
            [IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR]
        );
    });
}
