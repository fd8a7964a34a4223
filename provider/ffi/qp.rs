//! Creating, changing and destroying queue pairs.

use super::driver::library;
use super::object::{self, Unfinished, body, required};
use super::{command, creation, destruction, only, status, wr};
use crate::context::Protocol;
use crate::error::{Errno, Result};
use crate::qp::{Blueprint, Qp};
use crate::queue::sizing::MAX_SGES_CAP;
use kernel_abi::{CreateQpRequest, CreateQpResponse};
use rdma_core_sys::private::{Command, Response, verbs_qp};
use rdma_core_sys::*;
use std::ffi::c_int;
use std::ptr::null_mut;

/// # Safety
/// The verbs contract holds for `context` and the objects in `attr`, whose unused fields are zero.
unsafe fn create(context: *mut ibv_context, mut attr: ibv_qp_init_attr_ex) -> Result<*mut ibv_qp> {
    // SAFETY: the caller's promise.
    let device = unsafe { object::context(context) };
    let is_xrc = matches!(attr.qp_type, IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV);
    Errno::UNSUPPORTED
        .unless(attr.qp_type == IBV_QPT_RC || is_xrc && device.protocol == Protocol::Roce)?;
    if is_xrc {
        attr.srq = null_mut();
    }
    if is_xrc || !attr.srq.is_null() {
        (attr.cap.max_recv_wr, attr.cap.max_recv_sge) = (0, 0);
    }

    attr.cap.max_send_sge = attr.cap.max_send_sge.min(MAX_SGES_CAP);
    attr.cap.max_recv_sge = attr.cap.max_recv_sge.min(MAX_SGES_CAP);

    let object = Unfinished::<ibv_qp>::new()?;
    let (public, head) = (object.handle(), object.head());
    let create = |driver: CreateQpRequest| {
        let mut attr = attr;
        let mut request = Command::<ib_uverbs_create_qp, _> { driver, ..Default::default() };
        let mut response = Response::<ib_uverbs_create_qp_resp, CreateQpResponse>::default();
        // SAFETY: the caller's promise, and the new head is ours alone.
        unsafe { command!(ibv_cmd_create_qp_ex(context, head, &mut attr; request, response))? };
        Ok(response.driver)
    };
    // SAFETY: the kernel has just created it.
    let undo = || _ = unsafe { command!(ibv_cmd_destroy_qp(public)) };

    if attr.qp_type == IBV_QPT_XRC_RECV {
        Errno::INVALID.unless(!attr.xrcd.is_null())?;
        create(CreateQpRequest::default())?;
        return Ok(object.finish(Qp::without_queues(device)));
    }
    // SAFETY: the caller's promise.
    let blueprint = unsafe {
        let srq = required(attr.srq).ok();
        Errno::INVALID.unless(srq.is_none_or(|srq| srq.xrc.is_none()))?;
        Blueprint {
            domain: required(attr.pd)?,
            cap: attr.cap,
            signal_all: attr.sq_sig_all != 0,
            send_cq: required(attr.send_cq)?,
            receives: if is_xrc { None } else { Some((required(attr.recv_cq)?, srq)) },
        }
    };
    Ok(object.finish(Qp::new(device, &blueprint, create, undo)?))
}

/// The fields that the plain and the extended attributes start with.
fn common(attr: &ibv_qp_init_attr) -> ibv_qp_init_attr_ex {
    let &ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = attr;
    let rest = Default::default();
    ibv_qp_init_attr_ex { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all, ..rest }
}

pub unsafe extern "C" fn create_qp(pd: *mut ibv_pd, attr: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    // SAFETY: the verbs contract.
    creation("ibv_create_qp", || unsafe {
        let full = ibv_qp_init_attr_ex { comp_mask: IBV_QP_INIT_ATTR_PD, pd, ..common(&*attr) };
        create((*pd).context, full).inspect(|&qp| body(qp).report(&mut (*attr).cap))
    })
}

