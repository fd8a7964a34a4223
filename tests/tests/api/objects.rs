//! Queries, and what creation accepts.

use std::{
    ffi::CStr,
    os::fd::AsFd,
    ptr::{self, null_mut},
};

use libc::{EBUSY, EINVAL, EOPNOTSUPP};
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

fn node() -> Node {
    Node::open(0, &Setup::default())
}

#[test]
fn the_device_and_its_port_read_as_with_stock() {
    for sim in Sim::protocols() {
        let (ours, stock) = sim.ours_and_stock(|| {
            let context = Context::open("qedr1").unwrap();
            let extended = context.query_device_ex().unwrap().orig_attr;
            let device = context.query_device().unwrap();
            assert_eq!(format!("{extended:?}"), format!("{device:?}"));
            // SAFETY: the array is longer than any version, and was zeroed.
            let version = unsafe { CStr::from_ptr(device.fw_ver.as_ptr()) }.to_str().unwrap();
            assert_eq!(version.split('.').filter(|n| n.parse::<u8>().is_ok()).count(), 4);
            for port in [0, 2] {
                assert_eq!(context.query_port(port).unwrap_err().errno, EINVAL);
            }
            // The kernel gets these two limits wrong, and we mend them.
            let device = ibv_device_attr { max_srq_sge: 0, max_cqe: 0, ..device };
            // Multicast is UD's, and so ours alone.
            let device = ibv_device_attr {
                max_mcast_grp: 0,
                max_mcast_qp_attach: 0,
                max_total_mcast_qp_attach: 0,
                ..device
            };
            format!("{device:?} {:?} {:?}", context.query_port(1), context.query_gid(1, 0))
        });
        assert_eq!(Some(ours), stock.value);
    }
}

#[test]
fn an_srq_can_be_made_at_the_advertised_limits() {
    for sim in Sim::protocols() {
        sim.run(|| {
            let node = node();
            let device = node.context.query_device().unwrap();
            let (depth, sges) =
                (device.max_srq_wr.try_into().unwrap(), device.max_srq_sge.try_into().unwrap());
            assert_eq!(sges, 4);
            let (_, granted) = node.pd.create_srq(depth, sges).unwrap();
            assert_eq!((granted.max_wr, granted.max_sge), (depth, sges));
            for (depth, sges) in [(0, 1), (depth + 1, 1), (u32::MAX, 1)] {
                assert_eq!(
                    node.pd.create_srq(depth, sges).unwrap_err().errno,
                    EINVAL,
                    "{depth} x {sges}"
                );
            }
        });
    }
}

#[test]
fn caps_past_the_adapters_limits_are_refused() {
    everywhere(|setup| {
        let node = Node::open(0, &setup);
        let refused = |cap| {
            assert_eq!(QpSpec { cap, ..node.spec() }.create().unwrap_err().errno, EINVAL, "{cap:?}")
        };
        let small = cap(1, 1, 0);
        for excess in [1, 1 << 16, u32::MAX] {
            let past = |limit: u32| limit.saturating_add(excess);
            refused(ibv_qp_cap { max_send_wr: past(32767), ..small });
            refused(ibv_qp_cap { max_inline_data: past(inline_limit()), ..small });
            if setup.transport == Transport::Rc {
                refused(ibv_qp_cap { max_recv_wr: past(32767), ..small });
            }
        }
    });
}

#[test]
fn a_qp_without_the_objects_that_it_needs_is_refused() {
    Sim::new().run(|| {
        let node = Node::open(0, &Setup::default());
        let good = node.spec().raw();
        for mut attr in [
            ibv_qp_init_attr_ex { send_cq: null_mut(), ..good },
            ibv_qp_init_attr_ex { recv_cq: null_mut(), ..good },
            ibv_qp_init_attr_ex { comp_mask: 0, pd: null_mut(), ..good },
            ibv_qp_init_attr_ex { qp_type: IBV_QPT_XRC_RECV, ..good },
        ] {
            // SAFETY: each pointer is null or live.
            let create = || unsafe { inline::ibv_create_qp_ex(node.context.raw(), &mut attr) };
            assert_eq!(errno_of(create), EINVAL);
        }
    });
}

