//! Memory that the provider writes and the adapter only reads: work rings and producer pairs.

use super::barrier::descriptors_before_count;
use super::memory::Buffer;
use crate::hw::Element;
use crate::hw::send::MAX_ELEMENTS;

/// A ring of elements, in which a descriptor may run over the end and continue at the start.
///
/// It does not know which elements are free. The caller does, and writes only those.
#[repr(C)]
pub struct WorkRing {
    buffer: Buffer,
    /// The last descriptor that reached the end of the ring, in one piece.
    spill: [Element; MAX_ELEMENTS],
}

impl WorkRing {
    pub fn new(buffer: Buffer) -> Self {
        Self { buffer, spill: [[0; 2]; MAX_ELEMENTS] }
    }

    pub fn extent(&self) -> (u64, u64) {
        self.buffer.extent()
    }

    #[inline(always)]
    pub fn elements(&self) -> usize {
        self.buffer.len() / size_of::<Element>()
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut [Element], &mut [Element]) {
        // SAFETY: we own the buffer, which is aligned and initialised, and which the adapter
        // never writes.
        let ring = unsafe {
            std::slice::from_raw_parts_mut(self.buffer.base().as_ptr().cast(), self.elements())
        };
        (ring, &mut self.spill)
    }

    /// Whether a descriptor of `size` at `at` ends before the ring does.
    #[inline(always)]
    pub fn is_plain(&self, at: u32, size: usize) -> bool {
        at as usize + size < self.elements()
    }

    /// The latest descriptor, in one piece.
    #[inline(always)]
    pub fn latest(&mut self, at: u32, size: usize) -> &mut [Element] {
        let is_plain = self.is_plain(at, size);
        let (ring, spill) = self.parts();
        if is_plain { &mut ring[at as usize..at as usize + size] } else { &mut spill[..size] }
    }

    /// Has `encode` write or amend the latest descriptor, and returns where the next one starts.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a ring has under 2^20 elements")]
    pub fn write(&mut self, at: u32, size: usize, encode: impl FnOnce(&mut [Element])) -> u32 {
        let is_plain = self.is_plain(at, size);
        encode(self.latest(at, size));
        if is_plain { at + size as u32 } else { self.wrap(at as usize, size) as u32 }
    }

    #[cold]
    #[inline(never)]
    fn wrap(&mut self, at: usize, size: usize) -> usize {
        let (ring, spill) = self.parts();
        let (before, after) = spill[..size].split_at(ring.len() - at);
        ring[at..].copy_from_slice(before);
        ring[..after.len()].copy_from_slice(after);
        after.len()
    }
}

/// The word in which the adapter looks for an SRQ's new receives. An SRQ has no doorbell.
pub struct Producers(pub Buffer);

impl Producers {
    /// Publishes both counts in one store, after the descriptors that they cover.
    #[inline(always)]
    pub fn publish(&self, pair: u64) {
        descriptors_before_count();
        // SAFETY: a buffer is at least one page, and aligned.
        unsafe { self.0.base().cast::<u64>().write_volatile(pair) };
    }
}
