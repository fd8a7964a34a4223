//! What the adapter saw and wrote, as raw bytes that also print in a form for people.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::format::{self, burst, cqe, recv::Receive, send::Request};
use crate::{CqId, QpId, Queue, SrqId, Violation, register};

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

impl fmt::Display for TraceEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Doorbell { queue, register, value, dropped } => {
                let lost = if *dropped { " (dropped)" } else { "" };
                write!(f, "{queue} doorbell: {}{lost}", doorbell(*queue, *register, *value))
            }
            Self::Burst { qp, window, bytes, aborted } => {
                let end = if *aborted { " (aborted)" } else { "" };
                let (queue, len) = (Queue::Sq(*qp), bytes.len());
                write!(f, "{queue} burst of {len} bytes in window {window}{end}: ")?;
                let Some((header, body)) = bytes.split_first_chunk() else { return Ok(()) };
                let header = burst::Header(u64::from_le_bytes(*header));
                let form = header.form().map_or("unknown form", burst::Form::name);
                let request = decoded(header.request(body));
                write!(f, "{form}, producer {}, {request}", header.producer())
            }
            Self::Wqe { queue, index, bytes } => {
                let text = match queue {
                    Queue::Sq(_) => decoded(Request::decode(bytes)),
                    Queue::Srq(_) => decoded(Receive::decode_shared(bytes)),
                    _ => decoded(Receive::decode(bytes)),
                };
                write!(f, "{queue} WQE {index}: {text}")
            }
            Self::SrqProducers { srq, elements, wqes } => {
                write!(f, "{} producers: {wqes} WQEs, {elements} elements", Queue::Srq(*srq))
            }
            Self::Cqe { cq, index, bytes } => {
                write!(f, "{} CQE {index}: {}", Queue::Cq(*cq), cqe::describe(bytes))
            }
            Self::Record { queue, value, replayed } => {
                let verb = if *replayed { "replayed" } else { "holds" };
                write!(f, "{queue} recovery record {verb} {}", doorbell(*queue, 0, *value))
            }
        }
    }
}

fn decoded(result: Result<impl fmt::Display, Violation>) -> String {
    result.map_or_else(|violation| format!("malformed ({violation})"), |wqe| wqe.to_string())
}

fn doorbell(queue: Queue, register: u16, value: u64) -> String {
    let value = format::Doorbell(value);
    match queue {
        Queue::Cq(_) => {
            let arm = match value.agg_flags() {
                0 => "",
                format::ARM_SOLICITED => ", armed for solicited",
                _ => ", armed",
            };
            format!("consumer {}{arm}", value.consumer())
        }
        _ if register == register::IWARP_RQ_FLAGS => format!("flags {:#x}", value.producer()),
        _ => format!("producer {}", value.producer()),
    }
}
