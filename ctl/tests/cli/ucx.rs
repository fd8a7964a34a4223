//! What `enable` and `disable` do to UCX's configuration.

use crate::system::{FASTLINQ, MAIN, STOCK, System};
use std::fs;
use std::os::unix::fs::symlink;

const CONF: &str = "etc/ucx/ucx.conf";
const RC: &str = "UCX_RC_MAX_NUM_EPS=inf ; added by qedrctl\n";
const UD: &str = "UCX_UD_VERBS_MAX_NUM_EPS=1 ; added by qedrctl\n";
const FENCE: &str = "UCX_FENCE_MODE=weak ; added by qedrctl\n";
const PROGRESS: &str = "UCX_ADAPTIVE_PROGRESS=n ; added by qedrctl\n";
const SEPARATOR: &str = "[] ; added by qedrctl\n";
const MELLANOX: &str = "v000015B3d00001017";

fn with_adapter() -> System {
    let system = System::new(STOCK);
    system.plug_in("qedr0", FASTLINQ);
    system
}

#[test]
fn a_missing_file_or_directory_is_made_and_removed_again() {
    let system = with_adapter();
    let has_all = |_: &str| assert_eq!(system.read(CONF).lines().count(), 4);
    system.round_trip(has_all);
    fs::create_dir(system.path("etc/ucx")).unwrap();
    system.round_trip(has_all);
    system.write(CONF, "");
    system.round_trip(has_all);
}

#[test]
fn only_what_the_administrator_has_not_set_is_added() {
    let cases: [(&str, &[&str]); 9] = [
        ("UCX_TLS=rc", &[RC, UD, FENCE, PROGRESS]),
        ("# UCX_FENCE_MODE=strong\r\n;UCX_MAX_NUM_EPS=4\r\n", &[RC, UD, FENCE, PROGRESS]),
        ("[Site]\r\nUCX_FENCE_MODE = strong\r\n", &[RC, UD, PROGRESS]),
        ("UCX_RC_VERBS_MAX_NUM_EPS: 64\n", &[UD, FENCE, PROGRESS]),
        ("UCX_UD_MAX_NUM_EPS=9\nUCX_FENCE_MODE=weak\n", &[RC, PROGRESS]),
        ("UCX_IB_MAX_NUM_EPS=9\nUCX_ADAPTIVE_PROGRESS=y\nUCX_FENCE_MODE=auto", &[]),
        ("[Arm]\nCPU model=Grace\nUCX_FENCE_MODE=strong\n", &[RC, UD, FENCE, PROGRESS]),
        ("UCX_TLS=rc\n  UCX_FENCE_MODE=strong\n", &[RC, UD, FENCE, PROGRESS, SEPARATOR]),
        ("\n  UCX_FENCE_MODE=strong\n", &[RC, UD, PROGRESS, SEPARATOR]),
    ];
    for ((saved, added), mark) in cases.into_iter().flat_map(|c| [(c, ""), (c, "\u{feff}")]) {
        let system = with_adapter();
        system.write(CONF, [mark, saved].concat());
        let expected = [mark, &added.concat(), saved].concat();
        system.round_trip(|_| assert_eq!(system.read(CONF), expected));
    }
}

#[test]
fn edits_made_while_enabled_are_kept() {
    let system = with_adapter();
    system.ctl("enable");
    let edited = system.read(CONF).replace("weak", "strong").replace('\n', "\r\n") + "UCX_TLS=rc";
    system.write(CONF, &edited);
    system.ctl("enable");
    assert!(!system.read(CONF).contains("weak"));
    system.ctl("disable");
    let changed = edited.split_inclusive('\n').find(|line| line.contains("strong")).unwrap();
    assert_eq!(system.read(CONF), format!("{changed}UCX_TLS=rc"));

    fs::remove_dir_all(system.path("etc/ucx")).unwrap();
    system.ctl("enable");
    system.write("etc/ucx/notes", "mine");
    system.ctl("disable");
    assert!(system.path("etc/ucx/notes").exists() && !system.path(CONF).exists());
}

#[test]
fn other_makes_of_adapter_keep_their_defaults() {
    let system = System::new(STOCK);
    system.round_trip(|_| assert!(!system.path("etc/ucx").exists()));
    system.plug_in("qedr0", FASTLINQ);
    system.ctl("enable");

    // As before the driver is loaded.
    fs::remove_dir_all(system.path("sys")).unwrap();
    assert!(system.ctl("enable").ends_with("already enabled.\n"));

    system.plug_in("qedr0", FASTLINQ);
    system.plug_in("mlx5_0", MELLANOX);
    system.plug_in("rxe0", FASTLINQ);
    system.write("sys/class/infiniband/rxe0/parent", "eth0\n");
    let said = system.ctl("enable");
    assert!(said.contains("would harm mlx5_0, rxe0") && said.contains("qedrctl env"), "{said}");
    assert!(!system.path("etc/ucx").exists());
}

#[test]
fn a_killed_run_leaves_nothing_behind() {
    for own in [None, Some("UCX_TLS=rc\n")] {
        let system = with_adapter();
        own.inspect(|text| system.write(CONF, text));
        let before = system.snapshot();
        system.write(MAIN, "driver qedr\ndriver qedr_rs\n");
        system.kill("enable");
        assert_eq!(fs::read_to_string(system.path(CONF)).ok().as_deref(), own);
        system.ctl("disable");
        assert_eq!(system.snapshot(), before);
    }
}

#[test]
fn they_are_taken_out_even_after_rdma_core_has_gone() {
    let system = with_adapter();
    system.ctl("enable");
    fs::remove_dir_all(system.path("etc/libibverbs.d")).unwrap();
    system.ctl("disable");
    assert_eq!(fs::read_dir(system.path("etc")).unwrap().count(), 0);
}

#[test]
fn a_file_that_cannot_be_changed_does_not_hold_the_provider_back() {
    let system = with_adapter();
    symlink("/gone", system.path("etc/ucx")).unwrap();
    let before = system.snapshot();
    let partial = system.attempt("enable");
    assert!(
        partial.code == 1 && partial.stdout.contains("UCX's settings were left"),
        "{partial:?}"
    );
    assert!(system.read(MAIN).contains("qedr_rs"));
    system.ctl("disable");
    assert_eq!(system.snapshot(), before);
}
