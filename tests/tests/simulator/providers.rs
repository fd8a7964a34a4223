//! Which provider serves.

use std::{fs, process::Command};

use qedr_sim_control::{Served, Summary};
use qedr_tests::built;
use tempfile::{NamedTempFile, TempDir};

use crate::{assert_contains, expect_status, qedr_sim};

/// Runs `qedr-sim run` with `arguments`, and returns who served and what was printed.
#[track_caller]
fn served(arguments: &[&str], status: i32) -> (Vec<Served>, String) {
    let file = NamedTempFile::new().unwrap();
    let mut command = qedr_sim(&["--summary", file.path().to_str().unwrap()]);
    let text = expect_status(command.args(arguments), status);
    let summary: Summary = serde_json::from_reader(file).unwrap();
    (summary.providers, text)
}

#[test]
fn ours_is_the_default() {
    let (providers, text) = served(&["--", "ibv_devinfo"], 0);
    let path = built("libqedr_rs.so").canonicalize().unwrap();
    assert_contains(&text, &format!("served by {} (qedr-rs)", path.display()));
    assert_eq!(providers, [Served { path, ours: true, contexts: 2 }]);
}

#[test]
fn stock_serves_when_asked() {
    let (providers, text) = served(&["--provider", "stock", "--", "ibv_devinfo"], 0);
    assert!(matches!(providers[..], [Served { ours: false, contexts: 2, .. }]), "{providers:?}");
    assert_contains(&text, "/libqedr-rdmav");
}

#[test]
fn system_leaves_the_choice_alone() {
    let script = "echo \"[${RDMAV_DRIVERS-unset}]\"; ibv_devinfo";
    let (providers, text) = served(&["--provider", "system", "--", "sh", "-c", script], 0);
    assert_contains(&text, "[unset]");
    assert_ne!(providers[0].path, built("libqedr_rs.so").canonicalize().unwrap());
}

#[test]
fn a_file_serves_and_is_known_for_ours_under_any_name() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().canonicalize().unwrap().join("libqedr-rdmav34.so");
    fs::copy(built("libqedr_rs.so"), &path).unwrap();
    let (providers, _) = served(&["--provider", path.to_str().unwrap(), "--", "ibv_devinfo"], 0);
    assert_eq!(providers, [Served { path, ours: true, contexts: 2 }]);
}

/// In each case libibverbs goes on to the machine's provider, and the command hides its failure.
#[test]
fn there_is_no_quiet_fallback() {
    let unloadable = NamedTempFile::new().unwrap();
    for (provider, script) in [
        (unloadable.path().to_str().unwrap(), "ibv_devinfo; true"),
        ("rs", "env -u RDMAV_DRIVERS ibv_devinfo; true"),
    ] {
        let (providers, text) =
            served(&["--quiet", "--provider", provider, "--", "sh", "-c", script], 125);
        assert_eq!(providers, []);
        assert_contains(&text, "did not serve the device");
    }
}

#[test]
fn a_missing_provider_stops_the_run_before_it_starts() {
    let directory = TempDir::new().unwrap();
    for file in ["qedr-sim", "libqedr_sim_preload.so"] {
        expect_status(Command::new("install").arg(built(file)).arg(directory.path()), 0);
    }
    let mut command = Command::new(directory.path().join("qedr-sim"));
    let text = expect_status(command.args(["run", "--", "ibv_devinfo"]), 125);
    assert_contains(&text, "libqedr_rs.so is missing");
}

#[test]
fn a_process_may_choose_for_itself_and_is_listed() {
    let (providers, _) =
        served(&["--", "sh", "-c", "ibv_devinfo; RDMAV_DRIVERS=qedr ibv_devinfo"], 0);
    assert_eq!(providers.iter().map(|served| served.ours).collect::<Vec<_>>(), [true, false]);
}
