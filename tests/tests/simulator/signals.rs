//! Trapping doorbells must not disturb a program's own use of signals.

use std::ptr::null_mut;

use qedr_tests::{Pair, Sim};

fn crash() {
    // SAFETY: the page is new. Writing to it faults, which is the purpose.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        libc::mmap(null_mut(), 1, libc::PROT_NONE, flags, -1, 0).cast::<u8>().write_volatile(1);
    }
}

#[test]
fn a_programs_handler_gets_its_own_faults_and_no_doorbell() {
    extern "C" fn on_fault(_: i32) {
        // SAFETY: the call is safe in a handler.
        unsafe { libc::_exit(42) }
    }
    // SAFETY: the handler has the right type.
    let install = || unsafe { libc::signal(libc::SIGSEGV, on_fault as *const () as usize) };
    for before_opening in [true, false] {
        let outcome = Sim::new().try_output(|| {
            before_opening.then(install);
            let pair = Pair::new();
            (!before_opening).then(install);
            pair.check_traffic(1);
            eprintln!("the doorbells worked");
            crash();
        });
        assert_eq!(outcome.status, Some(42), "{outcome}");
        assert_eq!(outcome.stderr, "the doorbells worked\n");
    }
}

#[test]
fn a_real_fault_still_kills() {
    let outcome = Sim::new().try_output(|| {
        Pair::new().check_traffic(1);
        crash();
    });
    assert!(outcome.killed_by(libc::SIGSEGV), "{outcome}");
}

#[test]
fn doorbells_work_with_every_signal_blocked() {
    Sim::new().run(|| {
        // SAFETY: zeros are a valid set.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, null_mut());
        }
        Pair::new().check_traffic(1);
    });
}
