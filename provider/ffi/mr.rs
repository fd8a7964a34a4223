//! Memory regions.

use super::driver::library;
use super::object::{Unfinished, body, head};
use super::{command, creation, destruction};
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

pub unsafe extern "C" fn reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut ibv_mr {
    let iova = first_address(iova, access);
    let mut request = Command::<ib_uverbs_reg_mr>::default();
    let mut response = Response::<ib_uverbs_reg_mr_resp>::default();
    // SAFETY: the verbs contract.
    creation("ibv_reg_mr", || unsafe {
        let mr = Unfinished::<ibv_mr>::new()?;
        command!(ibv_cmd_reg_mr(pd, addr, length, iova, access, mr.head(); request, response))?;
        Ok(mr.finish(body(pd).users.add()))
    })
}

pub unsafe extern "C" fn reg_dmabuf_mr(
    pd: *mut ibv_pd,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> *mut ibv_mr {
    let iova = first_address(iova, access);
    // SAFETY: the verbs contract.
    creation("ibv_reg_dmabuf_mr", || unsafe {
        let register = library()?.reg_dmabuf_mr.ok_or(Errno::UNSUPPORTED)?;
        let mr = Unfinished::<ibv_mr>::new()?;
        match register(pd, offset, length, iova, fd, access, mr.head(), null_mut()) {
            // Kernels that lack the method, or the whole ioctl interface, each say so their own way.
            libc::EPROTONOSUPPORT | libc::ENOTTY => Err(Errno::UNSUPPORTED),
            code => Errno::check(code).map(|()| mr.finish(body(pd).users.add())),
        }
    })
}

pub unsafe extern "C" fn dereg_mr(mr: *mut ibv_mr) -> c_int {
    // SAFETY: the verbs contract.
    unsafe { destruction("ibv_dereg_mr", mr, || command!(ibv_cmd_dereg_mr(head(mr)))) }
}
