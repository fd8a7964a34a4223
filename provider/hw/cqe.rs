//! Completion queue entries. Nothing in one is trusted.

use rdma_core_sys::*;

/// Which queue a CQE reports on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Send = 0,
    Receive = 1,
    SharedReceive = 2,
    XrcReceive = 3,
}

/// What a receive's CQE says has arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Send,
    SendInvalidate,
    SendImm,
    WriteImm,
}

/// A copy of one entry.
#[derive(Debug, Clone, Copy)]
pub struct Cqe(pub [u64; 4]);

impl Cqe {
    /// The bit of the trailer that the adapter inverts on each lap, starting with 1.
    pub const TOGGLE: u16 = 1;
    pub const SEND_FLUSHED: u8 = 11;
    pub const RECEIVE_FLUSHED: u8 = 7;

    /// The flags and the status, from an entry's last word.
    #[inline(always)]
    pub fn trailer(last_word: u64) -> u16 {
        (last_word >> 48) as u16
    }

    /// A mask, and its value in the trailer of a success of one kind with nothing attached.
    #[inline(always)]
    pub fn plain(kind: Kind) -> (u16, u16) {
        (0xff3e, (kind as u16) << 1)
    }

    #[cfg(any(test, feature = "exercise"))]
    pub fn with_toggle(mut self, toggle: u16) -> Self {
        self.0[3] = self.0[3] & !(u64::from(Self::TOGGLE) << 48) | u64::from(toggle) << 48;
        self
    }

    /// This with a trailer that it is known to have, so that the compiler knows it too.
    #[inline(always)]
    pub fn with_trailer(mut self, trailer: u16) -> Self {
        self.0[3] = self.0[3] << 16 >> 16 | u64::from(trailer) << 48;
        self
    }

    #[inline(always)]
    fn flags(&self) -> u8 {
        Self::trailer(self.0[3]) as u8
    }

    #[inline(always)]
    pub fn kind(&self) -> Kind {
        match self.flags() >> 1 & 3 {
            0 => Kind::Send,
            1 => Kind::Receive,
            2 => Kind::SharedReceive,
            _ => Kind::XrcReceive,
        }
    }

    /// 0 for success. Sends and receives number their errors differently.
    #[inline(always)]
    pub fn status(&self) -> u8 {
        (self.0[3] >> 56) as u8
    }

    /// What the provider passed when it created the QP.
    #[inline(always)]
    pub fn handle(&self) -> u64 {
        self.0[1]
    }

    /// The receiving XRC QP's number, which the kernel puts in its handle.
    #[inline(always)]
    pub fn xrc_qp_num(&self) -> u32 {
        self.0[1] as u32
    }

    /// How many of the send queue's requests have now finished, in 16 bits.
    #[inline(always)]
    pub fn sends_finished(&self) -> u16 {
        self.0[0] as u16
    }

    /// How many of the receive queue's requests have now finished. Only a flush tells.
    #[inline(always)]
    pub fn receives_finished(&self) -> u16 {
        (self.0[3] >> 32) as u16
    }

    #[inline(always)]
    pub fn xrc_srq(&self) -> u16 {
        self.receives_finished()
    }

    #[inline(always)]
    pub fn shared_wr_id(&self) -> u64 {
        self.0[0]
    }

    /// Immediate data, or the invalidated key.
    #[inline(always)]
    pub fn tag(&self) -> u32 {
        self.0[2] as u32
    }

    #[inline(always)]
    pub fn length(&self) -> u32 {
        (self.0[2] >> 32) as u32
    }

    /// `None` for flags that no message can cause.
    #[inline(always)]
    pub fn arrival(&self) -> Option<Arrival> {
        const INVALIDATE: u8 = 1 << 3;
        const IMM: u8 = 1 << 4;
        const RDMA_IMM: u8 = 1 << 5 | IMM;
        match self.flags() & (INVALIDATE | RDMA_IMM) {
            0 => Some(Arrival::Send),
            INVALIDATE => Some(Arrival::SendInvalidate),
            IMM => Some(Arrival::SendImm),
            RDMA_IMM => Some(Arrival::WriteImm),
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

/// The meaning of a send's raw status.
pub fn send_error(status: u8) -> Meaning {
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
        Cqe::SEND_FLUSHED => FLUSHED,
        12 => meaning!(IBV_WC_GENERAL_ERR, "the XRC SRQ is unknown or in another domain"),
        _ => NONSENSE,
    }
}

/// The meaning of a receive's raw status.
pub fn receive_error(status: u8) -> Meaning {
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
        Cqe::RECEIVE_FLUSHED => FLUSHED,
        _ => NONSENSE,
    }
}

const FLUSHED: Meaning = meaning!(IBV_WC_WR_FLUSH_ERR, "the QP is in the error state");
const NONSENSE: Meaning = meaning!(IBV_WC_GENERAL_ERR, "the adapter's report makes no sense");
