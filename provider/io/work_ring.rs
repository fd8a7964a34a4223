//! Memory that the provider writes and the adapter only reads: work rings and producer pairs.

use super::barrier::descriptors_before_count;
use super::memory::Buffer;
use crate::error::{Errno, Result};
use crate::hw::Element;
use crate::hw::sq::MAX_ELEMENTS;
use crate::path::Path;
use zerocopy::FromZeros;

/// A ring of elements, in which a WQE may run over the end and continue at the start.
///
/// It does not know which elements are free. The caller does, and writes only those.
#[repr(C)]
pub struct WorkRing {
    /// The element at which the next WQE starts.
    at: usize,
    /// The count of elements, or 0 while the ring is closed: one comparison then tests both.
    open_elements: usize,
    buffer: Buffer,
    /// The last WQE that reached the end of the ring, in one piece. It is on the heap, to keep a
    /// QP small enough to be built on a small stack.
    spill: Box<[Element; MAX_ELEMENTS]>,
}

impl WorkRing {
    /// A ring that is closed.
    pub fn new(buffer: Buffer) -> Result<Self> {
        let spill = FromZeros::new_box_zeroed().map_err(|_| Errno::NO_MEMORY)?;
        Ok(Self { at: 0, open_elements: 0, buffer, spill })
    }

    pub fn extent(&self) -> (u64, u64) {
        self.buffer.extent()
    }

    #[inline(always)]
    pub fn elements(&self) -> usize {
        self.buffer.len() / size_of::<Element>()
    }

    pub fn is_open(&self) -> bool {
        self.open_elements != 0
    }

    pub fn set_open(&mut self, open: bool) {
        self.open_elements = if open { self.elements() } else { 0 };
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut [Element], &mut [Element]) {
        // SAFETY: we own the buffer, which is aligned and initialised, and which the adapter
        // never writes.
        let ring = unsafe {
            std::slice::from_raw_parts_mut(self.buffer.base().as_ptr().cast(), self.elements())
        };
        (ring, &mut *self.spill)
    }

    /// The place for a WQE of `size`. The fast path does not go round the end of the ring.
    #[inline(always)]
    pub fn place(&mut self, path: Path, size: usize) -> Result<Place<'_>> {
        let is_plain = size <= MAX_ELEMENTS && self.at + size < self.open_elements;
        Errno::INVALID.unless(is_plain || path == Path::Slow && self.is_open())?;
        Ok(Place { ring: self, size, is_plain })
    }

    /// The latest WQE, in one piece.
    #[inline(always)]
    pub fn latest(&mut self, size: usize) -> &mut [Element] {
        let at = self.at;
        let (ring, spill) = self.parts();
        if size <= at { &mut ring[at - size..at] } else { &mut spill[..size] }
    }

    /// Changes the first element of the latest WQE.
    pub fn amend(&mut self, size: usize, change: impl Fn(&mut Element)) {
        change(&mut self.latest(size)[0]);
        let start = self.before(size);
        change(&mut self.parts().0[start]);
    }

    /// Takes the latest `elements` back, and returns the first of them.
    pub fn retract(&mut self, elements: usize) -> Element {
        let start = self.before(elements);
        self.at = start;
        self.parts().0[start]
    }

    /// The ring as the adapter would read it.
    #[cfg(any(test, feature = "models"))]
    pub fn contents(&mut self) -> &[Element] {
        self.parts().0
    }

    pub fn rewind(&mut self) {
        self.at = 0;
    }

    fn before(&self, elements: usize) -> usize {
        (self.at + self.elements() - elements) % self.elements()
    }

    #[cold]
    #[inline(never)]
    fn wrap(&mut self, size: usize) {
        let at = self.at;
        let (ring, spill) = self.parts();
        let (before, after) = spill[..size].split_at(ring.len() - at);
        ring[at..].copy_from_slice(before);
        ring[..after.len()].copy_from_slice(after);
        self.at = after.len();
    }
}

/// Where the next WQE goes.
pub struct Place<'a> {
    ring: &'a mut WorkRing,
    size: usize,
    /// Whether it ends before the ring does.
    is_plain: bool,
}

impl Place<'_> {
    #[inline(always)]
    pub fn write(self, encode: impl FnOnce(&mut [Element])) {
        let Self { ring, size, is_plain } = self;
        let at = ring.at;
        encode(if is_plain {
            ring.at += size;
            // SAFETY: `place` found the range to be below `open_elements`, and so in the ring.
            unsafe { ring.parts().0.get_unchecked_mut(at..at + size) }
        } else {
            &mut ring.spill[..size]
        });
        if !is_plain {
            ring.wrap(size);
        }
    }
}

/// The word in which the adapter looks for an SRQ's new receives. An SRQ has no doorbell.
pub struct Producers(pub Buffer);

impl Producers {
    /// Publishes both counts in one store, after the WQEs that they cover.
    #[inline(always)]
    pub fn publish(&self, pair: u64) {
        descriptors_before_count();
        // SAFETY: a buffer is at least one page, and aligned.
        unsafe { self.0.base().cast::<u64>().write_volatile(pair) };
    }
}
