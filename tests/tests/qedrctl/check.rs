//! `qedrctl check`.

use crate::machine::Machine;
use crate::{all_groups, groups_passed, qedrctl};
use qedr_tests::{Kernel, Sim, built};
use serde_json::{Value, json};
use std::fs;

/// The report of a check that passes, and the simulator's counters.
fn passing(sim: &Sim, arguments: &str) -> (Value, Value) {
    let summary = tempfile::NamedTempFile::new().unwrap();
    let sim =
        sim.clone().invalidating().options(["--summary".as_ref(), summary.path().as_os_str()]);
    let report = qedrctl(&sim, arguments).exited(0).json();
    assert_eq!(groups_passed(&report), all_groups(&sim));
    let summary: Value = serde_json::from_slice(&fs::read(summary).unwrap()).unwrap();
    (report, summary["counters"].clone())
}

fn unreached(report: &Value) -> Vec<&str> {
    let paths = report["unreached"].as_array().unwrap().iter();
    paths.map(|path| path.as_str().unwrap().split(':').next().unwrap()).collect()
}

#[test]
fn the_whole_check_passes_and_leaves_nothing_out() {
    let (report, _) = passing(&Sim::new(), "check --json");
    assert_eq!(report["unreached"], json!([]));
    assert_eq!(
        (&report["ours"]["name"], &report["stock"]["name"]),
        (&json!("qedr_rs"), &json!("qedr"))
    );
    let latencies = report["latency"].as_array().unwrap();
    let is_timed = |time: &Value| time.as_f64().unwrap() > 0.0;
    assert!(latencies.iter().all(|row| is_timed(&row["ours_us"]) && is_timed(&row["stock_us"])));
    assert_eq!(latencies.len(), 5);
    for run in ["ours", "stock", "coalesced"] {
        let figures = ["messages_per_second", "gigabits_per_second", "post_ns"];
        assert!(figures.iter().all(|name| is_timed(&report["throughput"][run][name])), "{run}");
    }
    assert!(report["coalesced"][0] == report["coalesced"][1] && is_timed(&report["coalesced"][0]));
}

#[test]
fn it_names_the_paths_that_it_cannot_reach_and_takes_the_others() {
    let quick = "Most sizes, and the wrap of the queues' indices";
    let iwarp = ["Enhanced DPM", "Immediate data and atomics", "XRC", quick];
    let no_dpm = ["Enhanced DPM", "Legacy DPM", quick];
    let cases: [(Sim, &str, &[&str]); 8] = [
        (Sim::new(), "", &[quick]),
        (Sim::new(), " qedr1", &["Enhanced DPM", quick]),
        (Sim::new().iwarp(), "", &iwarp),
        (Sim::new().iwarp(), " qedr1 --address 127.0.0.2", &iwarp),
        (Sim::new().no_dpm(), "", &no_dpm),
        (Sim::new().kernel(Kernel::NoDpmFlag), "", &no_dpm),
        (Sim::new().kernel(Kernel::DpmEnabled), "", &["Legacy DPM", quick]),
        (Sim::new().options(["--no-atomics"]), "", &["Atomics", quick]),
    ];
    for (sim, adapters, expected) in cases {
        let (report, counters) = passing(&sim, &format!("check --quick --json{adapters}"));
        assert_eq!(unreached(&report), expected, "{sim:?}");
        for (form, bursts) in [("enhanced_dpm", "enhanced_bursts"), ("legacy_dpm", "legacy_bursts")]
        {
            let (due, seen) = (report["forms"][form].as_u64(), counters[bursts].as_u64());
            assert!(seen >= due && (due == Some(0)) == (seen == Some(0)), "{form}: {sim:?}");
        }
    }
}

#[test]
fn it_passes_before_the_switch_and_through_faults_that_lose_nothing() {
    passing(&Sim::new().stock(), "check --quick --json");
    passing(
        &Sim::new().options(["--fault", "abort-bursts=50", "--fault", "merge=50"]),
        "check --quick --json",
    );
}

#[test]
fn it_passes_with_coalescing_on_throughout() {
    for sim in Sim::protocols() {
        passing(&sim.coalescing(), "check --quick --json");
    }
}

#[test]
fn it_finds_the_departure_that_an_adapter_refuses() {
    let find = |name: &str| {
        let sim = Sim::new().options(["--quirk", &format!("refuse-{name}")]);
        let report = qedrctl(&sim, "check --quick --json").exited(1).json();
        assert_eq!(report["departure"], json!({ "finding": "at_fault", "setting": name }));
        assert_eq!(report["stock_failures"], json!([]));
    };
    // Each mostly waits for retries to run out.
    std::thread::scope(|scope| {
        for name in ["dpm-windows", "late-cq-doorbell", "receive-lists", "small-rings"] {
            scope.spawn(move || find(name));
        }
    });
}

