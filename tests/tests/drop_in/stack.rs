//! Threads with next to no stack.

use std::{cell::Cell, mem::ManuallyDrop, ptr::null_mut};

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::calls::{CONTROL_VERBS, control_verb, idle_qp, on_pthread, tear_down};
use crate::sims;

const SMALL: usize = 20 << 10;

#[test]
fn the_provider_loads_on_a_small_stack() {
    for sim in sims() {
        sim.env("VERBS_LOG_LEVEL", "4").run(|| {
            let is_open = Cell::new(false);
            // SAFETY: the simulator has a device, and the list is never freed.
            let open = || unsafe { ibv_open_device(*ibv_get_device_list(null_mut())) };
            on_pthread(SMALL, &|| is_open.set(!open().is_null()));
            assert!(is_open.get());
        });
    }
}

#[test]
fn every_verb_runs_on_a_small_stack() {
    for sim in sims().filter(|sim| !sim.iwarp) {
        sim.env("VERBS_LOG_LEVEL", "4").run(|| {
            let (pair, successes) = (ManuallyDrop::new(Pair::new()), Cell::new(0));
            let qp = idle_qp(&pair.a);
            for which in 0..CONTROL_VERBS {
                let call = || usize::from(control_verb(&pair.a, &qp, which));
                on_pthread(SMALL, &|| successes.set(successes.get() + call()));
            }
            assert_eq!(successes.get(), CONTROL_VERBS);

            let outside = Op::Write(pair.b.buffer.remote(pair.b.buffer.size()));
            on_pthread(SMALL, &|| {
                pair.check_traffic(1);
                assert!(!pair.a.execute(pair.a.request(1, outside, 0..8)).is_ok());
                // SAFETY: the pair is never dropped.
                assert!(unsafe { tear_down(&pair.b) }.iter().all(|&result| result == 0));
            });
        });
    }
}
