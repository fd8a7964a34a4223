//! Doorbell values. All queues share the registers, and are told apart by the `icid`.

use super::pair;

/// The distance between DPM windows in the doorbell region.
pub const WINDOW_BYTES: usize = 1024;

/// Which completions make the adapter raise an event.
#[derive(Debug, Clone, Copy)]
pub enum Arm {
    Nothing = 0,
    Solicited = 1 << 3,
    Any = 1 << 4,
}

/// Announces a work queue's requests, counted since it was created or reset.
#[inline(always)]
pub fn producer(icid: u16, requests: u16) -> u32 {
    u32::from(icid) | u32::from(requests) << 16
}

/// iWARP's second receive doorbell, which makes firmware look at the first.
#[inline(always)]
pub fn receive_posted(icid: u16) -> u32 {
    const POST_RQ_FLAG: u16 = 1 << 1;
    producer(icid, POST_RQ_FLAG)
}

/// Gives a CQ's entries back, counted since it was created. The adapter keeps the low 32 bits.
#[inline(always)]
pub fn consumer(icid: u16, arm: Arm, entries: u64) -> u64 {
    const SET_VALUE: u32 = 1 << 24;
    pair(u32::from(icid) | (arm as u32) << 16 | SET_VALUE, entries as u32)
}
