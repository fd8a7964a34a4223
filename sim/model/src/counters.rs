//! Running totals of what the fabric has seen and done.

use serde::{Deserialize, Serialize};

/// Totals over all adapters since the fabric was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Stores to a doorbell region, of any kind.
    pub stores: u64,
    /// Stores to the part of a window that takes bursts.
    pub dpm_stores: u64,
    /// Ordinary SQ doorbells.
    pub sq_doorbells: u64,
    /// RQ doorbells, not counting iWARP's second.
    pub rq_doorbells: u64,
    /// iWARP's second RQ doorbells.
    pub rq_flag_doorbells: u64,
    /// CQ doorbells, those that arm included.
    pub cq_doorbells: u64,
    /// CQ doorbells that arm.
    pub cq_arms: u64,
    /// Enhanced bursts whose own bytes became the request.
    pub enhanced_bursts: u64,
    /// Legacy bursts whose own bytes became the request.
    pub legacy_bursts: u64,
    /// Bursts that were aborted, so that the request came from the ring.
    pub aborted_bursts: u64,
    /// Bit `n` is set once a burst has started in window `n` (modulo 64).
    pub windows_used: u64,
    /// Doorbells and bursts lost to an overflow.
    pub dropped_doorbells: u64,
    /// Times that the recovery records were replayed.
    pub recoveries: u64,
    /// Replayed records that were behind their queue's latest doorbell.
    pub stale_records: u64,
    /// Send WQEs fetched.
    pub send_wqes: u64,
    /// Receive WQEs fetched, from RQs and SRQs.
    pub recv_wqes: u64,
    /// Requests carried out without error.
    pub requests: u64,
    /// The bytes that those requests moved.
    pub bytes: u64,
    /// CQEs written.
    pub cqes: u64,
    /// CQEs with a status other than success.
    pub error_cqes: u64,
    /// Signaled requests whose CQE a fault held back.
    pub merged_completions: u64,
    /// Requests that a fault delayed.
    pub delays: u64,
    /// Responders that a fault killed.
    pub killed_peers: u64,
    /// Payloads that a fault corrupted.
    pub corrupted_payloads: u64,
    /// Requests that found no receive posted.
    pub receiver_not_ready: u64,
    /// Completion events raised.
    pub cq_events: u64,
    /// CQs that overflowed.
    pub cq_overflows: u64,
    /// Rules broken, including those since taken.
    pub violations: u64,
}
