//! Send queue WQEs.

use std::fmt;

use super::{ELEMENT, Sge, SgeList, le32, le64, unswap};
use crate::violation::require;
use crate::{Rule, Violation};

/// The elements in the largest WQE: two of header and 256 inline bytes.
pub const MAX_ELEMENTS: usize = 18;
/// The longest message, as the port reports it.
const MAX_LENGTH: u32 = 1 << 31;

// The offsets of the fields that `rdma_sq_send_wqe`, `rdma_sq_rdma_wqe` and `rdma_sq_atomic_wqe` share.
const INV_KEY_OR_IMM_DATA: usize = 0;
const LENGTH: usize = 4;
const XRC_SRQ: usize = 8;
const REQ_TYPE: usize = 12;
const FLAGS: usize = 13;
const WQE_SIZE: usize = 14;
const PREV_WQE_SIZE: usize = 15;
// Those of the last two.
const REMOTE_VA: usize = 16;
const R_KEY: usize = 24;
// Those of `rdma_sq_atomic_wqe` alone.
const CMP_DATA: usize = 32;
const SWAP_DATA: usize = 40;

/// The offsets in `rdma_sq_sge`.
mod sge {
    pub const LENGTH: usize = 0;
    pub const ADDR: usize = 4;
    pub const L_KEY: usize = 12;
}

// The bits of `flags`.
const COMP_FLG: u8 = 1 << 0;
const RD_FENCE_FLG: u8 = 1 << 1;
const SE_FLG: u8 = 1 << 3;
const INLINE_FLG: u8 = 1 << 4;

/// The operations open to userspace, in the order of their `req_type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Op {
    #[default]
    Send,
    SendWithImm,
    SendWithInvalidate,
    Write,
    WriteWithImm,
    Read,
    CompareSwap,
    FetchAdd,
}

impl Op {
    const ALL: [Self; 8] = [
        Self::Send,
        Self::SendWithImm,
        Self::SendWithInvalidate,
        Self::Write,
        Self::WriteWithImm,
        Self::Read,
        Self::CompareSwap,
        Self::FetchAdd,
    ];

    /// Whether its data lands in a receive's buffers, rather than at a remote address.
    pub fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendWithImm | Self::SendWithInvalidate)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether data comes back to the requester.
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    pub fn takes_receive(self) -> bool {
        self.is_send() || self == Self::WriteWithImm
    }

    /// Whether it carries immediate data or a key to invalidate.
    pub fn has_imm_or_key(self) -> bool {
        matches!(self, Self::SendWithImm | Self::SendWithInvalidate | Self::WriteWithImm)
    }
}

/// The local side of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    Inline(Vec<u8>),
    Buffers(SgeList),
}

impl Default for Data {
    fn default() -> Self {
        Self::Buffers(SgeList::default())
    }
}

/// A decoded request. Fields that its operation does not use are zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub op: Op,
    pub signaled: bool,
    pub fenced: bool,
    pub solicited: bool,
    pub length: u32,
    pub inv_key_or_imm_data: u32,
    /// Meaningless unless the QP is XRC.
    pub xrc_srq: u32,
    pub remote_va: u64,
    pub r_key: u32,
    pub cmp_data: u64,
    /// What an atomic swaps in or adds.
    pub swap_data: u64,
    pub data: Data,
}

/// The number of elements that a WQE says it has, from its first.
pub fn wqe_size(wqe: &[u8]) -> u8 {
    wqe[WQE_SIZE]
}

/// The number of elements that a WQE says the one before it had.
pub fn prev_wqe_size(wqe: &[u8]) -> u8 {
    wqe[PREV_WQE_SIZE]
}

