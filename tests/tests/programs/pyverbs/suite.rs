//! Running rdma-core's own test suite.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use qedr_tests::{Provider, Sim};
use tempfile::TempDir;

/// The suite asks `rdma` for its adapter's interface, and `rdma` asks the real kernel. When that
/// lists nothing, the suite looks in sysfs.
const RDMA: &str = "#!/bin/sh\necho []\n";

/// The suite of one `python3-pyverbs`, ready to run.
pub struct Suite {
    python: PathBuf,
    directory: TempDir,
}

/// Each test's outcome, by its module, class and name.
pub struct Results {
    pub passed: BTreeSet<String>,
    pub failed: BTreeSet<String>,
    /// With the reasons.
    pub skipped: BTreeMap<String, String>,
    pub log: String,
}

impl Suite {
    /// Makes the one under `root` importable: Debian compresses the larger files. The modules for
    /// other vendors' adapters are left out.
    pub fn new(root: &Path) -> Self {
        let directory = TempDir::new().unwrap();
        let tests = directory.path().join("tests");
        fs::create_dir(&tests).unwrap();
        let installed = fs::read_dir(root.join("usr/share/doc/rdma-core/tests"));
        for file in installed.expect("python3-pyverbs, with its doc folder") {
            let (file, name) = file.map(|file| (file.path(), file.file_name())).unwrap();
            let name = name.to_str().unwrap();
            if ["test_mlx5", "test_efa", "test_cuda"].iter().any(|other| name.starts_with(other)) {
                continue;
            }
            let staged = tests.join(name.trim_end_matches(".gz"));
            if name.ends_with(".gz") {
                let status =
                    Command::new("zcat").arg(file).stdout(File::create(staged).unwrap()).status();
                assert!(status.unwrap().success(), "{name}");
            } else {
                symlink(file, staged).unwrap();
            }
        }
        fs::write(directory.path().join("rdma"), RDMA).unwrap();
        fs::set_permissions(directory.path().join("rdma"), Permissions::from_mode(0o755)).unwrap();
        Self { python: root.join("usr/bin/python3"), directory }
    }

    /// Runs it on a private network, as it asks `ip` for its adapter's address.
    pub fn run(&self, sim: &Sim, selection: &[String]) -> Results {
        let output = (sim.clone().options(["--network", "private"]).command(&self.python))
            .args(["-B", "-m", "run_tests", "-v", "--dev", "qedr0", "--port", "1", "--gid", "0"])
            .args(selection)
            .current_dir(self.directory.path().join("tests"))
            .env(
                "PATH",
                format!("{}:{}", self.directory.path().display(), env::var("PATH").unwrap()),
            )
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(log.contains("\nRan "), "the suite did not finish:\n{log}");
        assert!(sim.provider == Provider::Stock || !log.contains("violation"), "{log}");
        // A test's name and its verdict are on one line, unless it has a description or prints.
        let (mut passed, mut failed, mut skipped) =
            (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
        let mut current = "";
        for line in log.lines().take_while(|line| !line.starts_with("=====")) {
            if line.starts_with("test_") && line.contains(" (tests.") {
                current = line.split(['(', ')']).nth(1).unwrap_or(current);
            }
            match line.rsplit("... ").next().unwrap_or_default() {
                "ok" => drop(passed.insert(current.to_owned())),
                "ERROR" | "FAIL" => drop(failed.insert(current.to_owned())),
                verdict => skipped.extend(
                    verdict.strip_prefix("skipped ").map(|why| (current.into(), why.into())),
                ),
            }
        }
        let results = Results { passed, failed, skipped, log };
        let Results { passed, failed, skipped, .. } = &results;
        println!(
            "{:?}: {} passed, failed: {failed:#?}, skipped: {skipped:#?}",
            sim.provider,
            passed.len()
        );
        results
    }
}
