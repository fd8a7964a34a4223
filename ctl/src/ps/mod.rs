//! `qedrctl ps`: who has an adapter open, and what their queues are doing.

mod history;
mod maps;
pub mod problems;
pub mod process;
mod procfs;
pub mod queues;
mod table;
mod text;

use crate::cli::PsOptions;
use crate::output::{Exit, Format, Report};
use anyhow::{Result, bail};
use history::History;
use problems::Problem;
use process::{Inspector, Process};
use serde::Serialize;
use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

/// Between the two looks of one report. A healthy queue moves many times over in this time.
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const BETWEEN_REFRESHES: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// All that was found.
#[derive(Debug, Serialize)]
pub struct Survey {
    pub processes: Vec<Process>,
    /// Those that no one process has.
    pub problems: Vec<Problem>,
    /// How many processes this user may not look at.
    hidden_processes: usize,
}

impl Report for Survey {
    fn exit(&self) -> Exit {
        Exit::Success
    }
}

/// Follows all processes, or one.
#[derive(Default)]
pub struct Observer {
    pid: Option<u32>,
    inspector: Inspector,
    history: History,
}

impl Observer {
    /// A first survey, which takes two looks if there are queues to compare.
    pub fn start(&mut self) -> Result<Survey> {
        let first = self.look()?;
        if first.processes.iter().all(|process| process.contexts.is_empty()) {
            return Ok(first);
        }
        drop(first);
        thread::sleep(BETWEEN_LOOKS);
        self.look()
    }

    fn look(&mut self) -> Result<Survey> {
        let now = Instant::now();
        let mut processes = self.inspector.look(self.pid)?;
        if let Some(pid) = self.pid.filter(|_| processes.is_empty()) {
            bail!("process {pid} has no FastLinQ adapter open");
        }
        self.history.advance(&mut processes, now);
        problems::diagnose(&mut processes, &self.history);
        let problems = problems::of_machine(&processes);
        Ok(Survey { processes, problems, hidden_processes: self.inspector.hidden })
    }
}

/// Prints one survey, or with `--watch` one after another until nobody reads them.
pub fn run(options: &PsOptions, format: Format) -> Result<Exit> {
    let mut observer = Observer { pid: options.pid, ..Observer::default() };
    let mut survey = observer.start()?;
    if !options.watch {
        return format.print(&survey);
    }
    let mut stdout = io::stdout();
    loop {
        let frame = match format {
            Format::Json => serde_json::to_string(&survey)? + "\n",
            Format::Text if stdout.is_terminal() => format!("{CLEAR_SCREEN}{survey}"),
            Format::Text => format!("{survey}\n"),
        };
        match stdout.write_all(frame.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Exit::Success),
            other => other?,
        }
        thread::sleep(BETWEEN_REFRESHES);
        survey = observer.look()?;
    }
}
