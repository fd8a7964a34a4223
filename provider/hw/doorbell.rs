//! Doorbell values. All queues share the registers, and are told apart by the `icid`.

use super::pair;

/// The distance between DPM windows in the doorbell region.
pub const WINDOW_BYTES: usize = 1024;

/// Which completions make the adapter raise an event: a CQ doorbell's `agg_flags`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arm {
    Nothing = 0,
    Solicited = 1 << 3,
    Any = 1 << 4,
}

/// `struct rdma_pwm_val16_data`: announces a work queue's WQEs, counted since it was created or reset.
#[inline(always)]
pub fn producer(icid: u16, requests: u16) -> u32 {
    u32::from(icid) | u32::from(requests) << 16
}

/// iWARP's second receive doorbell, which makes firmware look at the first.
#[inline(always)]
pub fn receive_posted(icid: u16) -> u32 {
    const POST_RQ_CF_CMD: u16 = 1 << 1;
    producer(icid, POST_RQ_CF_CMD)
}

/// `struct rdma_pwm_val32_data`: gives a CQ's entries back, counted since it was created.
#[inline(always)]
pub fn consumer(icid: u16, arm: Arm, entries: u64) -> u64 {
    const DB_AGG_CMD_SET: u8 = 1;
    let [icid_low, icid_high] = icid.to_le_bytes();
    pair(u32::from_le_bytes([icid_low, icid_high, arm as u8, DB_AGG_CMD_SET]), entries as u32)
}
