//! Memory regions, and the references to them that work requests carry.

use std::{
    marker::PhantomData,
    ops::Range,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
    sync::Arc,
};

use memmap2::{MmapOptions, MmapRaw};

use crate::{Error, Object, Pd, Result, inline, object::Parent, sys::*};

/// Every access right that the adapter knows.
pub const FULL_ACCESS: u32 = IBV_ACCESS_LOCAL_WRITE
    | IBV_ACCESS_REMOTE_WRITE
    | IBV_ACCESS_REMOTE_READ
    | IBV_ACCESS_REMOTE_ATOMIC;

/// A memory region.
pub type Mr = Object<ibv_mr>;

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The address, as the peer registered it.
    pub addr: u64,
    /// The region's remote key.
    pub rkey: u32,
}

/// A scatter/gather entry whose bytes stay readable for `'a`, as inline sends need.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Sge<'a>(pub(crate) ibv_sge, PhantomData<&'a [u8]>);

impl<'a> Sge<'a> {
    /// Unregistered bytes, for an inline request.
    ///
    /// # Panics
    /// If there are 4 GiB or more.
    pub fn inline(bytes: &'a [u8]) -> Self {
        Self::new(bytes.as_ptr(), bytes.len(), 0)
    }

    fn new(start: *const u8, length: usize, lkey: u32) -> Self {
        let length = length.try_into().expect("an SGE is shorter than 4 GiB");
        Self(ibv_sge { addr: start.expose_provenance() as u64, length, lkey }, PhantomData)
    }

    /// Any entry at all.
    ///
    /// # Safety
    /// If it is sent inline and within the inline limit, its bytes must be readable.
    pub unsafe fn from_raw(raw: ibv_sge) -> Self {
        Self(raw, PhantomData)
    }

    /// The same bytes under another key.
    pub fn with_lkey(self, lkey: u32) -> Self {
        Self(ibv_sge { lkey, ..self.0 }, PhantomData)
    }

    /// The C form.
    #[inline]
    pub fn raw(&self) -> ibv_sge {
        self.0
    }
}

impl Mr {
    /// The local key.
    #[inline]
    pub fn lkey(&self) -> u32 {
        // SAFETY: the region is live, and this field never changes.
        unsafe { (*self.raw()).lkey }
    }

    /// The remote key.
    #[inline]
    pub fn rkey(&self) -> u32 {
        // SAFETY: the region is live, and this field never changes.
        unsafe { (*self.raw()).rkey }
    }
}

impl Pd {
    /// `ibv_reg_mr_iova2`, which is what `ibv_reg_mr` calls with `iova` equal to `start`.
    ///
    /// # Safety
    /// The adapter may read and write the memory at any time until the region is gone.
    pub unsafe fn reg_mr(&self, start: *mut u8, len: usize, iova: u64, access: u32) -> Result<Mr> {
        // SAFETY: the caller's promise.
        unsafe { self.register(start, len, iova, access, None) }
    }

    unsafe fn register(
        &self,
        start: *mut u8,
        len: usize,
        iova: u64,
        access: u32,
        memory: Option<Parent>,
    ) -> Result<Mr> {
        // SAFETY: the domain is live, and the caller vouches for the memory.
        Mr::create("ibv_reg_mr", memory.into_iter().chain([self.as_parent()]), || unsafe {
            ibv_reg_mr_iova2(self.raw(), start.cast(), len, iova, access)
        })
    }

    /// `ibv_reg_dmabuf_mr`; EOPNOTSUPP from a libibverbs that lacks it.
    pub fn reg_dmabuf_mr(
        &self,
        dmabuf: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        iova: u64,
        access: u32,
    ) -> Result<Mr> {
        let (fd, access) = (dmabuf.as_raw_fd(), access as i32);
        // SAFETY: the domain is live, and the kernel holds the memory.
        Mr::create("ibv_reg_dmabuf_mr", [self.as_parent()], || unsafe {
            inline::ibv_reg_dmabuf_mr(self.raw(), offset, len, iova, fd, access)
        })
    }

    /// Maps `len` zeroed, page-aligned bytes and registers them with `access`.
    pub fn buffer(&self, len: usize, access: u32) -> Result<Buffer> {
        let map = MmapOptions::new().len(len).map_anon().map_err(|e| Error::from_io("mmap", &e))?;
        let map = Arc::new(MmapRaw::from(map));
        let start = map.as_mut_ptr();
        // SAFETY: the region keeps the mapping alive, and `Buffer` lends out no reference to it.
        let mr =
            unsafe { self.register(start, len, start.addr() as u64, access, Some(map.clone())) }?;
        Ok(Buffer { mr, map })
    }
}

/// Registered memory. The adapter writes to it at any time, so it is only ever copied.
///
/// Its methods panic on a range that lies outside it.
#[derive(Clone, Debug)]
pub struct Buffer {
    mr: Mr,
    map: Arc<MmapRaw>,
}

impl Buffer {
    /// Its memory region.
    pub fn mr(&self) -> &Mr {
        &self.mr
    }

    /// Its memory region alone, which keeps the memory mapped.
    pub fn into_mr(self) -> Mr {
        self.mr
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.map.len()
    }

    /// Its first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    fn start_of(&self, range: &Range<usize>) -> *mut u8 {
        let size = self.size();
        assert!(range.start <= range.end && range.end <= size, "{range:?} of {size} bytes");
        self.as_ptr().wrapping_add(range.start)
    }

    /// A scatter/gather entry for `range`.
    pub fn sge(&self, range: Range<usize>) -> Sge<'_> {
        Sge::new(self.start_of(&range), range.len(), self.mr.lkey())
    }

    /// How a peer names the byte at `offset`.
    pub fn remote(&self, offset: usize) -> Remote {
        Remote { addr: (self.as_ptr().addr() + offset) as u64, rkey: self.mr.rkey() }
    }

    /// Copies `range` out.
    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        // SAFETY: `start_of` checks the range, and `bytes` is a new allocation.
        unsafe { ptr::copy_nonoverlapping(self.start_of(&range), bytes.as_mut_ptr(), range.len()) };
        bytes
    }

    /// Copies `bytes` in at `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let start = self.start_of(&(offset..offset + bytes.len()));
        // SAFETY: `start_of` checks the range, and no reference into the mapping exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), start, bytes.len()) };
    }

    /// The word at `offset`, in this machine's byte order, as atomics use it.
    pub fn read_u64(&self, offset: usize) -> u64 {
        // SAFETY: `start_of` checks the range.
        unsafe { self.start_of(&(offset..offset + 8)).cast::<u64>().read_unaligned() }
    }
}
