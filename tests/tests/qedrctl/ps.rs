//! `qedrctl ps` on real queues.

use crate::Run;
use crate::machine::Machine;
use qedr_tests::{Pair, Setup, Sim, Transport, built, cap, wait_for};
use qedr_verbs::sys::*;
use qedr_verbs::{Op, Remote};
use serde_json::{Value, json};
use std::process::{self, Command};

/// What `ps` says of this process.
fn own_entry() -> Value {
    // SAFETY: the call takes no pointer. It lets a child see the CQs' rings under Yama.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
    let mut ps = Command::new(built("qedrctl"));
    let report = Run::of(ps.args(["ps", "--json"]).arg(process::id().to_string())).exited(0).json();
    report["processes"][0].clone()
}

/// The messages of its problems of `kind`.
fn problems(entry: &Value, kind: &str) -> Vec<String> {
    let problems = entry["problems"].as_array().unwrap().iter().filter(|p| p["kind"] == kind);
    problems.map(|problem| problem["message"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn has_one(entry: &Value, kind: &str, words: &str) {
    let found = problems(entry, kind);
    assert!(found.len() == 1 && found[0].contains(words), "{entry:#}");
}

/// Its context on `adapter`.
fn context<'a>(entry: &'a Value, adapter: &str) -> &'a Value {
    entry["contexts"].as_array().unwrap().iter().find(|c| c["adapter"] == adapter).unwrap()
}

#[test]
fn a_healthy_pair_is_described_and_nothing_is_wrong() {
    for sim in Sim::protocols() {
        sim.run(|| {
            let pair = Pair::new();
            (0..3).for_each(|id| pair.check_traffic(id));
            pair.b.receive(9, 0..100);
            pair.a.post(&[pair.write(4, 8).unsignaled()]);
            let entry = own_entry();
            assert_eq!([&entry["provider"], &entry["problems"]], [&json!("qedr_rs"), &json!([])]);
            assert_eq!(entry["adapters"], json!(["qedr0", "qedr1"]));

            let [a, b] = ["qedr0", "qedr1"].map(|name| &context(&entry, name)["qps"][0]);
            assert_eq!([&a["number"], &a["transport"]], [&json!(pair.a.qp.number()), &json!("RC")]);
            let peer = json!({ "gid": "127.0.0.2", "qp": pair.b.qp.number() });
            let connection = (!sim.iwarp).then_some(("RTS", peer)).unzip();
            assert_eq!(json!([a["state"], a["peer"]]), json!(connection));
            for queue in [&a["send"], &b["receive"]] {
                assert_eq!(["posted", "outstanding", "depth"].map(|f| &queue[f]), [4, 1, 64]);
            }
            assert_eq!(a["sent_by_dpm"], 4);
            let cqs = context(&entry, "qedr0")["cqs"].as_array().unwrap();
            let send_cq = cqs.iter().find(|cq| cq["number"] == a["send_cq"]).unwrap();
            assert_eq!([&send_cq["polled"], &send_cq["unpolled"]], [&json!(3), &json!(false)]);
        });
    }
}

#[test]
fn sends_that_wait_for_a_receive_are_traced_to_the_peer() {
    for transport in [Transport::Rc, Transport::Srq] {
        Sim::new().run(|| {
            let pair = Setup { transport, ..Setup::default() }.connect();
            pair.a.receive(0, 0..8);
            pair.a.post(&[0, 1].map(|id| pair.a.request(id, Op::Send, 0..8)));
            let entry = own_entry();
            let (peer, pid) = (pair.b.qp.number(), process::id());
            has_one(&entry, "stuck-sends", "on qedr0 has not moved its 2 sends in");
            has_one(&entry, "stuck-sends", &format!("QP {peer:#x} of process {pid}, has no rec"));
            has_one(&entry, "no-receives", "on qedr1 has no receives posted");

            (0..3).for_each(|id| pair.b.receive(id, 0..8));
            pair.a.send_cq.expect_ok(0..2);
            pair.b.recv_cq.expect_ok(0..2);
            assert_eq!(own_entry()["problems"], json!([]));
        });
    }
}

#[test]
fn a_cq_that_nobody_polls_is_told_from_an_adapter_that_does_not_answer() {
    Sim::new().run(|| {
        let pair = Setup { cq_entries: 4, ..Setup::default() }.connect();
        // On each lap of the ring the toggle bit means the opposite.
        for _ in 0..3 {
            (0..200).for_each(|id| assert!(pair.a.execute(pair.write(id, 8)).is_ok()));
            pair.a.post(&[pair.write(0, 8)]);
            let seen = |entry: &Value| !problems(entry, "unpolled-cq").is_empty();
            let entry = wait_for("the CQE", || Some(own_entry()).filter(seen));
            has_one(&entry, "unpolled-cq", "on qedr0 has completions that nobody has polled");
            assert!(problems(&entry, "stuck-sends").is_empty());
            pair.a.send_cq.expect_ok([0]);
        }
    });
    Sim::new().options(["--plain-doorbells"]).run(|| {
        let pair = Pair::new();
        pair.a.post(&[pair.write(0, 8)]);
        has_one(&own_entry(), "stuck-sends", "the adapter has not completed them");
    });
}

#[test]
fn refused_posts_and_a_queue_that_can_never_drain_are_named() {
    Sim::new().options(["--plain-doorbells"]).run(|| {
        let pair = Setup { cap: cap(4, 1, 0), ..Setup::default() }.connect();
        (0..4).for_each(|id| pair.a.post(&[pair.write(id, 8).unsignaled()]));
        (0..2).for_each(|id| assert!(pair.a.try_post(&[pair.write(id, 8)]).is_err()));
        let entry = own_entry();
        has_one(&entry, "refused-posts", "refused 2 sends beyond the depth of 4 that the program");
        has_one(&entry, "unsignaled-sends", "is full of unsignaled sends");
        drop(pair);

        let pair = Setup { cap: cap(1024, 1, 0), ..Setup::default() }.connect();
        while pair.a.try_post(&[pair.write(0, 256).inline()]).is_ok() {}
        has_one(&own_entry(), "refused-posts", "1 send with more SGEs or inline data than");
    });
}

#[test]
fn a_failure_is_shown_until_the_qp_is_reset() {
    Sim::new().patched().run(|| {
        let pair = Pair::new();
        let wrong = Remote { rkey: 0x7777, ..pair.b.buffer.remote(0) };
        pair.a.post(&[pair.a.request(0xabc, Op::Write(wrong), 0..8)]);
        pair.a.send_cq.expect(IBV_WC_REM_ACCESS_ERR, [0xabc]);
        let entry = own_entry();
        has_one(&entry, "failed-qp", "wr_id 0xabc: remote access error");
        assert_eq!(context(&entry, "qedr0")["qps"][0]["state"], "ERR");

        let pair = pair.reconnected();
        pair.check_traffic(1);
        let entry = own_entry();
        let qp = &context(&entry, "qedr0")["qps"][0];
        assert_eq!([&qp["state"], &qp["send"]["posted"]], [&json!("RTS"), &json!(2)]);
        assert!(problems(&entry, "failed-qp").is_empty());
    });
}

#[test]
fn too_many_srqs_for_the_firmware_are_named() {
    Sim::new().run(|| {
        let pair = Pair::new();
        let ps =
            || Run::of(Command::new(built("qedrctl")).arg("ps").arg(process::id().to_string()));
        let mut srqs: Vec<_> = (0..33).map(|_| pair.a.pd.create_srq(4, 1).unwrap()).collect();
        ps().said("qedr0 has 33 SRQs, and with over 32");
        srqs.pop();
        assert!(!ps().stdout.contains("SRQs"));
    });
}

#[test]
fn a_forked_child_is_listed_without_its_parents_queues() {
    Sim::new().run(|| {
        let _pair = Pair::new();
        // SAFETY: the child makes only system calls.
        let child = unsafe { libc::fork() };
        if child == 0 {
            std::thread::sleep(qedr_tests::PATIENCE);
            process::abort();
        }
        let report = Run::of(Command::new(built("qedrctl")).args(["ps", "--json"])).json();
        // SAFETY: the child has not been waited for, so the number is still its own.
        unsafe { libc::kill(child, libc::SIGKILL) };
        let entry = report["processes"].as_array().unwrap().iter().find(|p| p["pid"] == child);
        let entry = ["provider", "inherited_from", "contexts"].map(|field| &entry.unwrap()[field]);
        assert_eq!(json!(entry), json!(["qedr_rs", process::id(), []]));
    });
}

/// Starts `ibv_asyncwatch`, which opens a device and waits, after the words `launcher`. Returns
/// what `ps` says of it.
fn watcher(machine: &Machine, setup: &str, launcher: &str) -> Value {
    let script = format!(
        r#"{setup}
        rm -f started; mkfifo started
        {launcher} sh -c 'read pid rest < /proc/self/stat; echo $pid
            exec stdbuf -oL ibv_asyncwatch -d qedr1' > started &
        exec < started; read pid; read opened
        qedrctl ps $pid --json || true; kill -KILL $pid"#
    );
    machine.shell(&script).exited(0).json()["processes"][0].clone()
}

#[test]
fn the_provider_that_serves_is_told_from_those_that_are_only_loaded() {
    let machine = Machine::new();
    let is = |entry: Value, provider: &str, library: &str| {
        assert_eq!([&entry["provider"], &entry["adapters"]], [&json!(provider), &json!(["qedr1"])]);
        assert!(entry["library"].as_str().unwrap_or_default().contains(library), "{entry:#}");
    };
    is(watcher(&machine, "", ""), "qedr", "/libqedr-rdmav");
    is(watcher(&machine, "qedrctl enable >&2", ""), "qedr_rs", "/qedr-rs/libqedr_rs.so");
    is(watcher(&machine, "", "RDMAV_DRIVERS=qedr"), "qedr", "/libqedr-rdmav");

    let renamed = r#"qedrctl disable >&2; : > etc/libibverbs.d/qedr.driver
        for f in /usr/lib/*/libibverbs/libqedr-*; do cp $f "libvendor-${f##*/libqedr-}"; done"#;
    is(watcher(&machine, renamed, r#"RDMAV_DRIVERS="$PWD/libvendor""#), "other", "");
}

/// The arrangement of the recipe in `docs/qedrctl.md`.
#[test]
fn a_container_is_served_and_seen_from_the_host() {
    let mounts = r#"mount -t tmpfs none /opt; mkdir /opt/qedr-rs /opt/libibverbs
        mount --bind qedr-rs /opt/qedr-rs; mount --bind libibverbs /opt/libibverbs; exec "$@""#;
    let container = format!(
        "RDMAV_DRIVERS=/opt/libibverbs/libqedr_rs unshare --mount --pid --fork sh -ec '{mounts}' sh"
    );
    let entry = watcher(&Machine::new(), "", &container);
    let facts = ["provider", "library", "container_pid"].map(|field| &entry[field]);
    assert_eq!(json!(facts), json!(["qedr_rs", "/opt/qedr-rs/libqedr_rs.so", 1]));
}

/// The simulator's devices are pipes, so a character device stands in for a real one here.
#[test]
fn a_real_device_node_is_traced_to_its_adapter() {
    let script = r#"mkdir infiniband; touch infiniband/uverbs7; mount --bind /dev/zero infiniband/uverbs7
        echo 1:5 > "$SYSFS_PATH/class/infiniband_verbs/uverbs1/dev"
        exec 3< infiniband/uverbs7; qedrctl ps $$"#;
    Machine::new().shell(script).exited(0).said("qedr1: served by another provider");
}

#[test]
fn uds_drops_are_counted_by_cause() {
    Sim::new().options(["--network", "private"]).run(|| {
        let node = qedr_tests::Node::open(0, &Setup::default());
        let (qp, _) =
            qedr_verbs::QpSpec::ud(&node.pd, &node.send_cq, cap(4, 1, 0)).create().unwrap();
        qp.start_ud(1).unwrap();
        qp.post_recv(&[qedr_verbs::RecvWr::new(0, [node.buffer.sge(0..256)])]).unwrap();
        let ah = node.pd.create_ah(0, node.context.query_gid(1, 0).unwrap()).unwrap();
        let send = qedr_verbs::SendWr::new(0, Op::Send, [node.buffer.sge(0..8)]);
        qp.post_send(&[send.to(ah.qp(qp.number(), 2))]).unwrap();
        let has_dropped = |entry: &Value| !problems(entry, "ud-drops").is_empty();
        let entry = wait_for("the drop", || Some(own_entry()).filter(has_dropped));
        has_one(&entry, "ud-drops", "has dropped datagrams: wrong-qkey 1.");
        has_one(&entry, "unpolled-cq", "that nobody has polled");
        assert!(problems(&entry, "stuck-sends").is_empty());
    });
}
