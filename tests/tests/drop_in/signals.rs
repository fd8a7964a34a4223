//! Teardown from a signal handler. It is not async-signal-safe, but it is common.

use qedr_tests::*;
use qedr_verbs::sys::*;

use crate::calls::{Call, tear_down};
use crate::{setups, sims};

#[test]
fn a_handler_that_has_interrupted_any_verb_destroys_everything_and_exits() {
    const HANDLER_EXITED: i32 = 42;
    for sim in sims() {
        for (setup, call) in setups(&sim).flat_map(|setup| Call::ALL.map(|call| (setup, call))) {
            // Stock's RoCE takes the QP's lock to change its state.
            let is_post = matches!(call, Call::PostSend | Call::PostReceive);
            let may_modify = sim.provider == Provider::Ours || sim.iwarp || !is_post;
            let outcome = sim.try_output(|| {
                let pair = setup.connect();
                call.interrupt(&pair, &|| {
                    for side in [&pair.a, &pair.b] {
                        if may_modify {
                            side.qp.set_state(IBV_QPS_ERR).unwrap();
                        }
                        // SAFETY: the process exits without dropping them.
                        let results = unsafe { tear_down(side) };
                        assert!(results.iter().all(|&result| result == 0), "{results:?}");
                    }
                    std::process::exit(HANDLER_EXITED);
                });
            });
            assert_eq!(outcome.status, Some(HANDLER_EXITED), "{call:?} on {sim:?}: {outcome}");
        }
    }
}

/// Stock would deliver them, from freed memory.
#[test]
fn the_completions_of_a_qp_destroyed_or_reset_inside_a_poll_are_gone_after_it() {
    for is_reset in [false, true] {
        Sim::new().timeout(120).run(|| {
            let pair = Pair::new();
            let other = std::cell::RefCell::new(Some(pair.sibling()));
            let post = |pair: &Pair, id| pair.a.post(&[pair.write(id, 8)]);
            post(&pair, 6);
            post(other.borrow().as_ref().unwrap(), 7);
            post(&pair, 8);
            Call::PollSends.interrupt(&pair, &|| match is_reset {
                true => other.borrow().as_ref().unwrap().a.qp.set_state(IBV_QPS_RESET).unwrap(),
                false => drop(other.take()),
            });
            pair.a.send_cq.expect_ok([8, 1]);
            assert_eq!(pair.a.send_cq.drain(), []);
        });
    }
}

/// Stock hangs in a post, and polls a CQ whose state is half updated.
#[test]
fn a_call_that_needs_the_interrupted_calls_lock_fails_at_once() {
    Sim::new().timeout(120).run(|| {
        let pair = Pair::new();
        Call::PollSends.interrupt(&pair, &|| {
            assert_eq!(pair.a.send_cq.poll(1).unwrap_err().errno, libc::EDEADLK);
        });
        let pair = Pair::new();
        Call::PostSend.interrupt(&pair, &|| {
            assert_eq!(pair.a.try_post(&[pair.write(9, 8)]).unwrap_err().errno, libc::EDEADLK);
            assert_eq!(pair.a.qp.set_state(IBV_QPS_RESET).unwrap_err().errno, libc::EDEADLK);
        });
        pair.a.send_cq.expect_ok([1, 2, 2]);
        pair.b.recv_cq.expect_ok([1]);
        pair.check_traffic(3);
    });
}
