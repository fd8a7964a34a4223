//! What the adapter saw and wrote, as raw bytes that also print in a form for people.

use serde::{Deserialize, Serialize};

use crate::{CqId, QpId, Queue, SrqId};

/// One thing that crossed the bus.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TraceEvent {
    /// An ordinary doorbell.
    Doorbell {
        /// The queue that it names.
        queue: Queue,
        /// The register's offset in its window: one of [`register`](crate::register).
        register: u16,
        /// The value stored.
        value: u64,
        /// Whether an overflow lost it.
        dropped: bool,
    },
    /// A DPM burst, once it has ended.
    Burst {
        /// The QP that it names.
        qp: QpId,
        /// The window that took it.
        window: u16,
        /// The bytes stored, from the 8-byte header on.
        bytes: Vec<u8>,
        /// Whether it was aborted or dropped.
        aborted: bool,
    },
    /// A WQE, as fetched from its ring when it was announced.
    Wqe {
        /// Its SQ, RQ or SRQ.
        queue: Queue,
        /// The number of WQEs before it. A QP's counts wrap at 16 bits.
        index: u32,
        /// All its 16-byte elements.
        bytes: Vec<u8>,
    },
    /// A new value seen in an SRQ's producer pair.
    SrqProducers {
        /// The SRQ.
        srq: SrqId,
        /// The count of ring elements.
        elements: u32,
        /// The count of WQEs.
        wqes: u32,
    },
    /// A CQE.
    Cqe {
        /// Its CQ.
        cq: CqId,
        /// The number of CQEs before it.
        index: u32,
        /// The entry.
        bytes: [u8; 32],
    },
    /// A doorbell recovery record.
    Record {
        /// Its queue.
        queue: Queue,
        /// What it holds.
        value: u64,
        /// Whether it was read to be replayed, or only for the trace.
        replayed: bool,
    },
}
