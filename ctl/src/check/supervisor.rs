//! Starts a worker with the right provider, follows it, and survives whatever it does.

use super::PATIENCE;
use super::datagrams::Datagrams;
use super::departures::{self, Departure};
use super::plan::Case;
use super::throughput::Throughput;
use super::trial::Outcome;
use super::wire::Wire;
use super::worker::{Event, Job, Task};
use crate::adapter::Adapter;
use crate::library::{Provider, with_suffix};
use crate::loaded::Server;
use crate::system::System;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};
use tempfile::TempDir;

/// A worker gives up on any one wait long before this, so one silent for so long is stuck.
const SILENCE: Duration = PATIENCE.saturating_mul(6);
/// How often the progress says that a worker is waiting.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// The provider of a worker, and the settings that it gets besides those in the environment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cast {
    pub provider: Provider,
    pub coalesces: bool,
    pub like_stock: Option<Vec<Departure>>,
}

impl Cast {
    pub fn of(provider: Provider) -> Self {
        Self { provider, coalesces: false, like_stock: None }
    }

    fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let coalesce = self.coalesces.then(|| ("QEDR_RS_COALESCE", "1".to_owned()));
        let like_stock = self.like_stock.as_deref().map(departures::names);
        coalesce.into_iter().chain(like_stock.map(|names| (departures::VARIABLE, names)))
    }
}

impl Display for Cast {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.provider)?;
        self.settings().try_for_each(|(name, value)| write!(f, " with {name}={value}"))
    }
}

/// Starts workers for one adapter.
#[derive(Clone)]
pub struct Launcher {
    /// The provider that a process gets unless it asks for another.
    default: Option<Provider>,
    /// The ABI number of libibverbs.
    abi: u32,
}

/// A worker, which is killed when this is dropped.
pub struct Process {
    child: Child,
    /// What it writes to standard error. Stock prints alarming lines about the errors that the
    /// check provokes on purpose, so they are shown only if it dies.
    remarks: File,
    links: Option<TempDir>,
}

impl Launcher {
    pub fn new(system: &System, adapter: &Adapter) -> Result<Self> {
        let abi =
            system.rdma_core.abi.with_context(|| system.rdma_core.refusal().unwrap_or_default())?;
        Ok(Self { default: adapter.provider.as_ref().map(|server| server.name), abi })
    }

    /// Starts a worker that has `socket` for its standard input.
    pub fn start(
        &self,
        task: &Task,
        cast: &Cast,
        socket: OwnedFd,
        stdout: Stdio,
    ) -> Result<Process> {
        let program = env::current_exe().context("finding qedrctl's own file")?;
        let mut command = Command::new(&program);
        command.arg("worker").arg(serde_json::to_string(task)?).envs(cast.settings());
        let links = tempfile::tempdir().context("making a temporary directory")?;
        if self.default != Some(cast.provider) {
            command.env("RDMAV_DRIVERS", self.driver_name(cast.provider, &program, links.path())?);
        }
        let remarks = tempfile::tempfile()?;
        command.stdin(socket).stdout(stdout).stderr(remarks.try_clone()?);
        let child = command.spawn().context("starting a child process")?;
        Ok(Process { child, remarks, links: Some(links) })
    }

    /// What `RDMAV_DRIVERS` has to say for `provider` to load first. Our library lies beside this
    /// program, both installed and as built, and gets a link with the name that libibverbs wants.
    fn driver_name(&self, provider: Provider, program: &Path, links: &Path) -> Result<PathBuf> {
        let library = program.with_file_name("libqedr_rs.so");
        if provider == Provider::Stock || !library.exists() {
            return Ok(provider.name().into());
        }
        let stem = links.join("libqedr_rs");
        symlink(library, with_suffix(&stem, self.abi))?;
        Ok(stem)
    }

    /// Runs `job` in a child, whose responder is at the other end of `wire`.
    pub fn supervise(&self, job: &Job, wire: &Wire) -> Result<Run> {
        let task = Task::Request(job.clone());
        let mut process = self.start(&task, &job.cast, wire.share()?, Stdio::piped())?;
        let cases = job.cases();
        let mut run = Run::default();
        let progress = Progress { job, cases: &cases, is_terminal: io::stderr().is_terminal() };
        let has_ended_well = run.follow(&mut process, &progress)?;
        progress.clear();
        if !has_ended_well {
            let obituary = process.obituary();
            if run.server.is_some() && run.outcomes.len() < cases.len() {
                run.outcomes.push(Outcome::Failed(obituary.lines().take(1).collect()));
            }
            run.stopped = Some(obituary);
        } else if run.server.is_none() {
            run.stopped = Some(process.with_last_words(run.stopped.unwrap_or_default()));
        }
        Ok(run)
    }
}

