//! The transport that software runs: UD. All but its hold on other objects is in [`crate::ud`].

use super::Qp;
use crate::context::Context;
use crate::cq::Cq;
use crate::domain::Domain;
use crate::error::Result;
use crate::sync::users::Use;
use crate::telemetry::{Listing, set};
use crate::ud;
use rdma_core_sys::ibv_qp_cap;

pub struct Datagram {
    pub qp: ud::Qp,
    pub signal_all: bool,
    pub(super) record: Listing,
    _uses: [Use<'static>; 3],
}

/// `pd` is the kernel's handle for `domain`, and `cqs` are the send CQ and the receive CQ.
pub fn build(
    context: &Context,
    (domain, pd): (&'static Domain, u32),
    cqs: [&'static Cq<'static>; 2],
    cap: ibv_qp_cap,
    signal_all: bool,
) -> Result<Qp<'static>> {
    let record = context.telemetry.record()?;
    set(&record.send_cq, cqs[0].record.id());
    set(&record.recv_cq, cqs[1].record.id());
    let qp = ud::Qp::new(
        &context.ud,
        &ud::Blueprint { pd, cap, signal_all, cqs: [cqs[0], cqs[1]] },
        &record,
    )?;
    let _uses = [domain.users.add(), cqs[0].users.add(), cqs[1].users.add()];
    Ok(Qp::Ud(Datagram { qp, signal_all, record, _uses }))
}
