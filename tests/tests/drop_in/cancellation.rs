//! `pthread_cancel` and `pthread_exit`, while a thread is in a verb.

use std::{cell::Cell, ffi::c_void, mem::ManuallyDrop, ptr::null_mut};

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::calls::{CONTROL_VERBS, Call, control_verb, idle_qp, on_pthread, tear_down};
use crate::sims;

const STACK: usize = 1 << 20;

unsafe extern "C-unwind" {
    fn pthread_testcancel();
    fn pthread_exit(result: *mut c_void) -> !;
}

/// Runs `call` on a thread whose cancellation is pending, and returns what it did if it returned.
fn cancelled<T: Copy>(call: impl Fn() -> T) -> Option<T> {
    let result = Cell::new(None);
    let was_cancelled = on_pthread(STACK, &|| {
        // SAFETY: nothing on this thread's stack has a destructor.
        unsafe {
            libc::pthread_cancel(libc::pthread_self());
            result.set(Some(call()));
            pthread_testcancel();
        }
    });
    assert!(was_cancelled);
    result.get()
}

#[test]
fn a_cancelled_thread_leaves_nothing_locked_or_half_made() {
    for sim in sims() {
        sim.run(|| {
            let (pair, probe) = (Pair::new(), Probe::new());
            for which in 0..CONTROL_VERBS {
                let (qp, before) = (idle_qp(&pair.a), probe.live());
                let has_returned = cancelled(|| control_verb(&pair.a, &qp, which)).is_some();
                // Stock can be cancelled when the kernel has already made the object.
                if !has_returned && sim.provider == Provider::Ours {
                    assert_eq!(probe.live(), before, "verb {which}");
                }
                qp.set_state(IBV_QPS_ERR).unwrap();
                let qp = ManuallyDrop::new(qp);
                // SAFETY: the QP is destroyed once, by whichever call gets that far.
                let destroy = || unsafe { ibv_destroy_qp(qp.raw()) };
                assert_eq!(cancelled(destroy).unwrap_or_else(destroy), 0);
                pair.check_traffic(1);
            }
        });
    }
}

#[test]
fn logging_a_failed_request_does_not_cancel_the_poll() {
    for sim in sims()
        .map(|sim| sim.env("VERBS_LOG_LEVEL", "4"))
        .filter(|sim| sim.provider == Provider::Ours)
    {
        sim.run(|| {
            let pair = Pair::new();
            let outside = Op::Write(pair.b.buffer.remote(pair.b.buffer.size()));
            pair.a.post(&[pair.a.request(1, outside, 0..8), pair.write(2, 8)]);
            // SAFETY: the CQ is live.
            let poll =
                || unsafe { inline::ibv_poll_cq(pair.a.send_cq.raw(), 1, &mut ibv_wc::default()) };
            wait_for("the failure", || (cancelled(poll).expect("a whole poll") == 1).then_some(()));
            pair.a.send_cq.expect(IBV_WC_WR_FLUSH_ERR, [2]);
        });
    }
}

/// As asynchronous cancellation does, or a signal handler that calls `pthread_exit`.
#[test]
fn everything_can_be_destroyed_after_a_thread_has_ended_inside_a_post_or_a_poll() {
    for sim in sims() {
        for call in [Call::PollSends, Call::PollReceives, Call::PostSend, Call::PostReceive] {
            sim.run(|| {
                let pair = ManuallyDrop::new(Pair::new());
                let idle: Vec<_> = (0..200).map(|_| idle_qp(&pair.a)).collect();
                // SAFETY: what the ended thread owned is leaked or dropped, and never used again.
                let end = || unsafe { pthread_exit(null_mut::<c_void>().wrapping_byte_add(1)) };
                assert!(on_pthread(STACK, &|| call.interrupt(&pair, &|| end())));
                drop(idle);
                // SAFETY: the pair is never dropped.
                let results = unsafe { [tear_down(&pair.a), tear_down(&pair.b)].concat() };
                assert!(results.iter().all(|&result| result == 0), "{call:?}: {results:?}");
            });
        }
    }
}
