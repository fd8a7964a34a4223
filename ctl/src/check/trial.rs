//! Runs one case on a rig, and judges its completions and every byte on both sides.

use super::message::{Memory, Message};
use super::plan::{Case, Operation};
use super::rig::{Rig, SCRATCH};
use crate::library::Provider;
use anyhow::{Context, Result, bail, ensure};
use qedr_verbs::sys::*;
use qedr_verbs::{Buffer, FULL_ACCESS, Op, SendWr, Wc};
use serde::{Deserialize, Serialize};

/// How a case went with one provider.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Every completion and byte was as the verbs API defines it.
    Passed,
    /// The adapter refused the request with this status, as it may. Stock must see the same.
    Refused(String),
    Failed(String),
}

/// Runs `case`, with bytes that depend on `seed` alone.
pub fn run(rig: &Rig, case: &Case, seed: u64) -> Result<Outcome> {
    let mut rng = fastrand::Rng::with_seed(seed);
    for round in 1..=case.rounds {
        match Round::new(rig, case, &mut rng).run() {
            Ok(Outcome::Passed) => {}
            Err(error) if case.rounds > 1 => return Err(error.context(format!("round {round}"))),
            other => return other,
        }
    }
    Ok(Outcome::Passed)
}

/// One posting of a case's list.
struct Round<'a> {
    rig: &'a Rig,
    case: &'a Case,
    messages: Vec<Message>,
    memory: Memory,
}

impl<'a> Round<'a> {
    fn new(rig: &'a Rig, case: &'a Case, rng: &mut fastrand::Rng) -> Self {
        let messages = (0..case.list).map(|position| Message::new(case, position, rng)).collect();
        Self { rig, case, messages, memory: Memory::random(case, rng) }
    }

    fn run(mut self) -> Result<Outcome> {
        let (rig, operation) = (self.rig, self.case.operation);
        let doomed =
            (operation == Operation::SendInv).then(|| rig.responder.pd.buffer(1, FULL_ACCESS));
        let doomed = doomed.transpose()?;
        if let Some(region) = &doomed {
            self.messages[0].word = region.mr().rkey();
        }
        self.post()?;
        if operation == Operation::BadRead {
            return self.expect_refusal();
        }

        let signaled: Vec<_> = self.messages.iter().filter(|message| message.is_signaled).collect();
        let sent = rig.requester.completions(signaled.len()).context("at the requester")?;
        let received = if operation.is_received() && sent.iter().all(Wc::is_ok) {
            rig.responder.completions(self.case.list).context("at the responder")?
        } else {
            Vec::new()
        };
        if let Some(failed) = sent.iter().chain(&received).find(|wc| !wc.is_ok()) {
            // An adapter need not let the key of an ordinary region be invalidated.
            let (status, code) = (failed.status_text(), failed.vendor_err);
            ensure!(doomed.is_some(), "completed with \"{status}\" (vendor error {code:#x})");
            return Ok(Outcome::Refused(status.to_owned()));
        }
        ensure!(sent.len() == signaled.len(), "a stray completion at the requester: {sent:?}");
        ensure!(received.len() <= self.case.list, "a stray receive completion: {received:?}");
        sent.iter().zip(signaled).try_for_each(|(wc, message)| self.check_sent(wc, message))?;
        let mut receives = received.iter().zip(&self.messages);
        receives.try_for_each(|(wc, message)| self.check_received(wc, message))?;

        if operation == Operation::Write || operation.is_atomic() {
            self.settle()?;
        }
        self.messages.iter().for_each(|message| message.apply(&mut self.memory));
        self.check_memory().map(|()| Outcome::Passed)
    }

    fn post(&self) -> Result<()> {
        let rig = self.rig;
        rig.requester.buffer.write(0, &self.memory.local);
        rig.responder.buffer.write(0, &self.memory.remote);
        if self.case.operation.is_received() {
            rig.receive(&self.messages.iter().map(|m| m.receive(rig)).collect::<Vec<_>>())?;
        }
        rig.requester.arm()?;
        rig.responder.arm()?;
        let requests = self.messages.iter().map(|m| rig.address(m.request(rig, &self.memory)));
        rig.post(&requests.collect::<Result<Vec<_>>>()?)
    }

