//! Completion queue entries.

use super::send::{Op, Request};
use super::{field, le32, le64};

/// The size of an entry.
pub const SIZE: usize = 32;
// The offsets in `rdma_cqe_requester` and `rdma_cqe_responder`.
const SQ_CONS: usize = 0;
const SRQ_WR_ID: usize = 0;
const QP_HANDLE: usize = 8;
const IMM_DATA_OR_INV_R_KEY: usize = 16;
const LENGTH: usize = 20;
const RQ_CONS_OR_SRQ_ID: usize = 28;
/// The offset of the byte whose lowest bit is the toggle.
pub const FLAGS: usize = 30;
/// The offset of the status, which is 0 for success.
pub const STATUS: usize = 31;

// The fields of `flags`, above the toggle bit.
const TYPE_SHIFT: u8 = 1;
const INV_FLG: u8 = 1 << 3;
const IMM_FLG: u8 = 1 << 4;
const RDMA_FLG: u8 = 1 << 5;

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

fn put(cqe: &mut [u8; SIZE], offset: usize, bytes: &[u8]) {
    cqe[offset..][..bytes.len()].copy_from_slice(bytes);
}

/// An entry that covers every send WQE before number `sq_cons`.
pub fn requester(handle: u64, sq_cons: u16, status: SendStatus) -> [u8; SIZE] {
    let mut cqe = [0; SIZE];
    put(&mut cqe, SQ_CONS, &sq_cons.to_le_bytes());
    put(&mut cqe, QP_HANDLE, &handle.to_le_bytes());
    cqe[STATUS] = status as u8;
    cqe
}

/// An entry for a receive.
pub struct Responder<'a> {
    pub kind: RecvKind,
    pub handle: u64,
    pub wr_id: u64,
    /// An RQ's count of WQEs consumed, or an SRQ's id.
    pub rq_cons_or_srq_id: u16,
    pub status: RecvStatus,
    /// What arrived, if it did.
    pub request: Option<&'a Request>,
}

impl Responder<'_> {
    pub fn encode(&self) -> [u8; SIZE] {
        let mut cqe = [0; SIZE];
        put(&mut cqe, SRQ_WR_ID, &self.wr_id.to_le_bytes());
        put(&mut cqe, QP_HANDLE, &self.handle.to_le_bytes());
        put(&mut cqe, RQ_CONS_OR_SRQ_ID, &self.rq_cons_or_srq_id.to_le_bytes());
        cqe[FLAGS] = (self.kind as u8) << TYPE_SHIFT;
        cqe[STATUS] = self.status as u8;
        if let Some(request) = self.request {
            put(&mut cqe, IMM_DATA_OR_INV_R_KEY, &request.inv_key_or_imm_data.to_le_bytes());
            put(&mut cqe, LENGTH, &request.length.to_le_bytes());
            cqe[FLAGS] |= match request.op {
                Op::SendWithImm => IMM_FLG,
                Op::SendWithInvalidate => INV_FLG,
                Op::WriteWithImm => IMM_FLG | RDMA_FLG,
                _ => 0,
            };
        }
        cqe
    }
}

/// Any entry, in words.
pub fn describe(cqe: &[u8; SIZE]) -> String {
    let (flags, handle) = (cqe[FLAGS], le64(cqe, QP_HANDLE));
    let status = |names: &[&str]| match names.get(usize::from(cqe[STATUS])) {
        Some(name) => (*name).to_owned(),
        None => format!("status {}", cqe[STATUS]),
    };
    let le16 = |offset| u16::from_le_bytes(field(cqe, offset));
    let queue = match flags >> TYPE_SHIFT & 3 {
        0 => {
            let status = status(&SEND_STATUS_NAMES);
            return format!("SQ up to {}, {status}, QP handle {handle:#x}", le16(SQ_CONS));
        }
        1 => format!("RQ up to {}", le16(RQ_CONS_OR_SRQ_ID)),
        _ => format!("SRQ {} wr_id {:#x}", le16(RQ_CONS_OR_SRQ_ID), le64(cqe, SRQ_WR_ID)),
    };
    let imm_or_key = match flags & (INV_FLG | IMM_FLG) {
        0 => String::new(),
        INV_FLG => format!(", invalidated {:#x}", le32(cqe, IMM_DATA_OR_INV_R_KEY)),
        _ => format!(", immediate {:#x}", le32(cqe, IMM_DATA_OR_INV_R_KEY)),
    };
    let written = if flags & RDMA_FLG == 0 { "" } else { " by RDMA write" };
    let (status, length) = (status(&RECV_STATUS_NAMES), le32(cqe, LENGTH));
    format!("{queue}, {status}, {length} bytes{written}{imm_or_key}, QP handle {handle:#x}")
}
