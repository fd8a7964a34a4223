//! Starts a worker under the simulator, and talks to it.

use crate::worker::Order;
use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

/// A running worker, which ends on drop.
pub struct Worker {
    child: Child,
    answers: BufReader<ChildStdout>,
}

/// How to start a worker.
pub struct Launch<'a> {
    /// The benchmark's program, which has `qedr-sim` beside it.
    pub bench: &'a Path,
    /// `rs`, `stock` or a library.
    pub provider: &'a OsStr,
    pub iwarp: bool,
    pub env: &'a [(&'a str, &'a str)],
}

impl Launch<'_> {
    pub fn start(&self) -> Result<Worker> {
        let Self { bench, provider, iwarp, env } = *self;
        let simulator = bench.with_file_name("qedr-sim");
        let mut child = Command::new(&simulator)
            .args(["run", "--quiet", "--plain-doorbells", "--provider"])
            .arg(provider)
            // Unpatched qed leaks the number of a QP that is destroyed unused.
            .args(["--kernel", "patched", "--max-qps", "16384"])
            .args(iwarp.then_some("--iwarp"))
            .args([OsStr::new("--"), bench.as_os_str(), OsStr::new("--worker")])
            .env_remove("QEDR_RS_COALESCE")
            .envs(env.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("can't run {}", simulator.display()))?;
        let answers = BufReader::new(child.stdout.take().context("no pipe from the worker")?);
        Ok(Worker { child, answers })
    }
}

impl Worker {
    pub fn ask<T: DeserializeOwned>(&mut self, order: &Order) -> Result<T> {
        let orders = self.child.stdin.as_mut().context("no pipe to the worker")?;
        writeln!(orders, "{}", serde_json::to_string(order)?)?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        serde_json::from_str(&line).with_context(|| format!("the worker failed on {order:?}"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // This closes its input first. A failure has already shown as a missing answer.
        let _ = self.child.wait();
    }
}