impl Request {
    /// Decodes all the elements of one WQE.
    pub fn decode(wqe: &[u8]) -> Result<Self, Violation> {
        require!(wqe.len() >= ELEMENT, WqeFormat, "a WQE of {} bytes", wqe.len());
        let (kind, flags, size) = (wqe[REQ_TYPE], wqe[FLAGS], usize::from(wqe_size(wqe)));
        let op = Op::ALL.get(usize::from(kind)).copied();
        let op = op.ok_or_else(|| Violation::new(Rule::WqeFormat, format!("req_type {kind}")))?;
        let header = if op.is_atomic() { 3 } else { 2 };
        require!(
            size >= header && size * ELEMENT == wqe.len(),
            WqeFormat,
            "wqe_size {size} in {op:?}"
        );
        let allowed = COMP_FLG | RD_FENCE_FLG | SE_FLG | if op.fetches() { 0 } else { INLINE_FLG };
        require!(flags & !allowed == 0, WqeFormat, "flags {flags:#x} in {op:?}");

        let length = if op.is_atomic() { 8 } else { le32(wqe, LENGTH) };
        require!(length <= MAX_LENGTH, WqeFormat, "length {length:#x}");
        let body = &wqe[header * ELEMENT..];
        let data = if flags & INLINE_FLG == 0 {
            buffers(op, body, length)?
        } else {
            inline(body, length)?
        };
        Ok(Self {
            op,
            signaled: flags & COMP_FLG != 0,
            fenced: flags & RD_FENCE_FLG != 0,
            solicited: flags & SE_FLG != 0,
            length,
            inv_key_or_imm_data: if op.has_imm_or_key() {
                le32(wqe, INV_KEY_OR_IMM_DATA)
            } else {
                0
            },
            xrc_srq: le32(wqe, XRC_SRQ),
            remote_va: if op.is_send() { 0 } else { le64(wqe, REMOTE_VA) },
            r_key: if op.is_send() { 0 } else { le32(wqe, R_KEY) },
            cmp_data: if op == Op::CompareSwap { le64(wqe, CMP_DATA) } else { 0 },
            swap_data: if op.is_atomic() { le64(wqe, SWAP_DATA) } else { 0 },
            data,
        })
    }
}

fn inline(body: &[u8], length: u32) -> Result<Data, Violation> {
    let (length, room) = (length as usize, body.len());
    require!(
        length.next_multiple_of(ELEMENT) == room,
        WqeFormat,
        "{length} inline bytes in {room}"
    );
    let mut bytes = unswap(body);
    bytes.truncate(length);
    Ok(Data::Inline(bytes))
}

fn buffers(op: Op, body: &[u8], length: u32) -> Result<Data, Violation> {
    let sges = SgeList::decode(body, |element| Sge {
        length: le32(element, sge::LENGTH),
        address: le64(element, sge::ADDR),
        key: le32(element, sge::L_KEY),
    })?;
    let (count, total) = (sges.as_slice().len(), sges.total());
    if op.is_atomic() {
        require!(count == 1, WqeFormat, "{count} SGEs in {op:?}");
    } else {
        require!(
            total == u64::from(length),
            WqeFormat,
            "length {length}, but SGEs of {total} bytes"
        );
    }
    Ok(Data::Buffers(sges))
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} bytes", self.op, self.length)?;
        if !self.op.is_send() {
            write!(f, " at {:#x} key {:#x}", self.remote_va, self.r_key)?;
        }
        match self.op {
            Op::SendWithInvalidate => write!(f, ", invalidating {:#x}", self.inv_key_or_imm_data)?,
            Op::SendWithImm | Op::WriteWithImm => {
                write!(f, ", immediate {:#x}", self.inv_key_or_imm_data)?
            }
            Op::CompareSwap => write!(f, ", {:#x} to {:#x}", self.cmp_data, self.swap_data)?,
            Op::FetchAdd => write!(f, ", adding {:#x}", self.swap_data)?,
            Op::Send | Op::Write | Op::Read => {}
        }
        let flags =
            [(self.signaled, "signaled"), (self.fenced, "fenced"), (self.solicited, "solicited")];
        flags.iter().filter(|(set, _)| *set).try_for_each(|(_, name)| write!(f, ", {name}"))?;
        match &self.data {
            Data::Buffers(sges) => write!(f, ", {sges}"),
            Data::Inline(bytes) => {
                write!(f, ", inline ")?;
                bytes.iter().take(16).try_for_each(|byte| write!(f, "{byte:02x}"))?;
                f.write_str(if bytes.len() > 16 { "..." } else { "" })
            }
        }
    }
}
