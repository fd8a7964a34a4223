//! Memory regions.

use super::library::{command, library};
use super::object::{Live, Unfinished};
use super::verb::{creation, destruction};
use crate::error::Errno;
use rdma_core_sys::private::{Command, Response};
use rdma_core_sys::*;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

/// The address by which requests name a region's first byte. The kernel's driver ignores
/// `IBV_ACCESS_ZERO_BASED`, but it takes an iova of 0 for a region that starts a page.
fn first_address(iova: u64, access: c_int) -> u64 {
    if i64::from(access) & i64::from(IBV_ACCESS_ZERO_BASED) == 0 { iova } else { 0 }
}

pub extern "C" fn reg_mr(
    pd: Live<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> Option<Live<ibv_mr>> {
    creation("ibv_reg_mr", || {
        let (mr, iova) = (Unfinished::<ibv_mr>::new()?, first_address(iova, access));
        let mut request = Command::<ib_uverbs_reg_mr>::default();
        let mut response = Response::<ib_uverbs_reg_mr_resp>::default();
        // SAFETY: the domain is live, the head is there to be filled in, and the kernel checks the range.
        unsafe {
            command!(ibv_cmd_reg_mr(pd.raw(), addr, length, iova, access, mr.head(); request, response))
        }?;
        Ok(mr.finish(pd.body().users.add()))
    })
}

pub extern "C" fn reg_dmabuf_mr(
    pd: Live<ibv_pd>,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> Option<Live<ibv_mr>> {
    creation("ibv_reg_dmabuf_mr", || {
        let register = library()?.reg_dmabuf_mr.ok_or(Errno::UNSUPPORTED)?;
        let (mr, iova) = (Unfinished::<ibv_mr>::new()?, first_address(iova, access));
        // SAFETY: the domain is live, and the head is there to be filled in.
        match unsafe { register(pd.raw(), offset, length, iova, fd, access, mr.head(), null_mut()) }
        {
            // Kernels that lack the method, or the whole ioctl interface, each say so their own way.
            libc::EPROTONOSUPPORT | libc::ENOTTY => Err(Errno::UNSUPPORTED),
            code => Errno::check(code).map(|()| mr.finish(pd.body().users.add())),
        }
    })
}

/// # Safety
/// The application does not use the region again, if this succeeds.
pub unsafe extern "C" fn dereg_mr(mr: Live<ibv_mr>) -> c_int {
    // SAFETY: the caller's promise, and the region is live until the command has returned.
    unsafe { destruction("ibv_dereg_mr", mr, || command!(ibv_cmd_dereg_mr(mr.head()))) }
}
