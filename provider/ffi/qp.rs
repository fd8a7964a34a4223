//! Creating, changing and destroying queue pairs.

use super::library::{command, library};
use super::object::{Live, Unfinished};
use super::verb::{creation, destruction, only, snapshot, status};
use super::{ud, wr};
use crate::context::Protocol;
use crate::error::{Errno, Result};
use crate::qp::connected::{Blueprint, Receives};
use crate::qp::{Modification, Qp};
use crate::queue::sizing::MAX_SGES_CAP;
use kernel_abi::{CreateQpRequest, CreateQpResponse};
use rdma_core_sys::private::{Command, Response, verbs_qp};
use rdma_core_sys::*;
use std::ffi::c_int;
use std::ptr::null_mut;

/// Has the kernel create a QP, and fill in `object`.
///
/// # Safety
/// Each object in `attr` that its type of QP uses is live.
pub unsafe fn create_in_kernel(
    context: Live<ibv_context>,
    object: &Unfinished<ibv_qp>,
    mut attr: ibv_qp_init_attr_ex,
    driver: CreateQpRequest,
) -> Result<CreateQpResponse> {
    let mut request = Command::<ib_uverbs_create_qp, _> { driver, ..Default::default() };
    let mut response = Response::<ib_uverbs_create_qp_resp, CreateQpResponse>::default();
    // SAFETY: the caller's promise, and the head is there to be filled in.
    unsafe {
        command!(ibv_cmd_create_qp_ex(context.raw(), object.head(), &mut attr; request, response))
    }?;
    Ok(response.driver)
}

/// # Safety
/// Each object in `attr` that its type of QP uses is null or live.
unsafe fn create(
    context: Live<ibv_context>,
    mut attr: ibv_qp_init_attr_ex,
) -> Result<Live<ibv_qp>> {
    if attr.qp_type == IBV_QPT_UD {
        // SAFETY: the caller's promise.
        return unsafe { ud::qp::create(context, &attr) };
    }
    let device = context.device();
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
    let public = object.raw();
    // SAFETY: the objects that it needs are live by the time that this is called.
    let create = |driver| unsafe { create_in_kernel(context, &object, attr, driver) };
    // SAFETY: the kernel has just created it.
    let undo = || _ = unsafe { command!(ibv_cmd_destroy_qp(public)) };

    if attr.qp_type == IBV_QPT_XRC_RECV {
        Errno::INVALID.unless(!attr.xrcd.is_null())?;
        let record = device.telemetry.record()?;
        create(CreateQpRequest::default())?;
        return Ok(finish(object, Qp::XrcRecv(record)));
    }
    // SAFETY: the caller's promise.
    let (pd, send_cq, srq) =
        unsafe { (Live::new(attr.pd)?, Live::new(attr.send_cq)?, Live::new(attr.srq)) };
    // SAFETY: the caller's promise.
    let recv_cq = || unsafe { Live::new(attr.recv_cq) }.map(Live::body);
    let receives = match srq.map(Live::body) {
        _ if is_xrc => Receives::None,
        Ok(srq) if srq.xrc.is_some() => return Err(Errno::INVALID),
        Ok(srq) => Receives::Srq(recv_cq()?, srq),
        Err(_) => Receives::Rq(recv_cq()?),
    };
    let (domain, send_cq, signal_all) = (pd.body(), send_cq.body(), attr.sq_sig_all != 0);
    let blueprint = Blueprint { domain, cap: attr.cap, signal_all, send_cq, receives };
    let qp = blueprint.build(device, create, undo)?;
    Ok(finish(object, qp))
}

/// Makes the QP whole, and shows it to `qedrctl ps`.
pub fn finish(mut object: Unfinished<ibv_qp>, qp: Qp<'static>) -> Live<ibv_qp> {
    qp.show(object.public().qp_type, object.public().qp_num);
    object.finish(qp)
}

/// # Safety
/// Each object in `attr` that its type of QP uses is null or live.
pub unsafe extern "C" fn create_qp(
    pd: Live<ibv_pd>,
    attr: &mut ibv_qp_init_attr,
) -> Option<Live<ibv_qp>> {
    creation("ibv_create_qp", || {
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } =
            *attr;
        let rest = ibv_qp_init_attr_ex { comp_mask: PD, pd: pd.raw(), ..Default::default() };
        let full = ibv_qp_init_attr_ex {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            sq_sig_all,
            ..rest
        };
        // SAFETY: the caller's promise.
        unsafe { create(pd.context(), full) }.inspect(|qp| qp.body().report(&mut attr.cap))
    })
}

const PD: u32 = IBV_QP_INIT_ATTR_PD;
const XRCD: u32 = IBV_QP_INIT_ATTR_XRCD;
const CREATE_FLAGS: u32 = IBV_QP_INIT_ATTR_CREATE_FLAGS;
const SEND_OPS: u32 = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

/// # Safety
/// `attr` is as `ibv_create_qp_ex(3)` requires.
pub unsafe extern "C" fn create_qp_ex(
    context: Live<ibv_context>,
    attr: *mut ibv_qp_init_attr_ex,
) -> Option<Live<ibv_qp>> {
    creation("ibv_create_qp_ex", || {
        // SAFETY: the struct has every field that its mask names.
        let asked = unsafe {
            snapshot!(attr: ibv_qp_init_attr_ex {
                qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all;
                PD => pd, XRCD => xrcd, CREATE_FLAGS => create_flags, SEND_OPS => send_ops_flags
            })
        };
        only(asked.comp_mask, PD | XRCD | CREATE_FLAGS | SEND_OPS)?;
        only(asked.create_flags, 0)?;
        only(asked.send_ops_flags, wr::OPERATIONS)?;
        let comp_mask = asked.comp_mask & (PD | XRCD);
        // SAFETY: the caller's promise.
        let qp = unsafe {
            create(context, ibv_qp_init_attr_ex { comp_mask, send_ops_flags: 0, ..asked })
        }?;
        if asked.comp_mask & SEND_OPS != 0 {
            let install = if qp.body().ud().is_some() { ud::wr::install } else { wr::install };
            // SAFETY: the application does not have the QP yet, and never will if this fails.
            unsafe { install(qp, asked.send_ops_flags).inspect_err(|_| _ = destroy_qp(qp)) }?;
        }
        // SAFETY: the struct always has this field, for the verb to write to.
        qp.body().report(unsafe { &mut (*attr).cap });
        Ok(qp)
    })
}

