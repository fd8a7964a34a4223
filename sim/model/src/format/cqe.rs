//! Completion queue entries.

use super::send::{Op, Request};
use super::{field, le32, le64};

/// The size of an entry.
pub const SIZE: usize = 32;
/// The offset of the byte whose lowest bit is the toggle.
pub const FLAGS: usize = 30;
/// The offset of the status, which is 0 for success.
pub const STATUS: usize = 31;

const INVALIDATED: u8 = 1 << 3;
const IMMEDIATE: u8 = 1 << 4;
const RDMA: u8 = 1 << 5;

/// The requester statuses that the model gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendStatus {
    Ok = 0,
    LocalLength = 2,
    LocalOperation = 3,
    LocalProtection = 4,
    RemoteInvalidRequest = 6,
    RemoteAccess = 7,
    RemoteOperation = 8,
    RnrRetriesExceeded = 9,
    RetriesExceeded = 10,
    Flushed = 11,
    XrcViolation = 12,
}

/// The responder statuses that the model gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecvStatus {
    Ok = 0,
    LocalAccess = 1,
    LocalLength = 2,
    LocalOperation = 3,
    LocalProtection = 4,
    MemoryManagement = 5,
    Flushed = 7,
}

const SEND_STATUS_NAMES: [&str; 13] = [
    "success",
    "bad response",
    "local length error",
    "local QP operation error",
    "local protection error",
    "memory management error",
    "remote invalid request",
    "remote access error",
    "remote operation error",
    "RNR retries exceeded",
    "transport retries exceeded",
    "flushed",
    "XRC violation",
];

const RECV_STATUS_NAMES: [&str; 8] = [
    "success",
    "local access error",
    "local length error",
    "local QP operation error",
    "local protection error",
    "memory management error",
    "remote invalid request",
    "flushed",
];

/// Which kind of queue a receive came from, with its value in the type field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecvKind {
    Rq = 1,
    Srq = 2,
    XrcSrq = 3,
}

/// An entry that covers every send WQE before number `consumer`.
pub fn requester(handle: u64, consumer: u16, status: SendStatus) -> [u8; SIZE] {
    let mut cqe = [0; SIZE];
    cqe[..2].copy_from_slice(&consumer.to_le_bytes());
    cqe[8..16].copy_from_slice(&handle.to_le_bytes());
    cqe[STATUS] = status as u8;
    cqe
}

/// An entry for a receive.
pub struct Responder<'a> {
    pub kind: RecvKind,
    pub handle: u64,
    pub wr_id: u64,
    /// An RQ's count of WQEs consumed, or an SRQ's id.
    pub index: u16,
    pub status: RecvStatus,
    /// What arrived, if it did.
    pub request: Option<&'a Request>,
}

impl Responder<'_> {
    pub fn encode(&self) -> [u8; SIZE] {
        let mut cqe = [0; SIZE];
        cqe[..8].copy_from_slice(&self.wr_id.to_le_bytes());
        cqe[8..16].copy_from_slice(&self.handle.to_le_bytes());
        cqe[28..30].copy_from_slice(&self.index.to_le_bytes());
        cqe[FLAGS] = (self.kind as u8) << 1;
        cqe[STATUS] = self.status as u8;
        if let Some(request) = self.request {
            cqe[16..20].copy_from_slice(&request.word.to_le_bytes());
            cqe[20..24].copy_from_slice(&request.length.to_le_bytes());
            cqe[FLAGS] |= match request.op {
                Op::SendWithImm => IMMEDIATE,
                Op::SendWithInvalidate => INVALIDATED,
                Op::WriteWithImm => IMMEDIATE | RDMA,
                _ => 0,
            };
        }
        cqe
    }
}

/// Any entry, in words.
pub fn describe(cqe: &[u8; SIZE]) -> String {
    let (flags, handle) = (cqe[FLAGS], le64(cqe, 8));
    let status = |names: &[&str]| match names.get(usize::from(cqe[STATUS])) {
        Some(name) => (*name).to_owned(),
        None => format!("status {}", cqe[STATUS]),
    };
    let le16 = |offset| u16::from_le_bytes(field(cqe, offset));
    let queue = match flags >> 1 & 3 {
        0 => {
            let status = status(&SEND_STATUS_NAMES);
            return format!("SQ up to {}, {status}, QP handle {handle:#x}", le16(0));
        }
        1 => format!("RQ up to {}", le16(28)),
        _ => format!("SRQ {} wr_id {:#x}", le16(28), le64(cqe, 0)),
    };
    let word = match flags & (INVALIDATED | IMMEDIATE) {
        0 => String::new(),
        INVALIDATED => format!(", invalidated {:#x}", le32(cqe, 16)),
        _ => format!(", immediate {:#x}", le32(cqe, 16)),
    };
    let written = if flags & RDMA == 0 { "" } else { " by RDMA write" };
    let (status, length) = (status(&RECV_STATUS_NAMES), le32(cqe, 20));
    format!("{queue}, {status}, {length} bytes{written}{word}, QP handle {handle:#x}")
}
