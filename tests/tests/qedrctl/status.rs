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
            let why = adapter["why_no_dpm"].as_str();
            assert_eq!(why.is_none(), enhanced.is_some() || legacy.is_some());
            let may_be_old = matches!(sim.kernel, Kernel::NoDpmFlag | Kernel::DpmEnabled);
            assert!(why.is_none_or(|why| why.contains("too old") == may_be_old), "{why:?}");
            assert!(sim.kernel != Kernel::Current || dpm["windows"] == 8, "{dpm}");
        }
    }
}

#[test]
fn it_shows_the_port_and_the_patches() {
    let plain = qedrctl(&Sim::new(), "status").exited(0).said("qedr patches  none");
    let plain = plain.said("1024 for RDMA, 1500 on the interface").said("Atomics       yes");
    plain.said("127.0.0.2, RoCE v2, qede1");
    qedrctl(&Sim::new().options(["--no-atomics"]), "status").said("no: the PCIe path");
    qedrctl(&Sim::new().iwarp(), "status").said("no, not on iWARP");

    let patched = r#"(cd "$SYSFS_PATH"; printf 'dma-buf\nhuge-pages\n' > class/infiniband/qedr1/patches
        mkdir -p module/qed/parameters; echo counters > module/qed/parameters/patches)"#;
    let report = Machine::new().shell(&format!("{patched}; qedrctl status --json")).json();
    let expected = json!({ "qedr": ["dma-buf", "huge-pages"], "qed": ["counters"] });
    assert_eq!(report["adapters"][1]["patches"], expected);
}

/// The kinds of warning after the shell commands `setup`, which run in the simulated sysfs.
fn warnings(machine: &Machine, setup: &str) -> String {
    let script = format!(r#"top=$PWD; cd "$SYSFS_PATH/class"; {setup} >&2; qedrctl status --json"#);
    let report = machine.shell(&script).json();
    let warnings = report["warnings"].as_array().unwrap().iter();
    warnings.map(|warning| warning["kind"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_warning_comes_with_its_cause_and_goes_with_its_cure() {
    let machine = Machine::new();
    let always = "firmware-srqs firmware-reads stale-dpm";
    let with = |setup: &str| warnings(&machine, setup).replace(always, "").trim().to_owned();
    assert_eq!(warnings(&machine, "true"), format!("{always} ucx-settings"));
    assert_eq!(with(r#"eval "$(qedrctl env)""#), "");
    assert_eq!(with("qedrctl enable"), "");

    let firmware = |version| format!("echo '{version}' | tee infiniband/qedr?/fw_ver");
    assert_eq!(with(&firmware("8. 37. 7. 0")), "firmware-srqs stale-dpm");
    assert_eq!(with(&firmware("8.70.1.0")), "firmware-reads stale-dpm");
    assert_eq!(with(&firmware("8.70.4.0")), "stale-dpm");

    let vlan = "mkdir net/qede0.5; echo DEVTYPE=vlan > net/qede0.5/uevent
        echo qede0.5 | tee infiniband/qedr0/ports/1/gid_attrs/ndevs/1";
    assert_eq!(with(vlan), "vlan-priority");
    assert_eq!(with(&format!("{vlan} >&2; echo vlan-priority | tee infiniband/qedr0/patches")), "");
    assert_eq!(with("mkdir infiniband/mlx5_0"), "ucx-other-adapters");

    let conda = r#"mkdir -p "$top/conda/etc/libibverbs.d" "$top/conda/lib"
        touch "$top/conda/lib/libucp.so.0"; export CONDA_PREFIX="$top/conda""#;
    assert_eq!(with(conda), "ucx-settings own-libibverbs");
    assert_eq!(with(&format!(r#"{conda}; eval "$(qedrctl env)""#)), "");
    assert_eq!(with(&format!(r#"{conda}; qedrctl enable --prefix "$CONDA_PREFIX""#)), "");

    let mpi = r#"mkdir -p "$top/mpi/etc" "$top/mpi/lib"; export CONDA_PREFIX="$top/mpi"
        touch "$top/mpi/lib/libopen-pal.so.80" "$top/mpi/etc/openmpi-mca-params.conf""#;
    let has_warning = |cure| with(&format!("{mpi}; {cure}")).contains("open-mpi-settings");
    assert!(has_warning("true"));
    assert!(!has_warning(r#"eval "$(qedrctl env)""#));
    assert!(!has_warning(r#"qedrctl enable --prefix "$CONDA_PREFIX""#));

    let iwarp = qedrctl(&Sim::new().iwarp(), "status").exited(0).said("more than 32 SRQs");
    assert!(["RDMA reads", "DCBX", "UCX"].iter().all(|roce| !iwarp.stdout.contains(roce)));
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
