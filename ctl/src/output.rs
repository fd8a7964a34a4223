//! How a command ends: its report as text or JSON, and its exit code.

use anyhow::Result;
use serde::Serialize;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

/// The exit codes. clap's own, for a bad command line, is 2.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    NoAdapter = 3,
    NotPermitted = 4,
}

/// Every exit code and its meaning, for `--help` and the man page.
pub const EXIT_CODES: [(u8, &str); 5] = [
    (Exit::Success as u8, "Done, or already so; qedr-rs serves every adapter; the check passed"),
    (Exit::Failure as u8, "An error; qedr-rs does not serve an adapter; the check failed"),
    (2, "A bad command line"),
    (Exit::NoAdapter as u8, "No FastLinQ adapter, or none that is ready for the check"),
    (Exit::NotPermitted as u8, "Root is needed, and nothing was changed"),
];

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl Exit {
    /// An error that ends the program with this code.
    pub fn because(self, message: impl Display) -> anyhow::Error {
        Refusal { exit: self, message: message.to_string() }.into()
    }
}

#[derive(Debug)]
struct Refusal {
    exit: Exit,
    message: String,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// What a command found or did.
pub trait Report: Display + Serialize {
    /// The exit code that sums it up.
    fn exit(&self) -> Exit;
}

/// A number of bytes, shown in the largest unit that divides it.
pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut units = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter();
        let fitting = units.find(|&(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= shift);
        let (shift, unit) = fitting.unwrap_or((0, "B"));
        write!(f, "{} {unit}", self.0 >> shift)
    }
}

/// Writes one row of a two-column list.
pub fn row(f: &mut fmt::Formatter, label: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "{label:<16}{value}")
}

/// Whom the output is for.
#[derive(Debug, Clone, Copy)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Writes `report` to standard output.
    pub fn print(self, report: &impl Report) -> Result<Exit> {
        let text = match self {
            Self::Text => report.to_string(),
            Self::Json => serde_json::to_string_pretty(report)? + "\n",
        };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(report.exit()),
        }
    }

    /// Reports `error` on standard error, and to a reader of JSON on standard output too.
    pub fn fail(self, error: &anyhow::Error) -> Exit {
        eprintln!("qedrctl: {error:#}");
        if let Self::Json = self {
            let object = serde_json::json!({ "error": format!("{error:#}") });
            let _ = writeln!(io::stdout(), "{object}");
        }
        error.downcast_ref().map_or(Exit::Failure, |refusal: &Refusal| refusal.exit)
    }
}