    /// Waits until earlier writes are in the responder's memory. Their completions don't promise
    /// that, least of all on iWARP; a later read's does.
    fn settle(&self) -> Result<()> {
        let rig = self.rig;
        let read = Op::Read(rig.responder.buffer.remote(SCRATCH));
        let sge = rig.requester.buffer.sge(SCRATCH..SCRATCH + 1);
        rig.post(&[rig.address(SendWr::new(0, read, [sge]))?])?;
        let done = rig.requester.completions(1).context("reading back")?;
        ensure!(matches!(done[..], [wc] if wc.is_ok() && wc.id == 0), "reading back: {done:?}");
        Ok(())
    }

    /// The first request must fail, the others must be flushed, and no byte may move.
    fn expect_refusal(&self) -> Result<Outcome> {
        let mut done = Vec::new();
        while done.len() < self.case.list {
            done.extend(self.rig.requester.completions(1)?);
        }
        let is_in_order = done.iter().map(|wc| wc.id).eq(self.messages.iter().map(|m| m.id));
        let is_flushed = done[1..].iter().all(|wc| wc.status == IBV_WC_WR_FLUSH_ERR);
        ensure!(is_in_order && is_flushed && !done[0].is_ok(), "completed with {done:?}");
        self.check_memory()?;
        Ok(Outcome::Refused(done[0].status_text().to_owned()))
    }

    fn check_sent(&self, wc: &Wc, message: &Message) -> Result<()> {
        let operation = self.case.operation;
        let opcode = match operation {
            Operation::Send | Operation::SendImm | Operation::SendInv => IBV_WC_SEND,
            Operation::Write | Operation::WriteImm => IBV_WC_RDMA_WRITE,
            Operation::Read | Operation::BadRead => IBV_WC_RDMA_READ,
            Operation::CompareSwap => IBV_WC_COMP_SWAP,
            Operation::FetchAdd => IBV_WC_FETCH_ADD,
        };
        let byte_len = if operation.fetches() { self.case.size.try_into()? } else { wc.byte_len };
        let qp_num = self.rig.requester.qp.number();
        same_completion(wc, &Wc { id: message.id, opcode, byte_len, qp_num, ..*wc })
    }

    fn check_received(&self, wc: &Wc, message: &Message) -> Result<()> {
        let operation = self.case.operation;
        let has_imm = matches!(operation, Operation::SendImm | Operation::WriteImm);
        let mut due = Wc {
            id: message.id,
            opcode: if operation.is_send() { IBV_WC_RECV } else { IBV_WC_RECV_RDMA_WITH_IMM },
            byte_len: self.case.size.try_into()?,
            imm: has_imm.then_some(message.word),
            ..*wc
        };
        // Stock never reports the invalidated key.
        if self.rig.provider == Provider::Ours {
            due.invalidated = (operation == Operation::SendInv).then_some(message.word);
        }
        // Only a patched qed gives firmware an XRC receive QP's number.
        if !self.rig.group.is_xrc() {
            due.qp_num = self.rig.responder.qp.number();
        }
        same_completion(wc, &due)
    }

    fn check_memory(&self) -> Result<()> {
        same_bytes("responder", &self.rig.responder.buffer, &self.memory.remote)?;
        same_bytes("requester", &self.rig.requester.buffer, &self.memory.local)
    }
}

fn same_completion(found: &Wc, due: &Wc) -> Result<()> {
    ensure!(found == due, "wrong completion: {found:?} instead of {due:?}");
    Ok(())
}

fn same_bytes(side: &str, buffer: &Buffer, due: &[u8]) -> Result<()> {
    let found = buffer.read(0..due.len());
    let mut wrong = (0..due.len()).filter(|&offset| found[offset] != due[offset]);
    let Some(first) = wrong.next() else { return Ok(()) };
    bail!(
        "wrong data at the {side}: byte {first} is {:#04x}, not {:#04x} ({} wrong in all)",
        found[first],
        due[first],
        1 + wrong.count()
    )
}
