//! Memory for rings and regions.

use anyhow::{Result, ensure};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// The size of a page.
pub const PAGE: usize = 4096;
/// How often [`Pages::repeating`] repeats.
pub const PERIOD: usize = 1 << 20;

/// Whole, zeroed pages.
pub struct Pages(MmapRaw);

impl Pages {
    /// `count` pages.
    pub fn new(count: usize) -> Result<Self> {
        Ok(Self(MmapOptions::new().len(count * PAGE).map_anon()?.into()))
    }

    /// `count` pages that show the same [`PERIOD`] bytes over and over, so that a huge ring or
    /// region fits in the guest and needs no clearing.
    pub fn repeating(count: usize) -> Result<Self> {
        let (pages, file) = (Self::new(count)?, memory_file(PERIOD)?);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        for offset in (0..count * PAGE).step_by(PERIOD) {
            let (at, len) = (pages.start().wrapping_add(offset), PERIOD.min(count * PAGE - offset));
            // SAFETY: this replaces part of our own mapping, to which no reference exists.
            let mapped = unsafe { libc::mmap(at.cast(), len, access, flags, file.as_raw_fd(), 0) };
            ensure!(mapped != libc::MAP_FAILED, io::Error::last_os_error());
        }
        Ok(pages)
    }

    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// Its address.
    pub fn address(&self) -> u64 {
        self.start().addr() as u64
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }
}

/// A file in memory, of `len` zeroes, that may be sealed.
pub fn memory_file(len: usize) -> Result<File> {
    let file = File::from(memfd_create("test", MemfdFlags::ALLOW_SEALING)?);
    file.set_len(len as u64)?;
    Ok(file)
}
