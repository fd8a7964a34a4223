//! DPM bursts: a request pushed through the doorbell region, to save the adapter fetching it.
//!
//! Both forms are derived from the finished WQE, word by word, with no staging buffer.

use super::send::{Control, Opcode, flag};
use super::{Element, pair};

/// Words that a window takes in one burst.
pub const MAX_WORDS: usize = 40;
/// Words between two flushes of the write-combining buffer.
pub const WORDS_PER_FLUSH: usize = 8;

const TYPE_ROCE: u32 = 1 << 6;
const ACK: u32 = 1 << 28;
const SOLICITED: u32 = 1 << 29;
const COMPLETION: u32 = 1 << 30;

/// The legacy form: the WQE itself, each word's bytes reversed.
#[inline(always)]
pub fn legacy(doorbell: u32, wqe: &[Element], mut store: impl FnMut(u64)) {
    store(pair(doorbell, 1 + 2 * wqe.len() as u32));
    for element in wqe {
        store(element[0].swap_bytes());
        store(element[1].swap_bytes());
    }
}

/// The enhanced form, for an inline send or write: the RoCE packet from its extended headers on.
#[inline(always)]
pub fn enhanced(doorbell: u32, wqe: &[Element], always_ack: bool, mut store: impl FnMut(u64)) {
    let [first, [remote_addr, remote_key], data @ ..] = wqe else { return };
    let (tag, length) = (first[0] as u32, (first[0] >> 32) as u32);
    let control = Control((first[1] >> 32) as u32);
    // The InfiniBand opcode of a whole message in one packet, and the bytes of extended headers.
    let (opcode, headers) = match control.opcode() {
        Opcode::Send => (0x04, 0),
        Opcode::SendImm => (0x05, 4),
        Opcode::SendInvalidate => (0x17, 4),
        Opcode::Write => (0x0a, 16),
        _ => (0x0b, 20),
    };
    let bytes = headers + length;
    let mut params = (1 + bytes.div_ceil(8)) | TYPE_ROCE | opcode << 8 | bytes << 16;
    if control.has(flag::COMPLETION) {
        params |= COMPLETION | ACK;
    }
    if control.has(flag::SOLICITED) {
        params |= SOLICITED;
    }
    store(pair(doorbell, if always_ack { params | ACK } else { params }));

    if headers >= 16 {
        store(remote_addr.swap_bytes());
        store(pair(length, *remote_key as u32).swap_bytes());
    }
    let words = data.as_flattened().iter();
    if headers % 8 == 0 {
        words.take(length.div_ceil(8) as usize).for_each(|word| store(word.swap_bytes()));
    } else {
        // The tag takes half a word, and the data follows it without a gap.
        let mut high = tag;
        for &word in words.take((length as usize + 3) / 8) {
            store(pair((word >> 32) as u32, high).swap_bytes());
            high = word as u32;
        }
        let next = data.as_flattened().get((length as usize + 3) / 8).copied().unwrap_or(0);
        store(pair((next >> 32) as u32, high).swap_bytes());
    }
}
