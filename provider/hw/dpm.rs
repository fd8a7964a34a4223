//! DPM (doorbell payload mode): a request stored to the doorbell region in a burst of words, which
//! saves the adapter fetching it from the ring.
//!
//! Both forms are derived from the finished WQE, word by word, with no staging buffer.

use super::sq::{self, HEADER_ELEMENTS, Opcode, flag};
use super::{Element, MAX_SGES, pair};

/// Words that a window takes in one burst.
pub const MAX_WORDS: usize = 40;
/// Words between two flushes of the write-combining buffer.
pub const WORDS_PER_FLUSH: usize = 8;

/// Fields of `struct db_roce_dpm_params`. Its low bits are the burst's size in words.
mod params {
    pub const DPM_TYPE_ROCE: u32 = 1 << 6;
    pub const OPCODE_SHIFT: u32 = 8;
    pub const WQE_SIZE_SHIFT: u32 = 16;
    pub const ACK_REQUEST: u32 = 1 << 28;
    pub const S_FLG: u32 = 1 << 29;
    pub const COMPLETION_FLG: u32 = 1 << 30;
}

/// InfiniBand's opcodes for an RC message of one packet.
mod bth {
    pub const SEND_ONLY: u32 = 0x04;
    pub const SEND_ONLY_WITH_IMM: u32 = 0x05;
    pub const RDMA_WRITE_ONLY: u32 = 0x0a;
    pub const RDMA_WRITE_ONLY_WITH_IMM: u32 = 0x0b;
    pub const SEND_ONLY_WITH_INV: u32 = 0x17;
}

/// The sizes of the extended headers: the RETH, and the ImmDt or IETH.
const RETH_BYTES: u32 = 16;
const IMM_BYTES: u32 = 4;

/// Takes a whole burst.
pub trait Sink {
    /// The words of `head`, fewer than one flush takes, and then the rest.
    fn send<const N: usize>(self, head: [u64; N], rest: impl Iterator<Item = u64>);
}

/// The legacy form: the WQE itself, each word's bytes reversed.
#[inline(always)]
pub fn legacy(doorbell: u32, wqe: &[Element], out: impl Sink) {
    // Only SGEs go this way. Saying so leaves no code for longer bursts.
    assert!(wqe.len() <= HEADER_ELEMENTS + MAX_SGES);
    let words = wqe.as_flattened();
    out.send([pair(doorbell, 1 + words.len() as u32)], words.iter().map(|word| word.swap_bytes()));
}

/// The enhanced form, for an inline send or write: the RoCE packet from its extended headers on.
#[inline(always)]
pub fn enhanced(doorbell: u32, wqe: &[Element], always_ack: bool, out: impl Sink) {
    let [first, [remote_va, r_key], data @ ..] = wqe else { unreachable!("a WQE has a header") };
    let (imm, length, control) = (first[0] as u32, sq::length(first), sq::control(first));
    let mut flags = params::DPM_TYPE_ROCE | if always_ack { params::ACK_REQUEST } else { 0 };
    if control.has(flag::COMP_FLG) {
        flags |= params::COMPLETION_FLG | params::ACK_REQUEST;
    }
    if control.has(flag::SE_FLG) {
        flags |= params::S_FLG;
    }
    let header = |opcode: u32, header_bytes: u32| {
        let wqe_size = header_bytes + length;
        // This word, and then the payload's.
        let size = (8 + wqe_size + 7) >> 3;
        pair(
            doorbell,
            flags | opcode << params::OPCODE_SHIFT | wqe_size << params::WQE_SIZE_SHIFT | size,
        )
    };
    let (va, key_and_length) = (remote_va.swap_bytes(), pair(length, *r_key as u32).swap_bytes());

    let words = data.as_flattened();
    let up_to = |bytes: u32| &words[..words.len().min(bytes.div_ceil(8) as usize)];
    let aligned = || up_to(length).iter().map(|word| word.swap_bytes());
    // Immediate data or a key takes half a word, and the data follows it without a gap.
    let join = |high: u32, at: usize| {
        pair(words.get(at).map_or(0, |word| (word >> 32) as u32), high).swap_bytes()
    };
    let shifted = || {
        (1..).zip(up_to(length.saturating_sub(IMM_BYTES))).map(|(at, &word)| join(word as u32, at))
    };
    match control.opcode() {
        Opcode::Write => {
            out.send([header(bth::RDMA_WRITE_ONLY, RETH_BYTES), va, key_and_length], aligned());
        }
        Opcode::Send => out.send([header(bth::SEND_ONLY, 0)], aligned()),
        Opcode::WriteImm => {
            let header = header(bth::RDMA_WRITE_ONLY_WITH_IMM, RETH_BYTES + IMM_BYTES);
            out.send([header, va, key_and_length, join(imm, 0)], shifted());
        }
        opcode => {
            let is_imm = opcode == Opcode::SendImm;
            let opcode = if is_imm { bth::SEND_ONLY_WITH_IMM } else { bth::SEND_ONLY_WITH_INV };
            out.send([header(opcode, IMM_BYTES), join(imm, 0)], shifted());
        }
    }
}
