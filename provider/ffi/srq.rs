//! Creating, changing and destroying shared receive queues.

use super::library::command;
use super::object::{Live, Unfinished};
use super::verb::{creation, destruction, only, snapshot, status};
use crate::error::{Errno, Result};
use crate::queue::sizing::MAX_SGES_CAP;
use crate::srq::Srq;
use kernel_abi::{CreateSrqRequest, CreateSrqResponse};
use rdma_core_sys::private::{Command, Response};
use rdma_core_sys::*;
use std::ffi::c_int;

/// What an XRC SRQ belongs to, beside its PD.
type Xrc = (Live<ibv_xrcd>, Live<ibv_cq>);

fn create(pd: Live<ibv_pd>, asked: &ibv_srq_init_attr, xrc: Option<Xrc>) -> Result<Live<ibv_srq>> {
    let (context, srq_context) = (pd.context(), asked.srq_context);
    let attr = ibv_srq_attr { max_sge: asked.attr.max_sge.min(MAX_SGES_CAP), ..asked.attr };
    let mut object = Unfinished::<ibv_srq>::new()?;
    let (public, head) = (object.raw(), object.head());
    let command = |driver: CreateSrqRequest| {
        let mut response = Response::<ib_uverbs_create_srq_resp, CreateSrqResponse>::default();
        if let Some((xrcd, cq)) = xrc {
            let mut attr = ibv_srq_init_attr_ex { srq_context, attr, ..Default::default() };
            (attr.comp_mask, attr.srq_type) = (KNOWN, IBV_SRQT_XRC);
            (attr.pd, attr.xrcd, attr.cq) = (pd.raw(), xrcd.raw(), cq.raw());
            let mut request = Command::<ib_uverbs_create_xsrq, _> { driver, ..Default::default() };
            // SAFETY: the objects in `attr` are live, and the head is there to be filled in.
            unsafe {
                command!(ibv_cmd_create_srq_ex(context.raw(), head, &mut attr; request, response))
            }?;
        } else {
            let mut attr = ibv_srq_init_attr { srq_context, attr };
            let mut request = Command::<ib_uverbs_create_srq, _> { driver, ..Default::default() };
            // SAFETY: the domain is live, and the head is there to be filled in.
            unsafe {
                command!(ibv_cmd_create_srq(pd.raw(), public, &mut attr; request, response))
            }?;
        }
        Ok(response.driver)
    };
    let mut srq = Srq::new(context.device(), pd.body(), attr.max_wr, command)?;
    if let Some(Err(error)) = xrc.map(|(_, cq)| srq.complete_into(cq.body())) {
        // While this one exists, the kernel must give the next another number.
        let other = if error == Errno::EXISTS { create(pd, asked, xrc) } else { Err(error) };
        // SAFETY: the kernel has just created it.
        _ = unsafe { command!(ibv_cmd_destroy_srq(public)) };
        return other;
    }
    (object.public().pd, object.public().srq_context) = (pd.raw(), srq_context);
    Ok(object.finish(srq))
}

pub extern "C" fn create_srq(
    pd: Live<ibv_pd>,
    attr: &mut ibv_srq_init_attr,
) -> Option<Live<ibv_srq>> {
    creation("ibv_create_srq", || {
        create(pd, attr, None).inspect(|srq| srq.body().report(&mut attr.attr))
    })
}

const TYPE: u32 = IBV_SRQ_INIT_ATTR_TYPE;
const PD: u32 = IBV_SRQ_INIT_ATTR_PD;
const XRCD: u32 = IBV_SRQ_INIT_ATTR_XRCD;
const CQ: u32 = IBV_SRQ_INIT_ATTR_CQ;
const KNOWN: u32 = TYPE | PD | XRCD | CQ;

/// # Safety
/// `attr` is as `ibv_create_srq_ex(3)` requires.
pub unsafe extern "C" fn create_srq_ex(
    _context: Live<ibv_context>,
    attr: *mut ibv_srq_init_attr_ex,
) -> Option<Live<ibv_srq>> {
    creation("ibv_create_srq_ex", || {
        // SAFETY: the struct has every field that its mask names.
        let asked = unsafe {
            snapshot!(attr: ibv_srq_init_attr_ex {
                srq_context, attr; TYPE => srq_type, PD => pd, XRCD => xrcd, CQ => cq
            })
        };
        only(asked.comp_mask, KNOWN)?;
        // SAFETY: each is null or live.
        let (pd, xrcd, cq) =
            unsafe { (Live::new(asked.pd)?, Live::new(asked.xrcd), Live::new(asked.cq)) };
        let xrc = match asked.srq_type {
            IBV_SRQT_BASIC => None,
            IBV_SRQT_XRC => Some((xrcd?, cq?)),
            _ => return Err(Errno::UNSUPPORTED),
        };
        let srq = create(
            pd,
            &ibv_srq_init_attr { srq_context: asked.srq_context, attr: asked.attr },
            xrc,
        )?;
        // SAFETY: the struct always has this field, for the verb to write to.
        srq.body().report(unsafe { &mut (*attr).attr });
        Ok(srq)
    })
}

pub extern "C" fn modify_srq(srq: Live<ibv_srq>, attr: &mut ibv_srq_attr, mask: c_int) -> c_int {
    status("ibv_modify_srq", || {
        // The kernel would accept a new size, and leave the ring as it is.
        Errno::INVALID.unless(i64::from(mask) & i64::from(IBV_SRQ_MAX_WR) == 0)?;
        let mut request = Command::<ib_uverbs_modify_srq>::default();
        // SAFETY: the SRQ is live.
        unsafe { command!(ibv_cmd_modify_srq(srq.raw(), attr, mask; request)) }
    })
}

pub extern "C" fn query_srq(srq: Live<ibv_srq>, attr: &mut ibv_srq_attr) -> c_int {
    status("ibv_query_srq", || {
        let mut request = Command::<ib_uverbs_query_srq>::default();
        // SAFETY: the SRQ is live.
        unsafe { command!(ibv_cmd_query_srq(srq.raw(), attr; request)) }?;
        srq.body().report(attr);
        Ok(())
    })
}

pub extern "C" fn get_srq_num(srq: Live<ibv_srq>, number: &mut u32) -> c_int {
    status("ibv_get_srq_num", || {
        Errno::UNSUPPORTED.unless(srq.body().xrc.is_some())?;
        *number = srq.body().number.into();
        Ok(())
    })
}

/// # Safety
/// The application does not use the SRQ again, if this succeeds.
pub unsafe extern "C" fn destroy_srq(srq: Live<ibv_srq>) -> c_int {
    // SAFETY: the caller's promise. The kernel refuses while a QP uses it.
    unsafe { destruction("ibv_destroy_srq", srq, || command!(ibv_cmd_destroy_srq(srq.raw()))) }
}
