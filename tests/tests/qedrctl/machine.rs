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

/// qedr-rs under a prefix of its own, with stock enabled in an `/etc` of its own.
pub struct Machine {
    directory: tempfile::TempDir,
    mounts: Vec<[PathBuf; 2]>,
}

impl Machine {
    pub fn new() -> Self {
        let mut machine = Self { directory: tempfile::tempdir().unwrap(), mounts: Vec::new() };
        for directory in ["etc/libibverbs.d", "qedr-rs", "libibverbs"] {
            fs::create_dir_all(machine.path(directory)).unwrap();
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
        machine.write("etc/libibverbs.d/qedr.driver", "driver qedr\n");
        machine.mount(&machine.path("etc"), "/etc");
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
        self.shell(&format!("qedrctl {arguments}"))
    }

    /// The same for a shell script, which finds `qedrctl` on its PATH.
    pub fn shell(&self, script: &str) -> Run {
        let mut command = Command::new("unshare");
        let path = format!("{}:/usr/bin:/bin", self.path("qedr-rs").display());
        command.env_clear().env("PATH", path).current_dir(self.path(""));
        command.args(["--map-root-user", "--mount"]);
        for mount in &self.mounts {
            command.args(["sh", "-c", MOUNT, "sh"]).args(mount);
        }
        command.arg(built("qedr-sim")).args(["run", "--quiet", "--provider", "system", "--"]);
        Run::of(command.args(["sh", "-ec", script]))
    }
}
