//! Memory for rings and regions.

use anyhow::{Result, ensure};
use memmap2::{Advice, MmapOptions, MmapRaw};
use qedr_verbs::{Mr, Pd};
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

/// The size of a page.
pub const PAGE: usize = 4096;
/// The size of a huge page.
pub const HUGE_PAGE: usize = 2 << 20;
/// How often [`Pages::repeating`] repeats.
pub const PERIOD: usize = 1 << 20;

/// Whole, zeroed pages.
pub struct Pages(MmapRaw);

impl Pages {
    /// `count` pages, which the kernel won't merge into huge ones.
    pub fn new(count: usize) -> Result<Self> {
        let pages = MmapOptions::new().len(count * PAGE).map_anon()?;
        // A host's kernel that has no such pages refuses this.
        let _ = pages.advise(Advice::NoHugePage);
        Ok(Self(pages.into()))
    }

    /// A new dma-buf of `count` pages, from the kernel's virtual graphics device, and its pages.
    pub fn dma_buf(count: usize) -> Result<(File, Self)> {
        const CREATE_DUMB: libc::c_ulong = 0xc020_64b2;
        const HANDLE_TO_FD: libc::c_ulong = 0xc00c_642d;
        let device = File::options().read(true).write(true).open("/dev/dri/card0")?;
        let ask = |command, request: &mut [u32; 8]| {
            // SAFETY: neither command's request is longer than this one.
            let result = unsafe { libc::ioctl(device.as_raw_fd(), command, request.as_mut_ptr()) };
            if result < 0 { Err(io::Error::last_os_error()) } else { Ok(*request) }
        };
        // Its height, its width and the bits in a pixel; and back comes its handle.
        let mut image = [count.try_into()?, (PAGE / 4).try_into()?, 32, 0, 0, 0, 0, 0];
        let handle = ask(CREATE_DUMB, &mut image)?[4];
        let fd = ask(HANDLE_TO_FD, &mut [handle, libc::O_RDWR.try_into()?, 0, 0, 0, 0, 0, 0])?[2];
        // SAFETY: the descriptor is new.
        let file = unsafe { File::from_raw_fd(fd.try_into()?) };
        let pages = MmapOptions::new().len(count * PAGE).map_raw(&file)?;
        Ok((file, Self(pages)))
    }

    /// `count` huge pages.
    pub fn huge(count: usize) -> Result<Self> {
        Self::reserve_huge(count)?;
        Ok(Self(MmapOptions::new().len(count * HUGE_PAGE).huge(None).map_anon()?.into()))
    }

    /// Sets how many huge pages the guest keeps.
    pub fn reserve_huge(count: usize) -> Result<()> {
        Ok(fs::write("/proc/sys/vm/nr_hugepages", count.to_string())?)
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

    /// Registers these bytes, at their own address.
    pub fn register(&self, pd: &Pd, range: Range<usize>, access: u32) -> qedr_verbs::Result<Mr> {
        assert!(range.end <= self.0.len());
        let start = self.start().wrapping_add(range.start);
        // SAFETY: the kernel pins the pages, and no reference to them is ever made.
        unsafe { pd.reg_mr(start, range.len(), start.addr() as u64, access) }
    }

    /// A copy of these bytes.
    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        assert!(range.end <= self.0.len());
        // SAFETY: each offset is inside the mapping.
        range.map(|offset| unsafe { self.start().add(offset).read_volatile() }).collect()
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

/// A file in memory, of `len` zeroes.
fn memory_file(len: usize) -> Result<File> {
    let file = File::from(memfd_create("test", MemfdFlags::empty())?);
    file.set_len(len as u64)?;
    Ok(file)
}
