//! Every kind of object, made through libibverbs and put to use.

use crate::pair::{BUFFER, Expect, PATIENCE, disconnect, join, pair, pattern, port, small};
use crate::rig::{Provider, Rig};
use anyhow::{Context, Result, ensure};
use qedr_verbs::pair::{Node, Pair, Setup, Transport};
use qedr_verbs::{Interface, Op, QpSpec, RecvWr, SendWr, sys::*};

/// All that the provider and the protocol of `rig` offer.
pub fn everything(rig: &Rig) -> Result<()> {
    let pair = pair(small())?;
    bursts(rig, &pair).context("DPM")?;
    transfers(&pair).context("RC")?;
    interrupt(&pair).context("completion events")?;
    deliver(&self::pair(Setup { transport: Transport::Srq, ..small() })?, 7).context("SRQ")?;
    if !rig.setup.iwarp {
        srq_limit().context("the SRQ's limit")?;
        atomics(&pair).context("atomics")?;
        xrc().context("XRC")?;
    }
    if matches!(rig.setup.provider, Provider::Ours) {
        extended(&pair.b).context("the extended interfaces")?;
    }
    disconnect(pair)
}

/// What the kernel says of DPM decides whether the provider bursts.
fn bursts(rig: &Rig, Pair { a, b, .. }: &Pair) -> Result<()> {
    a.buffer.write(0, &pattern(1, 96));
    let write = |at| SendWr::new(1, Op::Write(b.buffer.remote(at)), [a.buffer.sge(at..at + 48)]);
    a.perform(write(0).inline())?;
    a.perform(write(48))?;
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

fn transfers(Pair { a, b, .. }: &Pair) -> Result<()> {
    let range = 100..BUFFER - 100;
    let remote = b.buffer.remote(range.start);
    b.qp.post_recv(&[RecvWr::new(2, [b.buffer.sge(range.clone())])])?;
    for (seed, op, source) in
        [(1, Op::Send, a), (2, Op::Write(remote), a), (3, Op::Read(remote), b)]
    {
        let bytes = pattern(seed, range.len());
        source.buffer.write(range.start, &bytes);
        a.perform(SendWr::new(3, op, [a.buffer.sge(range.clone())]))?;
        let arrived = [a, b].iter().all(|side| side.buffer.read(range.clone()) == bytes);
        ensure!(arrived, "{op:?} moved the wrong bytes");
    }
    let received = b.completion(2)?.byte_len as usize;
    ensure!(received == range.len(), "received {received} bytes");
    Ok(())
}

/// A completion goes through qedr's interrupt handler to the channel.
fn interrupt(Pair { a, b, .. }: &Pair) -> Result<()> {
    a.send_cq.arm(false)?;
    a.qp.post_send(&[SendWr::new(4, Op::Write(b.buffer.remote(0)), [a.buffer.sge(0..8)])])?;
    ensure!(a.channel.event(PATIENCE)? == Some(a.send_cq.raw()), "the CQ's event did not come");
    a.completion(4).map(drop)
}

fn atomics(Pair { a, b, .. }: &Pair) -> Result<()> {
    let word = b.buffer.remote(0);
    b.buffer.write(0, &40u64.to_ne_bytes());
    for (op, old) in [(Op::FetchAdd(word, 2), 40), (Op::CompareSwap(word, 42, 7), 42)] {
        a.perform(SendWr::new(5, op, [a.buffer.sge(0..8)]))?;
        ensure!(a.buffer.read_u64(0) == old, "{op:?} returned {}", a.buffer.read_u64(0));
    }
    ensure!(b.buffer.read_u64(0) == 7, "the word ended as {}", b.buffer.read_u64(0));
    Ok(())
}

/// Sends 200 bytes into receive `id`, which is posted here.
fn deliver(Pair { a, b, .. }: &Pair, id: u8) -> Result<()> {
    b.try_post_recv(&[RecvWr::new(id.into(), [b.buffer.sge(0..200)])])?;
    a.buffer.write(0, &pattern(id, 200));
    a.perform(a.request(6, Op::Send, 0..200))?;
    b.completion(id.into())?;
    ensure!(b.buffer.read(0..200) == pattern(id, 200), "the wrong bytes arrived");
    Ok(())
}

/// An SRQ falls below its limit, and its owner is told.
pub fn srq_limit() -> Result<()> {
    let pair = pair(Setup { transport: Transport::Srq, ..small() })?;
    let srq = pair.b.srq.as_ref().context("there is no SRQ")?;
    srq.set_limit(2)?;
    deliver(&pair, 7)?;
    pair.b.expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq)
}

fn xrc() -> Result<()> {
    deliver(&pair(Setup { transport: Transport::Xrc, ..small() })?, 9)
}

/// What stock lacks: thread and parent domains, extended CQs, `ibv_wr_*` and `ibv_open_qp`.
fn extended(b: &Node) -> Result<()> {
    let setup = Setup { interface: Interface::Extended, ..small() };
    // SAFETY: this process has one thread.
    deliver(&join(&unsafe { Node::single_threaded(port(0)?, &setup) }?, b)?, 10)?;

    if !b.context.is_iwarp() {
        let xrcd = b.context.open_xrcd(None)?;
        let (target, _) = QpSpec::xrc_recv(&xrcd).create()?;
        ensure!(xrcd.open_qp(target.number())?.number() == target.number(), "another QP opened");
    }
    Ok(())
}
