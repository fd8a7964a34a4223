//! rdma-core's own test suite, from Debian's `python3-pyverbs`.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
    thread,
};

use qedr_tests::Sim;

const INSTALLED: &str = "/usr/share/doc/rdma-core/tests";

/// The suite asks `ip` for its adapter's address, and `ip` asks the real kernel.
const IP: &str = r#"#!/bin/sh
echo '[{"address": "02:0e:1e:00:00:01", "addr_info": [{"local": "127.0.0.1"}]}]'
"#;

/// Makes the installed suite importable as `directory/tests`: Debian compresses the larger files.
/// The modules for other vendors' adapters are left out.
fn stage(directory: &Path) {
    fs::create_dir(directory.join("tests")).unwrap();
    for file in fs::read_dir(INSTALLED).expect("python3-pyverbs, with its doc folder") {
        let (file, name) = file.map(|file| (file.path(), file.file_name())).unwrap();
        let name = name.to_str().unwrap();
        if ["test_mlx5", "test_efa", "test_cuda"].iter().any(|other| name.starts_with(other)) {
            continue;
        }
        let staged = directory.join("tests").join(name.trim_end_matches(".gz"));
        if name.ends_with(".gz") {
            let status =
                Command::new("zcat").arg(file).stdout(File::create(staged).unwrap()).status();
            assert!(status.unwrap().success(), "{name}");
        } else {
            symlink(file, staged).unwrap();
        }
    }
    fs::write(directory.join("ip"), IP).unwrap();
    fs::set_permissions(directory.join("ip"), Permissions::from_mode(0o755)).unwrap();
}

/// Each test's outcome, by its module, class and name.
struct Results {
    passed: BTreeSet<String>,
    failed: BTreeSet<String>,
    log: String,
}

fn run_suite(sim: &Sim, directory: &Path, selection: &[String]) -> Results {
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([directory.to_owned()].into_iter().chain(env::split_paths(&path)));
    let output = sim
        .command("/usr/bin/python3")
        .args(["-B", "-m", "run_tests", "-v", "--dev", "qedr0", "--port", "1", "--gid", "0"])
        .args(selection)
        .current_dir(directory.join("tests"))
        .env("PATH", path.unwrap())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(log.contains("\nRan "), "the suite did not finish:\n{log}");
    // A test's name and its verdict are on one line, unless it has a description or prints.
    let (mut passed, mut failed, mut current) = (BTreeSet::new(), BTreeSet::new(), "");
    for line in log.lines().take_while(|line| !line.starts_with("=====")) {
        if line.starts_with("test_") && line.contains(" (tests.") {
            current = line.split(['(', ')']).nth(1).unwrap_or(current);
        }
        match line.rsplit("... ").next() {
            Some("ok") => passed.insert(current.to_owned()),
            Some("ERROR" | "FAIL") => failed.insert(current.to_owned()),
            _ => false,
        };
    }
    println!("{:?}: {} passed, failed: {failed:?}", sim.provider, passed.len());
    Results { passed, failed, log }
}

/// Runs the suite on both providers. Ours must pass `at_least` tests, all of stock's among them,
/// and fail only the `excused` ones, which do not skip themselves on an adapter that they don't fit.
fn compare(sim: Sim, selection: &[String], at_least: usize, excused: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    stage(directory.path());
    let (ours, stock) = thread::scope(|scope| {
        let stock = scope.spawn(|| run_suite(&sim.clone().stock(), directory.path(), selection));
        (run_suite(&sim, directory.path(), selection), stock.join().unwrap())
    });
    let log = &ours.log;
    assert!(!log.contains("violation"), "{log}");
    assert!(ours.passed.len() >= at_least, "only {} passed:\n{log}", ours.passed.len());
    assert!(stock.passed.len() >= at_least / 2, "stock is no control:\n{}", stock.log);
    let lost: Vec<_> = stock.passed.difference(&ours.passed).collect();
    assert!(lost.is_empty(), "only stock passes {lost:?}:\n{log}");
    let is_excused = |test: &&String| excused.iter().any(|name| test.ends_with(name));
    assert_eq!(ours.failed.iter().find(|test| !is_excused(test)), None, "{log}");
}

/// The excused test needs UD.
#[test]
fn on_roce() {
    compare(Sim::new(), &[], 64, &["test_rdmacm_async_udp_traffic"]);
}

/// The tests left out need UD, connect their QPs by GID, or expect RoCE's handshake or its
/// acknowledgement timeout.
#[test]
fn on_iwarp() {
    let modules = ["test_cq.CQAPITest", "test_cqex.CQEXAPITest", "test_device", "test_pd"];
    let connections = ["async_read", "async_write", "async_reject_traffic", "sync_traffic"];
    let selection = (modules.map(|module| format!("tests.{module}")).into_iter())
        .chain(connections.map(|test| format!("tests.test_rdmacm.CMTestCase.test_rdmacm_{test}")))
        .collect::<Vec<_>>();
    compare(Sim::new().iwarp(), &selection, 25, &[]);
}
