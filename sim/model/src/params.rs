//! The arguments and results of the control calls, which follow qed's RDMA operations.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CqId, Quirks, Region, SrqId, UserId};

/// Which protocol an adapter speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// RDMA over Converged Ethernet.
    Roce,
    /// RDMA over TCP.
    Iwarp,
}

impl Protocol {
    /// The lowest icid of a QP or a CQ. qed numbers RoCE's connections first of all, and iWARP's
    /// after those of the slow path and Ethernet, whose count goes by the machine.
    pub fn first_icid(self) -> u16 {
        match self {
            Self::Roce => 0,
            Self::Iwarp => 512,
        }
    }

    /// How many icids a QP takes. RoCE's responder has an even one and its requester the next.
    pub fn icids_per_qp(self) -> u16 {
        match self {
            Self::Roce => 2,
            Self::Iwarp => 1,
        }
    }

    /// The number of the QP whose first icid is this.
    pub fn qp_number(self, icid: u16) -> u32 {
        match self {
            Self::Roce => 0xff << 16 | u32::from(icid),
            Self::Iwarp => icid.into(),
        }
    }
}

/// One adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdapterConfig {
    /// Its protocol.
    pub protocol: Protocol,
    /// Whether the kernel lets providers use enhanced DPM.
    pub enhanced_dpm: bool,
    /// Whether the kernel lets providers use legacy DPM.
    pub legacy_dpm: bool,
    /// The number of 1 KiB windows in each doorbell region.
    pub windows: u16,
}

/// A whole fabric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The adapters. An [`AdapterId`](crate::AdapterId) is an index into this.
    pub adapters: Vec<AdapterConfig>,
    /// Hands every trace event to the host as [`Event::Trace`](crate::Event::Trace).
    pub echo_trace: bool,
    /// How long an iWARP message waits for a receive before the connection is torn down.
    ///
    /// iWARP has no RNR retry. The wait stands in for the time that a message spends on the wire,
    /// which programs rely on and which a busy simulator does not give them.
    pub iwarp_receive_grace: Duration,
    /// How many QPs qed asks each adapter for. It asks for as many SRQs.
    pub max_qps: u16,
    /// The fabric drops RoCE packets with more payload than this, as a switch does whose MTU is
    /// lower than the hosts'.
    pub switch_mtu: u16,
    /// How firmware behaves where the sources leave it open.
    pub quirks: Quirks,
}

impl Config {
    /// Linux's `QED_ROCE_QPS`.
    pub const MAX_QPS: u16 = 8192;

    /// A fabric of these adapters, with no trace.
    pub fn new(adapters: Vec<AdapterConfig>) -> Self {
        Self {
            adapters,
            echo_trace: false,
            iwarp_receive_grace: Duration::from_secs(2),
            max_qps: Self::MAX_QPS,
            switch_mtu: u16::MAX,
            quirks: Quirks::default(),
        }
    }
}

/// Why a control call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// The call names an object that does not exist.
    #[error("there is no {kind} {id:#x}")]
    Unknown {
        /// The kind of object.
        kind: String,
        /// Its number.
        id: u32,
    },
    /// Every object of this kind is in use.
    #[error("no {0} is free")]
    Exhausted(String),
    /// An argument is wrong, or the object is in the wrong state.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn unknown(kind: &str, id: impl Into<u32>) -> Self {
        Self::Unknown { kind: kind.to_owned(), id: id.into() }
    }
}

/// Access rights. Local reads are always allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// Receives, reads and atomics may land here. Means nothing on a QP.
    pub local_write: bool,
    /// A peer may read.
    pub remote_read: bool,
    /// A peer may write.
    pub remote_write: bool,
    /// A peer may use atomics.
    pub remote_atomic: bool,
}

