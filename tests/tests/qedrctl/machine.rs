//! A private installation and configuration, which the machine's real libibverbs follows.

use crate::Run;
use qedr_tests::built;
use rdma_core_sys::private::GENERATIONS;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Mounts its first argument over its second, and then runs the rest.
const MOUNT: &str = r#"mount --bind "$1" "$2" && shift 2 && exec "$@""#;

/// qedr-rs under a prefix of its own, with stock enabled in a `libibverbs.d` of its own.
pub struct Machine {
    directory: tempfile::TempDir,
    mounts: Vec<[PathBuf; 2]>,
}

impl Machine {
    pub fn new() -> Self {
        let mut machine = Self { directory: tempfile::tempdir().unwrap(), mounts: Vec::new() };
        for directory in ["libibverbs.d", "qedr-rs", "libibverbs"] {
            fs::create_dir(machine.path(directory)).unwrap();
        }
        // A program that this process had open for writing could be busy when it is run.
        let files = [built("qedrctl"), built("libqedr_rs.so")];
        Run::of(Command::new("cp").args(files).arg(machine.path("qedr-rs"))).exited(0);
        for generation in GENERATIONS {
            let link = machine.path(&format!("libibverbs/libqedr_rs-rdmav{}.so", generation.abi));
            if !link.exists() {
                symlink("../qedr-rs/libqedr_rs.so", link).unwrap();
            }
        }
        machine.write("libibverbs.d/qedr.driver", "driver qedr\n");
        machine.mount(&machine.path("libibverbs.d"), "/etc/libibverbs.d");
        machine
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Has `source` stand in for `target`, in a mount namespace that only our commands see.
    pub fn mount(&mut self, source: &Path, target: &str) {
        self.mounts.push([source.into(), target.into()]);
    }

    /// Runs the installed `qedrctl` on the simulator, which leaves the provider to libibverbs.
    pub fn qedrctl(&self, arguments: &str) -> Run {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount"]);
        for mount in &self.mounts {
            command.args(["sh", "-c", MOUNT, "sh"]).args(mount);
        }
        command.arg(built("qedr-sim")).args(["run", "--quiet", "--provider", "system", "--"]);
        Run::of(command.arg(self.path("qedr-rs/qedrctl")).args(arguments.split(' ')))
    }
}
