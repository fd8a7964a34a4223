//! File descriptors, and waiting for them. No call here is a cancellation point.

use crate::error::{Errno, Result};
use std::ffi::{c_int, c_long};
use std::ptr::null;
use std::time::Duration;

/// An open file, which is closed on drop.
#[derive(Debug)]
pub struct Descriptor(c_int);

/// The count that a system call returned, or its error.
pub fn outcome(result: impl Into<c_long>) -> Result<usize> {
    usize::try_from(result.into()).map_err(|_| Errno::last())
}

impl Descriptor {
    /// # Safety
    /// `result` comes from a call that makes a new descriptor.
    pub(super) unsafe fn new(result: c_int) -> Result<Self> {
        outcome(result).map(|_| Self(result))
    }

    pub fn number(&self) -> c_int {
        self.0
    }

    /// Sleeps until there is something to read. It may return sooner.
    pub fn wait(&self, timeout: Duration) {
        let mut wanted = libc::pollfd { fd: self.0, events: libc::POLLIN, revents: 0 };
        let mut timeout = libc::timespec {
            tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
            tv_nsec: timeout.subsec_nanos().into(),
        };
        // SAFETY: the kernel writes only to those two, and is given no signal mask.
        unsafe {
            libc::syscall(libc::SYS_ppoll, &mut wanted, 1u64, &mut timeout, null::<u8>(), 0u64)
        };
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::syscall(libc::SYS_close, self.0) };
    }
}

/// An epoll instance, whose sleeper can be woken.
pub struct Epoll {
    epoll: Descriptor,
    wakeups: Descriptor,
}

impl Epoll {
    pub fn new() -> Result<Self> {
        // SAFETY: each call makes a descriptor, and touches no memory.
        let this = unsafe {
            Self {
                epoll: Descriptor::new(libc::epoll_create1(libc::EPOLL_CLOEXEC))?,
                wakeups: Descriptor::new(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?,
            }
        };
        this.add(&this.wakeups).map(|()| this)
    }

    fn control(&self, operation: c_int, file: &Descriptor, events: c_int) -> Result<()> {
        let mut event =
            libc::epoll_event { events: events.unsigned_abs(), u64: file.0.unsigned_abs().into() };
        // SAFETY: the kernel only reads the event.
        outcome(unsafe { libc::epoll_ctl(self.epoll.0, operation, file.0, &mut event) }).map(drop)
    }

    pub fn add(&self, file: &Descriptor) -> Result<()> {
        self.control(libc::EPOLL_CTL_ADD, file, libc::EPOLLIN)
    }

    /// Closing the file would not do: a forked child may have it open too.
    pub fn remove(&self, file: &Descriptor) {
        _ = self.control(libc::EPOLL_CTL_DEL, file, 0);
    }

    pub fn wake(&self) {
        // SAFETY: the kernel only reads the count.
        unsafe { libc::syscall(libc::SYS_write, self.wakeups.0, &1u64, size_of::<u64>()) };
    }

    /// The numbers of some readable files. It waits up to `timeout_ms` for one, or without limit if
    /// that is negative. A caller that doesn't wait leaves a wake-up for the one that does.
    pub fn readable(&self, timeout_ms: c_int) -> impl Iterator<Item = c_int> + use<> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 16];
        let (room, no_mask) = (events.len(), null::<u8>());
        // SAFETY: the kernel writes at most `room` events.
        let count = outcome(unsafe {
            let out = events.as_mut_ptr();
            libc::syscall(libc::SYS_epoll_pwait, self.epoll.0, out, room, timeout_ms, no_mask, 0u64)
        });
        let files = events.into_iter().take(count.unwrap_or(0));
        let (files, wakeups) =
            (files.filter_map(|event| { event.u64 }.try_into().ok()), self.wakeups.0);
        if timeout_ms != 0 && files.clone().any(|file| file == wakeups) {
            // SAFETY: the kernel writes one count.
            unsafe { libc::syscall(libc::SYS_read, wakeups, &mut 0u64, size_of::<u64>()) };
        }
        files.filter(move |&file| file != wakeups)
    }
}
