//! The kernel's side of a CQ's [`EventQp`].

use super::port;
use crate::cq::EventQp;
use crate::error::{Errno, Result};
use crate::ffi::domain::{alloc_pd, dealloc_pd};
use crate::ffi::library::command;
use crate::ffi::object::{Live, Unfinished};
use crate::ffi::qp::{create_in_kernel, destroy_qp, modify_qp};
use crate::io::process;
use crate::io::thread::without_cancellation;
use crate::log::log;
use crate::qp::Qp;
use crate::ud::PORT;
use rdma_core_sys::*;

/// Gives a CQ its hidden QP, if it has a channel and no such QP yet.
pub fn prepare(context: Live<ibv_context>, cq: Live<ibv_cq>) -> Result<()> {
    // SAFETY: the CQ is live, and this field never changes.
    if unsafe { (*cq.raw()).channel.is_null() } {
        return Ok(());
    }
    let mut event_qp = cq.body().software.event_qp.lock()?;
    if event_qp.is_some() {
        return Ok(());
    }
    // SAFETY: we hold its lock.
    let hidden = unsafe { &mut (*cq.head()).hidden };
    hidden.pid = process::id();
    let pd = *hidden.pd.insert(hidden.pd.or_else(|| alloc_pd(context)).ok_or_else(Errno::last)?);

    let (object, record) = (Unfinished::<ibv_qp>::new()?, context.device().telemetry.record()?);
    let attr = ibv_qp_init_attr_ex {
        qp_type: IBV_QPT_RC,
        comp_mask: IBV_QP_INIT_ATTR_PD,
        pd: pd.raw(),
        send_cq: cq.raw(),
        recv_cq: cq.raw(),
        cap: EventQp::CAP,
        ..Default::default()
    };
    // SAFETY: the domain and the CQ are live.
    let create = |driver| unsafe { create_in_kernel(context, &object, attr, driver) };
    // SAFETY: the kernel has just created it.
    let undo = || _ = unsafe { command!(ibv_cmd_destroy_qp(object.raw())) };
    let queues = EventQp::new(context.device(), &record, create, undo)?;
    // As for XRC's receiving end, each verb on it goes straight to the kernel.
    let qp = object.finish(Qp::XrcRecv(record));
    // SAFETY: nobody else has the QP.
    enter_error_state(context, qp).inspect_err(|_| _ = unsafe { destroy_qp(qp) })?;
    (hidden.qp, *event_qp) = (Some(qp), Some(queues));
    Ok(())
}

/// Firmware flushes only a QP that has been in RTS, so it is first connected to itself.
fn enter_error_state(context: Live<ibv_context>, qp: Live<ibv_qp>) -> Result<()> {
    const TO_INIT: u32 = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    const TO_RTR: u32 = IBV_QP_AV
        | IBV_QP_PATH_MTU
        | IBV_QP_DEST_QPN
        | IBV_QP_RQ_PSN
        | IBV_QP_MAX_DEST_RD_ATOMIC
        | IBV_QP_MIN_RNR_TIMER;
    const TO_RTS: u32 = IBV_QP_SQ_PSN
        | IBV_QP_TIMEOUT
        | IBV_QP_RETRY_CNT
        | IBV_QP_RNR_RETRY
        | IBV_QP_MAX_QP_RD_ATOMIC;
    // SAFETY: the QP is live, and this field never changes.
    let dest_qp_num = unsafe { (*qp.raw()).qp_num };
    let step = |qp_state, mask: u32, grh| {
        let ah_attr = ibv_ah_attr { grh, is_global: 1, port_num: PORT, ..Default::default() };
        let attr = ibv_qp_attr {
            qp_state,
            ah_attr,
            dest_qp_num,
            port_num: PORT,
            path_mtu: IBV_MTU_256,
            ..Default::default()
        };
        let mask = (mask | IBV_QP_STATE).try_into().map_err(|_| Errno::INVALID)?;
        Errno::check(modify_qp(qp, &attr, mask))
    };
    step(IBV_QPS_INIT, TO_INIT, Default::default())?;
    // The kernel must find the GID's MAC address, which it can't for every entry.
    let connects = |(sgid_index, _, dgid)| {
        let grh = ibv_global_route { dgid, sgid_index, hop_limit: 1, ..Default::default() };
        step(IBV_QPS_RTR, TO_RTR, grh).is_ok()
    };
    if !port::gids(context)?.flatten().any(connects) {
        log!(
            Error,
            "{}: UD's completion events need a GID that the kernel can resolve",
            context.device().name
        );
        return Err(Errno::ADDRESS_UNAVAILABLE);
    }
    step(IBV_QPS_RTS, TO_RTS, Default::default())?;
    step(IBV_QPS_ERR, 0, Default::default())
}

/// Undoes [`prepare`], for a CQ that no UD QP uses. A forked child leaves its parent's alone.
pub fn release(cq: Live<ibv_cq>) -> Result<()> {
    // SAFETY: only a verb on one of the CQ's QPs changes it, and there is none.
    let hidden = unsafe { &mut (*cq.head()).hidden };
    let Some(pd) = hidden.pd.filter(|_| hidden.pid == process::id()) else { return Ok(()) };
    without_cancellation(|| {
        let mut event_qp = cq.body().software.event_qp.lock()?;
        // SAFETY: it is forgotten if this succeeds.
        hidden.qp.map_or(Ok(()), |qp| Errno::check(unsafe { destroy_qp(qp) }))?;
        (hidden.qp, *event_qp) = (None, None);
        // SAFETY: likewise.
        Errno::check(unsafe { dealloc_pd(pd) }).map(|()| hidden.pd = None)
    })
}
