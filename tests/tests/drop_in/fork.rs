//! A forked child's exit handler, which cleans up what its parent made.

use std::mem::ManuallyDrop;

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::calls::{Call, tear_down};
use crate::{setups, sims};

/// The wait status of a child that cleans up `pair`. The kernel may refuse its commands.
fn clean_up_in_a_child(pair: &Pair) -> i32 {
    let mut status = -1;
    // SAFETY: the child exits without dropping anything.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            for side in [&pair.a, &pair.b] {
                _ = side.qp.set_state(IBV_QPS_ERR);
                _ = side.qp.set_state(IBV_QPS_RESET);
                tear_down(side);
            }
            libc::_exit(0);
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    status
}

#[test]
fn a_child_that_has_no_rings_destroys_everything_and_ends_normally() {
    for sim in sims().map(|sim| sim.env("RDMAV_FORK_SAFE", "1")) {
        sim.run(|| {
            for setup in setups(&sim) {
                let pair = ManuallyDrop::new(setup.connect());
                pair.b.receive(1, 0..8);
                pair.a.post(&[pair.a.request(1, Op::Send, 0..8)]);
                assert_eq!(clean_up_in_a_child(&pair), 0);
            }
        });
    }
}

#[test]
fn a_child_does_not_wait_for_a_lock_that_another_of_its_parents_threads_held() {
    const CHILD_ENDED: i32 = 42;
    for sim in sims() {
        for call in [Call::PollSends, Call::ModifyQp] {
            let outcome = sim.try_output(|| {
                let pair = Pair::new();
                // The parent goes no further: its child has destroyed the kernel's objects.
                call.interrupt(&pair, &|| {
                    let fork = || clean_up_in_a_child(&pair);
                    assert_eq!(std::thread::scope(|scope| scope.spawn(fork).join().unwrap()), 0);
                    std::process::exit(CHILD_ENDED);
                });
            });
            assert_eq!(outcome.status, Some(CHILD_ENDED), "{call:?} on {sim:?}: {outcome}");
        }
    }
}

/// The counts that `qedrctl ps` reads are in shared memory, which a child must not change.
#[test]
fn a_childs_poll_takes_no_completion_from_its_parent() {
    for sim in sims() {
        sim.run(|| {
            let pair = Pair::new();
            pair.a.post(&[pair.write(1, 8), pair.write(2, 8)]);
            let mut status = -1;
            // SAFETY: the child polls its copy of the ring, and exits without dropping anything.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    inline::ibv_poll_cq(pair.a.send_cq.raw(), 1, &mut ibv_wc::default());
                    libc::_exit(0);
                }
                assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
            }
            pair.a.send_cq.expect_ok([1, 2]);
            pair.check_traffic(3);
        });
    }
}
