//! Asynchronous events.

use crate::pair::{Expect, PATIENCE, disconnect, events, pair, small};
use crate::programs::Running;
use crate::rig::Rig;
use crate::verbs::srq_limit;
use anyhow::{Result, ensure};
use qedr_verbs::pair::{Pair, Setup, Side, Transport, cap};
use qedr_verbs::{AsyncEvent, Op, sys::*};

fn last_wqe_events(side: &Side) -> Result<usize> {
    let kind = IBV_EVENT_QP_LAST_WQE_REACHED;
    let expected = AsyncEvent { kind, element: side.qp.raw().addr() };
    Ok(events(&side.context)?.iter().filter(|&event| *event == expected).count())
}

/// A QP on an SRQ gets one event for each entry to the error state, and no other QP gets any.
pub fn last_wqe(rig: &Rig) -> Result<()> {
    let on_srq = Setup { transport: Transport::Srq, ..small() };
    let Pair { b, .. } = &pair(on_srq)?;
    let fail = |side: &Side, expected: usize, which: &str| {
        side.qp.set_state(IBV_QPS_ERR)?;
        let count = last_wqe_events(side)?;
        ensure!(count == expected, "{count} last-WQE events came for {which}");
        Ok(())
    };
    fail(b, 1, "a connected QP")?;
    fail(b, 0, "a QP that had failed already")?;
    b.qp.set_state(IBV_QPS_RESET)?;
    b.qp.to_init(1, &on_srq.link)?;
    fail(b, 1, "a QP that was reset")?;
    fail(&pair(small())?.b, 0, "a QP with no SRQ")?;

    if rig.setup.iwarp {
        let mut pair = pair(on_srq)?;
        pair.connection.take().map(qedr_verbs::Connection::disconnect).transpose()?;
        for side in [&pair.a, &pair.b] {
            let event = side.context.async_event(PATIENCE)?.map(|event| event.kind);
            ensure!(event == Some(IBV_EVENT_QP_LAST_WQE_REACHED), "closing gave {event:?}");
        }
    }
    disconnect(pair(on_srq)?)
}

/// UCX waits for that event before it destroys a closed endpoint's QP.
pub fn ucx_endpoints(_: &Rig) -> Result<()> {
    Running::start("ucx-close".into())?.finish()
}

/// More requests complete than a CQ that nobody polls can hold.
pub fn cq_overflow(_: &Rig) -> Result<()> {
    let count = 600;
    let Pair { a, b, .. } = &pair(Setup { cap: cap(count, 2, 64), ..small() })?;
    a.try_post(&vec![a.request(1, Op::Write(b.buffer.remote(0)), 0..8); count as usize])?;
    a.expect_event(IBV_EVENT_CQ_ERR, &a.send_cq)
}

/// An SRQ falls below its limit.
pub fn srq_event(_: &Rig) -> Result<()> {
    srq_limit()
}

/// The same, with nothing mapped after the two bytes that name the SRQ.
pub fn srq_event_handle(rig: &Rig) -> Result<()> {
    rig.set_parameter("guard_srq_handle", 1)?;
    srq_limit()
}
