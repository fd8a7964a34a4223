//! A UD QP's control verbs.

use super::{ensure_available, events, port};
use crate::error::{Errno, Result};
use crate::ffi::object::{Live, Unfinished};
use crate::ffi::verb::status;
use crate::qp::datagram;
use crate::ud::{self, Adapter, Gid, PORT, ip_of};
use rdma_core_sys::*;
use std::ffi::c_int;

/// # Safety
/// The domain and the CQs in `attr` are null or live.
pub unsafe fn create(
    context: Live<ibv_context>,
    attr: &ibv_qp_init_attr_ex,
) -> Result<Live<ibv_qp>> {
    ensure_available(context.device())?;
    Errno::UNSUPPORTED.unless(attr.srq.is_null())?;
    // SAFETY: the caller's promise.
    let (pd, cqs) =
        unsafe { (Live::new(attr.pd)?, [Live::new(attr.send_cq)?, Live::new(attr.recv_cq)?]) };
    Errno::INVALID.unless(
        [pd.context(), cqs[0].context(), cqs[1].context()]
            .iter()
            .all(|it| it.raw() == context.raw()),
    )?;
    let mut object = Unfinished::<ibv_qp>::new()?;
    let (domain, signal_all) = ((pd.body(), pd.handle()), attr.sq_sig_all != 0);
    let body =
        datagram::build(context.device(), domain, cqs.map(Live::body), attr.cap, signal_all)?;
    // Its mutex and its condition are all zeros, as new ones are.
    *object.public() = ibv_qp {
        context: context.raw(),
        qp_context: attr.qp_context,
        pd: attr.pd,
        send_cq: attr.send_cq,
        recv_cq: attr.recv_cq,
        qp_num: body.ud().map_or(0, |qp| qp.qp_num),
        qp_type: IBV_QPT_UD,
        state: IBV_QPS_RESET,
        ..Default::default()
    };
    Ok(crate::ffi::qp::finish(object, body))
}

/// A UD QP's way to the kernel.
impl Adapter for Live<ibv_qp> {
    fn mtu(&self) -> Result<usize> {
        Ok(128 << port::attributes(self.context())?.active_mtu.clamp(IBV_MTU_256, IBV_MTU_4096))
    }

    fn gids(&self) -> Result<Vec<Gid>> {
        port::gids(self.context())?.try_fold(Vec::new(), |mut gids, entry| {
            gids.try_reserve(1)?;
            gids.push(entry?.1);
            Ok(gids)
        })
    }

    fn prepare_events(&self) -> Result<()> {
        // SAFETY: these fields never change, and the QP keeps its CQs alive.
        let cqs = unsafe { [Live::new((*self.raw()).send_cq)?, Live::new((*self.raw()).recv_cq)?] };
        cqs.into_iter().try_for_each(|cq| events::prepare(self.context(), cq))
    }
}

/// Fills in all but the caps and `sq_sig_all`.
pub fn query(
    qp: Live<ibv_qp>,
    body: &ud::Qp,
    attr: &mut ibv_qp_attr,
    init: &mut ibv_qp_init_attr,
) -> Result<()> {
    let (own, port) = (body.attributes()?, port::attributes(qp.context())?);
    *attr = ibv_qp_attr::default();
    (attr.qp_state, attr.cur_qp_state, attr.port_num) = (own.state, own.state, PORT);
    (attr.qkey, attr.sq_psn, attr.path_mtu) = (own.qkey, own.sq_psn, port.active_mtu);
    // SAFETY: the QP is live, and the provider changes none of these fields.
    let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = unsafe { *qp.raw() };
    *init = ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, qp_type, ..Default::default() };
    Ok(())
}

pub extern "C" fn attach_mcast(qp: Live<ibv_qp>, group: &ibv_gid, _lid: u16) -> c_int {
    status("ibv_attach_mcast", || {
        qp.body().ud().ok_or(Errno::UNSUPPORTED)?.join(ip_of(port::bytes(group)), &qp)
    })
}

pub extern "C" fn detach_mcast(qp: Live<ibv_qp>, group: &ibv_gid, _lid: u16) -> c_int {
    status("ibv_detach_mcast", || {
        qp.body().ud().ok_or(Errno::UNSUPPORTED)?.leave(ip_of(port::bytes(group)))
    })
}