/// A memory region. Its lkey and rkey are both `tid << 8 | key`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MrParams {
    /// The low byte of its keys.
    pub key: u8,
    /// Its protection domain.
    pub pd: u16,
    /// What may be done to it.
    pub access: Access,
    /// The address by which requests name its first byte.
    pub iova: u64,
    /// Its bytes.
    pub memory: Region,
}

/// A completion queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CqParams {
    /// Whose doorbells it answers.
    pub user: UserId,
    /// Comes back in its events.
    pub handle: u64,
    /// How many entries it may hold: qed's `cq_size`, one less than the ring has.
    pub capacity: u32,
    /// The buffer that the provider gave.
    pub ring: Region,
}

/// A shared receive queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SrqParams {
    /// The protection domain of its buffers.
    pub pd: u16,
    /// Its ring.
    pub ring: Region,
    /// The size of the ring's pages, as the kernel states it.
    pub page_size: u16,
    /// Its producer pair: 8 bytes or more.
    pub producers: Region,
    /// For an XRC SRQ, its domain and its CQ.
    pub xrc: Option<(u16, CqId)>,
}

/// The type of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QpKind {
    /// Reliable connection.
    Rc,
    /// The sending end of XRC.
    XrcSend,
    /// The receiving end of XRC, in this domain.
    XrcRecv(u16),
}

/// A queue pair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QpParams {
    /// Whose doorbells it answers. An XRC receive QP has none, so only the adapter counts.
    pub user: UserId,
    /// Its type.
    pub kind: QpKind,
    /// Its protection domain; unused for an XRC receive QP.
    pub pd: u16,
    /// Comes back in CQEs. It is the provider's `qp_handle`, or for an XRC receive QP, which has no
    /// provider, whatever the kernel chose.
    pub handle: u64,
    /// Comes back in asynchronous events.
    pub async_handle: u64,
    /// EDPM's ack bit must always be set, rather than follow the completion flag.
    pub edpm_ack_always: bool,
    /// The send ring and its CQ, unless this is an XRC receive QP.
    pub sq: Option<(Region, CqId)>,
    /// The receive ring, for an RC QP with no SRQ.
    pub rq: Option<Region>,
    /// The SRQ, for an RC QP with no receive ring.
    pub srq: Option<SrqId>,
    /// The CQ for receives, for an RC QP.
    pub recv_cq: Option<CqId>,
}

/// The state of a queue pair, in the order of qed's `qed_roce_qp_state`.
///
/// On iWARP, RESET, INIT and RTR all mean idle and SQD means closing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QpState {
    /// Just created or reset.
    #[default]
    Reset,
    /// Initialised.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// The send queue is held.
    Sqd,
    /// Everything is flushed.
    Error,
    /// The send queue has failed, which RC treats as [`QpState::Error`].
    Sqe,
}

/// A RoCE address.
pub type Gid = [u8; 16];

/// Changes to a queue pair; `None` leaves a value as it is.
///
/// Checking the transition and the mask is the kernel's job, and so is remembering the attributes
/// that don't change what the model does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpChanges {
    /// The new state.
    pub state: Option<QpState>,
    /// Raises an event when the move to SQD is complete.
    pub notify_drained: bool,
    /// What the peer may do.
    pub access: Option<Access>,
    /// The source GID, then the destination GID. The fabric routes by these alone.
    pub path: Option<(Gid, Gid)>,
    /// The most payload in a packet, in bytes.
    pub mtu: Option<u16>,
    /// The peer's QP number.
    pub dest_qp: Option<u32>,
    /// The wait for an acknowledgement, in milliseconds as qed takes it; 0 is for ever.
    pub ack_timeout_ms: Option<u32>,
    /// Retries after a timeout.
    pub retry_count: Option<u8>,
    /// Retries after an RNR NAK; 7 is for ever.
    pub rnr_retry: Option<u8>,
    /// The delay that this QP's RNR NAKs ask for, in InfiniBand's 5-bit code.
    pub min_rnr_timer: Option<u8>,
}
