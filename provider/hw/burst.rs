//! DPM bursts: a request pushed through the doorbell region, to save the adapter fetching it.
//!
//! Both forms are derived from the finished WQE, word by word, with no staging buffer.

use super::send::{self, HEADER_ELEMENTS, Opcode, flag};
use super::{Element, MAX_SGES, pair};

/// Words that a window takes in one burst.
pub const MAX_WORDS: usize = 40;
/// Words between two flushes of the write-combining buffer.
pub const WORDS_PER_FLUSH: usize = 8;

const TYPE_ROCE: u32 = 1 << 6;
const ACK: u32 = 1 << 28;
const SOLICITED: u32 = 1 << 29;
const COMPLETION: u32 = 1 << 30;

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
    let [first, [remote_addr, remote_key], data @ ..] = wqe else {
        unreachable!("a WQE has a header")
    };
    let (tag, length, control) = (first[0] as u32, send::length(first), send::control(first));
    let mut flags = TYPE_ROCE | if always_ack { ACK } else { 0 };
    if control.has(flag::COMPLETION) {
        flags |= COMPLETION | ACK;
    }
    if control.has(flag::SOLICITED) {
        flags |= SOLICITED;
    }
    // From the InfiniBand opcode of a message in one packet, and the bytes of extended headers.
    let header = |opcode: u32, headers: u32| {
        let bytes = headers + length;
        pair(doorbell, flags | opcode << 8 | bytes << 16 | (bytes + 15) >> 3)
    };
    let (addr, key) = (remote_addr.swap_bytes(), pair(length, *remote_key as u32).swap_bytes());

    let words = data.as_flattened();
    let up_to = |bytes: u32| &words[..words.len().min(bytes.div_ceil(8) as usize)];
    let plain = || up_to(length).iter().map(|word| word.swap_bytes());
    // A tag takes half a word, and the data follows it without a gap.
    let join = |high: u32, at: usize| {
        pair(words.get(at).map_or(0, |word| (word >> 32) as u32), high).swap_bytes()
    };
    let tagged =
        || (1..).zip(up_to(length.saturating_sub(4))).map(|(at, &word)| join(word as u32, at));
    match control.opcode() {
        Opcode::Write => out.send([header(0x0a, 16), addr, key], plain()),
        Opcode::Send => out.send([header(0x04, 0)], plain()),
        Opcode::WriteImm => out.send([header(0x0b, 20), addr, key, join(tag, 0)], tagged()),
        opcode => {
            let opcode = if opcode == Opcode::SendImm { 0x05 } else { 0x17 };
            out.send([header(opcode, 4), join(tag, 0)], tagged());
        }
    }
}
