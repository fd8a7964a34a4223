//! The key checks that UD makes in place of the adapter, and `ibv_rereg_mr`.

use qedr_sim_control::Control;
use qedr_tests::{Pair, Setup, Sim, pattern};
use qedr_verbs::{sys::*, *};

use crate::rig::*;

fn sge(addr: u64, length: u32, lkey: u32) -> Sge<'static> {
    // SAFETY: it is never sent inline.
    unsafe { Sge::from_raw(ibv_sge { addr, length, lkey }) }
}

/// Calls `try_out` with SGEs that no adapter would accept from `end`.
fn each_bad_sge(end: &UdQp, try_out: impl Fn(Sge)) {
    let ibv_sge { addr, lkey, .. } = end.buffer.sge(0..1).raw();
    let size = end.buffer.size() as u64;
    let elsewhere = end.context.alloc_pd().unwrap().buffer(4096, FULL_ACCESS).unwrap();
    // SAFETY: the buffer outlives the region.
    let gone =
        unsafe { end.pd.reg_mr(end.buffer.as_ptr(), 4096, addr, FULL_ACCESS) }.unwrap().lkey();
    for bad in [
        sge(addr, 200, lkey ^ 1),
        sge(addr, 200, gone),
        sge(addr - 1, 200, lkey),
        sge(addr + size - 199, 200, lkey),
        sge(u64::MAX - 99, 200, lkey),
        elsewhere.sge(0..200),
    ] {
        try_out(bad);
    }
}

#[test]
fn a_send_with_a_bad_key_fails_and_sends_nothing() {
    each_interface(|setup| {
        let pair = UdPair::with(setup);
        each_bad_sge(&pair.a, |bad| {
            pair.a
                .post(&[SendWr::new(1, Op::Send, [pair.a.buffer.sge(0..1), bad]).to(pair.to_b())]);
            pair.a.send_cq.expect(IBV_WC_LOC_PROT_ERR, [1]);
            pair.a.qp.set_state(IBV_QPS_RTS).unwrap();
            pair.check_traffic(2);
        });
    });
}

/// Sends to a receive that must fail, and restarts the QP.
#[track_caller]
fn expect_protection_error(pair: &UdPair) {
    pair.b.receive(2, 0..200);
    pair.a.post(&[pair.send(1, 100).unsignaled()]);
    pair.b.recv_cq.expect(IBV_WC_LOC_PROT_ERR, [1]);
    pair.b.recv_cq.expect(IBV_WC_WR_FLUSH_ERR, [2]);
    assert_eq!(pair.b.state(), IBV_QPS_ERR);
    pair.b.qp.set_state(IBV_QPS_RESET).unwrap();
    pair.b.qp.start_ud(QKEY).unwrap();
}

#[test]
fn a_receive_with_a_bad_key_fails_and_writes_nothing() {
    sim().run(|| {
        let pair = UdPair::new();
        let b = &pair.b;
        pair.a.buffer.write(0, &pattern(1, 100));
        let try_out = |bad: Sge| {
            b.qp.post_recv(&[RecvWr::new(1, [b.buffer.sge(0..50), bad])]).unwrap();
            expect_protection_error(&pair);
            assert!(b.buffer.read(0..b.buffer.size()).iter().all(|&byte| byte == 0));
        };
        each_bad_sge(b, try_out);
        let read_only = b.pd.buffer(4096, 0).unwrap();
        try_out(read_only.sge(0..200));
        assert_eq!(read_only.read(0..200), [0; 200]);
    });
}

#[test]
fn a_posted_buffer_that_is_deregistered_or_unmapped_is_left_alone() {
    sim().run(|| {
        let pair = UdPair::new();
        let b = &pair.b;
        pair.a.buffer.write(0, &pattern(1, 100));
        let (start, addr) = (b.buffer.as_ptr(), b.buffer.remote(0).addr);
        // SAFETY: the buffer outlives the region.
        let region = unsafe { b.pd.reg_mr(start, 4096, addr, FULL_ACCESS) }.unwrap();
        b.qp.post_recv(&[RecvWr::new(1, [sge(addr, 200, region.lkey())])]).unwrap();
        region.destroy().unwrap();
        expect_protection_error(&pair);
        assert_eq!(b.buffer.read(0..200), [0; 200]);

        for protection in [libc::PROT_READ, libc::PROT_NONE] {
            b.receive(1, 4000..4200);
            // SAFETY: nothing else uses the buffer's second page.
            assert_eq!(unsafe { libc::mprotect(start.add(4096).cast(), 4096, protection) }, 0);
            expect_protection_error(&pair);
        }
    });
}

