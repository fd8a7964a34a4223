//! Protection, parent and thread domains: what an object inherits from the one that it is made in.

use crate::io::memory::Allocator;
use crate::sync::lock::Threads;
use crate::sync::users::{Use, Users};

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
