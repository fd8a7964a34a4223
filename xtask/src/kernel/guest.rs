//! Runs named tests in QEMU, under software emulation and with no network.

use super::initramfs::Initramfs;
use super::outcome::{self, Outcome};
use super::{Run, cache};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use xshell::cmd;

/// Memory is poisoned and guarded. An oops, or damage that SLUB or the page allocator finds (taint
/// 0x20), ends the guest, so that no later test runs on a broken kernel. A busy host can stall the
/// guest at any moment, so watchdogs are off, as is the one timer that must be calibrated.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=5 printk.devkmsg=on printk.time=0 \
    slub_debug=FZP page_poison=1 oops=panic panic=-1 panic_on_taint=0x20 nosoftlockup \
    rcupdate.rcu_cpu_stall_suppress=1 no_timer_check nolapic_timer \
    mitigations=off cryptomgr.notests";

/// A guest that is being put together.
pub struct Guest<'a> {
    /// Its file system.
    pub files: Initramfs<'a>,
    /// A shell script that runs after each boot. If it fails, that is an error and not a result.
    pub setup: String,
    /// The size of its memory.
    pub memory_mib: u32,
    /// More of the kernel's command line.
    pub kernel_arguments: String,
    /// More arguments for QEMU.
    pub qemu_arguments: Vec<OsString>,
    /// A command that is given QEMU's command line to run, such as a device's process.
    pub launcher: Vec<OsString>,
    /// How long one test may take before it counts as hung.
    pub patience: Duration,
    run: &'a Run<'a>,
    dir: PathBuf,
    tests: Vec<String>,
}

impl<'a> Guest<'a> {
    /// A guest whose files and logs are in `target/kernel/KERNEL/TREE/guests/NAME`.
    pub fn new(run: &'a Run<'a>, name: &str) -> Result<Self> {
        let dir = cache::empty_directory(&format!("{}/guests/{name}", run.tree.name))?;
        Ok(Self {
            files: Initramfs::new(run, dir.join("root"))?,
            setup: String::new(),
            memory_mib: 512,
            kernel_arguments: String::new(),
            qemu_arguments: Vec::new(),
            launcher: Vec::new(),
            patience: Duration::from_secs(300),
            run,
            dir,
            tests: Vec::new(),
        })
    }

    /// Adds a test, if this run wants it. It passes if `sh -e` runs `script` with success and the
    /// kernel reports no fault meanwhile.
    pub fn test(&mut self, name: &str, script: &str) -> Result<()> {
        if self.run.wants(name) {
            self.files.write(format!("/steps/{}", self.tests.len()), script)?;
            self.tests.push(name.into());
        }
        Ok(())
    }

    /// Runs the tests in order. When one crashes or hangs the guest, a new guest runs the rest.
    pub fn run(self) -> Result<Vec<Outcome>> {
        let archive = self.files.pack(&self.setup)?;
        let mut outcomes = Vec::new();
        while outcomes.len() < self.tests.len() {
            let first = outcomes.len();
            let logs = self.run.sh.create_dir(self.dir.join(format!("from-{first}")))?;
            self.boot(&archive, first, &logs)?;

            let (console, output) = (read(&logs.join("console")), read(&logs.join("output")));
            let step = |step: &str, name: &str| outcome::of_step(step, name, &console, &output);
            let ran =
                (first..).zip(&self.tests[first..]).map_while(|(n, t)| step(&n.to_string(), t));
            if step("setup", "setup").is_some_and(|setup| setup.failure.is_none()) {
                outcomes.extend(ran);
            }
            if outcomes.len() == first {
                let qemu = read(&logs.join("qemu"));
                bail!("the guest in {} did not start:\n{qemu}{console}{output}", logs.display());
            }
        }
        Ok(outcomes)
    }

    /// Runs one guest, from test number `first` until it stops or hangs.
    fn boot(&self, archive: &Path, first: usize, logs: &Path) -> Result<()> {
        let (image, memory) = (self.run.kernel.image()?, self.memory_mib.to_string());
        let arguments = format!("{KERNEL_ARGUMENTS} first_step={first} {}", self.kernel_arguments);
        let (launcher, extra) = (&self.launcher, &self.qemu_arguments);
        let qemu = cmd!(self.run.sh, "env {launcher...} qemu-system-x86_64 -accel tcg -nic none")
            .args(["-nodefaults", "-display", "none", "-no-reboot", "-cpu", "max", "-m", &memory])
            .args(["-serial", "file:console", "-serial", "file:output", "-pidfile", "pid"])
            .args(["-append", &arguments, "-kernel"])
            .args([&image, Path::new("-initrd"), archive])
            .args(extra);
        let messages = File::create(logs.join("qemu"))?;
        let mut child = Command::from(qemu)
            .current_dir(logs)
            .stdin(Stdio::null())
            .stdout(messages.try_clone()?)
            .stderr(messages)
            .spawn()
            .context("starting QEMU")?;

        let (mut steps, mut since) = (0, Instant::now());
        while child.try_wait()?.is_none() {
            std::thread::sleep(Duration::from_millis(100));
            let begun = outcome::steps_begun(&read(&logs.join("console")));
            if begun != steps {
                (steps, since) = (begun, Instant::now());
            } else if since.elapsed() > self.patience {
                return self.kill(&mut child, logs);
            }
        }
        Ok(())
    }

    /// Ends QEMU, which may be a child of the launcher, and the launcher.
    fn kill(&self, child: &mut Child, logs: &Path) -> Result<()> {
        let pid = read(&logs.join("pid"));
        let (script, pid) = (r#"kill -KILL "$0""#, pid.trim());
        cmd!(self.run.sh, "sh -c {script} {pid}").quiet().ignore_status().run()?;
        child.kill()?;
        child.wait()?;
        Ok(())
    }
}

/// A log so far, which is empty before QEMU has made it.
fn read(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).replace('\r', "")
}
