//! A RoCE QP's number and state.

use crate::pair::{Expect, deliver_events, node, pair, small};
use crate::rig::Rig;
use anyhow::{Context, Result, bail, ensure};
use qedr_verbs::pair::{Pair, Setup, Transport};
use qedr_verbs::{Link, Op, Qp, RecvWr, sys::*};

/// Moves a QP that faces itself to `state`.
fn advance(qp: &Qp, gid: [u8; 16], state: ibv_qp_state) -> qedr_verbs::Result<()> {
    let link = Link::default();
    match state {
        IBV_QPS_INIT => qp.to_init(1, &link),
        IBV_QPS_RTR => qp.to_rtr(1, 0, gid, qp.number(), &link),
        IBV_QPS_RTS => qp.to_rts(&link),
        _ => qp.set_state(state),
    }
}

/// A new QP whose move to `state` has failed, because `ramrod` did.
fn after_failure(rig: &Rig, state: ibv_qp_state, ramrod: &str) -> Result<(Qp, [u8; 16])> {
    let node = node(0, small())?;
    let (qp, gid) = (node.spec().create()?.0, node.context.query_gid(1, 0)?);
    let before = [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS].into_iter().take_while(|&s| s != state);
    before.into_iter().try_for_each(|state| advance(&qp, gid, state))?;
    rig.fail(ramrod, 0)?;
    match advance(&qp, gid, state) {
        Err(error) if error.errno == libc::EIO => Ok((qp, gid)),
        other => bail!("the first attempt gave {other:?}"),
    }
}

/// A query, which qed answers, gives the state that firmware has the QP in.
pub fn failed_transition(rig: &Rig) -> Result<()> {
    for (state, ramrod, expected) in [
        (IBV_QPS_RTR, "create_responder", IBV_QPS_INIT),
        (IBV_QPS_RTS, "create_requester", IBV_QPS_RTR),
        (IBV_QPS_RTS, "modify_responder", IBV_QPS_RTS),
        (IBV_QPS_ERR, "modify_responder", IBV_QPS_ERR),
    ] {
        let found = after_failure(rig, state, ramrod)?.0.query()?.0.qp_state;
        ensure!(found == expected, "a failed {ramrod} left the QP in state {found}");
    }
    Ok(())
}

/// A move to RTR that the firmware fails can be made again.
pub fn modify_again(rig: &Rig) -> Result<()> {
    let (qp, gid) = after_failure(rig, IBV_QPS_RTR, "create_responder")?;
    advance(&qp, gid, IBV_QPS_RTR).context("the second attempt")?;
    Ok(advance(&qp, gid, IBV_QPS_RTS)?)
}

/// No other QP gets the number of one that is reset, and reconnecting waits for firmware.
pub fn number_across_reset(rig: &Rig) -> Result<()> {
    let mut pair = pair(small())?;
    for polls in [0, 20] {
        rig.call(&format!("slow_cleanup polls={polls}"))?;
        [&pair.a, &pair.b].iter().try_for_each(|side| side.qp.set_state(IBV_QPS_RESET))?;
        deliver_events(&pair.a.context)?;
        let (other, _) = pair.a.spec().create()?;
        ensure!(other.number() != pair.a.qp.number(), "two QPs have the same number");
        pair = pair.connect()?;
        pair.a.perform(pair.a.request(1, Op::Write(pair.b.buffer.remote(0)), 0..8))?;
    }
    rig.call("slow_cleanup polls=0").map(drop)
}

/// A QP that firmware never had gives its number back.
pub fn number_freed(_: &Rig) -> Result<()> {
    for transport in [Transport::Rc, Transport::Xrc] {
        let node = node(0, Setup { transport, ..small() })?;
        let first = node.spec().create()?.0.number();
        for is_modified in [false, true, false] {
            let (qp, _) = node.spec().create()?;
            ensure!(qp.number() == first, "the number {first:#x} was lost");
            is_modified.then(|| qp.to_init(1, &Link::default())).transpose()?;
        }
    }
    Ok(())
}

/// An XRC receive's completion names the target QP.
pub fn xrc_number(_: &Rig) -> Result<()> {
    let Pair { a, b, .. } = &pair(Setup { transport: Transport::Xrc, ..small() })?;
    b.try_post_recv(&[RecvWr::new(1, [b.buffer.sge(0..8)])])?;
    a.perform(a.request(2, Op::Send, 0..8))?;
    let named = b.completion(1)?.qp_num;
    ensure!(named == b.qp.number(), "the completion names QP {named:#x}");
    Ok(())
}
