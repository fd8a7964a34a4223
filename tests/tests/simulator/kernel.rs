//! The simulated kernel's answers, its event files, and the control calls on it.

use std::{ptr::null_mut, time::Duration};

use qedr_sim_control::{
    Call, Live,
    model::{AsyncKind, Object, Probe, Reply},
};
use qedr_tests::{Kernel, PATIENCE, Pair, Setup, Sim, cap};
use qedr_verbs::{Context, FULL_ACCESS, QpSpec, sys::*, uverbs};

use crate::control;

/// The driver's part of the answer to GET_CONTEXT with all three flags. Bytes that the kernel
/// leaves alone are 0xee.
fn context_response() -> Vec<u8> {
    uverbs::query_context("/dev/infiniband/uverbs0", [0xee_u8; 56]).unwrap().to_vec()
}

#[test]
fn each_generation_reports_dpm_in_its_own_way() {
    for (kernel, length, flags) in [
        (Kernel::NoDpmFlag, 40, [0xee; 3]),
        (Kernel::DpmEnabled, 48, [1, 1, 0]),
        (Kernel::DpmSizes, 48, [0x13, 0x14, 0x10]),
        (Kernel::Current, 56, [0x1b, 0x14, 0x10]),
    ] {
        let sims = [Sim::new(), Sim::new().iwarp(), Sim::new().no_dpm()];
        for (sim, flags) in sims.into_iter().zip(flags) {
            let response = sim.kernel(kernel).output(context_response);
            assert_eq!(response[40], flags, "{kernel:?}");
            assert_eq!(response.iter().rposition(|&byte| byte != 0xee), Some(length - 1));
        }
    }
}

#[test]
fn windows_and_atomics_are_options() {
    Sim::new().options(["--windows", "16", "--no-atomics"]).run(|| {
        let response = context_response();
        assert_eq!(response[8..12], (16 * 1024u32).to_ne_bytes(), "db_size");
        assert_eq!(response[42..44], 16u16.to_ne_bytes(), "wid_count");
        let device = Context::open("qedr0").unwrap().query_device().unwrap();
        assert_eq!(device.atomic_cap, IBV_ATOMIC_NONE);
    });
}

#[test]
fn live_objects_are_counted_until_they_go() {
    Sim::new().run(|| {
        let context = Context::open("qedr0").unwrap();
        let (pd, channel) = (context.alloc_pd().unwrap(), context.create_channel().unwrap());
        let cq = context.create_cq(1, Some(&channel)).unwrap();
        let qp = QpSpec::rc(&pd, &cq, cap(1, 1, 0)).create().unwrap();
        let queues = control().live().unwrap().pinned_bytes;
        let buffer = pd.buffer(1 << 16, FULL_ACCESS).unwrap();
        let live = control().live().unwrap();
        assert!(queues > 0 && live.pinned_bytes >= queues + (1 << 16));
        let one_of_each = Live { contexts: 1, pds: 1, mrs: 1, cqs: 1, qps: 1, channels: 1, ..live };
        assert_eq!(live, Live { mappings: 4, srqs: 0, xrcds: 0, ..one_of_each });
        drop((context, pd, channel, cq, qp, buffer));
        assert_eq!(control().live().unwrap(), Live::default());
    });
}

#[test]
fn the_nth_command_or_mmap_fails_once() {
    Sim::new().run(|| {
        let (control, context) = (control(), Context::open("qedr0").unwrap());
        control.fail_nth(Call::Command, 2, libc::ENOSPC).unwrap();
        let results = [(); 3].map(|()| context.alloc_pd());
        assert_eq!(results.map(|pd| pd.err().map(|e| e.errno)), [None, Some(libc::ENOSPC), None]);
        assert!(control.disarm().unwrap());

        control.fail_nth(Call::Mmap, 1, libc::EAGAIN).unwrap();
        assert_eq!(context.create_cq(1, None).unwrap_err().errno, libc::EAGAIN);
        control.fail_nth(Call::Mmap, 2, libc::EAGAIN).unwrap();
        context.create_cq(1, None).unwrap();
        assert!(!control.disarm().unwrap());
    });
}

#[test]
fn only_memory_that_could_be_pinned_is_registered() {
    Sim::new().run(|| {
        let pd = Context::open("qedr0").unwrap().alloc_pd().unwrap();
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        const PIECE: usize = 1 << 16;
        // SAFETY: the mapping is new, and no request ever names the regions.
        unsafe {
            let start = libc::mmap(null_mut(), 3 * PIECE, libc::PROT_READ, flags, -1, 0);
            libc::mprotect(start.add(PIECE), PIECE, libc::PROT_NONE);
            let refusal =
                |len, access| pd.reg_mr(start.cast(), len, 0, access).err().map(|e| e.errno);
            assert_eq!(refusal(PIECE, IBV_ACCESS_REMOTE_READ), None);
            assert_eq!(refusal(PIECE, IBV_ACCESS_LOCAL_WRITE), Some(libc::EFAULT));
            assert_eq!(refusal(3 * PIECE, 0), Some(libc::EFAULT));
            assert_eq!(refusal(PIECE, IBV_ACCESS_REMOTE_WRITE), Some(libc::EINVAL));
        }
    });
}

/// There are more events than a pipe holds.
#[test]
fn unread_events_wait_in_order_and_go_with_their_object() {
    const EACH: usize = 5000;
    Sim::new().run(|| {
        let (control, context) = (control(), Context::open("qedr0").unwrap());
        let [doomed, kept] = [(); 2].map(|()| context.create_cq(1, None).unwrap());
        let ids = [&doomed, &kept].map(|cq| {
            // SAFETY: both objects are live.
            unsafe { control.cq_id((*context.raw()).cmd_fd, (*cq.raw()).handle).unwrap() }
        });
        for id in ids.into_iter().cycle().take(2 * EACH) {
            let raise = Probe::Raise(AsyncKind::CqOverflow, Object::Cq(id));
            assert_eq!(control.probe(raise).unwrap(), Reply::Done);
        }
        let next = |patience| context.async_event(patience).unwrap().map(|event| event.element);
        assert_eq!(next(PATIENCE), Some(doomed.raw() as usize));
        drop(doomed);
        (0..EACH).for_each(|_| assert_eq!(next(PATIENCE), Some(kept.raw() as usize)));
        assert_eq!(next(Duration::ZERO), None);
    });
}

#[test]
fn an_unread_completion_event_goes_with_its_cq() {
    Sim::new().run(|| {
        let pair: Pair = Setup::default().connect();
        pair.a.send_cq.arm(false).unwrap();
        pair.a.execute(pair.write(1, 8));
        assert_eq!(control().summary().unwrap().counters.cq_events, 1);
        let channel = pair.a.channel.clone();
        drop(pair);
        assert_eq!(channel.event(Duration::ZERO).unwrap(), None);
    });
}
