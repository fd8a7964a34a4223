//! What the provider asks of the process around it.

use crate::error::{Errno, Result};
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::os::fd::AsRawFd;

unsafe extern "C" {
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// An environment variable, unless the program is set-uid: its user must not pick files for it.
pub fn variable(name: &CStr) -> Option<&CStr> {
    // SAFETY: the result is null or a string that lasts until the environment is changed.
    unsafe {
        let value = secure_getenv(name.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value))
    }
}

/// An environment variable as libibverbs reads its numbers, or 0.
pub fn number(name: &CStr) -> i64 {
    // SAFETY: the string is terminated.
    variable(name).map_or(0, |text| unsafe { libc::strtol(text.as_ptr(), std::ptr::null_mut(), 0) })
}

/// Writes to a file or else to standard error, whose lock in `std` a signal handler can't take.
/// A failure is ignored.
pub fn write_to(file: Option<&File>, bytes: &[u8]) {
    let fd = file.map_or(libc::STDERR_FILENO, File::as_raw_fd);
    // SAFETY: it only reads the bytes.
    unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) };
}

pub use std::process::id;

/// Has every child that `fork` makes from now on call `handler`.
pub fn after_fork(handler: extern "C" fn()) -> Result<()> {
    // SAFETY: the library is never unloaded, so the handler stays.
    Errno::check(unsafe { libc::pthread_atfork(None, None, Some(handler)) })
}

pub fn page_size() -> usize {
    // SAFETY: it has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(4096)
}

/// The CPU that this thread was on a moment ago.
pub fn current_cpu() -> usize {
    // SAFETY: it has no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).unwrap_or(0)
}
