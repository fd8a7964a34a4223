//! Protection, parent and thread domains: what an object inherits from the one that it is made in.

use crate::error::{Errno, Result};
use crate::io::memory::Allocator;
use crate::sync::lock::Threads;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Counts the objects that depend on one, which the kernel can't do for those it doesn't know.
#[derive(Default)]
pub struct Users(AtomicUsize);

/// Keeps an object from being destroyed.
pub struct Use<'a>(&'a Users);

impl Users {
    pub fn add(&self) -> Use<'_> {
        self.0.fetch_add(1, Relaxed);
        Use(self)
    }

    pub fn ensure_none(&self) -> Result<()> {
        Errno::BUSY.unless(self.0.load(Acquire) == 0)
    }
}

impl Drop for Use<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Release);
    }
}

/// A protection domain, or a parent domain that wraps one.
pub struct Domain<'a> {
    pub users: Users,
    pub threads: Threads,
    pub allocator: Option<Allocator>,
    /// A parent domain's hold on its protection domain, and on its thread domain.
    pub wraps: Option<(Use<'a>, Option<Use<'a>>)>,
}

impl Domain<'_> {
    /// One that only the kernel gives a meaning to.
    pub fn plain() -> Self {
        Self { users: Users::default(), threads: Threads::MANY, allocator: None, wraps: None }
    }
}
