//! The ring that the adapter writes CQEs into. The provider only reads it.

use super::barrier::toggle_before_fields;
use super::memory::Buffer;
use crate::hw::cqe::{Cqe, Trailer};
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

#[repr(C)]
pub struct CqRing {
    /// The address after the last entry.
    end: usize,
    buffer: Buffer,
}

/// One entry on one lap.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    ring: &'a CqRing,
    entry: *mut Cqe,
    /// The value of the toggle bit on this lap.
    pub toggle: u8,
    /// How many entries came before it since the CQ was created.
    pub index: u64,
}

impl CqRing {
    pub fn new(buffer: Buffer) -> Self {
        Self { end: buffer.base().addr().get() + buffer.len(), buffer }
    }

    pub fn extent(&self) -> (u64, u64) {
        self.buffer.extent()
    }

    /// Whether this is a forked child's copy of its parent's CQ, which has no ring or a stale one.
    pub fn is_inherited(&self) -> bool {
        self.buffer.is_inherited()
    }

    #[inline(always)]
    fn base(&self) -> NonNull<Cqe> {
        self.buffer.base().cast()
    }

    #[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
    pub fn at(&self, index: u64) -> Position<'_> {
        let entries = self.buffer.len() / size_of::<Cqe>();
        let (lap, offset) = (index as usize / entries, index as usize % entries);
        let entry = self.base().as_ptr().wrapping_add(offset);
        Position { ring: self, entry, toggle: (lap % 2 == 0).into(), index }
    }

    /// # Safety
    /// `address` is that of a position in this ring.
    #[inline(always)]
    pub unsafe fn at_address(&self, address: usize, toggle: u8, index: u64) -> Position<'_> {
        Position { ring: self, entry: self.base().as_ptr().with_addr(address), toggle, index }
    }
}

impl Position<'_> {
    #[inline(always)]
    pub fn is_in(&self, ring: &CqRing) -> bool {
        std::ptr::eq(self.ring, ring)
    }

    #[inline(always)]
    pub fn address(&self) -> usize {
        self.entry.addr()
    }

    /// Whether the adapter has written this entry, with `value` in the bits of `mask`.
    #[inline(always)]
    pub fn has(&self, mask: Trailer, value: Trailer) -> bool {
        let trailer = self.entry.wrapping_byte_add(offset_of!(Cqe, trailer)).cast();
        // SAFETY: the entry is in the ring that we borrow. An atomic allows for the adapter's write.
        let trailer = unsafe { AtomicU16::from_ptr(trailer) }.load(Relaxed);
        (trailer ^ u16::from(self.toggle)) & (mask.0 | Trailer::TOGGLE_BIT) == value.0
    }

    /// The CQE here, if the adapter has written it.
    #[inline(always)]
    pub fn read(&self) -> Option<Cqe> {
        self.read_if(Trailer(0), Trailer(0))
    }

    /// The same, if it has `value` in the bits of `mask`.
    #[inline(always)]
    pub fn read_if(&self, mask: Trailer, value: Trailer) -> Option<Cqe> {
        self.has(mask, value).then(|| {
            toggle_before_fields();
            // SAFETY: the entry is in the ring, and the adapter leaves it alone until it is given
            // back. Any bytes are a CQE.
            unsafe { self.entry.read() }
        })
    }

    /// Writes a CQE as the adapter would.
    #[cfg(any(test, feature = "models"))]
    pub fn write(&self, cqe: Cqe) {
        let trailer = Trailer(cqe.trailer.0 & !Trailer::TOGGLE_BIT | u16::from(self.toggle));
        // SAFETY: the entry is in the ring, and the models have one thread.
        unsafe { self.entry.write(Cqe { trailer, ..cqe }) };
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
        (self.entry, self.toggle) = (self.ring.base().as_ptr(), self.toggle ^ 1);
    }
}
