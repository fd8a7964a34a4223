//! What a suite is asked for, and what it has to say besides passing or failing.

use crate::archive::Unpublished;
use crate::conda;
use anyhow::Result;
use std::sync::{Mutex, PoisonError};
use xshell::Shell;

/// One run of one suite.
#[derive(Default)]
pub struct Run {
    /// Whether the long matrices are wanted too.
    pub all: bool,
    remarks: Mutex<Vec<Remark>>,
}

/// A line of the summary.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    NotRun(String),
    Note(String),
}

impl Run {
    pub fn new(all: bool) -> Self {
        Self { all, ..Self::default() }
    }

    /// Records tests that this machine lacks something for. The suite is then not "ok", and
    /// `--strict` fails it.
    pub fn not_run(&self, what: &str, why: &str) {
        self.add(Remark::NotRun(format!("{what}: {why}")));
    }

    /// Records a change in the outside world that is no fault, such as a new release.
    pub fn note(&self, text: impl Into<String>) {
        self.add(Remark::Note(text.into()));
    }

    /// Whether micromamba is on PATH. If it isn't, `what` is recorded as not run.
    pub fn has_micromamba(&self, sh: &Shell, what: &str) -> bool {
        let is_there = conda::available(sh);
        if !is_there {
            self.not_run(what, "there is no micromamba on PATH");
        }
        is_there
    }

    /// Makes a note, and no error, of a Debian suite that is out of reach for good.
    pub fn if_published<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.is::<Unpublished>() => {
                self.note(format!("{}, so nothing was tested with it", error.root_cause()));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn add(&self, remark: Remark) {
        self.remarks.lock().unwrap_or_else(PoisonError::into_inner).push(remark);
    }

    /// Each distinct remark.
    pub fn into_remarks(self) -> Vec<Remark> {
        let mut remarks = self.remarks.into_inner().unwrap_or_else(PoisonError::into_inner);
        remarks.sort();
        remarks.dedup();
        remarks
    }
}
