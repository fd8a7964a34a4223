//! Errors, as verbs report them.

use std::ffi::c_int;
use std::num::NonZero;
use std::{fmt, io};

/// A positive `errno` value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Errno(NonZero<c_int>);

pub type Result<T, E = Errno> = std::result::Result<T, E>;

impl Errno {
    pub const ADDRESS_IN_USE: Self = Self::constant(libc::EADDRINUSE);
    pub const ADDRESS_UNAVAILABLE: Self = Self::constant(libc::EADDRNOTAVAIL);
    pub const BUSY: Self = Self::constant(libc::EBUSY);
    pub const DEADLOCK: Self = Self::constant(libc::EDEADLK);
    pub const EXISTS: Self = Self::constant(libc::EEXIST);
    pub const FAULT: Self = Self::constant(libc::EFAULT);
    pub const INTERRUPTED: Self = Self::constant(libc::EINTR);
    pub const INVALID: Self = Self::constant(libc::EINVAL);
    pub const IO: Self = Self::constant(libc::EIO);
    pub const NO_ENTRY: Self = Self::constant(libc::ENOENT);
    pub const NO_FAMILY: Self = Self::constant(libc::EAFNOSUPPORT);
    pub const NO_MEMORY: Self = Self::constant(libc::ENOMEM);
    pub const UNSUPPORTED: Self = Self::constant(libc::EOPNOTSUPP);

    const fn constant(code: c_int) -> Self {
        Self(NonZero::new(code).expect("errno values are positive"))
    }

    /// The result of a libibverbs call that returns 0 or an errno value.
    pub fn check(code: c_int) -> Result<()> {
        NonZero::new(code.saturating_abs()).map_or(Ok(()), |code| Err(Self(code)))
    }

    /// What the last failed call left in `errno`.
    pub fn last() -> Self {
        io::Error::last_os_error().into()
    }

    pub fn code(self) -> c_int {
        self.0.get()
    }

    /// Fails with this error unless `condition` holds.
    #[inline(always)]
    pub fn unless(self, condition: bool) -> Result<()> {
        if condition { Ok(()) } else { Err(self.raise()) }
    }

    /// Tells the optimiser which way the data path's checks go.
    #[cold]
    #[inline(always)]
    fn raise(self) -> Self {
        self
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().and_then(NonZero::new).map_or(Self::IO, Self)
    }
}

impl From<std::collections::TryReserveError> for Errno {
    fn from(_: std::collections::TryReserveError) -> Self {
        Self::NO_MEMORY
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = io::Error::from_raw_os_error(self.code()).kind();
        write!(f, "{kind} (errno {})", self.code())
    }
}
