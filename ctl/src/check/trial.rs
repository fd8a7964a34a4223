//! Runs one case, and judges its completions and every byte on both sides.

use super::message::{Memory, Message};
use super::plan::{Case, Operation, SCRATCH};
use super::rig::Rig;
use super::station::Station;
use super::wire::{Order, Reply, Wire, ask};
use crate::library::Provider;
use anyhow::{Context, Result, bail, ensure};
use qedr_verbs::sys::*;
use qedr_verbs::{Buffer, Op, SendWr, Wc};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Debug, Display};

/// How a case went with one provider.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Every completion and byte was as the verbs API defines it.
    Passed,
    /// The adapter refused the request with this status, as it may. Stock must see the same.
    Refused(String),
    Failed(String),
}

/// The error of a wait that came to nothing.
#[derive(Debug)]
pub struct Stall(pub String);

impl Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Stall {}

/// Runs `case`, with bytes that depend on `seed` alone.
pub fn run(wire: &mut Wire, rig: &Rig, case: &Case, seed: u64) -> Result<Outcome> {
    for round in 1..=case.rounds {
        let seed = seed << 32 | round as u64;
        match Round::prepare(wire, *case, seed).and_then(|round| round.run(wire, rig)) {
            Ok(Outcome::Passed) => {}
            Err(error) if case.rounds > 1 => return Err(error.context(format!("round {round}"))),
            other => return other,
        }
    }
    Ok(Outcome::Passed)
}

/// One posting of a case's list. Both sides make the same one.
pub struct Round {
    case: Case,
    messages: Vec<Message>,
    memory: Memory,
}

impl Round {
    pub fn new(case: Case, seed: u64) -> Result<Self> {
        ensure!(case.is_possible(), "{case:?} is no case of a check");
        let rng = &mut fastrand::Rng::with_seed(seed);
        let messages = (0..case.list).map(|position| Message::new(&case, position, rng)).collect();
        Ok(Self { case, messages, memory: Memory::random(&case, rng) })
    }

    /// Makes a round here, and has the responder get ready for it.
    pub fn prepare(wire: &mut Wire, case: Case, seed: u64) -> Result<Self> {
        let key =
            ask!(wire, Order::Prepare { case, seed }, Reply::Prepared { doomed_key } => doomed_key);
        Ok(Self::new(case, seed)?.invalidating(key.context("at the responder")?))
    }

    /// Says which key its sends with invalidate name.
    pub fn invalidating(mut self, key: u32) -> Self {
        if self.case.operation == Operation::SendInv {
            self.messages.iter_mut().for_each(|message| message.imm_or_key = key);
        }
        self
    }

    /// Fills the responder's buffer, and posts the receives.
    pub fn prepare_responder(&self, station: &Station) -> Result<()> {
        station.buffer.write(0, &self.memory.remote);
        if self.case.operation.is_received() {
            let receives: Vec<_> = self.messages.iter().map(|it| it.receive(station)).collect();
            station.try_post_recv(&receives).context("posting receives")?;
        }
        station.arm()
    }

