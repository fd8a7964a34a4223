//! `qedrctl status`, and the switch as the real libibverbs takes it.

use crate::machine::Machine;
use crate::{Run, qedrctl};
use qedr_tests::{Kernel, Sim, built};
use serde_json::json;
use std::fs;
use std::process::Command;

#[test]
fn it_shows_what_each_kernel_grants() {
    for sim in Sim::matrix() {
        let report = qedrctl(&sim.clone().options(["--windows", "8"]), "status --json");
        let report = report.exited(0).json();
        let enhanced = sim.grants_enhanced_dpm().then_some(256);
        let legacy = sim.grants_legacy_dpm().then_some(8192);
        let adapters = report["adapters"].as_array().unwrap();
        assert_eq!(adapters.iter().map(|a| &a["name"]).collect::<Vec<_>>(), ["qedr0", "qedr1"]);
        for adapter in adapters {
            assert_eq!(adapter["protocol"], if sim.iwarp { "iwarp" } else { "roce" });
            assert_eq!(adapter["provider"]["name"], "qedr_rs");
            let dpm = &adapter["dpm"];
            let limits = [&dpm["enhanced_limit"], &dpm["legacy_limit"]];
            assert_eq!(limits, [&json!(enhanced), &json!(legacy)], "{sim:?}");
            assert!(sim.kernel != Kernel::Current || dpm["windows"] == 8, "{dpm}");
        }
    }
}

#[test]
fn it_names_the_variable_that_chose_stock() {
    let run = qedrctl(&Sim::new().stock(), "status").exited(1);
    run.said("Served by     stock libqedr").said("RDMAV_DRIVERS=").said("puts stock first");
}

#[test]
fn it_warns_of_a_low_locked_memory_limit() {
    let limited = Sim::new().under(["prlimit", "--memlock=65536"]);
    qedrctl(&limited, "status").exited(0).said("64 KiB, which is TOO LOW");
}

#[test]
fn a_missing_adapter_or_driver_is_explained() {
    let sysfs = tempfile::tempdir().unwrap();
    let add = |name: &str, content: &str| {
        let path = sysfs.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    };
    let run = |action| {
        Run::of(Command::new(built("qedrctl")).arg(action).env("SYSFS_PATH", sysfs.path()))
    };
    add("class/infiniband/qib0/device/modalias", "pci:v00001077d00007322sv0\n");
    run("status").exited(3).said("no FastLinQ adapter");
    run("check").exited(3).said("qedr-sim run");
    add("bus/pci/drivers/qede/0000:01:00.0/vendor", "0x1077\n");
    run("status").exited(3).said("modprobe qedr");
    add("module/qedr/refcnt", "0\n");
    run("status").exited(3).said("firmware setup");
    add("class/infiniband/rocep1s0/device/modalias", "pci:v00001077d00008070sv0\n");
    run("status").exited(1).said("no provider").said("modprobe ib_uverbs");
    run("check").exited(3).said("rocep1s0 is not ready");
    add("class/infiniband_verbs/uverbs7/ibdev", "rocep1s0\n");
    add("class/infiniband_verbs/uverbs7/abi_version", "9\n");
    run("status").exited(1).said("ABI version 9, not 8");
}

#[test]
fn libibverbs_follows_the_switch_however_the_file_was_saved() {
    let machine = Machine::new();
    for (saved, before) in [
        ("driver qedr\n", "Served by     stock"),
        ("# note\n\n  driver\tqedr", "qedr-rs is not enabled"),
        ("driver qedr\r\n", "carriage return"),
        ("\u{feff}driver qedr\n", "byte-order mark"),
    ] {
        machine.write("etc/libibverbs.d/qedr.driver", saved);
        let status = machine.qedrctl("status").exited(1).said(before).stdout;
        machine.qedrctl("enable").exited(0);
        machine.qedrctl("status").exited(0).said("Served by     qedr-rs");
        machine.qedrctl("disable").exited(0);
        assert_eq!(machine.qedrctl("status").stdout, status);
    }
}

#[test]
fn backups_do_not_win_and_stock_serves_when_our_file_is_broken() {
    let machine = Machine::new();
    for suffix in ["", "~", ".bak", ".orig", ".dpkg-old", ".rpmsave"] {
        machine.write(&format!("etc/libibverbs.d/qedr.driver{suffix}"), "driver qedr\n");
    }
    machine.qedrctl("enable").exited(0);
    machine.qedrctl("status").exited(0);
    machine.write("qedr-rs/libqedr_rs.so", "");
    machine.qedrctl("status").exited(1).said("Served by     stock").said("qedr-rs does not load");
    fs::remove_file(machine.path("qedr-rs/libqedr_rs.so")).unwrap();
    machine.qedrctl("status").exited(1).said("Served by     stock").said("install qedr-rs again");
}
