//! One look at the processes that have an adapter open.

use super::maps::{Maps, Server};
use super::problems::Problem;
use super::procfs::{self, Descriptors, Task, printable};
use super::queues::Context;
use super::table::Table;
use crate::adapter;
use crate::output::Exit;
use anyhow::{Context as _, Result};
use qedr_telemetry::Label;
use rustix::fs::{major, minor};
use serde::Serialize;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Reading a process's mappings or memory waits for as long as that is stuck in a page fault.
const PATIENCE: Duration = Duration::from_secs(5);

/// A process that has an adapter open.
#[derive(Debug, Serialize)]
pub struct Process {
    pub pid: u32,
    /// Its number in its container, if it is in one.
    pub container_pid: Option<u32>,
    pub uid: u32,
    pub command: String,
    pub provider: Server,
    pub library: Option<String>,
    pub adapters: BTreeSet<String>,
    /// The ancestor that opened the adapter before it forked, and under which the queues are.
    pub inherited_from: Option<u32>,
    pub contexts: Vec<Context>,
    pub problems: Vec<Problem>,
}

/// The process that made each table, by the table's name.
type Inherited = BTreeMap<String, u32>;

/// Looks at processes, each from a thread that can be left behind.
#[derive(Default)]
pub struct Inspector {
    /// The threads that have not come back, by the process that they look at.
    stuck: HashMap<u32, JoinHandle<()>>,
    /// How many processes the last look was not permitted to see.
    pub hidden: usize,
}

impl Inspector {
    /// Every process that has an adapter open, in order, or only `pid`.
    pub fn look(&mut self, pid: Option<u32>) -> Result<Vec<Process>> {
        let candidates = self.candidates(pid)?;
        self.inspect(candidates, PATIENCE)
    }

    fn inspect(
        &mut self,
        candidates: Vec<(Task, Descriptors)>,
        patience: Duration,
    ) -> Result<Vec<Process>> {
        let adapters = Arc::new(adapter::by_device_number());
        self.stuck.retain(|_, thread| !thread.is_finished());
        let mut waiting = Vec::new();
        for (inherited, (task, descriptors)) in inherited(&candidates).into_iter().zip(candidates) {
            let (sender, answer) = mpsc::channel();
            let blank = || Process::new(&task, inherited.values().next().copied());
            let (mut process, adapters, pid) = (blank(), adapters.clone(), task.pid);
            waiting.push((blank(), !descriptors.tables.is_empty(), answer));
            if let Entry::Vacant(place) = self.stuck.entry(pid) {
                let thread = thread::Builder::new().spawn(move || {
                    process.inspect(&task, &descriptors, &inherited, &adapters);
                    let _ = sender.send(process);
                });
                place.insert(thread.context("starting a thread")?);
            }
        }

        let deadline = Instant::now() + patience;
        let mut processes = Vec::new();
        for (mut silent, has_table, answer) in waiting {
            if let Ok(process) = answer.recv_timeout(deadline.duration_since(Instant::now())) {
                self.stuck.remove(&process.pid);
                let has_adapter = has_table || !process.adapters.is_empty();
                processes.extend(has_adapter.then_some(process));
            } else {
                silent.unreadable("its memory does not answer, so it may be stuck in the kernel");
                processes.push(silent);
            }
        }
        Ok(processes)
    }

    /// The processes that may have an adapter open.
    fn candidates(&mut self, pid: Option<u32>) -> Result<Vec<(Task, Descriptors)>> {
        let mut tasks = procfs::all();
        if let Some(pid) = pid {
            tasks.retain(|task| task.pid == pid);
            tasks.first().with_context(|| format!("there is no process {pid}"))?;
        }
        self.hidden = 0;
        let mut found = Vec::new();
        for task in tasks {
            match task.descriptors() {
                Ok(open) if task.is_simulated || !open.is_empty() => found.push((task, open)),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => self.hidden += 1,
                // It has no adapter, or has just ended.
                _ => {}
            }
        }
        if let Some(pid) = pid.filter(|_| self.hidden > 0) {
            return Err(Exit::NotPermitted.because(format!("seeing process {pid} needs root")));
        }

        Ok(found)
    }
}

