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
    buffer: Buffer,
}

/// One entry on one lap.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    ring: &'a CqRing,
    tagged: *mut Entry,
    /// How many entries came before it since the CQ was created.
    pub index: u64,
}

impl CqRing {
    pub fn new(buffer: Buffer) -> Self {
        let ring = Self { head: AtomicPtr::default(), consumed: AtomicU64::new(0), buffer };
        ring.at(0).make_head();
        ring
    }

    pub fn extent(&self) -> (u64, u64) {
        self.buffer.extent()
    }

    #[inline(always)]
    fn base(&self) -> *mut Entry {
        self.buffer.base().as_ptr().cast()
    }

    /// Whether nothing waits at the head. It needs no lock.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        Position { ring: self, tagged: self.head.load(Relaxed), index: 0 }.last_word().is_none()
    }

    /// How many entries have been read and can be given back. It needs no lock.
    #[inline(always)]
    pub fn consumed(&self) -> u64 {
        self.consumed.load(Acquire)
    }

    #[inline(always)]
    pub fn head(&self) -> Position<'_> {
        Position { ring: self, tagged: self.head.load(Relaxed), index: self.consumed.load(Relaxed) }
    }

    #[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
    pub fn at(&self, index: u64) -> Position<'_> {
        let entries = self.buffer.len() / ENTRY_BYTES;
        let (lap, offset) = (index as usize / entries, index as usize % entries);
        let tagged = self.base().wrapping_add(offset).map_addr(|address| address | !lap & 1);
        Position { ring: self, tagged, index }
    }
}

impl Position<'_> {
    #[inline(always)]
    fn entry(&self) -> &Entry {
        // SAFETY: without its tag, a position points at an entry of the ring that it borrows.
        // Atomics allow for the adapter's writes.
        unsafe { &*self.tagged.map_addr(|address| address & !1) }
    }

    #[inline(always)]
    fn toggle(&self) -> u64 {
        self.tagged.addr() as u64 & 1
    }

    #[inline(always)]
    fn last_word(&self) -> Option<u64> {
        let word = self.entry()[3].load(Relaxed);
        (word >> Cqe::TOGGLE_BIT & 1 == self.toggle()).then_some(word)
    }

    /// The CQE here, if the adapter has written it.
    #[inline(always)]
    pub fn read(&self) -> Option<Cqe> {
        let last = self.last_word()?;
        toggle_before_fields();
        let [a, b, c, _] = self.entry();
        Some(Cqe([a.load(Relaxed), b.load(Relaxed), c.load(Relaxed), last]))
    }

    /// Replaces a CQE that has not been given back yet.
    pub fn overwrite(&self, Cqe(mut words): Cqe) {
        words[3] = words[3] & !(1 << Cqe::TOGGLE_BIT) | self.toggle() << Cqe::TOGGLE_BIT;
        self.entry().iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
    }

    #[inline(always)]
    pub fn next(self) -> Self {
        let mut tagged = self.tagged.wrapping_add(1);
        let bytes = self.ring.buffer.len();
        if tagged.addr() >= self.ring.base().addr() + bytes {
            tagged = tagged.map_addr(|address| (address - bytes) ^ 1);
        }
        Self { tagged, index: self.index + 1, ..self }
    }

    /// Says that every entry before this one has been read.
    #[inline(always)]
    pub fn make_head(self) {
        self.ring.head.store(self.tagged, Relaxed);
        self.ring.consumed.store(self.index, Release);
    }
}
