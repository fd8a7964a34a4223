//! The ring that the adapter writes completions into.

use super::barrier::toggle_before_fields;
use super::memory::Buffer;
use crate::hw::cqe::Cqe;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

type Entry = [AtomicU64; 4];

/// Bytes in one entry.
pub const ENTRY_BYTES: usize = size_of::<Entry>();

/// The ring and its head. Any thread may look at it; the CQ's lock decides who moves the head.
#[repr(C)]
pub struct CqRing {
    /// The head's entry, with the toggle value that makes it valid in the address's low bit.
    head: AtomicPtr<Entry>,
    consumed: AtomicU64,
    /// The address after the last entry.
    end: usize,
    buffer: Buffer,
}

/// One entry on one lap.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    ring: &'a CqRing,
    entry: *mut Entry,
    /// The value of the toggle bit on this lap.
    toggle: u16,
    /// How many entries came before it since the CQ was created.
    pub index: u64,
}

impl CqRing {
    pub fn new(buffer: Buffer) -> Self {
        let end = buffer.base().addr().get() + buffer.len();
        let ring = Self { head: AtomicPtr::default(), consumed: AtomicU64::new(0), end, buffer };
        ring.at(0).make_head();
        ring
    }

    pub fn extent(&self) -> (u64, u64) {
        self.buffer.extent()
    }

    /// Whether this is a forked child's copy of its parent's CQ, which has no ring or a stale one.
    pub fn is_inherited(&self) -> bool {
        self.buffer.is_inherited()
    }

    #[inline(always)]
    fn base(&self) -> *mut Entry {
        self.buffer.base().as_ptr().cast()
    }

    /// Whether nothing waits at the head. It needs no lock.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head_at(0).last_word(0, 0).is_none()
    }

    /// How many entries have been read and can be given back. It needs no lock.
    #[inline(always)]
    pub fn consumed(&self) -> u64 {
        self.consumed.load(Acquire)
    }

    #[inline(always)]
    pub fn head(&self) -> Position<'_> {
        self.head_at(self.consumed.load(Relaxed))
    }

    #[inline(always)]
    fn head_at(&self, index: u64) -> Position<'_> {
        let tagged = self.head.load(Acquire);
        let (entry, toggle) = (tagged.map_addr(|address| address & !1), tagged.addr() & 1 != 0);
        Position { ring: self, entry, toggle: toggle.into(), index }
    }

    #[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
    pub fn at(&self, index: u64) -> Position<'_> {
        let entries = self.buffer.len() / ENTRY_BYTES;
        let (lap, offset) = (index as usize / entries, index as usize % entries);
        let entry = self.base().wrapping_add(offset);
        Position { ring: self, entry, toggle: (lap % 2 == 0).into(), index }
    }
}

impl Position<'_> {
    #[inline(always)]
    fn entry(&self) -> &Entry {
        // SAFETY: a position points at an entry of the ring that it borrows. Atomics allow for
        // the adapter's writes.
        unsafe { &*self.entry }
    }

    #[inline(always)]
    fn last_word(&self, mask: u16, value: u16) -> Option<u64> {
        let word = self.entry()[3].load(Relaxed);
        ((Cqe::trailer(word) ^ self.toggle) & (mask | Cqe::TOGGLE) == value).then_some(word)
    }

    /// The CQE here, if the adapter has written it.
    #[inline(always)]
    pub fn read(&self) -> Option<Cqe> {
        self.read_if(0, 0)
    }

    /// The same, if the bits of `mask` in its trailer have `value`.
    #[inline(always)]
    pub fn read_if(&self, mask: u16, value: u16) -> Option<Cqe> {
        let last = self.last_word(mask, value)?;
        toggle_before_fields();
        // SAFETY: as for `entry`. The adapter leaves a CQE alone until it is given back.
        let [a, b, c] = unsafe { self.entry.cast::<[u64; 3]>().read() };
        Some(Cqe([a, b, c, last]))
    }

    /// Stands in for the adapter.
    #[cfg(any(test, feature = "exercise"))]
    pub fn overwrite(&self, cqe: Cqe) {
        let Cqe(words) = cqe.with_toggle(self.toggle);
        self.entry().iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.index += 1;
        self.entry = self.entry.wrapping_add(1);
        if self.entry.addr() == self.ring.end {
            self.wrap();
        }
    }

    #[cold]
    #[inline(always)]
    fn wrap(&mut self) {
        (self.entry, self.toggle) = (self.ring.base(), self.toggle ^ Cqe::TOGGLE);
    }

    /// Says that every entry before this one has been read.
    #[inline(always)]
    pub fn make_head(self) {
        let tagged = self.entry.map_addr(|address| address | usize::from(self.toggle));
        self.ring.head.store(tagged, Release);
        self.ring.consumed.store(self.index, Release);
    }
}