impl Process {
    /// The library is loaded, so that Ctrl-C from here on leaves nothing behind.
    pub fn has_loaded(&mut self) {
        self.links = None;
    }

    /// How a worker ended that has stopped talking.
    pub fn obituary(&mut self) -> String {
        let how = match self.status() {
            Some(status) => format!("the process died, {status}"),
            None => "the process hung".to_owned(),
        };
        self.with_last_words(how)
    }

    /// Its exit status, unless it takes long to come: it may be stuck in the kernel.
    fn status(&mut self) -> Option<std::process::ExitStatus> {
        let deadline = Instant::now() + HEARTBEAT;
        loop {
            match self.child.try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(2)),
                status => return status.ok().flatten(),
            }
        }
    }

    /// `reason`, and then the end of what the worker wrote to standard error.
    fn with_last_words(&mut self, reason: String) -> String {
        let mut bytes = Vec::new();
        let _ = self.remarks.rewind().and_then(|()| self.remarks.read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        [&[reason.as_str()], &lines[lines.len().saturating_sub(5)..]].concat().join("\n    ")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            self.status();
        }
    }
}

/// What came of one worker.
#[derive(Debug, Default)]
pub struct Run {
    /// The provider, if it loaded.
    pub server: Option<Server>,
    /// Of the cases that were run, in the job's order.
    pub outcomes: Vec<Outcome>,
    pub latencies: Vec<Duration>,
    pub throughput: Option<Throughput>,
    pub datagrams: Option<Datagrams>,
    /// Why it did not finish.
    pub stopped: Option<String>,
}

impl Run {
    /// Records what the worker reports until it ends. Returns whether it lived to do that.
    fn follow(&mut self, process: &mut Process, progress: &Progress) -> Result<bool> {
        let lines = BufReader::new(process.child.stdout.take().context("a pipe")?).lines();
        let (sender, events) = mpsc::channel();
        // A provider may print lines of its own.
        let parse = |line: String| serde_json::from_str::<Event>(&line).ok();
        let mut parsed = lines.map_while(Result::ok).filter_map(parse);
        thread::spawn(move || parsed.try_for_each(|event| sender.send(event).ok()));

        let mut heard = Instant::now();
        loop {
            match events.recv_timeout(HEARTBEAT) {
                Ok(Event::Started(server)) => {
                    process.has_loaded();
                    self.server = Some(server);
                    progress.show(0, None);
                }
                Ok(Event::Case(outcome)) => {
                    self.outcomes.push(outcome);
                    progress.show(self.outcomes.len(), None);
                }
                Ok(Event::Latency(time)) => self.latencies.push(time),
                Ok(Event::Throughput(figures)) => self.throughput = Some(figures),
                Ok(Event::Datagrams(heard)) => self.datagrams = Some(heard),
                Ok(Event::Stopped(reason)) => self.stopped = Some(reason),
                Err(RecvTimeoutError::Disconnected) => return Ok(process.child.wait()?.success()),
                Err(RecvTimeoutError::Timeout) if heard.elapsed() >= SILENCE => return Ok(false),
                Err(RecvTimeoutError::Timeout) => {
                    progress.show(self.outcomes.len(), Some(heard.elapsed()));
                    continue;
                }
            }
            heard = Instant::now();
        }
    }
}

/// On standard error: one changing line on a terminal, and elsewhere a line for each group.
struct Progress<'a> {
    job: &'a Job,
    cases: &'a [Case],
    is_terminal: bool,
}

impl Progress<'_> {
    /// `waited` is for how long the worker has been at its present case, if that is long.
    fn show(&self, done: usize, waited: Option<Duration>) {
        if self.job.is_brief() && (waited.is_none() || self.cases.is_empty()) {
            return;
        }
        let group = |index| self.cases.get(index).map(|case: &Case| case.group);
        let next = group(done).map_or("Timing".to_owned(), |group| group.to_string());
        let wait = waited.map(|time| format!(", waiting for {} s", time.as_secs()));
        let (cast, all) = (&self.job.cast, self.cases.len());
        let line = format!("{cast}: {done}/{all} cases, {next}{}", wait.unwrap_or_default());
        if self.is_terminal {
            eprint!("\r{line}\x1b[K");
        } else if done == 0 || group(done - 1) != group(done) || waited.is_some() {
            eprintln!("{line}");
        }
    }

    fn clear(&self) {
        if self.is_terminal {
            eprint!("\r\x1b[K");
        }
    }
}
