//! Fetching WQEs from a ring of 16-byte elements.

use crate::format::ELEMENT;
use crate::violation::require;
use crate::{Host, Region, Violation, dma};

/// The size of the pages that firmware counts.
pub const PAGE: u64 = 4096;
/// The most bytes fetched at once.
const MAX_FETCH: usize = 16 * 1024;

/// Checks that firmware could be told of a ring with this memory.
pub fn check_shape(memory: &Region, max_pages: u16) -> Result<(), Violation> {
    let (address, len) = (memory.address(), memory.len);
    let whole = len > 0 && len % PAGE == 0 && address % PAGE == 0;
    require!(whole, RingShape, "{len} bytes at {address:#x} are not whole pages");
    let pages = len / PAGE;
    require!(pages <= max_pages.into(), RingShape, "{pages} pages, but the limit is {max_pages}");
    Ok(())
}

/// A ring, and how far into it the adapter has read.
pub struct Ring {
    pub memory: Region,
    /// The offset of the next WQE.
    next: u64,
    /// The elements that the provider can't yet know to be free.
    held: u64,
    /// The size in bytes of the latest WQE, as a guess at the next.
    usual: usize,
}

impl Ring {
    pub fn new(memory: Region) -> Self {
        Self { memory, next: 0, held: 0, usual: ELEMENT }
    }

    pub fn elements(&self) -> u64 {
        self.memory.len / ELEMENT as u64
    }

    /// Checks that a producer index can have moved on by `count` WQEs.
    pub fn check_advance(&self, count: u32) -> Result<(), Violation> {
        let elements = self.elements();
        let possible = count <= 0x8000 && u64::from(count) <= elements;
        require!(possible, ProducerIndex, "{count} new WQEs in a ring of {elements} elements");
        Ok(())
    }

    /// Passes the next `count` WQEs to `each`. `size` reads a WQE's number of elements from its
    /// first, and `largest` is the most that a sound one has.
    ///
    /// Returns how many there were: fewer than `count` if the ring's owner is gone.
    pub fn fetch(
        &mut self,
        host: &mut dyn Host,
        count: u32,
        size: fn(&[u8]) -> u8,
        largest: usize,
        mut each: impl FnMut(&[u8]),
    ) -> u32 {
        let mut left = count;
        let mut buffer = Vec::new();
        let mut at_least = largest * ELEMENT;
        while left > 0 {
            let likely = (left as usize - 1) * self.usual + at_least;
            buffer.resize(likely.min(MAX_FETCH), 0);
            if self.read(host, &mut buffer).is_none() {
                break;
            }
            let mut rest = &buffer[..];
            while left > 0 && !rest.is_empty() {
                let len = usize::from(size(rest)).max(1) * ELEMENT;
                let Some((wqe, after)) = rest.split_at_checked(len) else {
                    at_least = at_least.max(len);
                    break;
                };
                each(wqe);
                self.next = (self.next + len as u64) % self.memory.len;
                self.held += (len / ELEMENT) as u64;
                (self.usual, rest, left) = (len, after, left - 1);
            }
        }
        count - left
    }

    /// Fills `buffer` from the next WQE on, going round the ring as needed.
    fn read(&self, host: &mut dyn Host, mut buffer: &mut [u8]) -> Option<()> {
        let mut offset = self.next;
        while !buffer.is_empty() {
            let to_end = usize::try_from(self.memory.len - offset).unwrap_or(usize::MAX);
            let (part, rest) = buffer.split_at_mut(to_end.min(buffer.len()));
            dma::read(host, &self.memory, offset, part).ok()?;
            (buffer, offset) = (rest, 0);
        }
        Some(())
    }

    /// Checks that no WQE was written over one that no CQE has covered.
    pub fn check_room(&self) -> Result<(), Violation> {
        let (held, elements) = (self.held, self.elements());
        require!(
            held <= elements,
            RingOverrun,
            "{held} elements outstanding in a ring of {elements}"
        );
        Ok(())
    }

    /// Notes that a CQE has covered this many elements.
    pub fn release(&mut self, elements: u64) {
        self.held -= elements;
    }

    /// Notes that a CQE has covered everything.
    pub fn release_all(&mut self) {
        self.held = 0;
    }
}
