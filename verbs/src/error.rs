//! How verbs calls fail.

use std::{ffi::c_int, io, ptr::NonNull};

/// The result of a verbs call.
pub type Result<T> = std::result::Result<T, Error>;

/// A call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call}: {}", io::Error::from_raw_os_error(*.errno))]
pub struct Error {
    /// The C function, or the step that was awaited.
    pub call: &'static str,
    /// The code exactly as the library gave it: a faulty provider's may be negative or 0.
    pub errno: c_int,
}

/// A list of work requests that was not posted in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("work request {index:?} was refused: {}", io::Error::from_raw_os_error(*.errno))]
pub struct Refused {
    /// The code exactly as the provider returned it.
    pub errno: c_int,
    /// Where in the list `bad_wr` points, if it was set.
    pub index: Option<usize>,
}

impl Error {
    /// The failure of `call`, which set `errno`.
    pub(crate) fn last(call: &'static str) -> Self {
        Self::from_io(call, &io::Error::last_os_error())
    }

    pub(crate) fn from_io(call: &'static str, error: &io::Error) -> Self {
        Self { call, errno: error.raw_os_error().unwrap_or(libc::EINVAL) }
    }
}

pub(crate) fn set_errno(errno: c_int) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

/// Checks a call that returns 0 or an error code.
#[inline]
pub(crate) fn code(call: &'static str, errno: c_int) -> Result<()> {
    if errno == 0 { Ok(()) } else { Err(Error { call, errno }) }
}

/// Checks a call that returns 0, or -1 with `errno` set.
pub(crate) fn status(call: &'static str, status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::last(call)) }
}

/// Runs a call that returns NULL with `errno` set. One that forgets `errno` is reported with 0.
pub(crate) fn pointer<T>(call: &'static str, run: impl FnOnce() -> *mut T) -> Result<NonNull<T>> {
    set_errno(0);
    NonNull::new(run()).ok_or_else(|| Error::last(call))
}

/// Waits for `fd` to have input, and says whether it did in time.
pub(crate) fn readable(fd: c_int, timeout: std::time::Duration) -> Result<bool> {
    let mut request = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let milliseconds = timeout.as_millis().try_into().unwrap_or(c_int::MAX);
    loop {
        // SAFETY: one valid `pollfd` is passed.
        match unsafe { libc::poll(&mut request, 1, milliseconds) } {
            -1 if Error::last("poll").errno == libc::EINTR => {}
            -1 => return Err(Error::last("poll")),
            ready => return Ok(ready > 0),
        }
    }
}
