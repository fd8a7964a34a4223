//! Protection, thread and parent domains.

use super::library::command;
use super::object::{Live, Unfinished};
use super::verb::{creation, destruction, only, snapshot};
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::io::memory::Allocator;
use crate::sync::lock::Threads;
use crate::sync::users::Users;
use kernel_abi::AllocPdResponse;
use rdma_core_sys::private::{Command, Response};
use rdma_core_sys::*;
use std::ffi::c_int;

pub extern "C" fn alloc_pd(context: Live<ibv_context>) -> Option<Live<ibv_pd>> {
    creation("ibv_alloc_pd", || {
        let pd = Unfinished::<ibv_pd>::new()?;
        let mut request = Command::<ib_uverbs_alloc_pd>::default();
        let mut response = Response::<ib_uverbs_alloc_pd_resp, AllocPdResponse>::default();
        // SAFETY: the context is live, and the head is there to be filled in.
        unsafe { command!(ibv_cmd_alloc_pd(context.raw(), pd.head(); request, response)) }?;
        Ok(pd.finish(Domain::plain()))
    })
}

/// # Safety
/// The application does not use the domain again, if this succeeds.
pub unsafe extern "C" fn dealloc_pd(pd: Live<ibv_pd>) -> c_int {
    let command = || {
        Errno::BUSY.unless(pd.body().users.are_gone())?;
        if pd.body().wraps.is_some() {
            return Ok(());
        }
        // SAFETY: it is live, and is one that the kernel knows.
        unsafe { command!(ibv_cmd_dealloc_pd(pd.raw())) }
    };
    // SAFETY: the caller's promise, and the command has checked that no object depends on it.
    unsafe { destruction("ibv_dealloc_pd", pd, command) }
}

pub extern "C" fn alloc_td(
    context: Live<ibv_context>,
    attr: &ibv_td_init_attr,
) -> Option<Live<ibv_td>> {
    creation("ibv_alloc_td", || {
        only(attr.comp_mask, 0)?;
        let mut td = Unfinished::<ibv_td>::new()?;
        td.public().context = context.raw();
        Ok(td.finish(Users::default()))
    })
}

/// # Safety
/// The application does not use the domain again, if this succeeds.
pub unsafe extern "C" fn dealloc_td(td: Live<ibv_td>) -> c_int {
    // SAFETY: the caller's promise, and no parent domain depends on it.
    unsafe { destruction("ibv_dealloc_td", td, || Errno::BUSY.unless(td.body().are_gone())) }
}

/// # Safety
/// `attr` is as `ibv_alloc_parent_domain(3)` requires.
pub unsafe extern "C" fn alloc_parent_domain(
    context: Live<ibv_context>,
    attr: *mut ibv_parent_domain_init_attr,
) -> Option<Live<ibv_pd>> {
    const ALLOCATORS: u32 = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
    const PD_CONTEXT: u32 = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    creation("ibv_alloc_parent_domain", || {
        // SAFETY: the struct has every field that its mask names.
        let attr = unsafe {
            snapshot!(attr: ibv_parent_domain_init_attr {
                pd, td; ALLOCATORS => alloc free, PD_CONTEXT => pd_context
            })
        };
        only(attr.comp_mask, ALLOCATORS | PD_CONTEXT)?;
        // SAFETY: each is null or live.
        let (pd, td) = unsafe { (Live::new(attr.pd)?, Live::new(attr.td).ok()) };
        let is_here = |other: Live<ibv_context>| other.raw() == context.raw();
        Errno::INVALID
            .unless(is_here(pd.context()) && td.is_none_or(|td| is_here(td.context())))?;

        let mut parent = Unfinished::<ibv_pd>::new()?;
        // SAFETY: the domain is live, and its handle never changes.
        *parent.public() = ibv_pd { context: context.raw(), handle: unsafe { (*pd.raw()).handle } };
        let allocator = || -> Result<_> {
            let (alloc, free) = attr.alloc.zip(attr.free).ok_or(Errno::INVALID)?;
            // SAFETY: the caller's promise. Every object with such a buffer holds the domain.
            Ok(unsafe { Allocator::new(alloc, free, parent.raw(), attr.pd_context) })
        };
        let allocator = (attr.comp_mask & ALLOCATORS != 0).then(allocator).transpose()?;
        // SAFETY: a thread domain is the application's promise that one thread at a time uses it.
        let threads = td.map_or(Threads::all(), |_| unsafe { Threads::one() });
        let wraps = Some((pd.body().users.add(), td.map(|td| td.body().add())));
        Ok(parent.finish(Domain { users: Users::default(), threads, allocator, wraps }))
    })
}
