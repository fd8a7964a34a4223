//! Memory that the program has registered, which UD reads and writes as an adapter would.

use crate::error::{Errno, Result};
use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};

/// The bytes of one memory region.
#[derive(Debug)]
pub struct Registered {
    start: usize,
    length: usize,
}

impl Registered {
    /// # Safety
    /// For as long as this exists, the program lets the adapter read these bytes, and write those
    /// that it posts as receives. None of them is memory of Rust's.
    pub unsafe fn new(start: usize, length: usize) -> Self {
        Self { start, length }
    }

    pub fn contains(&self, offset: usize, length: usize) -> bool {
        offset <= self.length && length <= self.length - offset
    }

    fn place(&self, offset: usize, length: usize) -> Result<*mut u8> {
        Errno::FAULT.unless(self.contains(offset, length))?;
        Ok(with_exposed_provenance_mut(self.start + offset))
    }

    /// Appends `length` bytes to `out`, which must have the capacity for them.
    pub fn read(&self, offset: usize, length: usize, out: &mut Vec<u8>) -> Result<()> {
        let (place, spare) = (self.place(offset, length)?, out.spare_capacity_mut());
        Errno::NO_MEMORY.unless(length <= spare.len())?;
        // SAFETY: the source is in the region and the target in `out`, which then has those bytes.
        unsafe {
            copy_nonoverlapping(place, spare.as_mut_ptr().cast(), length);
            out.set_len(out.len() + length);
        }
        Ok(())
    }

    /// Fails with EFAULT where the program has unmapped or protected the pages since. An adapter
    /// has them pinned, so programs do that, and a datagram must not crash them for it.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        const SMALLEST_PAGE: usize = 4096;
        let place = self.place(offset, bytes.len())?;
        let mut probed = 0;
        while probed < bytes.len() {
            let byte = place.wrapping_add(probed);
            // SAFETY: this is the cheapest call with which the kernel writes exactly one byte, and
            // that byte is about to be overwritten.
            let result = unsafe { libc::syscall(libc::SYS_rt_sigpending, byte, 1usize) };
            Errno::FAULT.unless(result == 0)?;
            probed += SMALLEST_PAGE - byte.addr() % SMALLEST_PAGE;
        }
        // SAFETY: the target is in the region, and each of its pages is writable.
        unsafe { copy_nonoverlapping(bytes.as_ptr(), place, bytes.len()) };
        Ok(())
    }
}
