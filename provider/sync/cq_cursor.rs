//! A CQ's ring together with its head, which always points into it.

use super::cq_head::CqHead;
use crate::hw::cqe::Trailer;
use crate::io::cq_ring::{CqRing, Position};

#[repr(C)]
pub struct CqCursor {
    head: CqHead,
    pub ring: CqRing,
}

impl CqCursor {
    pub fn new(ring: CqRing) -> Self {
        let cursor = Self { head: CqHead::default(), ring };
        cursor.move_to(cursor.ring.at(0));
        cursor
    }

    /// Whether nothing waits at the head. It needs no lock.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.next_has(Trailer(0), Trailer(0))
    }

    /// Whether a CQE waits at the head with `value` in the bits of `mask`. It needs no lock.
    #[inline(always)]
    pub fn next_has(&self, mask: Trailer, value: Trailer) -> bool {
        self.head_at(0).has(mask, value)
    }

    /// How many entries have been read and can be given back. It needs no lock.
    #[inline(always)]
    pub fn consumed(&self) -> u64 {
        self.head.consumed()
    }

    #[inline(always)]
    pub fn head(&self) -> Position<'_> {
        self.head_at(self.head.consumed())
    }

    #[inline(always)]
    fn head_at(&self, index: u64) -> Position<'_> {
        let (address, toggle) = self.head.next();
        // SAFETY: only `move_to` sets the address, from a position in this ring.
        unsafe { self.ring.at_address(address, toggle, index) }
    }

    /// Says that every entry before `position` has been read.
    #[inline(always)]
    pub fn move_to(&self, position: Position) {
        assert!(position.is_in(&self.ring));
        self.head.set(position.address(), position.toggle, position.index);
    }
}
