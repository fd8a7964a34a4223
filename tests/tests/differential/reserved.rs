//! Blanks the bytes that the comparison leaves aside.
//!
//! In descriptors these are the bytes that stock libqedr never writes, so that they hold whatever
//! was in the ring before. Reserved bytes that it does clear are compared like any others.

use std::ops::Range;

use qedr_sim_control::model::Queue;

/// Values of a send WQE's `req_type`.
pub mod req_type {
    pub const SEND: u8 = 0;
    pub const SEND_IMM: u8 = 1;
    pub const SEND_INV: u8 = 2;
    pub const WRITE: u8 = 3;
    pub const WRITE_IMM: u8 = 4;
    pub const READ: u8 = 5;
    pub const COMPARE_SWAP: u8 = 6;
    pub const FETCH_ADD: u8 = 7;
}
use req_type::*;

/// Where the byte at `offset` goes when each 8 bytes are reversed, as in inline data and in legacy
/// bursts.
pub fn swapped(offset: usize) -> usize {
    offset ^ 7
}

/// The number of inline bytes in a send WQE, if it is flagged as inline.
pub fn inline_length(wqe: &[u8]) -> Option<usize> {
    (wqe[13] & 0x10 != 0).then(|| u32::from_le_bytes(wqe[4..8].try_into().unwrap()) as usize)
}

pub fn is_enhanced(burst: &[u8]) -> bool {
    burst[4] >> 6 != 0
}

/// The WQE in a legacy burst.
pub fn legacy_wqe(burst: &[u8]) -> Vec<u8> {
    (8..burst.len()).map(|offset| burst[swapped(offset)]).collect()
}

fn blank(bytes: &mut [u8], range: Range<usize>) {
    bytes.iter_mut().take(range.end).skip(range.start).for_each(|byte| *byte = 0);
}

fn blank_send_wqe(wqe: &mut [u8], xrc: bool) {
    let kind = wqe[12];
    if matches!(kind, SEND | WRITE | READ | COMPARE_SWAP | FETCH_ADD) {
        blank(wqe, 0..4);
    }
    if !xrc {
        blank(wqe, 8..12);
    }
    if matches!(kind, COMPARE_SWAP | FETCH_ADD) {
        // The kernel driver leaves an atomic's length unwritten too.
        blank(wqe, 4..8);
        blank(wqe, 28..32);
    }
    if kind == FETCH_ADD {
        blank(wqe, 32..40);
    }
    if let Some(length) = inline_length(wqe) {
        (32 + length..wqe.len()).for_each(|padding| wqe[swapped(padding)] = 0);
    }
}

pub fn wqe(queue: Queue, bytes: &[u8], xrc: bool) -> Vec<u8> {
    let mut wqe = bytes.to_vec();
    match queue {
        Queue::Sq(_) => blank_send_wqe(&mut wqe, xrc),
        Queue::Srq(_) => blank(&mut wqe, 9..16),
        Queue::Rq(_) | Queue::Cq(_) => {}
    }
    wqe
}

pub fn burst(bytes: &[u8], xrc: bool) -> Vec<u8> {
    if is_enhanced(bytes) || bytes.len() < 24 {
        return bytes.to_vec();
    }
    let mut wqe = legacy_wqe(bytes);
    blank_send_wqe(&mut wqe, xrc);
    [&bytes[..8], &wqe].concat()
}

/// A CQE without the QP handle, which is each provider's own, or the toggle bit, which depends on
/// the size of its ring.
pub fn cqe(mut bytes: [u8; 32]) -> Vec<u8> {
    blank(&mut bytes, 8..16);
    bytes[30] &= !1;
    bytes.to_vec()
}