#[test]
fn sges_go_by_the_regions_iova_and_a_parent_domain_shares_its_keys() {
    sim().run(|| {
        let mut pair = UdPair::new();
        let mut node = pair.b.node.clone();
        node.pd = node.pd.parent_domain(None).unwrap();
        let pd = std::mem::replace(&mut pair.b, UdQp::on(&node).started()).pd.clone();
        let UdPair { a, b, .. } = &pair;
        // SAFETY: the buffers outlive the regions.
        let (from, into) = unsafe {
            let from = a.pd.reg_mr(a.buffer.as_ptr(), 4096, 0x7000, 0);
            (from.unwrap(), pd.reg_mr(b.buffer.as_ptr(), 4096, 0, FULL_ACCESS).unwrap())
        };
        a.buffer.write(16, &pattern(1, 50));
        b.qp.post_recv(&[RecvWr::new(1, [sge(8, 90, into.lkey())])]).unwrap();
        a.post(&[SendWr::new(1, Op::Send, [sge(0x7010, 50, from.lkey())]).to(pair.to_b())]);
        b.recv_cq.expect_ok([1]);
        assert_eq!(b.buffer.read(48..98), pattern(1, 50));
    });
}

/// `ibv_rereg_mr`, with the parts that are given.
fn reregister(
    mr: &Mr,
    range: Option<(*mut u8, usize)>,
    pd: Option<&Pd>,
    access: Option<u32>,
) -> i32 {
    let flags = range.map_or(0, |_| IBV_REREG_MR_CHANGE_TRANSLATION)
        | pd.map_or(0, |_| IBV_REREG_MR_CHANGE_PD)
        | access.map_or(0, |_| IBV_REREG_MR_CHANGE_ACCESS);
    let (start, length) = range.unwrap_or((std::ptr::null_mut(), 0));
    let (pd, access) = (pd.map_or(std::ptr::null_mut(), Pd::raw), access.unwrap_or(0));
    // SAFETY: the callers' memory and domains outlive the region.
    unsafe { ibv_rereg_mr(mr.raw(), flags as i32, pd, start.cast(), length, access as i32) }
}

#[test]
fn a_region_is_reregistered_for_the_adapter() {
    for sim in Sim::protocols() {
        sim.run(|| {
            let live = || Control::connect().unwrap().live().unwrap();
            let first = Pair::new();
            let (start, addr) = (first.b.buffer.as_ptr(), first.b.buffer.remote(0).addr);
            let other_pd = first.b.context.alloc_pd().unwrap();
            // SAFETY: the buffer outlives the region.
            let mr =
                unsafe { first.b.pd.reg_mr(start, 4096, addr, IBV_ACCESS_LOCAL_WRITE) }.unwrap();
            let before = live();
            let can_write = |offset| {
                let Pair { a, .. } = &first.sibling();
                a.execute(a.request(
                    1,
                    Op::Write(Remote { addr: addr + offset, rkey: mr.rkey() }),
                    0..8,
                ))
                .is_ok()
            };
            assert!(!can_write(0));
            let rkey = mr.rkey();
            assert_eq!((reregister(&mr, None, None, Some(FULL_ACCESS)), mr.rkey()), (0, rkey));
            assert!(can_write(0) && !can_write(8192));
            assert_eq!(reregister(&mr, Some((start.wrapping_add(8192), 4096)), None, None), 0);
            assert!(can_write(8192) && !can_write(0));
            // A failure leaves it as it was.
            assert_eq!(
                reregister(&mr, None, None, Some(IBV_ACCESS_REMOTE_WRITE)),
                IBV_REREG_MR_ERR_CMD
            );
            assert!(can_write(8192));
            assert_eq!(reregister(&mr, None, Some(&other_pd), None), 0);
            assert!(!can_write(8192));
            assert_eq!((live().mrs, live().pinned_bytes), (before.mrs, before.pinned_bytes));
            let (other_pd, error) = other_pd.destroy().unwrap_err();
            assert_eq!(error.errno, libc::EBUSY);
            mr.destroy().unwrap();
            other_pd.destroy().unwrap();
        });
    }
}

#[test]
fn a_region_is_reregistered_for_ud() {
    sim().run(|| {
        let pair = UdPair::with(Setup::default());
        let b = &pair.b;
        let (start, addr) = (b.buffer.as_ptr(), b.buffer.remote(0).addr);
        // SAFETY: the buffer outlives the region.
        let mr = unsafe { b.pd.reg_mr(start, 4096, addr, FULL_ACCESS) }.unwrap();
        b.qp.post_recv(&[RecvWr::new(1, [sge(addr, 200, mr.lkey())])]).unwrap();
        assert_eq!(reregister(&mr, Some((start.wrapping_add(8192), 4096)), None, None), 0);
        expect_protection_error(&pair);
        b.qp.post_recv(&[RecvWr::new(1, [sge(addr + 8192, 200, mr.lkey())])]).unwrap();
        pair.a.post(&[pair.send(1, 100)]);
        b.recv_cq.expect_ok([1]);
    });
}
