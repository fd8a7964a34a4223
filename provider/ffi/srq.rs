//! Creating, changing and destroying shared receive queues.

use super::object::{self, Unfinished, body, required};
use super::{command, creation, destruction, only, status};
use crate::error::{Errno, Result};
use crate::queue::shared::Srq;
use crate::queue::sizing::MAX_SGES_CAP;
use kernel_abi::{CreateSrqRequest, CreateSrqResponse};
use rdma_core_sys::private::{Command, Response};
use rdma_core_sys::*;
use std::ffi::c_int;

/// Creates an XRC SRQ if `attr` has that type, and otherwise a plain one.
///
/// # Safety
/// The verbs contract holds for the objects in `attr`, which has a PD.
unsafe fn create(attr: &mut ibv_srq_init_attr_ex) -> Result<*mut ibv_srq> {
    let wanted = ibv_srq_attr { max_sge: attr.attr.max_sge.min(MAX_SGES_CAP), ..attr.attr };
    let (pd, is_xrc) = (attr.pd, attr.srq_type == IBV_SRQT_XRC);
    let mut for_kernel = ibv_srq_init_attr_ex { attr: wanted, ..*attr };
    // SAFETY: the caller's promise.
    let (domain, cq) = unsafe { (required(pd)?, is_xrc.then(|| required(attr.cq)).transpose()?) };
    let object = Unfinished::<ibv_srq>::new()?;
    let (public, head) = (object.handle(), object.head());
    let mut response = Response::<ib_uverbs_create_srq_resp, CreateSrqResponse>::default();
    // SAFETY: the caller's promise, and the new head is ours alone.
    let command = |driver: CreateSrqRequest| unsafe {
        if is_xrc {
            let mut request = Command::<ib_uverbs_create_xsrq, _> { driver, ..Default::default() };
            command!(ibv_cmd_create_srq_ex((*pd).context, head, &mut for_kernel; request, response))?;
        } else {
            let mut request = Command::<ib_uverbs_create_srq, _> { driver, ..Default::default() };
            let mut plain = ibv_srq_init_attr { srq_context: attr.srq_context, attr: wanted };
            command!(ibv_cmd_create_srq(pd, public, &mut plain; request, response))?;
        }
        Ok(response.driver)
    };
    // SAFETY: the caller's promise.
    let mut srq = Srq::new(unsafe { object::context((*pd).context) }, domain, &wanted, command)?;
    if let Some(Err(error)) = cq.map(|cq| srq.complete_into(cq)) {
        // While this one exists, the kernel must give the next another number.
        // SAFETY: the caller's promise.
        let other = if error == Errno::EXISTS { unsafe { create(attr) } } else { Err(error) };
        // SAFETY: the kernel has just created it.
        _ = unsafe { command!(ibv_cmd_destroy_srq(public)) };
        return other;
    }
    srq.report(&mut attr.attr);
    // SAFETY: the new head is ours alone.
    unsafe { ((*public).pd, (*public).srq_context) = (pd, attr.srq_context) };
    Ok(object.finish(srq))
}

pub unsafe extern "C" fn create_srq(pd: *mut ibv_pd, attr: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    // SAFETY: the verbs contract.
    creation("ibv_create_srq", || unsafe {
        let ibv_srq_init_attr { srq_context, attr: wanted } = *attr;
        let mut full = ibv_srq_init_attr_ex { srq_context, attr: wanted, pd, ..Default::default() };
        create(&mut full).inspect(|_| (*attr).attr = full.attr)
    })
}

pub unsafe extern "C" fn create_srq_ex(
    _context: *mut ibv_context,
    attr: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    const XRC: u32 = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    // SAFETY: the verbs contract. A field past `comp_mask` is read only if the mask has its bit.
    creation("ibv_create_srq_ex", || unsafe {
        let mask = (*attr).comp_mask;
        only(mask, IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | XRC)?;
        Errno::INVALID.unless(mask & IBV_SRQ_INIT_ATTR_PD != 0)?;
        let mut full = ibv_srq_init_attr_ex {
            srq_context: (*attr).srq_context,
            attr: (*attr).attr,
            comp_mask: mask,
            pd: (*attr).pd,
            ..Default::default()
        };
        if mask & IBV_SRQ_INIT_ATTR_TYPE != 0 && (*attr).srq_type != IBV_SRQT_BASIC {
            Errno::UNSUPPORTED.unless((*attr).srq_type == IBV_SRQT_XRC)?;
            Errno::INVALID.unless(mask & XRC == XRC && !(*attr).xrcd.is_null())?;
            (full.srq_type, full.xrcd, full.cq) = (IBV_SRQT_XRC, (*attr).xrcd, (*attr).cq);
        }
        create(&mut full).inspect(|_| (*attr).attr = full.attr)
    })
}

pub unsafe extern "C" fn modify_srq(
    srq: *mut ibv_srq,
    attr: *mut ibv_srq_attr,
    mask: c_int,
) -> c_int {
    let mut request = Command::<ib_uverbs_modify_srq>::default();
    status("ibv_modify_srq", || {
        // The kernel would accept a new size, and leave the ring as it is.
        Errno::INVALID.unless(i64::from(mask) & i64::from(IBV_SRQ_MAX_WR) == 0)?;
        // SAFETY: the verbs contract.
        unsafe { command!(ibv_cmd_modify_srq(srq, attr, mask; request)) }
    })
}

pub unsafe extern "C" fn query_srq(srq: *mut ibv_srq, attr: *mut ibv_srq_attr) -> c_int {
    let mut request = Command::<ib_uverbs_query_srq>::default();
    // SAFETY: the verbs contract, and the command has filled `attr` in.
    status("ibv_query_srq", || unsafe {
        command!(ibv_cmd_query_srq(srq, attr; request)).map(|()| body(srq).report(&mut *attr))
    })
}

pub unsafe extern "C" fn get_srq_num(srq: *mut ibv_srq, number: *mut u32) -> c_int {
    // SAFETY: the verbs contract.
    status("ibv_get_srq_num", || unsafe {
        Errno::UNSUPPORTED.unless(body(srq).xrc.is_some())?;
        number.write(body(srq).number.into());
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_srq(srq: *mut ibv_srq) -> c_int {
    // SAFETY: the verbs contract.
    unsafe { destruction("ibv_destroy_srq", srq, || command!(ibv_cmd_destroy_srq(srq))) }
}
