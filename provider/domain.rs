//! Protection, parent and thread domains: what an object inherits from the one that it is made in.

use crate::io::memory::Allocator;
use crate::sync::lock::Threads;
use crate::sync::users::{Use, Users};
use crate::ud::Listing;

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
        Self { users: Users::default(), threads: Threads::all(), allocator: None, wraps: None }
    }
}

/// What a memory region is registered as. `ibv_rereg_mr` replaces it.
pub struct Registration<'a> {
    pub iova: u64,
    pub access: i32,
    /// `None` for a dma-buf, which has no address to copy to.
    pub _listing: Option<Listing<'a>>,
    pub _pd: Use<'a>,
}
