//! A real-time thread on the same CPU as an ordinary one. Yielding never runs the ordinary one.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use qedr_tests::*;
use qedr_verbs::sys::*;

use crate::calls::{Call, idle_qp};
use crate::sims;

/// Keeps this thread and those that it starts to one CPU, and has a real-time one killed once it
/// has run for half a second without sleeping.
fn share_one_cpu() {
    let limit = libc::rlimit { rlim_cur: 500_000, rlim_max: 500_000 };
    // SAFETY: the set and the limit are valid structs.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu().try_into().unwrap(), &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        assert_eq!(libc::setrlimit(libc::RLIMIT_RTTIME, &limit), 0);
    }
}

/// It takes root, or sudo.
pub fn become_real_time() {
    // SAFETY: neither has preconditions.
    let (user, thread) = unsafe { (libc::geteuid(), libc::gettid()) };
    let mut chrt = Command::new(if user == 0 { "env" } else { "sudo" });
    chrt.args(["chrt", "--fifo", "--pid", "1", &thread.to_string()]).env_remove("LD_PRELOAD");
    assert!(chrt.status().unwrap().success(), "this test needs the right to use SCHED_FIFO");
}

#[test]
fn arming_and_destroying_return_beside_a_busy_poller() {
    for sim in sims().filter(|sim| !sim.iwarp) {
        sim.run(|| {
            share_one_cpu();
            let setup = Setup { cap: cap(256, 1, 0), ..Setup::default() };
            let (pair, is_done) = (setup.connect(), AtomicBool::new(false));
            thread::scope(|scope| {
                scope.spawn(|| {
                    become_real_time();
                    for _ in 0..200 {
                        let qp = idle_qp(&pair.a);
                        thread::sleep(Duration::from_micros(300));
                        pair.a.send_cq.arm(true).unwrap();
                        thread::sleep(Duration::from_micros(300));
                        qp.destroy().unwrap();
                    }
                    is_done.store(true, SeqCst);
                });
                let list: Vec<_> = (0..256).map(|id| pair.write(id, 8)).collect();
                while !is_done.load(SeqCst) {
                    pair.a.post(&list);
                    pair.a.send_cq.expect_ok(0..256);
                }
            });
        });
    }
}

/// Stock spins for good where both threads want the same lock, so this has no control.
#[test]
fn a_waiter_lets_the_holder_of_any_lock_finish() {
    Sim::new().timeout(120).run(|| {
        share_one_cpu();
        for transport in [Transport::Rc, Transport::Srq] {
            for call in Call::ALL {
                let pair = Setup { transport, ..Setup::default() }.connect();
                // A channel would not do: its receiver spins until the sender has finished.
                let (ordinary, mut real_time) = UnixStream::pair().unwrap();
                let pair = &pair;
                thread::scope(|scope| {
                    scope.spawn(move || {
                        become_real_time();
                        real_time.write_all(&[0]).unwrap();
                        real_time.read_exact(&mut [0]).unwrap();
                        match call {
                            Call::PollSends => drop(pair.a.send_cq.take(1)),
                            Call::PollReceives => drop(pair.b.recv_cq.take(1)),
                            Call::PostSend => pair.a.post(&[pair.write(3, 8)]),
                            Call::PostReceive => pair.b.receive(3, 0..8),
                            Call::ModifyQp => pair.a.qp.set_state(IBV_QPS_ERR).unwrap(),
                        }
                    });
                    (&ordinary).read_exact(&mut [0]).unwrap();
                    call.interrupt(pair, &|| (&ordinary).write_all(&[0]).unwrap());
                });
                if call == Call::PostSend {
                    pair.a.send_cq.expect_ok([1, 2, 2, 3]);
                }
            }
        }
    });
}

/// If it went on to spin, the timer could never run.
#[test]
fn nothing_is_held_back_under_a_real_time_thread() {
    Sim::new().coalescing().timeout(120).run(|| {
        share_one_cpu();
        let (pair, probe) = (Pair::new(), Probe::new());
        let post = || pair.a.post(&[pair.write(1, 8).unsignaled()]);
        // An ordinary thread has just held a request back on the same queue.
        (0..2).for_each(|_| post());
        thread::scope(|scope| {
            scope.spawn(|| {
                become_real_time();
                post();
                assert_eq!(probe.count(|| (0..20).for_each(|_| post())).sq_doorbells, 20);
            });
        });
    });
}
