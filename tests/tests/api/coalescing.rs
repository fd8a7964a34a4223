//! `QEDR_RS_COALESCE=1`: which posts share a doorbell, and what makes the held ones go.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use qedr_tests::*;
use qedr_verbs::sys::*;

/// The ids of this process's timer threads.
fn timers() -> Vec<i32> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let is_timer = |name: String| name.trim() == "qedr-coalesce";
    let timers = tasks.filter(|task| fs::read_to_string(task.join("comm")).is_ok_and(is_timer));
    timers.map(|task| task.file_name().unwrap().to_str().unwrap().parse().unwrap()).collect()
}

/// Stops the timers for good, so that nothing depends on time. They take no other signal than the
/// one that the simulator keeps open for its doorbells.
fn stop_timers() {
    static HAS_STOPPED: AtomicBool = AtomicBool::new(false);
    extern "C" fn stop(_: i32) {
        HAS_STOPPED.store(true, SeqCst);
        loop {
            std::thread::sleep(PATIENCE);
        }
    }
    for timer in timers() {
        let stat = format!("/proc/self/task/{timer}/stat");
        wait_for("its sleep", || fs::read_to_string(&stat).unwrap().contains(") S ").then_some(()));
        // SAFETY: the handler touches only a flag, and the thread is this process's.
        unsafe {
            libc::signal(libc::SIGSEGV, stop as *const () as libc::sighandler_t);
            libc::syscall(libc::SYS_tgkill, libc::getpid(), timer, libc::SIGSEGV);
        }
        wait_for("the timer to stop", || HAS_STOPPED.swap(false, SeqCst).then_some(()));
    }
}

/// Runs `body` on a pair whose send queue is busy, and whose timers never fire.
fn without_timers(body: impl Fn(&Pair, &Probe)) {
    for setup in Setup::interfaces() {
        Sim::new().coalescing().run(|| {
            let (pair, probe) = (Setup { cap: cap(128, 1, 0), ..setup }.connect(), Probe::new());
            stop_timers();
            let on_idle_queue = probe.count(|| pair.a.post(&[pair.write(0, 8).unsignaled()]));
            assert_eq!(on_idle_queue.legacy_bursts, 1);
            body(&pair, &probe);
        });
    }
}

fn post_singly(pair: &Pair, ids: impl IntoIterator<Item = u64>) {
    ids.into_iter().for_each(|id| pair.a.post(&[pair.write(id, 8)]));
}

#[test]
fn sixteen_posts_share_a_doorbell_and_a_list_takes_the_held_ones_with_it() {
    without_timers(|pair, probe| {
        assert_eq!(probe.count(|| post_singly(pair, 0..15)).sq_doorbells, 0);
        assert_eq!(probe.count(|| post_singly(pair, 15..16)).sq_doorbells, 1);
        assert_eq!(probe.count(|| post_singly(pair, 16..67)).sq_doorbells, 3);
        let list = [67, 68].map(|id| pair.write(id, 8));
        assert_eq!(probe.count(|| pair.a.post(&list)).sq_doorbells, 1);
        assert_eq!(probe.count(|| _ = pair.a.send_cq.expect_ok(0..69)).sq_doorbells, 0);
    });
}

#[test]
fn receives_are_never_held() {
    without_timers(|pair, probe| {
        let counts = probe.count(|| (0..20).for_each(|id| pair.a.receive(id, 0..8)));
        assert_eq!(counts.rq_doorbells, 20);
    });
}

#[test]
fn a_poll_an_arm_or_a_change_of_state_rings_what_is_held() {
    without_timers(|pair, probe| {
        let Side { node, qp, .. } = &pair.a;
        let causes: [&dyn Fn(); 5] = [
            &|| drop(node.send_cq.take(1)),
            &|| drop(node.recv_cq.take(1)),
            &|| node.send_cq.arm(true).unwrap(),
            &|| node.recv_cq.arm(false).unwrap(),
            &|| qp.set_state(IBV_QPS_SQD).unwrap(),
        ];
        for (seed, cause) in (0..).zip(causes) {
            pair.a.buffer.write(0, &pattern(seed, 8));
            let post = || (0..3).for_each(|_| pair.a.post(&[pair.write(0, 8).unsignaled()]));
            assert_eq!(probe.count(post).sq_doorbells, 0);
            assert_eq!(probe.count(cause).sq_doorbells, 1, "cause {seed}");
            assert_eq!(pair.b.buffer.read(0..8), pattern(seed, 8));
        }
    });
}

#[test]
fn held_requests_go_before_their_qp_is_destroyed() {
    without_timers(|pair, probe| {
        let other = pair.sibling();
        post_singly(&other, 0..3);
        assert_eq!(probe.count(|| other.a.qp.destroy().unwrap()).sq_doorbells, 1);
        assert_eq!(probe.count(|| drop(pair.a.send_cq.drain())).sq_doorbells, 0);
    });
}

#[test]
fn a_program_that_only_watches_memory_gets_its_data_and_is_soon_held_back_no_more() {
    for setup in Setup::interfaces() {
        Sim::new().coalescing().run(|| {
            let (pair, probe) = (Setup { cap: cap(128, 1, 0), ..setup }.connect(), Probe::new());
            let exchange = |seed| {
                pair.a.buffer.write(0, &pattern(seed, 8));
                pair.a.post(&[pair.write(0, 8).unsignaled()]);
                // An open batch holds the send queue's lock, which the timer must do without.
                let _batch = (setup.interface == Interface::Extended).then(|| pair.a.qp.batch());
                wait_for("the write", || {
                    (pair.b.buffer.read(0..8) == pattern(seed, 8)).then_some(())
                });
            };
            (0..6).for_each(exchange);
            assert_eq!(probe.count(|| post_singly(&pair, 0..40)).sq_doorbells, 40);
        });
    }
}

#[test]
fn only_a_context_that_coalesces_has_a_timer_and_it_ends_with_the_context() {
    Sim::new().run(|| assert_eq!((Pair::new().a.cap.max_send_wr, timers()), (64, vec![])));
    Sim::new().coalescing().run(|| {
        let pair = Pair::new();
        assert_eq!(timers().len(), 2);
        post_singly(&pair, 0..5);
        drop(pair);
        wait_for("the timers to end", || timers().is_empty().then_some(()));
    });
}
