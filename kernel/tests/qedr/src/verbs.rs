//! Every kind of object, made through libibverbs and put to use.

use crate::pair::{BUFFER, CAPS, PATIENCE, Pair, Side, pattern};
use crate::rig::{Provider, Rig};
use anyhow::{Context, Result, ensure};
use qedr_verbs::{Op, QpSpec, RecvWr, SendWr, sys::*};

/// All that the provider and the protocol of `rig` offer.
pub fn everything(rig: &Rig) -> Result<()> {
    let pair = Pair::new()?;
    bursts(rig, &pair).context("DPM")?;
    transfers(&pair).context("RC")?;
    interrupt(&pair).context("completion events")?;
    shared_receives(&pair.a, &pair.b).context("SRQ")?;
    if !rig.setup.iwarp {
        atomics(&pair).context("atomics")?;
        xrc(&pair.a, &pair.b).context("XRC")?;
    }
    if matches!(rig.setup.provider, Provider::Ours) {
        extended(&pair.a, &pair.b).context("the extended interfaces")?;
    }
    Ok(pair.connection.disconnect()?)
}

/// What the kernel says of DPM decides whether the provider bursts.
fn bursts(rig: &Rig, Pair { a, b, a_qp, .. }: &Pair) -> Result<()> {
    a.buffer.write(0, &pattern(1, 96));
    let write = |at| SendWr::new(1, Op::Write(b.buffer.remote(at)), [a.buffer.sge(at..at + 48)]);
    a.perform(a_qp, write(0).inline())?;
    a.perform(a_qp, write(48))?;
    ensure!(b.buffer.read(0..96) == pattern(1, 96), "the wrong bytes arrived");

    let bursts = (rig.counter("enhanced_bursts")?, rig.counter("legacy_bursts")?);
    let expected = match (rig.setup.dpm, rig.setup.iwarp) {
        (false, _) => (0, 0),
        (true, false) => (1, 1),
        // Only an enhanced burst can carry inline data.
        (true, true) => (0, 1),
    };
    ensure!(bursts == expected, "{bursts:?} enhanced and legacy bursts, not {expected:?}");
    let stores = rig.counter("dpm_stores")?;
    ensure!(rig.setup.dpm || stores == 0, "{stores} stores reached a DPM window");
    Ok(())
}

fn transfers(Pair { a, b, a_qp, b_qp, .. }: &Pair) -> Result<()> {
    let range = 100..BUFFER - 100;
    let remote = b.buffer.remote(range.start);
    b_qp.post_recv(&[RecvWr::new(2, [b.buffer.sge(range.clone())])])?;
    for (seed, op, source) in
        [(1, Op::Send, a), (2, Op::Write(remote), a), (3, Op::Read(remote), b)]
    {
        let bytes = pattern(seed, range.len());
        source.buffer.write(range.start, &bytes);
        a.perform(a_qp, SendWr::new(3, op, [a.buffer.sge(range.clone())]))?;
        let arrived = [a, b].iter().all(|side| side.buffer.read(range.clone()) == bytes);
        ensure!(arrived, "{op:?} moved the wrong bytes");
    }
    let received = b.completion(2)?.byte_len as usize;
    ensure!(received == range.len(), "received {received} bytes");
    Ok(())
}

/// A completion goes through qedr's interrupt handler to the channel.
fn interrupt(Pair { a, b, a_qp, .. }: &Pair) -> Result<()> {
    a.cq.arm(false)?;
    a_qp.post_send(&[SendWr::new(4, Op::Write(b.buffer.remote(0)), [a.buffer.sge(0..8)])])?;
    ensure!(a.channel.event(PATIENCE)? == Some(a.cq.raw()), "the CQ's event did not come");
    a.completion(4).map(drop)
}

fn atomics(Pair { a, b, a_qp, .. }: &Pair) -> Result<()> {
    let word = b.buffer.remote(0);
    b.buffer.write(0, &40u64.to_ne_bytes());
    for (op, old) in [(Op::FetchAdd(word, 2), 40), (Op::CompareSwap(word, 42, 7), 42)] {
        a.perform(a_qp, SendWr::new(5, op, [a.buffer.sge(0..8)]))?;
        ensure!(a.buffer.read_u64(0) == old, "{op:?} returned {}", a.buffer.read_u64(0));
    }
    ensure!(b.buffer.read_u64(0) == 7, "the word ended as {}", b.buffer.read_u64(0));
    Ok(())
}

/// Sends 200 bytes by `send`, into receive `id` at the start of `b`'s buffer.
fn deliver(
    (a, b): (&Side, &Side),
    id: u8,
    send: impl FnOnce(SendWr<'_>) -> Result<()>,
) -> Result<()> {
    a.buffer.write(0, &pattern(id, 200));
    send(SendWr::new(6, Op::Send, [a.buffer.sge(0..200)]))?;
    b.completion(id.into())?;
    ensure!(b.buffer.read(0..200) == pattern(id, 200), "the wrong bytes arrived");
    Ok(())
}

fn shared_receives(a: &Side, b: &Side) -> Result<()> {
    let (srq, _) = b.pd.create_srq(8, 1)?;
    srq.post_recv(&[7, 8].map(|id| RecvWr::new(id, [b.buffer.sge(0..200)])))?;
    srq.set_limit(2)?;
    let (ours, theirs) = (a.qp(None)?, b.qp(Some(&srq))?);
    let _connection = a.connect(&ours, b, &theirs)?;
    deliver((a, b), 7, |send| a.perform(&ours, send))?;
    b.expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, &srq)
}

fn xrc(a: &Side, b: &Side) -> Result<()> {
    let xrcd = b.context.open_xrcd(None)?;
    let (srq, _) = b.pd.create_xrc_srq(8, 1, &xrcd, &b.cq)?;
    srq.post_recv(&[RecvWr::new(9, [b.buffer.sge(0..200)])])?;
    let (ours, _) = QpSpec::xrc_send(&a.pd, &a.cq, CAPS).create()?;
    let (theirs, _) = QpSpec::xrc_recv(&xrcd).create()?;
    let _connection = a.connect(&ours, b, &theirs)?;
    deliver((a, b), 9, |send| a.perform(&ours, send.to_srq(srq.number()?)))
}

/// What stock lacks: thread and parent domains, extended CQs, `ibv_wr_*` and `ibv_open_qp`.
fn extended(a: &Side, b: &Side) -> Result<()> {
    // SAFETY: this process has one thread.
    let parent = a.pd.parent_domain(Some(&unsafe { a.context.alloc_td() }?))?;
    let cq = a.context.create_cq_ex(8, None)?;
    let (ours, _) =
        QpSpec { send_ops: Some(a.context.send_ops()?), ..QpSpec::rc(&parent, &cq, CAPS) }
            .create()?;
    let theirs = b.qp(None)?;
    let _connection = a.connect(&ours, b, &theirs)?;
    theirs.post_recv(&[RecvWr::new(10, [b.buffer.sge(0..200)])])?;
    deliver((a, b), 10, |send| Ok(ours.post_batch(&[send])?))?;
    let completions = cq.poll_ex(8)?;
    ensure!(matches!(completions[..], [wc] if wc.is_ok()), "the send got {completions:?}");

    if !b.context.is_iwarp() {
        let xrcd = b.context.open_xrcd(None)?;
        let (target, _) = QpSpec::xrc_recv(&xrcd).create()?;
        ensure!(xrcd.open_qp(target.number())?.number() == target.number(), "another QP opened");
    }
    Ok(())
}
