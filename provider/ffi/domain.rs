//! Protection, thread and parent domains.

use super::object::{Unfinished, body, required};
use super::{command, creation, destruction, only};
use crate::domain::{Domain, Users};
use crate::error::Errno;
use crate::io::memory::Allocator;
use crate::sync::lock::Threads;
use kernel_abi::AllocPdResponse;
use rdma_core_sys::private::{Command, Response};
use rdma_core_sys::*;
use std::ffi::c_int;
use std::ptr::null_mut;

pub unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    creation("ibv_alloc_pd", || {
        let pd = Unfinished::<ibv_pd>::new()?;
        let mut request = Command::<ib_uverbs_alloc_pd>::default();
        let mut response = Response::<ib_uverbs_alloc_pd_resp, AllocPdResponse>::default();
        // SAFETY: the verbs contract.
        unsafe { command!(ibv_cmd_alloc_pd(context, pd.head(); request, response))? };
        Ok(pd.finish(Domain::plain()))
    })
}

pub unsafe extern "C" fn dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: the verbs contract, and no object depends on the domain.
    unsafe {
        destruction("ibv_dealloc_pd", pd, || {
            body(pd).users.ensure_none()?;
            if body(pd).wraps.is_none() { command!(ibv_cmd_dealloc_pd(pd)) } else { Ok(()) }
        })
    }
}

pub unsafe extern "C" fn alloc_td(
    context: *mut ibv_context,
    attr: *mut ibv_td_init_attr,
) -> *mut ibv_td {
    // SAFETY: the verbs contract, and the new head is ours alone.
    creation("ibv_alloc_td", || unsafe {
        only((*attr).comp_mask, 0)?;
        let td = Unfinished::<ibv_td>::new()?;
        (*td.head()).context = context;
        Ok(td.finish(Users::default()))
    })
}

pub unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    // SAFETY: the verbs contract, and no parent domain depends on it.
    unsafe { destruction("ibv_dealloc_td", td, || body(td).ensure_none()) }
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    attr: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    const ALLOCATORS: u32 = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
    const PD_CONTEXT: u32 = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    // SAFETY: the verbs contract. A field past `comp_mask` is read only if the mask has its bit.
    // A thread domain is the application's promise that one thread at a time uses its objects.
    creation("ibv_alloc_parent_domain", || unsafe {
        let (pd, td, mask) = ((*attr).pd, (*attr).td, (*attr).comp_mask);
        only(mask, ALLOCATORS | PD_CONTEXT)?;
        let (wrapped, thread_domain) = (required(pd)?, required(td).ok());
        Errno::INVALID
            .unless((*pd).context == context && (td.is_null() || (*td).context == context))?;

        let parent = Unfinished::<ibv_pd>::new()?;
        parent.head().write(ibv_pd { context, handle: (*pd).handle });
        let allocator = match mask & ALLOCATORS {
            0 => None,
            _ => Some(Allocator {
                alloc: (*attr).alloc.ok_or(Errno::INVALID)?,
                free: (*attr).free.ok_or(Errno::INVALID)?,
                pd: parent.handle(),
                context: if mask & PD_CONTEXT == 0 { null_mut() } else { (*attr).pd_context },
            }),
        };
        Ok(parent.finish(Domain {
            users: Users::default(),
            threads: if td.is_null() { Threads::MANY } else { Threads::one() },
            allocator,
            wraps: Some((wrapped.users.add(), thread_domain.map(Users::add))),
        }))
    })
}
