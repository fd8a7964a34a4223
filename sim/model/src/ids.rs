//! The names of the adapter's objects.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An adapter: its index in [`Config::adapters`](crate::Config::adapters).
pub type AdapterId = u8;

/// A user of an adapter, which owns one doorbell region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UserId {
    /// Its adapter.
    pub adapter: AdapterId,
    /// Its doorbell page index.
    pub dpi: u16,
}

/// A completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CqId {
    /// Its adapter.
    pub adapter: AdapterId,
    /// The number that its doorbells carry.
    pub icid: u16,
}

/// A queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QpId {
    /// Its adapter.
    pub adapter: AdapterId,
    /// Its `qp_num`: the icid, with 0xff above it on RoCE.
    pub number: u32,
}

impl QpId {
    /// The icid of its receive side. On RoCE the send side has the next one; on iWARP, the same.
    pub fn icid(self) -> u16 {
        (self.number & 0xffff) as u16
    }
}

/// A shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SrqId {
    /// Its adapter.
    pub adapter: AdapterId,
    /// Its number, which XRC requests name.
    pub id: u16,
}

/// Anything that an asynchronous event can concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Object {
    /// A completion queue.
    Cq(CqId),
    /// A queue pair.
    Qp(QpId),
    /// A shared receive queue.
    Srq(SrqId),
}

/// One ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Queue {
    /// A QP's send queue.
    Sq(QpId),
    /// A QP's receive queue.
    Rq(QpId),
    /// A shared receive queue.
    Srq(SrqId),
    /// A completion queue.
    Cq(CqId),
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sq(qp) => write!(f, "qedr{} QP {:#x} SQ", qp.adapter, qp.number),
            Self::Rq(qp) => write!(f, "qedr{} QP {:#x} RQ", qp.adapter, qp.number),
            Self::Srq(srq) => write!(f, "qedr{} SRQ {}", srq.adapter, srq.id),
            Self::Cq(cq) => write!(f, "qedr{} CQ {}", cq.adapter, cq.icid),
        }
    }
}