/// For each of the `found` processes, the tables that an ancestor made, and that ancestor.
fn inherited(found: &[(Task, Descriptors)]) -> Vec<Inherited> {
    let by_pid: HashMap<_, _> = found.iter().map(|entry| (entry.0.pid, entry)).collect();
    let parent = |task: &Task| by_pid.get(&task.parent).copied();
    let maker = |task: &Task, name: &String| {
        let owner =
            Label::parse(name).map(|label| label.pid).filter(|&pid| pid != task.inner_pid)?;
        let ancestors = std::iter::successors(parent(task), |(task, _)| parent(task));
        let (maker, open) = ancestors.take(found.len()).find(|(up, _)| up.inner_pid == owner)?;
        open.tables.iter().any(|table| table.1 == *name).then(|| (name.clone(), maker.pid))
    };
    let of_one = |(task, open): &(Task, Descriptors)| {
        open.tables.iter().filter_map(|(_, name)| maker(task, name)).collect()
    };
    found.iter().map(of_one).collect()
}

impl Process {
    fn new(task: &Task, inherited_from: Option<u32>) -> Self {
        let stopped = || Problem::new("stopped", "It is stopped, by a signal or a debugger".into());
        Self {
            pid: task.pid,
            container_pid: Some(task.inner_pid).filter(|&inner| inner != task.pid),
            uid: task.uid,
            command: task.command.clone(),
            provider: Server::Unknown,
            library: None,
            adapters: BTreeSet::new(),
            inherited_from,
            contexts: Vec::new(),
            problems: task.is_stopped.then(stopped).into_iter().collect(),
        }
    }

    /// Fills in all that could take long to read. `adapters` has them by device number.
    fn inspect(
        &mut self,
        task: &Task,
        open: &Descriptors,
        inherited: &Inherited,
        adapters: &HashMap<String, String>,
    ) {
        let maps = Maps::read(&task.directory).unwrap_or_default();
        (self.provider, self.library) = maps.server(!open.tables.is_empty());
        self.adapters.extend(maps.simulated_adapters());
        for number in open.devices.iter().filter_map(|path| Some(path.metadata().ok()?.rdev())) {
            self.adapters
                .extend(adapters.get(&format!("{}:{}", major(number), minor(number))).cloned());
        }
        if self.provider == Server::Ours && open.tables.is_empty() {
            self.unreadable("its qedr-rs is too old to show them, or it has closed their table");
        }

        let memory = File::open(task.directory.join("mem")).ok();
        let mut seen = HashSet::new();
        for (path, name) in &open.tables {
            let Some(label) = Label::parse(name) else {
                self.unreadable(&format!(
                    "it has another version of qedr-rs ({})",
                    printable(name)
                ));
                continue;
            };
            self.adapters.insert(printable(label.device));
            if inherited.contains_key(name) {
                continue;
            }
            match Table::read(path, name) {
                Ok(table) if seen.insert(table.inode) => {
                    self.contexts.push(Context::new(label, &table, memory.as_ref()));
                }
                Ok(_) => {}
                Err(error) => self.unreadable(&format!("{}: {error}", printable(label.device))),
            }
        }
    }

    fn unreadable(&mut self, why: &str) {
        self.problems.push(Problem::new("unreadable", format!("Its queues can't be shown: {why}")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::fs::{CWD, FileType, Mode, mknodat};

    #[test]
    fn a_process_that_does_not_answer_is_named_and_left_behind_once() {
        let directory = tempfile::tempdir().unwrap();
        mknodat(CWD, directory.path().join("maps"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        let mut inspector = Inspector::default();
        let mut threads = HashSet::new();
        for _ in 0..2 {
            let mut task = procfs::all().remove(0);
            task.directory = directory.path().into();
            let candidates = vec![(task, Descriptors::default())];
            let processes = inspector.inspect(candidates, Duration::from_millis(20)).unwrap();
            assert!(processes[0].problems.iter().any(|p| p.message.contains("does not answer")));
            threads.extend(inspector.stuck.values().map(|handle| handle.thread().id()));
        }
        assert_eq!(threads.len(), 1);
    }
}
