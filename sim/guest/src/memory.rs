//! The guest's RAM, as the adapter reaches it: directly, or through one of qedr's page lists.
//!
//! Each page list is an address space of its own, and is walked at every access as firmware would.
//! It can't be read in advance, because on iWARP qedr fills it in after the QP has been created.

use memmap2::MmapRaw;
use qedr_model::{Region, Space, Unreachable};
use std::fs::File;
use std::ops::Range;
use std::{io, ptr};

/// The logarithm of the size of the guest's pages, and of firmware's smallest.
pub const PAGE_LOG: u8 = 12;
const PAGE: u64 = 1 << PAGE_LOG;
/// The space of physical addresses.
pub const PHYSICAL: Space = 0;
const ENTRY: u64 = size_of::<u64>() as u64;
/// A space has two logarithms of this many bits below its list's address, which is a page's.
const LOG_BITS: u8 = PAGE_LOG / 2;

/// The space behind the list at `address`, of pages of `1 << page_log` bytes. A list of two levels
/// has tables of `1 << table_log` bytes.
pub fn page_list(address: u64, page_log: u8, table_log: Option<u8>) -> Space {
    address | u64::from(page_log) << LOG_BITS | u64::from(table_log.unwrap_or(0))
}

/// The ring whose `pages` are listed at `address`.
pub fn ring(address: u64, pages: u16) -> Region {
    Region::contiguous(page_list(address, PAGE_LOG, None), 0, u64::from(pages) * PAGE)
}

/// The guest's RAM.
pub struct Memory(MmapRaw);

impl Memory {
    /// Maps the file that holds it.
    pub fn new(file: &File) -> io::Result<Self> {
        MmapRaw::map_raw(file).map(Self)
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    /// Fills `buffer` from `address`.
    pub fn read(&self, space: Space, address: u64, buffer: &mut [u8]) -> Result<(), Unreachable> {
        self.walk(space, address, buffer.len(), |ram, part| {
            let part = &mut buffer[part];
            // SAFETY: `walk` gives as many bytes of the mapping, to which no reference exists.
            unsafe { ptr::copy_nonoverlapping(ram, part.as_mut_ptr(), part.len()) }
        })
    }

    /// Copies `bytes` to `address`. The guest's only CPU waits for the device meanwhile.
    pub fn write(&self, space: Space, address: u64, bytes: &[u8]) -> Result<(), Unreachable> {
        self.walk(space, address, bytes.len(), |ram, part| {
            let part = &bytes[part];
            // SAFETY: as for `read`.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), ram, part.len()) }
        })
    }

    /// Calls `copy` for each page's part of `len` bytes, with where that part is in the mapping.
    fn walk(
        &self,
        space: Space,
        address: u64,
        len: usize,
        mut copy: impl FnMut(*mut u8, Range<usize>),
    ) -> Result<(), Unreachable> {
        let mut done = 0;
        while done < len {
            let physical = self.translate(space, address + done as u64)?;
            let start = usize::try_from(physical).ok().filter(|&start| start < self.0.len());
            let start = start.ok_or(Unreachable)?;
            // RAM is whole pages, so the rest of this one is inside it too.
            let rest = usize::try_from(PAGE - physical % PAGE).map_err(|_| Unreachable)?;
            let end = len.min(done + rest);
            copy(self.0.as_mut_ptr().wrapping_add(start), done..end);
            done = end;
        }
        Ok(())
    }

    fn translate(&self, space: Space, address: u64) -> Result<u64, Unreachable> {
        if space == PHYSICAL {
            return Ok(address);
        }
        let page = 1 << ((space % PAGE) >> LOG_BITS);
        let (mut list, mut index) = (space - space % PAGE, address / page);
        if let table_log @ 1.. = space % (1 << LOG_BITS) {
            let entries = (1 << table_log) / ENTRY;
            (list, index) = (self.entry(list, index / entries)?, index % entries);
        }
        Ok(self.entry(list, index)? + address % page)
    }

    /// An entry of a page list. One that qedr never filled in leads nowhere.
    fn entry(&self, list: u64, index: u64) -> Result<u64, Unreachable> {
        let mut bytes = [0; 8];
        self.read(PHYSICAL, list + index * ENTRY, &mut bytes)?;
        Some(u64::from_le_bytes(bytes)).filter(|&page| page != 0).ok_or(Unreachable)
    }
}
