//! A doorbell that is being held back, and the lists on which others can find it.
//!
//! The poster stores the doorbell and then makes sure that it is listed. Whoever clears a list
//! unlists it and then takes the doorbell. Both exchange the same word, so one of them comes first:
//! either the doorbell is taken, or the poster finds it unlisted. So none is ever forgotten.

use super::primitives::{AtomicBool, AtomicU64};
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

/// The timer's, and one for each of a QP's CQs.
pub const LISTS: usize = 3;

#[derive(Default)]
pub struct Pending {
    /// The doorbell, with a bit set above it, or 0 if none is held.
    word: AtomicU64,
    is_listed: [AtomicBool; LISTS],
}

#[expect(clippy::cast_possible_truncation, reason = "two fields in one word")]
impl Pending {
    /// Holds `doorbell` in place of any other. If there was none, it returns true, and the caller
    /// must then put it on each list that it is not on.
    #[inline(always)]
    pub fn hold(&self, doorbell: u32) -> bool {
        self.word.swap(1 << 32 | u64::from(doorbell), AcqRel) == 0
    }

    #[inline]
    pub fn take(&self) -> Option<u32> {
        Some(self.word.swap(0, AcqRel)).filter(|&word| word != 0).map(|word| word as u32)
    }

    #[inline]
    pub fn is_listed(&self, list: usize) -> bool {
        self.is_listed[list].load(Relaxed)
    }

    /// Under the list's lock.
    pub fn list(&self, list: usize) {
        self.is_listed[list].store(true, Relaxed);
    }

    /// Under the list's lock. If a doorbell is held, the caller must take it or list it again.
    pub fn unlist(&self, list: usize) -> bool {
        self.is_listed[list].store(false, Relaxed);
        self.word.fetch_add(0, AcqRel) != 0
    }
}
