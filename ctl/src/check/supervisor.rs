//! Starts a worker with the right provider, follows it, and survives whatever it does.

use super::PATIENCE;
use super::plan::Case;
use super::trial::Outcome;
use super::worker::{Event, Job};
use crate::adapter::Adapter;
use crate::library::{Provider, with_suffix};
use crate::loaded::Server;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Seek};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};
use tempfile::TempDir;

/// A worker gives up on any one wait after [`PATIENCE`], so one silent for this long is stuck.
const SILENCE: Duration = PATIENCE.saturating_mul(12);

/// What came of one worker.
#[derive(Debug, Default)]
pub struct Run {
    /// The provider, if it loaded.
    pub server: Option<Server>,
    /// Of the cases that were run, in the plan's order.
    pub outcomes: Vec<Outcome>,
    pub latencies: Vec<Duration>,
    /// Why it did not finish.
    pub stopped: Option<String>,
}

/// Runs `job` in a child. `adapter` tells which provider a child gets by default, and `abi` is
/// the ABI number of libibverbs.
pub fn supervise(job: &Job, adapter: &Adapter, abi: u32) -> Result<Run> {
    let program = env::current_exe().context("finding qedrctl's own file")?;
    let mut command = Command::new(&program);
    command.arg("worker").arg(serde_json::to_string(job)?);
    let links = tempfile::tempdir().context("making a temporary directory")?;
    if adapter.provider.as_ref().is_none_or(|server| server.name != job.provider) {
        command.env("RDMAV_DRIVERS", driver_name(job.provider, &program, links.path(), abi)?);
    }
    // Stock prints alarming lines about the errors that the check provokes on purpose.
    let mut remarks = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(remarks.try_clone()?);
    let mut child = command.spawn().context("starting a child process")?;

    let cases = job.cases();
    let mut run = Run::default();
    let progress = Progress { job, cases: &cases, is_terminal: io::stderr().is_terminal() };
    let crash = run.follow(&mut child, &progress, links)?;
    progress.clear();
    if let Some(crash) = &crash {
        if run.server.is_some() && run.outcomes.len() < cases.len() {
            run.outcomes.push(Outcome::Failed(crash.clone()));
        }
    }
    if crash.is_some() || run.server.is_none() {
        let reasons = crash.or(run.stopped).into_iter().chain(last_lines(&mut remarks)?);
        run.stopped = Some(reasons.collect::<Vec<_>>().join("\n    "));
    }
    Ok(run)
}

impl Run {
    /// Records what `child` reports until it ends. Returns how it died, if it did.
    fn follow(
        &mut self,
        child: &mut Child,
        progress: &Progress,
        links: TempDir,
    ) -> Result<Option<String>> {
        let lines = BufReader::new(child.stdout.take().context("a pipe")?).lines();
        let (sender, events) = mpsc::channel();
        // A provider may print lines of its own.
        let parse = |line: String| serde_json::from_str::<Event>(&line).ok();
        let mut parsed = lines.map_while(Result::ok).filter_map(parse);
        thread::spawn(move || parsed.try_for_each(|event| sender.send(event).ok()));

        let mut links = Some(links);
        loop {
            match events.recv_timeout(SILENCE) {
                Ok(Event::Started(server)) => {
                    // The library is loaded, so Ctrl-C from here on leaves nothing behind.
                    drop(links.take());
                    self.server = Some(server);
                    progress.show(0);
                }
                Ok(Event::Case(outcome)) => {
                    self.outcomes.push(outcome);
                    progress.show(self.outcomes.len());
                }
                Ok(Event::Latency(time)) => self.latencies.push(time),
                Ok(Event::Stopped(reason)) => self.stopped = Some(reason),
                Err(RecvTimeoutError::Disconnected) => {
                    let status = child.wait()?;
                    return Ok((!status.success()).then(|| format!("the process died, {status}")));
                }
                Err(RecvTimeoutError::Timeout) => {
                    // It is not waited for: it may be stuck in the kernel.
                    child.kill()?;
                    return Ok(Some(format!("the process hung for {SILENCE:?}")));
                }
            }
        }
    }
}

/// The end of what a child wrote to `file`.
fn last_lines(file: &mut File) -> io::Result<Vec<String>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    let mut lines: Vec<_> = String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect();
    Ok(lines.split_off(lines.len().saturating_sub(5)))
}

/// What `RDMAV_DRIVERS` has to say for `provider` to load first. Our library lies beside this
/// program, both installed and as built, and gets a link with the name that libibverbs wants.
fn driver_name(provider: Provider, program: &Path, links: &Path, abi: u32) -> Result<PathBuf> {
    let library = program.with_file_name("libqedr_rs.so");
    if provider == Provider::Stock || !library.exists() {
        return Ok(provider.name().into());
    }
    let stem = links.join("libqedr_rs");
    symlink(library, with_suffix(&stem, abi))?;
    Ok(stem)
}

/// On standard error: one changing line on a terminal, and elsewhere a line for each group.
struct Progress<'a> {
    job: &'a Job,
    cases: &'a [Case],
    is_terminal: bool,
}

impl Progress<'_> {
    fn show(&self, done: usize) {
        if self.job.probe {
            return;
        }
        let group = |index| self.cases.get(index).map(|case: &Case| case.group);
        let next = group(done).map_or("Latency".to_owned(), |group| group.to_string());
        let line = format!("{}: {done}/{} cases, {next}", self.job.provider, self.cases.len());
        if self.is_terminal {
            eprint!("\r{line}\x1b[K");
        } else if done == 0 || group(done - 1) != group(done) {
            eprintln!("{line}");
        }
    }

    fn clear(&self) {
        if self.is_terminal {
            eprint!("\r\x1b[K");
        }
    }
}
