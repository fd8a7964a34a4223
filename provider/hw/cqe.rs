//! Completion queue entries. Nothing in one is trusted.

use rdma_core_sys::*;
use zerocopy::{FromBytes, IntoBytes};

/// `union rdma_cqe`, by the fields of `struct rdma_cqe_responder`.
#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Cqe {
    /// A requester's CQE has `sq_cons` here.
    pub srq_wr_id: u64,
    /// What the provider passed when it created the QP. For XRC's receiving end the kernel chooses.
    pub qp_handle: u64,
    pub imm_data_or_inv_r_key: u32,
    pub length: u32,
    pub imm_data_hi: u32,
    /// In an RQ's flush, how many of its WQEs have now finished. On XRC, the SRQ's number.
    pub rq_cons_or_srq_id: u16,
    pub trailer: Trailer,
}

/// A CQE's `flags` in the low byte and its `status` in the high one, so that one test covers both.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes)]
#[repr(transparent)]
pub struct Trailer(pub u16);

impl Trailer {
    /// The adapter inverts it on each lap of the ring, starting with 1.
    pub const TOGGLE_BIT: u16 = 1 << 0;
    const TYPE_SHIFT: u16 = 1;
    const TYPE: u16 = 3 << Self::TYPE_SHIFT;
    const INV_FLG: u16 = 1 << 3;
    const IMM_FLG: u16 = 1 << 4;
    const RDMA_FLG: u16 = 1 << 5;
    const STATUS_SHIFT: u16 = 8;

    /// Every bit that says what has happened.
    pub const MEANING: Self = Self(
        Self::TYPE | Self::INV_FLG | Self::IMM_FLG | Self::RDMA_FLG | 0xff << Self::STATUS_SHIFT,
    );

    /// Those bits for a success with neither immediate data nor an invalidated key.
    #[inline(always)]
    pub fn plain_success(cqe_type: CqeType) -> Self {
        Self((cqe_type as u16) << Self::TYPE_SHIFT)
    }
}

/// `enum rdma_cqe_type`: which queue a CQE reports on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CqeType {
    Requester = 0,
    ResponderRq = 1,
    ResponderSrq = 2,
    ResponderXrcSrq = 3,
}

/// What a responder's CQE says has arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Send,
    SendInvalidate,
    SendImm,
    WriteImm,
}

impl Cqe {
    /// `WORK_REQUEST_FLUSHED_ERR`, as a requester's status and as a responder's.
    pub const REQ_FLUSHED: u8 = 11;
    pub const RESP_FLUSHED: u8 = 7;

    #[inline(always)]
    pub fn cqe_type(&self) -> CqeType {
        match (self.trailer.0 & Trailer::TYPE) >> Trailer::TYPE_SHIFT {
            0 => CqeType::Requester,
            1 => CqeType::ResponderRq,
            2 => CqeType::ResponderSrq,
            _ => CqeType::ResponderXrcSrq,
        }
    }

    /// 0 for success. Requesters and responders number their errors differently.
    #[inline(always)]
    pub fn status(&self) -> u8 {
        (self.trailer.0 >> Trailer::STATUS_SHIFT) as u8
    }

    /// How many of the send queue's WQEs have now finished, in 16 bits.
    #[inline(always)]
    pub fn sq_cons(&self) -> u16 {
        self.srq_wr_id as u16
    }

    /// The receiving XRC QP's number, which is its handle. An unpatched kernel leaves it 0.
    #[inline(always)]
    pub fn xrc_qp_num(&self) -> u32 {
        self.qp_handle as u32
    }

    /// `None` for flags that no message can cause.
    #[inline(always)]
    pub fn arrival(&self) -> Option<Arrival> {
        const WRITE_IMM: u16 = Trailer::RDMA_FLG | Trailer::IMM_FLG;
        match self.trailer.0 & (Trailer::INV_FLG | WRITE_IMM) {
            0 => Some(Arrival::Send),
            Trailer::INV_FLG => Some(Arrival::SendInvalidate),
            Trailer::IMM_FLG => Some(Arrival::SendImm),
            WRITE_IMM => Some(Arrival::WriteImm),
            _ => None,
        }
    }
}

/// What an error status means to verbs, and to a person.
pub struct Meaning {
    pub status: ibv_wc_status,
    pub text: &'static str,
}

macro_rules! meaning {
    ($status:ident, $cause:literal) => {
        Meaning { status: $status, text: concat!(stringify!($status), ". Likely cause: ", $cause) }
    };
}

/// The meaning of a value of `enum rdma_cqe_requester_status_enum`.
pub fn requester_error(status: u8) -> Meaning {
    match status {
        1 => meaning!(IBV_WC_BAD_RESP_ERR, "the peer's response made no sense"),
        2 => meaning!(IBV_WC_LOC_LEN_ERR, "a length is wrong for this operation"),
        3 => meaning!(IBV_WC_LOC_QP_OP_ERR, "the QP can't run this request"),
        4 => meaning!(IBV_WC_LOC_PROT_ERR, "an SGE's lkey, bounds or access rights are wrong"),
        5 => meaning!(IBV_WC_MW_BIND_ERR, "a memory management operation failed"),
        6 => meaning!(
            IBV_WC_REM_INV_REQ_ERR,
            "the peer's buffer is too small or its QP forbids this"
        ),
        7 => meaning!(
            IBV_WC_REM_ACCESS_ERR,
            "the rkey, remote bounds or remote access rights are wrong"
        ),
        8 => meaning!(IBV_WC_REM_OP_ERR, "the peer failed, perhaps on its receive's lkey"),
        9 => meaning!(IBV_WC_RNR_RETRY_EXC_ERR, "the peer had no receive posted"),
        10 => meaning!(IBV_WC_RETRY_EXC_ERR, "the peer did not answer: it is gone or unreachable"),
        Cqe::REQ_FLUSHED => FLUSHED,
        12 => meaning!(IBV_WC_GENERAL_ERR, "the XRC SRQ is unknown or in another domain"),
        _ => NONSENSE,
    }
}

/// The meaning of a value of `enum rdma_cqe_responder_status_enum`.
pub fn responder_error(status: u8) -> Meaning {
    match status {
        1 => meaning!(
            IBV_WC_LOC_ACCESS_ERR,
            "the peer's write had a wrong rkey, bounds or access rights"
        ),
        2 => meaning!(IBV_WC_LOC_LEN_ERR, "the message is longer than the receive's buffer"),
        3 => meaning!(IBV_WC_LOC_QP_OP_ERR, "the QP can't run this request"),
        4 => meaning!(IBV_WC_LOC_PROT_ERR, "an SGE's lkey, bounds or access rights are wrong"),
        5 => meaning!(IBV_WC_MW_BIND_ERR, "the key to invalidate is wrong"),
        6 => meaning!(IBV_WC_REM_INV_RD_REQ_ERR, "the peer sent an invalid request"),
        Cqe::RESP_FLUSHED => FLUSHED,
        _ => NONSENSE,
    }
}

const FLUSHED: Meaning = meaning!(IBV_WC_WR_FLUSH_ERR, "the QP is in the error state");
const NONSENSE: Meaning = meaning!(IBV_WC_GENERAL_ERR, "the adapter's report makes no sense");
