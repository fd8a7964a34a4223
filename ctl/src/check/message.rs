//! One request of a case: where its bytes lie on each side, and what it must do to them.

use super::plan::{Case, Operation};
use super::rig::Rig;
use super::station::Station;
use qedr_verbs::{Op, RecvWr, Remote, SendWr};
use std::ops::Range;

/// Bytes around each piece, which nothing may touch.
const MARGIN: usize = 24;
const WORD: usize = 8;

/// The start of the requester's buffer and of the responder's.
#[derive(Clone)]
pub struct Memory {
    pub local: Vec<u8>,
    pub remote: Vec<u8>,
}

impl Memory {
    /// Random bytes, as many as a round of `case` works on.
    pub fn random(case: &Case, rng: &mut fastrand::Rng) -> Self {
        let mut side = || {
            let mut bytes = vec![0; case.list * stride(case)];
            rng.fill(&mut bytes);
            bytes
        };
        Self { local: side(), remote: side() }
    }
}

/// A request in a list.
pub struct Message {
    case: Case,
    /// Its `wr_id`, and its receive's.
    pub id: u64,
    pub is_signaled: bool,
    /// Its immediate value, or the key that it invalidates.
    pub imm_or_key: u32,
    /// An atomic's operand.
    operand: u64,
    local: Vec<Range<usize>>,
    remote: Vec<Range<usize>>,
}

impl Message {
    /// The request at `position` in the list of `case`.
    pub fn new(case: &Case, position: usize, rng: &mut fastrand::Rng) -> Self {
        let start = position * stride(case) + MARGIN;
        // Only atomics need alignment, so all else goes without.
        let (local, remote) = if case.operation.is_atomic() { (0, 0) } else { (1, 3) };
        let remote_pieces = if case.operation.is_send() { case.pieces } else { 1 };
        Self {
            case: *case,
            id: rng.u64(..),
            is_signaled: (case.list - 1 - position) % 4 == 0,
            imm_or_key: rng.u32(..),
            operand: rng.u64(..),
            local: split(start + local, case.size, case.pieces, rng),
            remote: split(start + remote, case.size, remote_pieces, rng),
        }
    }

    /// The work request. A compare and swap expects to find what `before` has.
    pub fn request<'a>(&self, rig: &'a Rig, before: &Memory) -> SendWr<'a> {
        let place = rig.remote(self.remote.first().map_or(0, |piece| piece.start));
        let op = match self.case.operation {
            Operation::Send => Op::Send,
            Operation::SendImm => Op::SendImm(self.imm_or_key),
            Operation::SendInv => Op::SendInv(self.imm_or_key),
            Operation::Write => Op::Write(place),
            Operation::WriteImm => Op::WriteImm(place, self.imm_or_key),
            Operation::Read => Op::Read(place),
            Operation::CompareSwap => Op::CompareSwap(place, self.target(before), self.operand),
            Operation::FetchAdd => Op::FetchAdd(place, self.operand),
            // The low byte is the key proper, so this names no other region.
            Operation::BadRead => Op::Read(Remote { rkey: place.rkey ^ 0xff, ..place }),
        };
        let sges = self.local.iter().map(|piece| rig.station.buffer.sge(piece.clone()));
        let request = SendWr::new(self.id, op, sges);
        let request = if self.case.inline { request.inline() } else { request };
        if self.is_signaled { request } else { request.unsignaled() }
    }

    /// The receive that it uses up.
    pub fn receive<'a>(&self, station: &'a Station) -> RecvWr<'a> {
        let pieces = if self.case.operation.is_send() { self.remote.as_slice() } else { &[] };
        RecvWr::new(self.id, pieces.iter().map(|piece| station.buffer.sge(piece.clone())))
    }

    /// Does to `memory` what the adapter should do to the buffers.
    pub fn apply(&self, memory: &mut Memory) {
        let operation = self.case.operation;
        if !operation.fetches() {
            return scatter(&gather(&memory.local, &self.local), &mut memory.remote, &self.remote);
        }
        scatter(&gather(&memory.remote, &self.remote), &mut memory.local, &self.local);
        let new = match operation {
            Operation::CompareSwap => self.operand,
            Operation::FetchAdd => self.target(memory).wrapping_add(self.operand),
            _ => return,
        };
        scatter(&new.to_ne_bytes(), &mut memory.remote, &self.remote);
    }

    /// The word that an atomic works on.
    fn target(&self, memory: &Memory) -> u64 {
        u64::from_ne_bytes(std::array::from_fn(|byte| memory.remote[self.remote[0].start + byte]))
    }
}

/// The bytes from one request of a list to the next.
pub fn stride(case: &Case) -> usize {
    (case.size + (case.pieces + 3) * MARGIN).next_multiple_of(WORD)
}

/// `size` bytes in `count` pieces of random lengths, with margins between them.
fn split(
    mut start: usize,
    size: usize,
    count: usize,
    rng: &mut fastrand::Rng,
) -> Vec<Range<usize>> {
    let mut left = size;
    let piece = |later: usize| {
        let length = if later == 0 { left } else { rng.usize(1..=left - later) };
        let piece = start..start + length;
        (start, left) = (piece.end + MARGIN, left - length);
        piece
    };
    (0..count).rev().map(piece).collect()
}

fn gather(memory: &[u8], pieces: &[Range<usize>]) -> Vec<u8> {
    pieces.iter().map(|piece| &memory[piece.clone()]).collect::<Vec<_>>().concat()
}

fn scatter(mut bytes: &[u8], memory: &mut [u8], pieces: &[Range<usize>]) {
    for piece in pieces {
        let (first, rest) = bytes.split_at(piece.len());
        memory[piece.clone()].copy_from_slice(first);
        bytes = rest;
    }
}
