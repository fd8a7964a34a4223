//! The doorbell region. Every store to the adapter is made here, between its fences.

use super::barrier::{flush_to_device, reads_before_release};
use super::process::page_size;
use crate::error::{Errno, Result};
use crate::hw::doorbell::WINDOW_BYTES;
use crate::hw::dpm::{MAX_WORDS, Sink, WORDS_PER_FLUSH};
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::Release};
use triomphe::Arc;

/// A write-only mapping of the device's file. memmap2's are always readable too.
struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its pages, and gives out only their address.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(fd: c_int, offset: u64, len: usize) -> Result<Arc<Self>> {
        // The offset is a cookie, and all 64 bits of it count.
        let offset = offset as libc::off_t;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base =
            unsafe { libc::mmap(null_mut(), len, libc::PROT_WRITE, libc::MAP_SHARED, fd, offset) };
        let base = NonNull::new(base).filter(|base| base.as_ptr() != libc::MAP_FAILED);
        let mapping = Self { base: base.ok_or_else(Errno::last)?.cast(), len };
        Arc::try_new(mapping).map_err(|_| Errno::NO_MEMORY)
    }

    /// A `T` at an offset that the kernel gave us.
    fn at<T>(&self, offset: usize) -> Result<NonNull<T>> {
        Errno::IO.unless(offset % align_of::<T>() == 0 && offset + size_of::<T>() <= self.len)?;
        // SAFETY: just checked to be inside the mapping.
        Ok(unsafe { self.base.add(offset) }.cast())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: everything that points into it owns a share of it.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.len) };
    }
}

/// A context's doorbell region.
pub struct Region {
    fd: c_int,
    mapping: Arc<Mapping>,
}

impl Region {
    pub fn map(fd: c_int, offset: u64, len: usize) -> Result<Self> {
        Ok(Self { fd, mapping: Mapping::new(fd, offset, len)? })
    }

    /// The first `count` DPM windows, or as many as the region holds.
    pub fn windows(&self, count: usize) -> impl ExactSizeIterator<Item = Result<Window>> {
        let count = count.min(self.mapping.len / WINDOW_BYTES).max(1);
        (0..count).map(|index| self.register_at(index * WINDOW_BYTES).map(Window))
    }

    fn register_at<T>(&self, offset: usize) -> Result<Register<T>> {
        Ok(Register { address: self.mapping.at(offset)?, _mapping: self.mapping.clone() })
    }

    pub fn register<T>(&self, offset: u32) -> Result<Register<T>> {
        self.register_at(offset as usize)
    }

    /// A register, and the recovery record at mmap offset `record`. 0 means that there is none.
    pub fn doorbell<T>(&self, offset: u32, record: u64) -> Result<Doorbell<T>> {
        static UNRECORDED: AtomicU64 = AtomicU64::new(0);
        let register = self.register(offset)?;
        let page = (record != 0).then(|| Mapping::new(self.fd, record, page_size())).transpose()?;
        let record = page.as_ref().map_or(Ok(NonNull::from(&UNRECORDED)), |page| page.at(0))?;
        Ok(Doorbell { register, record, _page: page })
    }
}

/// A doorbell register of `T`'s width.
#[derive(Clone)]
pub struct Register<T> {
    address: NonNull<T>,
    _mapping: Arc<Mapping>,
}

// SAFETY: it keeps its mapping alive, and the adapter takes a whole store from any thread.
unsafe impl<T> Send for Register<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Register<T> {}

impl<T> Register<T> {
    /// Stores a value after everything stored so far, and pushes it out of the CPU.
    #[inline(always)]
    pub fn ring(&self, value: T) {
        flush_to_device();
        self.store_and_flush(value);
    }

    #[inline(always)]
    fn store_and_flush(&self, value: T) {
        // SAFETY: the address is aligned and inside the mapping that we hold.
        unsafe { self.address.write_volatile(value) };
        flush_to_device();
    }
}

/// A queue's register, and the record that the kernel replays if the adapter drops doorbells.
#[derive(Clone)]
#[repr(C)]
pub struct Doorbell<T> {
    pub register: Register<T>,
    record: NonNull<AtomicU64>,
    _page: Option<Arc<Mapping>>,
}

// SAFETY: the record is an atomic, in a static or in the page that it owns.
unsafe impl<T> Send for Doorbell<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Doorbell<T> {}

impl<T: Copy + Into<u64>> Doorbell<T> {
    /// The record comes first, so that a replay never finds it behind a dropped doorbell.
    #[inline(always)]
    pub fn ring(&self, value: T) {
        self.record(value);
        self.register.ring(value);
    }

    /// Rings, and then rings `second`. One fence serves as the first's last and the second's first.
    #[inline(always)]
    pub fn ring_with(&self, value: T, second: &Register<T>, second_value: T) {
        self.ring(value);
        second.store_and_flush(second_value);
    }

    /// Rings for ring entries that this thread has read, and that the adapter may now overwrite.
    #[inline(always)]
    pub fn ring_after_reads(&self, value: T) {
        reads_before_release();
        self.ring(value);
    }

    #[inline(always)]
    pub fn record(&self, value: T) {
        // SAFETY: the record is a static, or is in the page that we own.
        unsafe { self.record.as_ref() }.store(value.into(), Release);
    }
}

/// Where a burst goes.
pub struct Window(Register<[u64; MAX_WORDS]>);

impl Sink for &mut Window {
    /// Flushing each full buffer keeps the CPU from sending the buffers out of order.
    #[inline(always)]
    fn send<const N: usize>(self, head: [u64; N], mut rest: impl Iterator<Item = u64>) {
        const { assert!(N < WORDS_PER_FLUSH && MAX_WORDS % WORDS_PER_FLUSH == 0) };
        let base = self.0.address.cast::<u64>();
        // SAFETY: each index below is under MAX_WORDS, and so in the window that we hold.
        let store = |index: usize, word: u64| unsafe { base.add(index).write_volatile(word) };

        flush_to_device();
        head.into_iter().enumerate().for_each(|(index, word)| store(index, word));
        'burst: {
            for index in N..WORDS_PER_FLUSH {
                let Some(word) = rest.next() else { break 'burst };
                store(index, word);
            }
            let mut start = WORDS_PER_FLUSH;
            while let Some(first) = rest.next() {
                assert!(start < MAX_WORDS, "no WQE is longer than a window");
                flush_to_device();
                store(start, first);
                for offset in 1..WORDS_PER_FLUSH {
                    let Some(word) = rest.next() else { break 'burst };
                    store(start + offset, word);
                }
                start += WORDS_PER_FLUSH;
            }
        }
        flush_to_device();
    }
}
