//! Logging by `VERBS_LOG_LEVEL`, to `VERBS_LOG_FILE` or else to standard error.
//!
//! libibverbs has a logger too, but only from release 37, and it is mute without a file.

use crate::io::{process, thread};
use once_cell::sync::Lazy;
use std::ffi::OsStr;
use std::fmt::Arguments;
use std::fs::File;
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStrExt;

/// The values of `VERBS_LOG_LEVEL`. Each includes those before it.
#[derive(Debug, Clone, Copy)]
pub enum Level {
    Error = 1,
    Warn = 2,
    Info = 3,
    Debug = 4,
}

/// The level and the file. Opening a device logs, so no later verb has to wait for them.
static SETTINGS: Lazy<(i64, Option<File>)> = Lazy::new(|| {
    let level = process::number(c"VERBS_LOG_LEVEL");
    let path = process::variable(c"VERBS_LOG_FILE").filter(|_| level > 0);
    let path = path.map(|path| OsStr::from_bytes(path.to_bytes()));
    let open = |path| File::options().append(true).create(true).open(path).ok();
    (level, thread::without_cancellation(|| path.and_then(open)))
});

/// Writes a line, if its level is wanted.
#[cold]
pub fn write(level: Level, message: Arguments) {
    if SETTINGS.0 >= level as i64 {
        write_line(SETTINGS.1.as_ref(), message);
    }
}

/// Writes a line to standard error, whatever the level.
#[cold]
pub fn always(message: Arguments) {
    write_line(None, message);
}

/// Ends the process, for a misuse that would corrupt a queue and that no verb can report.
#[cold]
pub fn abort(misuse: &str) -> ! {
    always(format_args!("{misuse}"));
    std::process::abort()
}

/// It writes in one piece, and takes neither a lock nor memory.
#[inline(never)]
fn write_line(file: Option<&File>, message: Arguments) {
    let mut buffer = [b'\n'; 512];
    let mut cursor = Cursor::new(&mut buffer[..511]);
    // A line that is too long is cut short.
    let (now, process) = (jiff::Timestamp::now(), std::process::id());
    let _ = write!(cursor, "{now:.6} qedr_rs[{process}]: {message}");
    let end = usize::try_from(cursor.position()).unwrap_or(0);
    thread::without_cancellation(|| process::write_to(file, &buffer[..=end]));
}

macro_rules! log {
    ($level:expr, $($message:tt)*) => {{
        use $crate::log::Level::*;
        $crate::log::write($level, format_args!($($message)*))
    }};
}
pub(crate) use log;
