//! Running part of a `#[test]` on the simulator.
//!
//! The test binary starts itself under `qedr-sim`, for that one test. The child goes through the
//! test from its start, is given the recorded results of the test's earlier runs, executes the one
//! body that it was started for, and exits. So what a test does outside its bodies must be
//! repeatable, and it must start its runs from its own thread.

use std::{
    cell::Cell,
    env,
    fmt::{self, Display},
    fs::{self, File},
    path::{Path, PathBuf},
    process::{self, Stdio},
    thread,
};

use serde::{Serialize, de::DeserializeOwned};
use tempfile::TempDir;

use crate::Sim;

/// In a child: which of the test's runs it is.
const RUN: &str = "QEDR_TEST_RUN";
/// In a child: where the runs' results are kept.
const RESULTS: &str = "QEDR_TEST_RESULTS";

thread_local! {
    static RUNS_SO_FAR: Cell<u32> = const { Cell::new(0) };
    static DIRECTORY: TempDir = TempDir::new().expect("a temporary directory");
}

/// How a run ended.
#[derive(Debug)]
pub struct Outcome<T> {
    /// What the body returned, if it got that far.
    pub value: Option<T>,
    /// The exit status: 101 after a panic, 124 after the timeout, 125 if the simulator failed the
    /// run, and 128 plus the signal's number after a crash.
    pub status: Option<i32>,
    /// Everything on standard output, the test runner's lines included.
    pub stdout: String,
    /// Everything on standard error.
    pub stderr: String,
}

impl<T> Outcome<T> {
    /// Whether the body returned and the simulator had no complaint.
    pub fn succeeded(&self) -> bool {
        self.status == Some(0) && self.value.is_some()
    }

    /// Whether the child was killed by `signal`.
    pub fn killed_by(&self, signal: i32) -> bool {
        self.status == Some(128 + signal)
    }
}

impl<T> Display for Outcome<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, stdout, stderr, .. } = self;
        write!(f, "exit status {status:?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

impl Sim {
    /// Runs `body` on the simulator, and fails the test unless it succeeds.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) {
        self.output(body);
    }

    /// As [`Sim::run`], and returns the body's value.
    #[track_caller]
    pub fn output<T: Serialize + DeserializeOwned>(&self, body: impl FnOnce() -> T) -> T {
        let outcome = self.try_output(body);
        assert!(outcome.succeeded(), "on {self:?}: {outcome}");
        outcome.value.expect("a successful run has a value")
    }

    /// Runs `body` with our provider, where it must succeed, and with stock, where it may not.
    #[track_caller]
    pub fn ours_and_stock<T>(&self, body: impl Fn() -> T) -> (T, Outcome<T>)
    where
        T: Serialize + DeserializeOwned,
    {
        (self.output(&body), self.clone().stock().try_output(&body))
    }

    /// Runs `body` on the simulator, and reports how that ended.
    pub fn try_output<T>(&self, body: impl FnOnce() -> T) -> Outcome<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let run = RUNS_SO_FAR.replace(RUNS_SO_FAR.get() + 1);
        let Some(results) = env::var_os(RESULTS).map(PathBuf::from) else {
            return DIRECTORY.with(|results| {
                self.run_child(run, results.path());
                outcome(results.path(), run)
            });
        };
        if env::var(RUN) != Ok(run.to_string()) {
            return outcome(&results, run);
        }
        let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the limit is a valid struct. Some bodies are meant to crash stock libqedr.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core) };
        store(&file(&results, run, "value"), &body());
        process::exit(0);
    }

    fn run_child(&self, run: u32, results: &Path) {
        let sink = |kind| File::create(file(results, run, kind)).expect("a file for the output");
        let thread = thread::current();
        let status = self
            .command(env::current_exe().expect("the test's own path"))
            .arg(thread.name().expect("the test's own thread, which bears its name"))
            .args(["--exact", "--nocapture", "--include-ignored", "--test-threads=1"])
            .env(RUN, run.to_string())
            .env(RESULTS, results)
            .stdin(Stdio::null())
            .stdout(sink("stdout"))
            .stderr(sink("stderr"))
            .status()
            .expect("starting the simulator");
        store(&file(results, run, "status"), &status.code());
    }
}

fn file(results: &Path, run: u32, kind: &str) -> PathBuf {
    results.join(format!("{run}.{kind}"))
}

/// Reads back what a finished run left.
fn outcome<T: DeserializeOwned>(results: &Path, run: u32) -> Outcome<T> {
    let file = |kind| file(results, run, kind);
    let text = |kind| String::from_utf8_lossy(&fs::read(file(kind)).expect(kind)).into_owned();
    Outcome {
        value: load(&file("value")),
        status: load(&file("status")).expect("a finished run"),
        stdout: text("stdout"),
        stderr: text("stderr"),
    }
}

fn store(path: &Path, value: &impl Serialize) {
    let json = serde_json::to_vec(value).expect("a value that JSON can hold");
    fs::write(path, json).expect("a writable results directory");
}

fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    Some(serde_json::from_slice(&fs::read(path).ok()?).expect("a result as it was stored"))
}