    /// Fills the requester's buffer, and returns the requests.
    pub fn requests<'a>(&self, rig: &'a Rig) -> Vec<SendWr<'a>> {
        rig.station.buffer.write(0, &self.memory.local);
        self.messages.iter().map(|message| message.request(rig, &self.memory)).collect()
    }

    fn run(self, wire: &mut Wire, rig: &Rig) -> Result<Outcome> {
        let mut requests = self.requests(rig);
        rig.station.arm()?;
        let together = if self.case.one_by_one { 1 } else { requests.len() };
        requests.chunks_mut(together).try_for_each(|list| rig.post(list))?;
        let outcome = self.judge_sends(rig).context("at the requester")?;
        if outcome != Outcome::Passed && self.case.operation != Operation::BadRead {
            return Ok(outcome);
        }
        if let Reply::Refused(status) = self.settle(wire, rig)? {
            return Ok(Outcome::Refused(status));
        }
        same_bytes("requester", &rig.station.buffer, &self.memory_afterwards().local)?;
        Ok(outcome)
    }

    /// Has the responder judge its side, once all that was written has arrived there.
    ///
    /// A write's completion doesn't promise that, least of all on iWARP. A later read's does.
    pub fn settle(&self, wire: &mut Wire, rig: &Rig) -> Result<Reply> {
        if self.case.operation == Operation::Write || self.case.operation.is_atomic() {
            let sge = rig.station.buffer.sge(SCRATCH..SCRATCH + 1);
            rig.post(&mut [SendWr::new(0, Op::Read(rig.remote(SCRATCH)), [sge])])?;
            let done = rig.station.completions(1).context("reading back")?;
            ensure!(matches!(done[..], [wc] if wc.is_ok() && wc.id == 0), "reading back: {done:?}");
        }
        ask!(wire, Order::Verify, reply @ (Reply::Done | Reply::Refused(_)) => reply)
    }

    fn judge_sends(&self, rig: &Rig) -> Result<Outcome> {
        if self.case.operation == Operation::BadRead {
            return self.expect_refusal(rig);
        }
        let signaled: Vec<_> = self.messages.iter().filter(|message| message.is_signaled).collect();
        let done = rig.station.completions(signaled.len())?;
        if let Some(refusal) = self.refusal(&done, signaled.len())? {
            return Ok(refusal);
        }
        done.iter()
            .zip(signaled)
            .try_for_each(|(wc, message)| self.check_sent(rig, wc, message))?;
        Ok(Outcome::Passed)
    }

    /// Checks the receives' completions, and the responder's buffer.
    pub fn judge_responder(&self, station: &Station) -> Result<Outcome> {
        if self.case.operation.is_received() {
            let done = station.completions(self.case.list).context("at the responder")?;
            if let Some(refusal) =
                self.refusal(&done, self.case.list).context("at the responder")?
            {
                return Ok(refusal);
            }
            let mut receives = done.iter().zip(&self.messages);
            receives.try_for_each(|(wc, message)| self.check_received(station, wc, message))?;
        }
        same_bytes("responder", &station.buffer, &self.memory_afterwards().remote)?;
        Ok(Outcome::Passed)
    }

    /// Checks that `done` has `count` successes, or else a failure that is allowed.
    fn refusal(&self, done: &[Wc], count: usize) -> Result<Option<Outcome>> {
        if let Some(status) = done.iter().find(|wc| !wc.is_ok()).map(Wc::status_text) {
            // An adapter need not let the key of an ordinary region be invalidated.
            ensure!(self.case.operation == Operation::SendInv, "completed with \"{status}\"");
            return Ok(Some(Outcome::Refused(status.to_owned())));
        }
        ensure!(done.len() == count, "a stray completion: {:?}", done.last());
        Ok(None)
    }

    /// The first request must fail, and the others must be flushed.
    fn expect_refusal(&self, rig: &Rig) -> Result<Outcome> {
        let mut done = Vec::new();
        while done.len() < self.case.list {
            done.extend(rig.station.completions(1)?);
        }
        let is_in_order = done.iter().map(|wc| wc.id).eq(self.messages.iter().map(|m| m.id));
        let is_flushed = done[1..].iter().all(|wc| wc.status == IBV_WC_WR_FLUSH_ERR);
        let statuses: Vec<_> = done.iter().map(Wc::status_text).collect();
        ensure!(is_in_order, "completed out of order, with {statuses:?}");
        ensure!(is_flushed && !done[0].is_ok(), "completed with {statuses:?}");
        Ok(Outcome::Refused(statuses[0].to_owned()))
    }

    fn memory_afterwards(&self) -> Memory {
        let mut memory = self.memory.clone();
        if self.case.operation != Operation::BadRead {
            self.messages.iter().for_each(|message| message.apply(&mut memory));
        }
        memory
    }

    fn check_sent(&self, rig: &Rig, wc: &Wc, message: &Message) -> Result<()> {
        let operation = self.case.operation;
        let opcode = match operation {
            Operation::Send | Operation::SendImm | Operation::SendInv => IBV_WC_SEND,
            Operation::Write | Operation::WriteImm => IBV_WC_RDMA_WRITE,
            Operation::Read | Operation::BadRead => IBV_WC_RDMA_READ,
            Operation::CompareSwap => IBV_WC_COMP_SWAP,
            Operation::FetchAdd => IBV_WC_FETCH_ADD,
        };
        same("wr_id", wc.id, message.id)?;
        same("opcode", wc.opcode, opcode)?;
        same("qp_num", wc.qp_num, rig.station.qp.number())?;
        if operation.fetches() {
            same("byte_len", wc.byte_len as usize, self.case.size)?;
        }
        Ok(())
    }

    fn check_received(&self, station: &Station, wc: &Wc, message: &Message) -> Result<()> {
        let operation = self.case.operation;
        let has_imm = matches!(operation, Operation::SendImm | Operation::WriteImm);
        let opcode = if operation.is_send() { IBV_WC_RECV } else { IBV_WC_RECV_RDMA_WITH_IMM };
        same("wr_id", wc.id, message.id)?;
        same("opcode", wc.opcode, opcode)?;
        same("byte_len", wc.byte_len as usize, self.case.size)?;
        same("imm_data", wc.imm, has_imm.then_some(message.imm_or_key))?;
        // Only a patched qed gives firmware an XRC receive QP's number.
        if !station.group.is_xrc() {
            same("qp_num", wc.qp_num, station.qp.number())?;
        }
        // Stock never reports the key, so there is no telling whether firmware must.
        if station.provider == Provider::Ours && wc.invalidated.is_some() {
            let key = (operation == Operation::SendInv).then_some(message.imm_or_key);
            same("invalidated_rkey", wc.invalidated, key)?;
        }
        Ok(())
    }
}

fn same<T: PartialEq + Debug>(field: &str, found: T, due: T) -> Result<()> {
    ensure!(found == due, "wrong completion: {field} is {found:?}, not {due:?}");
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