/// # Safety
/// The XRC domain in `attr` is null or live.
pub unsafe extern "C" fn open_qp(
    context: Live<ibv_context>,
    attr: &mut ibv_qp_open_attr,
) -> Option<Live<ibv_qp>> {
    creation("ibv_open_qp", || {
        Errno::INVALID.unless(!attr.xrcd.is_null())?;
        let (qp, record) = (Unfinished::<ibv_qp>::new()?, context.device().telemetry.record()?);
        let mut request = Command::<ib_uverbs_open_qp>::default();
        let mut response = Response::<ib_uverbs_create_qp_resp>::default();
        let size = size_of::<verbs_qp>().try_into().unwrap_or(0);
        // SAFETY: the caller's promise, and the head has `size` bytes to be filled in.
        unsafe {
            command!(ibv_cmd_open_qp(context.raw(), qp.head(), size, attr; request, response))
        }?;
        Ok(finish(qp, Qp::XrcRecv(record)))
    })
}

pub extern "C" fn query_qp(
    qp: Live<ibv_qp>,
    attr: &mut ibv_qp_attr,
    mask: c_int,
    init: &mut ibv_qp_init_attr,
) -> c_int {
    status("ibv_query_qp", || {
        let mut request = Command::<ib_uverbs_query_qp>::default();
        match qp.body().ud() {
            Some(body) => ud::qp::query(qp, body, attr, init),
            // SAFETY: the QP is live.
            None => unsafe { command!(ibv_cmd_query_qp(qp.raw(), attr, mask, init; request)) },
        }?;
        // The kernel gives it in firmware's order, with which no program could reconnect.
        qp.body().peer_gid().inspect(|&raw| attr.ah_attr.grh.dgid = ibv_gid { raw });
        // The kernel knows neither what our rings hold nor, for a user's QP, `sq_sig_all`.
        attr.cap = ibv_qp_cap::default();
        qp.body().report(&mut attr.cap);
        (init.cap, init.sq_sig_all) = (attr.cap, qp.body().signals_all().into());
        Ok(())
    })
}

pub extern "C" fn modify_qp(qp: Live<ibv_qp>, attr: &ibv_qp_attr, mask: c_int) -> c_int {
    status("ibv_modify_qp", || qp.body().modify(&Modify { qp, attr, mask }))
}

struct Modify<'a> {
    qp: Live<ibv_qp>,
    attr: &'a ibv_qp_attr,
    mask: c_int,
}

impl Modify<'_> {
    fn has(&self, bit: ibv_qp_attr_mask) -> bool {
        i64::from(self.mask) & i64::from(bit) != 0
    }
}

impl Modification for Modify<'_> {
    fn state(&self) -> Option<ibv_qp_state> {
        self.has(IBV_QP_STATE).then_some(self.attr.qp_state)
    }

    fn peer(&self) -> (Option<[u8; 16]>, Option<u32>) {
        // SAFETY: any bytes are a GID.
        let gid = self.has(IBV_QP_AV).then_some(unsafe { self.attr.ah_attr.grh.dgid.raw });
        (gid, self.has(IBV_QP_DEST_QPN).then_some(self.attr.dest_qp_num))
    }

    /// It counts as our own if we can't tell.
    fn is_loopback(&self) -> Option<bool> {
        let ibv_ah_attr { grh, port_num, .. } = self.has(IBV_QP_AV).then_some(self.attr.ah_attr)?;
        let (context, mut own) = (self.qp.context().raw(), ibv_gid::default());
        // SAFETY: the context is live.
        let query = |query_gid: private::QueryGid| unsafe {
            query_gid(context, port_num, grh.sgid_index.into(), &mut own)
        };
        let is_known = library().map(|library| library.query_gid).map(query) == Ok(0);
        // SAFETY: any bytes are a GID.
        Some(!is_known || unsafe { own.raw == grh.dgid.raw })
    }

    fn command(&self) -> Result<()> {
        if let Some(qp) = self.qp.body().ud() {
            return qp.modify(
                self.attr,
                self.mask.try_into().map_err(|_| Errno::INVALID)?,
                &self.qp,
            );
        }
        let (attr, mut request) =
            (std::ptr::from_ref(self.attr), Command::<ib_uverbs_modify_qp>::default());
        // SAFETY: the QP is live, and the command only reads the attributes.
        unsafe { command!(ibv_cmd_modify_qp(self.qp.raw(), attr.cast_mut(), self.mask; request)) }
    }
}

/// # Safety
/// The application does not use the QP again, if this succeeds.
pub unsafe extern "C" fn destroy_qp(qp: Live<ibv_qp>) -> c_int {
    qp.body().flush();
    let command = || match qp.body().ud() {
        Some(body) => body.detach(),
        // SAFETY: the QP is live until the command has returned.
        None => unsafe { command!(ibv_cmd_destroy_qp(qp.raw())) },
    };
    // SAFETY: the caller's promise.
    unsafe { destruction("ibv_destroy_qp", qp, command) }
}