#[test]
fn objects_keep_what_they_were_made_with() {
    Sim::new().each_setup(|setup| {
        // qed can't be asked about an XRC send QP from RTS on.
        let a = Setup { signal_all: true, ..setup }.create().a;
        a.qp.to_init(1, &setup.link).unwrap();
        let cookie = ptr::without_provenance_mut(0x1234);
        // SAFETY: every object is live until it is destroyed here.
        unsafe {
            let cq = ibv_create_cq(a.context.raw(), 4, cookie, a.channel.raw(), 0);
            assert_eq!(((*cq).cq_context, (*cq).channel), (cookie, a.channel.raw()));
            let mut attr =
                ibv_qp_init_attr_ex { qp_context: cookie, send_cq: cq, ..a.spec().raw() };
            let qp = inline::ibv_create_qp_ex(a.context.raw(), &mut attr);
            assert_eq!(((*qp).qp_context, (*qp).send_cq, (*qp).pd), (cookie, cq, a.pd.raw()));
            assert_eq!((ibv_destroy_qp(qp), ibv_destroy_cq(cq)), (0, 0));
        }
        let (attr, init) = a.qp.query().unwrap();
        assert_eq!(
            (attr.qp_state, init.qp_type, init.send_cq),
            (IBV_QPS_INIT, a.qp.kind(), a.send_cq.raw())
        );
        assert_eq!(init.sq_sig_all, 1);
    });
}

#[test]
fn objects_in_use_refuse_to_go_and_still_work() {
    Sim::new().each_setup(|setup| {
        let pair = setup.connect();
        let Pair { a, b, .. } = &pair;
        // SAFETY: each call fails, and so leaves its object alive.
        unsafe {
            assert_eq!(ibv_destroy_cq(a.send_cq.raw()), EBUSY);
            assert_eq!(ibv_destroy_cq(b.recv_cq.raw()), EBUSY);
            assert_eq!(ibv_dealloc_pd(a.pd.raw()), EBUSY);
            match (&b.xrcd, &b.srq) {
                (Some(xrcd), _) => assert_eq!(inline::ibv_close_xrcd(xrcd.raw()), EBUSY),
                (_, Some(srq)) => assert_eq!(ibv_destroy_srq(srq.raw()), EBUSY),
                _ => {}
            }
        }
        pair.try_each_operation();
    });
}

#[test]
fn regions_with_impossible_rights_are_refused() {
    Sim::new().run(|| {
        for access in [IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_ATOMIC] {
            assert_eq!(node().pd.buffer(4096, access).unwrap_err().errno, EINVAL);
        }
    });
}

#[test]
fn what_the_kernel_lacks_is_reported_as_unsupported() {
    Sim::new().run(|| {
        let node = node();
        let file = tempfile::tempfile().unwrap();
        let error = node.pd.reg_dmabuf_mr(file.as_fd(), 0, 4096, 0, FULL_ACCESS).unwrap_err();
        assert_eq!(error.errno, EOPNOTSUPP);
        // SAFETY: the CQ is live.
        assert_eq!(unsafe { ibv_resize_cq(node.send_cq.raw(), 1000) }, EOPNOTSUPP);
    });
}

#[test]
fn a_poll_for_no_entries_takes_none() {
    Sim::new().run(|| {
        let pair = Pair::new();
        pair.a.post(&[pair.write(1, 8)]);
        for count in [0, -1] {
            // SAFETY: the CQ is live, and nothing may be written.
            assert!(unsafe { inline::ibv_poll_cq(pair.a.send_cq.raw(), count, null_mut()) } <= 0);
        }
        pair.a.send_cq.expect_ok([1]);
    });
}
