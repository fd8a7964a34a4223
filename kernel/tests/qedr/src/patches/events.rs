//! Events from the firmware.

use crate::pair::{Expect, disconnect, join, node, pair, small};
use crate::rig::Rig;
use anyhow::{Context, Result, ensure};
use qedr_verbs::pair::{Pair, Setup, Transport, cap};
use qedr_verbs::{Op, sys::*};

/// The passive end gives up on a request, which rejects it. Both ends can then try again.
pub fn reject(rig: &Rig) -> Result<()> {
    let (a, b) = (node(0, small())?, node(1, small())?);
    // Both QPs go to INIT. The next change is the passive one's, just before it would accept.
    rig.fail("modify_qp", 2)?;
    ensure!(join(&a, &b).is_err(), "the connection was made");
    rig.latest("reject").context("qedr rejected nothing")?;
    disconnect(join(&a, &b)?)
}

/// The same, but the rejected peer resets the connection.
pub fn reject_then_reset(rig: &Rig) -> Result<()> {
    rig.call("reset_on_reject")?;
    reject(rig)
}

/// A QP on an SRQ goes to the error state.
pub fn last_wqe(_: &Rig) -> Result<()> {
    let Pair { b, .. } = &pair(Setup { transport: Transport::Srq, ..small() })?;
    b.qp.set_state(IBV_QPS_ERR)?;
    b.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, &b.qp)
}

/// More requests complete than a CQ that nobody polls can hold.
pub fn cq_overflow(_: &Rig) -> Result<()> {
    let count = 600;
    let Pair { a, b, .. } = &pair(Setup { cap: cap(count, 2, 64), ..small() })?;
    a.try_post(&vec![a.request(1, Op::Write(b.buffer.remote(0)), 0..8); count as usize])?;
    a.expect_event(IBV_EVENT_CQ_ERR, &a.send_cq)
}
