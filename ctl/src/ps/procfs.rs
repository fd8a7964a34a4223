//! The processes that may have an adapter open, as `/proc` shows them.
//!
//! Nothing that [`all`] reads waits for a process, whatever state that is in.

use crate::sysfs::entries;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The simulator's supervisor. Below it, a device's descriptor looks like any pipe.
const SIMULATOR: &str = "qedr-sim";

/// One process.
#[derive(Debug)]
pub struct Task {
    pub pid: u32,
    /// Its number in the innermost PID namespace.
    pub inner_pid: u32,
    pub uid: u32,
    pub command: String,
    pub is_stopped: bool,
    pub is_simulated: bool,
    /// Its directory in `/proc`, or that of a live thread if its first has ended.
    pub directory: PathBuf,
    pub parent: u32,
}

/// The descriptors of a process that matter here, by their paths in `/proc`.
#[derive(Debug, Default)]
pub struct Descriptors {
    pub devices: Vec<PathBuf>,
    /// The files in which our provider shows its queues, with their names.
    pub tables: Vec<(PathBuf, String)>,
}

impl Descriptors {
    pub fn is_empty(&self) -> bool {
        self.devices.is_empty() && self.tables.is_empty()
    }
}

/// Every process but this one, in order.
pub fn all() -> Vec<Task> {
    let tasks = entries(Path::new("/proc")).filter_map(Task::read);
    let mut tasks: Vec<_> = tasks.filter(|task| task.pid != std::process::id()).collect();
    tasks.sort_by_key(|task| task.pid);

    let family: HashMap<_, _> =
        tasks.iter().map(|task| (task.pid, (task.parent, task.command == SIMULATOR))).collect();
    for task in &mut tasks {
        let ancestors = std::iter::successors(family.get(&task.parent), |(up, _)| family.get(up));
        // Numbers that were reused while they were read could form a loop.
        let is_below = ancestors.take(family.len()).any(|&(_, is_simulator)| is_simulator);
        task.is_simulated = is_below && task.command != SIMULATOR;
    }
    tasks
}

impl Task {
    fn read(mut directory: PathBuf) -> Option<Self> {
        let pid = directory.file_name()?.to_str()?.parse::<u32>().ok()?;
        let status = fs::read(directory.join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| {
            status.split('\n').find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))
        };
        let last = |name| field(name)?.split('\t').next_back()?.parse().ok();
        let state = field("State")?;
        if state.starts_with('Z') {
            let first = pid.to_string();
            let mut threads = entries(&directory.join("task"));
            directory = threads.find(|thread| thread.file_name() != Some(OsStr::new(&first)))?;
        }
        Some(Self {
            pid,
            inner_pid: last("NSpid").unwrap_or(pid),
            uid: last("Uid")?,
            command: printable(field("Name")?),
            is_stopped: state.starts_with(['T', 't']),
            is_simulated: false,
            directory,
            parent: last("PPid")?,
        })
    }

    /// Looks through its descriptors, which takes its user or root.
    pub fn descriptors(&self) -> io::Result<Descriptors> {
        let mut found = Descriptors::default();
        for entry in fs::read_dir(self.directory.join("fd"))? {
            let path = entry?.path();
            let target = match fs::read_link(&path) {
                Ok(target) => target.to_string_lossy().into_owned(),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                Err(_) => continue,
            };
            if let Some(name) = table_name(&target) {
                found.tables.push((path, name.to_owned()));
            } else if target.contains("/infiniband/uverbs") {
                found.devices.push(path);
            }
        }
        Ok(found)
    }
}

/// The name of the file that `/proc` shows as `path`, if it is one of our provider's tables.
pub fn table_name(path: &str) -> Option<&str> {
    let name = path.strip_prefix("/memfd:")?.strip_suffix(" (deleted)")?;
    name.starts_with(qedr_telemetry::PREFIX).then_some(name)
}

/// Another process's `text`, with all that a terminal could act on spelt out.
pub fn printable(text: &str) -> String {
    let spelt = |c: char| match c {
        '\\' | '\'' | '"' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(spelt).collect()
}