pub unsafe extern "C" fn create_qp_ex(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    const DOMAINS: u32 = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD;
    // SAFETY: the verbs contract. A field past `comp_mask` is read only if the mask has its bit.
    creation("ibv_create_qp_ex", || unsafe {
        let mask = (*attr).comp_mask;
        let has = |bit| mask & bit != 0;
        only(mask, DOMAINS | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)?;
        if has(IBV_QP_INIT_ATTR_CREATE_FLAGS) {
            only((*attr).create_flags, 0)?;
        }
        let builders = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).then(|| (*attr).send_ops_flags);
        only(builders.unwrap_or(0), wr::OPERATIONS)?;
        let full = ibv_qp_init_attr_ex {
            comp_mask: mask & DOMAINS,
            pd: if has(IBV_QP_INIT_ATTR_PD) { (*attr).pd } else { null_mut() },
            xrcd: if has(IBV_QP_INIT_ATTR_XRCD) { (*attr).xrcd } else { null_mut() },
            ..common(&*attr.cast())
        };
        let qp = create(context, full)?;
        if let Some(operations) = builders {
            wr::install(qp, operations).inspect_err(|_| _ = destroy_qp(qp))?;
        }
        body(qp).report(&mut (*attr).cap);
        Ok(qp)
    })
}

pub unsafe extern "C" fn open_qp(
    context: *mut ibv_context,
    attr: *mut ibv_qp_open_attr,
) -> *mut ibv_qp {
    let mut request = Command::<ib_uverbs_open_qp>::default();
    let mut response = Response::<ib_uverbs_create_qp_resp>::default();
    let size = size_of::<verbs_qp>().try_into().unwrap_or(0);
    // SAFETY: the verbs contract, and the new head is ours alone.
    creation("ibv_open_qp", || unsafe {
        Errno::INVALID.unless(!(*attr).xrcd.is_null())?;
        let qp = Unfinished::<ibv_qp>::new()?;
        command!(ibv_cmd_open_qp(context, qp.head(), size, attr; request, response))?;
        Ok(qp.finish(Qp::without_queues(object::context(context))))
    })
}

pub unsafe extern "C" fn query_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    mask: c_int,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    let mut request = Command::<ib_uverbs_query_qp>::default();
    // SAFETY: the verbs contract.
    status("ibv_query_qp", || unsafe {
        command!(ibv_cmd_query_qp(qp, attr, mask, init; request))?;
        // The kernel knows neither what our rings hold nor, for a user's QP, `sq_sig_all`.
        let Qp { cap, signal_all, .. } = *body(qp);
        ((*attr).cap, (*init).cap, (*init).sq_sig_all) = (cap, cap, signal_all.into());
        Ok(())
    })
}

pub unsafe extern "C" fn modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
    let has = |bit| i64::from(mask) & i64::from(bit) != 0;
    let mut request = Command::<ib_uverbs_modify_qp>::default();
    // SAFETY: the verbs contract. A field is read only if the mask has its bit.
    status("ibv_modify_qp", || unsafe {
        body(qp).modify(
            has(IBV_QP_STATE).then(|| (*attr).qp_state),
            || has(IBV_QP_AV).then(|| may_be_loopback((*qp).context, &(*attr).ah_attr)),
            || command!(ibv_cmd_modify_qp(qp, attr, mask; request)),
        )
    })
}

/// Whether an address is our own GID, or we can't tell.
///
/// # Safety
/// The verbs contract holds for `context`.
unsafe fn may_be_loopback(context: *mut ibv_context, address: &ibv_ah_attr) -> bool {
    let mut own = ibv_gid::default();
    let index = address.grh.sgid_index.into();
    // SAFETY: the caller's promise, and any bytes are a GID.
    unsafe {
        let query =
            |query_gid: private::QueryGid| query_gid(context, address.port_num, index, &mut own);
        library().map(|library| library.query_gid).map(query) != Ok(0)
            || own.raw == address.grh.dgid.raw
    }
}

pub unsafe extern "C" fn destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: the verbs contract.
    unsafe { destruction("ibv_destroy_qp", qp, || command!(ibv_cmd_destroy_qp(qp))) }
}
