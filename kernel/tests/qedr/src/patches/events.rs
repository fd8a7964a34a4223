//! Events from the firmware.

use crate::pair::{CAPS, Side};
use crate::rig::Rig;
use anyhow::{Context, Result, ensure};
use qedr_verbs::{Op, QpSpec, SendWr, sys::*};

/// The passive end gives up on a request, which rejects it. Both ends can then try again.
pub fn reject(rig: &Rig) -> Result<()> {
    let (a, b) = Side::both()?;
    // Both QPs go to INIT. The next change is the passive one's, just before it would accept.
    rig.fail("modify_qp", 2)?;
    ensure!(a.connect(&a.qp(None)?, &b, &b.qp(None)?).is_err(), "the connection was made");
    rig.latest("reject").context("qedr rejected nothing")?;
    Ok(a.connect(&a.qp(None)?, &b, &b.qp(None)?)?.disconnect()?)
}

/// The same, but the rejected peer resets the connection.
pub fn reject_then_reset(rig: &Rig) -> Result<()> {
    rig.call("reset_on_reject")?;
    reject(rig)
}

/// A QP on an SRQ goes to the error state.
pub fn last_wqe(_: &Rig) -> Result<()> {
    let (a, b) = Side::both()?;
    let (srq, _) = b.pd.create_srq(8, 1)?;
    let (ours, theirs) = (a.qp(None)?, b.qp(Some(&srq))?);
    let _connection = a.connect(&ours, &b, &theirs)?;
    theirs.set_state(IBV_QPS_ERR)?;
    b.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, &theirs)
}

/// More requests complete than a CQ that nobody polls can hold.
pub fn cq_overflow(_: &Rig) -> Result<()> {
    let ((a, b), count) = (Side::both()?, 600);
    let caps = ibv_qp_cap { max_send_wr: count, ..CAPS };
    let (ours, theirs) = (QpSpec::rc(&a.pd, &a.cq, caps).create()?.0, b.qp(None)?);
    let _connection = a.connect(&ours, &b, &theirs)?;
    let write = SendWr::new(1, Op::Write(b.buffer.remote(0)), [a.buffer.sge(0..8)]);
    ours.post_send(&vec![write; count as usize])?;
    a.expect_event(IBV_EVENT_CQ_ERR, &a.cq)
}
