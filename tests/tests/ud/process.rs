//! The thread and the sockets, and what programs do to their processes.

use std::{fs, thread, time::Duration};

use qedr_tests::{Node, Pair, Setup, wait_for};
use qedr_verbs::sys::*;

use crate::rig::*;

fn count(directory: &str) -> usize {
    fs::read_dir(format!("/proc/self/{directory}")).unwrap().count()
}

#[test]
fn the_thread_and_the_sockets_exist_only_while_ud_is_in_use() {
    sim().run(|| {
        let threads = count("task");
        let rc =
            Pair::between(&Node::open(0, &Setup::default()), &Node::open(1, &Setup::default()))
                .connected();
        rc.check_traffic(1);
        let _ah = rc.a.pd.create_ah(0, rc.b.context.query_gid(1, 0).unwrap()).unwrap();
        assert_eq!((count("task"), sockets().len()), (threads, 0));
        let files = count("fd");
        for round in 0..3 {
            let ends = [(); 2].map(|()| UdQp::on(&rc.a));
            assert_eq!((count("task"), count("fd")), (threads, files + 2));
            let [a, b] = ends.map(UdQp::started);
            assert_eq!(count("task"), threads + 1);
            let pair = UdPair::between(a, b);
            pair.carry(pair.send(round, 1));
            drop(pair);
            wait_for("the thread to end", || {
                ((count("task"), count("fd")) == (threads, files)).then_some(())
            });
        }
    });
}

#[test]
fn the_thread_takes_no_signal_and_sleeps_when_idle() {
    sim().run(|| {
        let pair = UdPair::new();
        (0..200).for_each(|id| pair.check_traffic(id));
        let helpers =
            wait_for("both threads", || Some(helper_threads()).filter(|it| it.len() == 2));
        for helper in helpers {
            let field = |name: &str| {
                let status = fs::read_to_string(helper.join("status")).unwrap();
                status
                    .lines()
                    .find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
                    .unwrap()
            };
            let blocked = u64::from_str_radix(&field("SigBlk:"), 16).unwrap();
            // The simulator keeps SIGSEGV open, and the C library two signals of its own.
            let open: Vec<_> = (1..=64).filter(|signal| blocked >> (signal - 1) & 1 == 0).collect();
            assert_eq!(open, [libc::SIGKILL, libc::SIGSEGV, libc::SIGSTOP, 32, 33]);
            wait_for("100 ms without a wake-up", || {
                let before = field("voluntary_ctxt_switches:");
                thread::sleep(Duration::from_millis(100));
                (field("voluntary_ctxt_switches:") == before && field("State:").starts_with('S'))
                    .then_some(())
            });
        }
    });
}

#[test]
fn closing_the_device_with_a_live_qp_ends_the_thread() {
    sim().run(|| {
        let pair = std::mem::ManuallyDrop::new(UdPair::new());
        pair.check_traffic(1);
        pair.b.receive(2, 0..200);
        // SAFETY: nothing of `b`'s but its memory is used again.
        let (send, closed) = (pair.send(2, 8), unsafe { ibv_close_device(pair.b.context.raw()) });
        pair.b.buffer.write(0, &[0; 200]);
        pair.a.post(&[send]);
        wait_for("the thread to end", || (helper_threads().len() == 1).then_some(()));
        assert_eq!((closed, pair.b.buffer.read(0..200)), (0, vec![0; 200]));
    });
}

/// Runs a case of `abuse.c`, which must end normally.
fn abuse(case: &str, runs: u32) {
    let program = format!("{}/ud_abuse_{case}", env!("CARGO_TARGET_TMPDIR"));
    qedr_cc::build(include_str!("abuse.c"), &["-O1", "-libverbs", "-pthread"], program.as_ref());
    let script = format!("for run in $(seq {runs}); do \"$0\" {case} || exit; done");
    let output = sim().timeout(200).command("sh").args(["-c", &script, &program]).output().unwrap();
    assert!(
        output.status.success(),
        "{}:\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(String::from_utf8_lossy(&output.stdout), "done\n".repeat(runs as usize));
}

#[test]
fn a_signal_handler_tears_down_and_exits_in_the_middle_of_traffic() {
    abuse("signal", 60);
}

#[test]
fn a_program_exits_in_the_middle_of_traffic() {
    abuse("exit", 10);
}

#[test]
fn a_forked_child_cleans_up_and_the_parent_goes_on() {
    abuse("fork", 1);
}

#[test]
fn cancelled_threads_leave_nothing_locked() {
    abuse("cancel", 1);
}

#[test]
fn a_real_time_thread_that_spins_on_one_cpu_gets_its_messages() {
    abuse("real-time", 1);
}

#[test]
fn a_small_stack_is_enough() {
    abuse("stack", 1);
}

#[test]
fn unloading_libibverbs_leaves_the_thread_its_code() {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/ud_unload");
    let library = format!("{program}.so");
    qedr_cc::build(include_str!("abuse.c"), &["-shared", "-fPIC", "-libverbs"], library.as_ref());
    qedr_cc::build(include_str!("unload.c"), &["-ldl"], program.as_ref());
    let output = sim().command(program).arg(library).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