#[test]
fn it_prints_a_setting_with_which_it_passes() {
    let sim =
        Sim::new().iwarp().options(["--quirk=refuse-small-rings", "--quirk=refuse-dpm-windows"]);
    let setting = "dpm-windows,small-rings";
    qedrctl(&sim, "check --quick").exited(1).said(&format!("\n  QEDR_RS_LIKE_STOCK={setting}\n"));
    passing(&sim.env("QEDR_RS_LIKE_STOCK", setting), "check --quick --json");
}

/// Stock keeps no record of a burst, so one that is dropped is lost for good.
#[test]
fn it_ends_and_says_so_when_stock_loses_a_request() {
    let run = qedrctl(&Sim::new().options(["--fault", "drop-doorbells"]), "check --quick");
    assert!(run.stdout.lines().last().unwrap().starts_with("PASSED"), "{}", run.stdout);
    let run = run.said("Failed with stock only").said("stopped, as a request never completed");
    let is_waiting = |line: &str| line.starts_with("stock libqedr") && line.contains("waiting for");
    assert!(run.stderr.lines().any(is_waiting), "{}", run.stderr);
}

#[test]
fn it_accepts_what_stock_gets_where_the_sources_are_silent() {
    let report = qedrctl(&Sim::new(), "check --quick --json").exited(0).json();
    assert!(unreached(&report).contains(&"A successful send with invalidate"));
    passing(&Sim::new().patched(), "check --quick --json");
}

#[test]
fn corrupted_data_fails_it() {
    for sim in Sim::protocols() {
        let sim = sim.options(["--fault", "corrupt=1", "--seed", "1"]);
        let run = qedrctl(&sim, "check --quick").exited(1).said("wrong data at the ");
        assert!(run.said("from qedr0 to qedr1").stdout.contains("\nFAILED: "));
    }
}

#[test]
fn the_report_is_whole_and_apart_from_the_progress() {
    let run = qedrctl(&Sim::new().iwarp(), "check --quick").exited(0);
    for part in ["SIMULATED", "rdma-core", "iWARP", "Not reached", "say nothing about an adapter"] {
        assert!(run.stdout.contains(part), "{part} is not in:\n{}", run.stdout);
    }
    assert!(run.stdout.lines().last().unwrap().starts_with("PASSED"));
    assert!(!run.stdout.contains("127.0.0.") && !run.stdout.contains(" cases, "));
    assert!(run.stderr.contains("qedr-rs: 0/") && run.stderr.contains("stock libqedr: 0/"));
    assert!(run.stderr.lines().all(|line| line.contains(" cases, ")), "{}", run.stderr);
}

#[test]
fn a_provider_that_crashes_or_does_not_load_fails_it() {
    let machine = Machine::new();
    let check =
        || machine.qedrctl("check --quick").exited(1).said("FAILED: qedr-rs got 0 cases right");
    machine.write("qedr-rs/libqedr_rs.so", "");
    check().said("qedr-rs did not load; stock libqedr").said("file too short");

    let crash = "__attribute__((constructor)) void crash(void) { __builtin_trap(); }";
    qedr_cc::build(crash, &["-shared"], &machine.path("qedr-rs/libqedr_rs.so"));
    check().said("the process died, signal");
}

#[test]
fn it_passes_with_ours_copied_over_stock_and_says_that_it_had_no_control() {
    let status = qedrctl(&Sim::new().stock(), "status --json").json();
    let stock = status["adapters"][0]["provider"]["library"].as_str().unwrap();
    let mut machine = Machine::new();
    machine.mount(&built("libqedr_rs.so"), stock);
    let report = machine.qedrctl("check --quick --json").exited(0).json();
    assert_eq!(report["ours"], json!({ "name": "qedr_rs", "library": stock }));
    assert!(unreached(&report).contains(&"A full comparison with stock"));
}

#[test]
fn adapters_that_cannot_talk_get_loopback_unless_they_were_named() {
    let broken = Sim::new().options(["--fault", "kill-peer=100"]);
    let run = qedrctl(&broken, "check --quick").exited(1).said("Stock fails too");
    run.said("Traffic         in loopback").said("Traffic from qedr0 to qedr1: ");
    let run = qedrctl(&broken, "check --quick qedr1 qedr0").exited(1);
    run.said("Traffic         from qedr1 to qedr0").said("stopped after 10 failures");
}

#[test]
fn wrong_arguments_are_named() {
    qedrctl(&Sim::new(), "check mlx5_0").exited(3).said("this machine has qedr0, qedr1");
    qedrctl(&Sim::new(), "check qedr0 --gid-index 99").exited(1).said("no GID at index 99");
}
