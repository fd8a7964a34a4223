//! The reasons for which a poll must look at more than the adapter's ring.
//!
//! They share one byte, so a CQ that has none pays one test for them all. Whoever adds work raises
//! its reason afterwards, and whoever does the work lowers the reason first. So no work is missed.

use super::primitives::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

#[derive(Debug, Clone, Copy)]
pub enum Reason {
    /// A queue has been destroyed or reset, and its CQEs are still to be removed.
    Purge = 1,
    /// CQEs wait in the backlog.
    Backlog = 2,
    /// A send queue is holding a doorbell back.
    Held = 4,
    /// A UD QP completes into it.
    Software = 8,
}

#[derive(Default)]
pub struct Attention(AtomicU8);

impl Attention {
    #[inline(always)]
    pub fn is_needed(&self) -> bool {
        self.0.load(Acquire) != 0
    }

    #[inline(always)]
    pub fn has(&self, reason: Reason) -> bool {
        self.0.load(Acquire) & reason as u8 != 0
    }

    /// Whether this reason is raised, and no other.
    #[inline(always)]
    pub fn is_only(&self, reason: Reason) -> bool {
        self.0.load(Acquire) == reason as u8
    }

    pub fn raise(&self, reason: Reason) {
        self.0.fetch_or(reason as u8, AcqRel);
    }

    /// Lowers a reason, and says whether it was raised.
    #[inline]
    pub fn take(&self, reason: Reason) -> bool {
        self.has(reason) && self.0.fetch_and(!(reason as u8), AcqRel) & reason as u8 != 0
    }
}
