//! Logging by `VERBS_LOG_LEVEL`, to `VERBS_LOG_FILE` or else to standard error.
//!
//! libibverbs has a logger too, but only from release 37, and it is mute without a file.

use crate::io::process;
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

static LEVEL: Lazy<i64> = Lazy::new(|| process::number(c"VERBS_LOG_LEVEL"));
static FILE: Lazy<Option<File>> = Lazy::new(|| {
    let path = OsStr::from_bytes(process::variable(c"VERBS_LOG_FILE")?.to_bytes());
    File::options().append(true).create(true).open(path).ok()
});

/// Writes one line in one piece, if its level is wanted. It does not use the heap.
#[cold]
pub fn write(level: Level, message: Arguments) {
    if *LEVEL < level as i64 {
        return;
    }
    let mut buffer = [b'\n'; 512];
    let mut cursor = Cursor::new(&mut buffer[..511]);
    // A line that is too long is cut short, and a log that can't be written harms no verb.
    let _ = write!(cursor, "qedr_rs: {message}");
    let end = usize::try_from(cursor.position()).unwrap_or(0);
    let _ = match FILE.as_ref() {
        Some(mut file) => file.write_all(&buffer[..=end]),
        None => std::io::stderr().write_all(&buffer[..=end]),
    };
}

macro_rules! log {
    ($level:expr, $($message:tt)*) => {{
        use $crate::log::Level::*;
        $crate::log::write($level, format_args!($($message)*))
    }};
}
pub(crate) use log;
