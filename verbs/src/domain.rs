//! Protection, thread, parent and XRC domains.

use std::os::fd::{AsRawFd, BorrowedFd};

use crate::{Context, Object, Result, inline, sys::*};

/// A protection domain or a parent domain.
pub type Pd = Object<ibv_pd>;
/// A thread domain.
pub type Td = Object<ibv_td>;
/// An XRC domain.
pub type Xrcd = Object<ibv_xrcd>;

impl Context {
    /// `ibv_alloc_pd`.
    pub fn alloc_pd(&self) -> Result<Pd> {
        // SAFETY: the context is live.
        Pd::create("ibv_alloc_pd", [self.as_parent()], || unsafe { ibv_alloc_pd(self.raw()) })
    }

    /// `ibv_alloc_td`.
    ///
    /// # Safety
    /// Only one thread at a time may use the objects that are made in this domain.
    pub unsafe fn alloc_td(&self) -> Result<Td> {
        let mut attr = ibv_td_init_attr::default();
        // SAFETY: the context is live.
        Td::create("ibv_alloc_td", [self.as_parent()], || unsafe {
            inline::ibv_alloc_td(self.raw(), &mut attr)
        })
    }

    /// `ibv_open_xrcd`: the domain tied to `file`, created if need be, or else a new one.
    pub fn open_xrcd(&self, file: Option<BorrowedFd<'_>>) -> Result<Xrcd> {
        let mut attr = ibv_xrcd_init_attr {
            comp_mask: IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
            fd: file.map_or(-1, |file| file.as_raw_fd()),
            oflags: libc::O_CREAT,
        };
        // SAFETY: the context is live.
        Xrcd::create("ibv_open_xrcd", [self.as_parent()], || unsafe {
            inline::ibv_open_xrcd(self.raw(), &mut attr)
        })
    }
}

impl Pd {
    pub(crate) fn context(&self) -> *mut ibv_context {
        // SAFETY: the domain is live, and this field never changes.
        unsafe { (*self.raw()).context }
    }

    /// `ibv_alloc_parent_domain`, over this protection domain.
    pub fn parent_domain(&self, td: Option<&Td>) -> Result<Pd> {
        let attr = ibv_parent_domain_init_attr::default();
        // SAFETY: no allocator is given.
        unsafe { self.parent_domain_with(td, attr) }
    }

    /// As [`Pd::parent_domain`], taking the mask, the allocator and its context from `attr`.
    ///
    /// # Safety
    /// The allocator must behave as `ibv_alloc_parent_domain(3)` requires while the domain lives.
    pub unsafe fn parent_domain_with(
        &self,
        td: Option<&Td>,
        attr: ibv_parent_domain_init_attr,
    ) -> Result<Pd> {
        let mut attr =
            ibv_parent_domain_init_attr { pd: self.raw(), td: Td::raw_or_null(td), ..attr };
        let parents = td.map(Td::as_parent).into_iter().chain([self.as_parent()]);
        // SAFETY: both domains are live, and the caller vouches for the allocator.
        Pd::create("ibv_alloc_parent_domain", parents, || unsafe {
            inline::ibv_alloc_parent_domain(self.context(), &mut attr)
        })
    }
}
