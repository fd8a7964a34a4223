//! Starting the command, passing on signals, and leaving no process behind.
//!
//! `qedr-sim` is two processes: a guard, and under it the supervisor, whose child is the command.
//! Both adopt orphans and both clean up, so nothing is left even if one of them is killed outright.
//! Adoption also keeps every program a descendant of the supervisor, which Yama asks of whoever
//! reads its memory.

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp, getpid, getsid};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

/// How long the command has to end after it is told to, before it is killed.
const GRACE: Duration = Duration::from_secs(3);

/// As `nohup` leaves SIGHUP, and a shell leaves SIGINT for a job in the background.
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid action, and with no new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes this process the reader of the signals that are passed on, and the parent of orphans.
fn take_charge(flags: SfdFlags) -> Result<SignalFd> {
    use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    // SAFETY: this installs no handler. An ignored SIGCHLD would leave no status to wait for.
    unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
    let heeded = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2]
        .into_iter()
        .filter(|&signal| !is_ignored(signal));
    let signals = SigSet::from_iter(heeded.chain([SIGCHLD, SIGTERM]));
    signals.thread_block()?;
    prctl::set_child_subreaper(true)?;
    Ok(SignalFd::with_flags(&signals, flags | SfdFlags::SFD_CLOEXEC)?)
}

/// Splits into the guard and the supervisor, which runs `supervise`. Both return its exit status.
pub fn guarded(supervise: impl FnOnce() -> u8) -> Result<u8> {
    let signals = take_charge(SfdFlags::empty())?;
    // SAFETY: the process has one thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        drop(signals);
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        return Ok(supervise());
    };
    let mut supervisor = Child { pid: child, signals, told_to_end: None };
    loop {
        if let Some(status) = supervisor.take_signal()? {
            return Ok(status);
        }
    }
}

/// The child whose exit ends the run. Dropping it ends every descendant of this process.
pub struct Child {
    pid: Pid,
    signals: SignalFd,
    told_to_end: Option<Instant>,
}

impl Child {
    /// Starts `command`. The inner error says why it cannot be run.
    pub fn spawn(command: &mut Command) -> Result<io::Result<Self>> {
        let signals = take_charge(SfdFlags::SFD_NONBLOCK)?;
        // SAFETY: setting the mask is safe between `fork` and `exec`.
        unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
        Ok(match command.spawn() {
            Ok(child) => {
                let pid = Pid::from_raw(child.id().try_into()?);
                Ok(Self { pid, signals, told_to_end: None })
            }
            Err(error) => Err(error),
        })
    }

    /// Readable when [`take_signal`](Self::take_signal) has work.
    pub fn signals(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Acts on one signal, and returns the child's exit status if it has ended.
    pub fn take_signal(&mut self) -> Result<Option<u8>> {
        let Some(info) = self.signals.read_signal().context("reading a signal")? else {
            return Ok(None);
        };
        let signal = Signal::try_from(i32::try_from(info.ssi_signo)?)?;
        if signal != Signal::SIGCHLD {
            if info.ssi_code != libc::SI_KERNEL || !self.hears_from_terminal(signal) {
                kill(self.pid, signal)?;
            }
            // The others are the command's to act on: a debugger or a shell goes on after Ctrl-C.
            if matches!(signal, Signal::SIGTERM | Signal::SIGHUP) {
                kill(self.pid, Signal::SIGCONT)?;
                self.told_to_end.get_or_insert_with(Instant::now);
            }
            return Ok(None);
        }
        loop {
            let status = match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
                WaitStatus::Exited(pid, code) if pid == self.pid => code,
                WaitStatus::Signaled(pid, signal, _) if pid == self.pid => 128 + signal as i32,
                WaitStatus::StillAlive => return Ok(None),
                _ => continue,
            };
            return Ok(Some(status.try_into()?));
        }
    }

    /// Whether a signal that the terminal sent us has reached the child too. Keys signal one whole
    /// process group, but a hang-up signals the session's leader alone.
    fn hears_from_terminal(&self, signal: Signal) -> bool {
        let is_leaders_hangup = signal == Signal::SIGHUP && getsid(None) == Ok(getpid());
        !is_leaders_hangup && getpgid(Some(self.pid)) == Ok(getpgrp())
    }

    /// Kills a child that has ignored a request to end.
    pub fn enforce_grace(&self) {
        if self.told_to_end.is_some_and(|told| told.elapsed() > GRACE) {
            let _ = kill(self.pid, Signal::SIGKILL);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Each child that dies leaves its own children to us.
        while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok() {
            for child in children() {
                if kill(child, Signal::SIGKILL).is_err() {
                    crate::report::say(format!(
                        "process {child} has become another user's, and lives on"
                    ));
                    return;
                }
                let _ = waitpid(child, None);
            }
        }
    }
}

/// This process's children. Their ids are not reused until it waits for them.
fn children() -> Vec<Pid> {
    let parent = format!("PPid:\t{}", getpid());
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read(entry.path().join("status")).ok()?;
        let mut lines = status.split(|&byte| byte == b'\n');
        lines.any(|line| line == parent.as_bytes()).then(|| Pid::from_raw(pid))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
