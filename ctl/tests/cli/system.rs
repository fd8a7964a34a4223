//! A private system tree to switch.

use crate::{QEDRCTL, Run, run};
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub const FASTLINQ: &str = "v00001077d00008070";
pub const MAIN: &str = "etc/libibverbs.d/qedr.driver";
pub const STOCK: &str = "driver qedr\n";
pub const OUR_LIBRARY: &str = "usr/lib64/libibverbs/libqedr_rs-rdmav34.so";

/// A system tree with both providers installed.
pub struct System(TempDir);

impl System {
    pub fn new(qedr_driver: impl AsRef<[u8]>) -> Self {
        let system = Self(tempfile::tempdir().unwrap());
        system.write(MAIN, qedr_driver);
        system.write("etc/libibverbs.d/mlx5.driver", "driver mlx5\n");
        system.write("usr/lib64/libibverbs/libqedr-rdmav34.so", "");
        system.write(OUR_LIBRARY, "");
        system
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.chmod(name, 0o644);
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, program: impl AsRef<Path>, action: &str) -> Command {
        self.aim(Command::new(program.as_ref()), action)
    }

    fn aim(&self, mut command: Command, action: &str) -> Command {
        command
            .args(action.split(' '))
            .arg("--root")
            .arg(self.0.path())
            .env("SYSFS_PATH", self.path("sys"));
        command
    }

    pub fn attempt(&self, action: &str) -> Run {
        run(&mut self.command(QEDRCTL, action))
    }

    /// Runs `action`, which must succeed, and returns what it said.
    pub fn ctl(&self, action: &str) -> String {
        let run = self.attempt(action);
        assert_eq!((run.code, run.stderr.as_str()), (0, ""));
        run.stdout
    }

    /// Gives the machine an RDMA device with this PCI id, as sysfs spells it.
    pub fn plug_in(&self, name: &str, id: &str) {
        self.write(&format!("sys/class/infiniband/{name}/device/modalias"), format!("pci:{id}sv0"));
    }

    /// Runs `action` and has it killed at its first write, before any rename.
    pub fn kill(&self, action: &str) {
        let mut limited = Command::new("prlimit");
        limited.args(["--fsize=0", "--core=0", QEDRCTL]);
        let status = self.aim(limited, action).output().unwrap().status;
        assert_eq!(status.signal(), Some(libc::SIGXFSZ));
    }

    /// The mode, owner and bytes of everything in the tree.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, (u32, u32, Option<Vec<u8>>)> {
        let mut found = BTreeMap::new();
        let mut pending = vec![self.path("")];
        while let Some(directory) = pending.pop() {
            for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
                let (path, metadata) = (entry.path(), entry.metadata().unwrap());
                let bytes = metadata.is_file().then(|| fs::read(&path).unwrap());
                pending.extend(metadata.is_dir().then(|| path.clone()));
                found.insert(path, (metadata.mode(), metadata.uid(), bytes));
            }
        }
        found
    }

    /// How many entries libibverbs' directory has.
    pub fn driver_files(&self) -> usize {
        fs::read_dir(self.path("etc/libibverbs.d")).unwrap().count()
    }

    /// Enables twice, calls `inspect` with what was said, and disables twice.
    pub fn round_trip(&self, inspect: impl FnOnce(&str)) {
        let before = self.snapshot();
        let said = self.ctl("enable");
        let enabled = self.snapshot();
        assert!(self.ctl("enable").ends_with("already enabled.\n"));
        assert_eq!(self.snapshot(), enabled);
        inspect(&said);
        assert!(self.ctl("disable").contains("is disabled"));
        assert!(self.ctl("disable").ends_with("already disabled.\n"));
        assert_eq!(self.snapshot(), before);
    }

    /// Requires `enable` to fail with `cause`, and to change nothing.
    pub fn refuses(&self, cause: &str) {
        let before = self.snapshot();
        let refused = self.attempt("enable");
        assert!(refused.code == 1 && refused.stderr.contains(cause), "{refused:?}");
        assert_eq!(self.snapshot(), before);
    }
}
