//! What a verb reads from the caller's struct, and what it writes back.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::sims;

fn sizes(cap: ibv_qp_cap) -> [u32; 5] {
    [cap.max_send_wr, cap.max_send_sge, cap.max_inline_data, cap.max_recv_wr, cap.max_recv_sge]
}

#[test]
fn attributes_that_made_a_qp_with_an_srq_make_a_full_qp_without() {
    for sim in sims() {
        sim.run(|| {
            let setup =
                Setup { transport: Transport::Srq, cap: cap(128, 2, 0), ..Setup::default() };
            let node = Node::open(0, &setup);
            let (_first, cap) = node.spec().create().unwrap();
            assert_eq!(sizes(cap)[3..], [128, 2]);

            let (second, _) = QpSpec { srq: None, cap, ..node.spec() }.create().unwrap();
            second.to_init(1, &setup.link).unwrap();
            let receives: Vec<_> =
                (0..128).map(|id| RecvWr::new(id, [node.buffer.sge(0..8)])).collect();
            second.post_recv(&receives).unwrap();
        });
    }
}

#[test]
fn an_xrc_qp_leaves_the_caps_of_the_queues_that_it_lacks() {
    Sim::new().run(|| {
        let node = Node::open(0, &Setup { transport: Transport::Xrc, ..Setup::default() });
        let cap = cap(100, 3, 20);
        let (_, sender) = QpSpec { cap, ..node.spec() }.create().unwrap();
        let (_, receiver) = QpSpec { cap, ..node.peer_spec() }.create().unwrap();
        assert_eq!((&sizes(sender)[3..], sizes(receiver)), (&[100, 3][..], sizes(cap)));
    });
}

#[test]
fn an_srq_that_asks_for_more_sges_than_the_adapter_has_is_created() {
    for sim in sims() {
        sim.run(|| {
            let setup = Setup { transport: Transport::Srq, ..Setup::default() };
            let (a, mut b) = setup.nodes();
            let (srq, granted) = b.pd.create_srq(16, 8).unwrap();
            // Stock leaves the 8 there, and then refuses a fifth SGE.
            assert_eq!(granted.max_sge, if sim.provider == Provider::Ours { 4 } else { 8 });
            b.srq = Some(srq);
            Pair::between(&a, &b).connected().check_traffic(1);
        });
    }
}

/// Stock passes them to the kernel, which refuses.
#[test]
fn so_are_a_qp_and_an_xrc_srq() {
    everywhere(|setup| {
        for sges in [5, 30, u32::MAX] {
            let pair = Setup { cap: cap(64, sges, 0), ..setup }.connect();
            assert_eq!(pair.a.cap.max_send_sge, 4);
            let srq = pair.b.srq.as_ref().map(|srq| srq.query().unwrap().max_sge);
            assert_eq!(srq.unwrap_or(pair.b.cap.max_recv_sge), 4);
            pair.check_traffic(1);
        }
    });
}

/// Stock ignores the flag.
#[test]
fn a_zero_based_region_is_addressed_by_offsets_or_refused() {
    for sim in Sim::protocols() {
        sim.run(|| {
            let Pair { a, b, .. } = &Pair::new();
            let register = |offset| {
                let start = b.buffer.as_ptr().wrapping_add(offset);
                // SAFETY: the buffer outlives the region.
                unsafe { b.pd.reg_mr(start, 64, start as u64, FULL_ACCESS | IBV_ACCESS_ZERO_BASED) }
            };
            // The kernel wants an iova at the same place in its page as the address.
            assert_eq!(register(1).unwrap_err().errno, libc::EINVAL);

            let region = register(4096).unwrap();
            a.buffer.write(0, &pattern(1, 8));
            let write = |addr| a.request(1, Op::Write(Remote { addr, rkey: region.rkey() }), 0..8);
            assert!(a.execute(write(8)).is_ok());
            assert_eq!(b.buffer.read(4104..4112), pattern(1, 8));
            assert!(!a.execute(write(b.buffer.remote(4096).addr)).is_ok());
        });
    }
}
