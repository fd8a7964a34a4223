//! Whole pages for the adapter to reach by DMA, which are given back on drop.

use super::process::page_size;
use crate::error::{Errno, Result};
use memmap2::{MmapMut, MmapRaw};
use rdma_core_sys::private::ForkRange;
use rdma_core_sys::{RDMA_DRIVER_QEDR, ibv_pd};
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

/// What a buffer is for: the low half of the `resource_type` that a custom allocator is told.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    SendRing = 1,
    ReceiveRing = 2,
    SharedRing = 3,
    SharedProducers = 4,
    CompletionRing = 5,
}

impl Purpose {
    fn resource_type(self) -> u64 {
        u64::from(RDMA_DRIVER_QEDR) << 32 | self as u64
    }
}

type Alloc = unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, usize, u64) -> *mut c_void;
type Free = unsafe extern "C" fn(*mut ibv_pd, *mut c_void, *mut c_void, u64);

/// A parent domain's callbacks.
#[derive(Clone, Copy)]
pub struct Allocator {
    alloc: Alloc,
    free: Free,
    pd: *mut ibv_pd,
    context: *mut c_void,
}

// SAFETY: the pointers are only passed to the callbacks, which verbs call from any thread.
unsafe impl Send for Allocator {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocator {}

/// libibverbs' calls that keep pages out of a child process, so that a fork can't move them.
#[derive(Clone, Copy)]
pub struct ForkCalls {
    exclude: ForkRange,
    include: ForkRange,
}

impl ForkCalls {
    /// # Safety
    /// They are `ibv_dontfork_range` and `ibv_dofork_range`.
    pub unsafe fn new(exclude: ForkRange, include: ForkRange) -> Self {
        Self { exclude, include }
    }

    /// Calls that do nothing, for where there is no libibverbs.
    #[cfg(any(test, feature = "models"))]
    pub fn none() -> Self {
        extern "C" fn succeed(_: *mut c_void, _: usize) -> std::ffi::c_int {
            0
        }
        Self { exclude: succeed, include: succeed }
    }
}

/// Where buffers come from.
#[derive(Clone, Copy)]
pub struct Memory {
    pub fork: ForkCalls,
    pub allocator: Option<Allocator>,
}

/// Zeroed, page-aligned memory of a whole number of pages.
#[repr(C)]
pub struct Buffer {
    base: NonNull<u8>,
    len: usize,
    fork: ForkCalls,
    owner: ManuallyDrop<Owner>,
    process: u32,
}

// SAFETY: it owns its pages, and an allocator's callbacks may be called from any thread.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer gives out only its address.
unsafe impl Sync for Buffer {}

enum Owner {
    Mapping(#[expect(dead_code, reason = "unmaps on drop")] MmapRaw),
    Application(Allocator, NonNull<u8>, Purpose),
}

impl Memory {
    /// At least `bytes` of memory.
    pub fn buffer(&self, bytes: usize, purpose: Purpose) -> Result<Buffer> {
        let len = bytes.next_multiple_of(page_size());
        let custom = self.allocator.map(|allocator| allocator.pages(len, purpose));
        let (base, owner) = match custom.transpose()?.flatten() {
            Some(pages) => pages,
            None => {
                let mapping = MmapRaw::from(MmapMut::map_anon(len)?);
                (NonNull::new(mapping.as_mut_ptr()).ok_or(Errno::IO)?, Owner::Mapping(mapping))
            }
        };
        // SAFETY: the range is ours. The call reports its failure as -1.
        Errno::NO_MEMORY.unless(unsafe { (self.fork.exclude)(base.as_ptr().cast(), len) } == 0)?;
        let (owner, process) = (ManuallyDrop::new(owner), std::process::id());
        Ok(Buffer { base, len, fork: self.fork, owner, process })
    }
}

impl Allocator {
    /// # Safety
    /// With `pd` and `context`, the callbacks behave as `ibv_alloc_parent_domain(3)` requires for
    /// as long as this or a buffer from it exists.
    pub unsafe fn new(alloc: Alloc, free: Free, pd: *mut ibv_pd, context: *mut c_void) -> Self {
        Self { alloc, free, pd, context }
    }

    /// `None` if the application leaves this buffer to us.
    fn pages(self, len: usize, purpose: Purpose) -> Result<Option<(NonNull<u8>, Owner)>> {
        const USE_DEFAULT: usize = usize::MAX;
        // SAFETY: `new`'s caller has vouched for the callback.
        let base = unsafe {
            (self.alloc)(self.pd, self.context, len, page_size(), purpose.resource_type())
        };
        if base.addr() == USE_DEFAULT {
            return Ok(None);
        }
        let base = NonNull::new(base.cast::<u8>()).ok_or(Errno::NO_MEMORY)?;
        let owner = Owner::Application(self, base, purpose);
        Errno::INVALID.unless(base.addr().get() % page_size() == 0)?;
        // SAFETY: the callback returned `len` bytes. A stale toggle bit would be a false CQE.
        unsafe { base.write_bytes(0, len) };
        Ok(Some((base, owner)))
    }
}

impl Buffer {
    #[inline(always)]
    pub(super) fn base(&self) -> NonNull<u8> {
        self.base
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether this is a forked child, which has either none of the pages or a stale copy.
    pub(super) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// The address and the length, as the kernel wants them.
    pub fn extent(&self) -> (u64, u64) {
        (self.base.as_ptr().expose_provenance() as u64, self.len as u64)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // A child may have mapped something of its own where the pages would be.
        if self.is_inherited() {
            return;
        }
        // SAFETY: this undoes the call that `Memory::buffer` made on the same range.
        unsafe { (self.fork.include)(self.base.as_ptr().cast(), self.len) };
        // SAFETY: this is the owner's last use.
        unsafe { ManuallyDrop::drop(&mut self.owner) };
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Self::Application(Allocator { free, pd, context, .. }, base, purpose) = *self {
            // SAFETY: the pages came from this allocator, and nothing uses them any more.
            unsafe { free(pd, context, base.as_ptr().cast(), purpose.resource_type()) };
        }
    }
}
