//! Send queue WQEs: two header elements, and then SGEs or inline data.
//!
//! Every request type has its fields where `struct rdma_sq_rdma_wqe` has them. A send leaves the
//! second element zero, and an atomic has its operands in a third.

use super::{Element, pair};
use rdma_core_sys::{IBV_SEND_FENCE, IBV_SEND_SIGNALED, IBV_SEND_SOLICITED, ibv_sge};

/// Elements before a WQE's data.
pub const HEADER_ELEMENTS: usize = 2;
/// Elements in an atomic's WQE: the header, its operands and one SGE.
pub const ATOMIC_ELEMENTS: usize = 4;
/// Elements in the largest WQE, which holds 256 bytes of inline data.
pub const MAX_ELEMENTS: usize = 18;

/// A WQE's `req_type`, from `enum rdma_sq_req_type`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Opcode {
    #[default]
    Send = 0,
    SendImm = 1,
    SendInvalidate = 2,
    Write = 3,
    WriteImm = 4,
    Read = 5,
    CompareSwap = 6,
    FetchAdd = 7,
}

impl Opcode {
    #[inline(always)]
    pub fn from_low_bits(bits: u32) -> Self {
        match bits & 7 {
            0 => Self::Send,
            1 => Self::SendImm,
            2 => Self::SendInvalidate,
            3 => Self::Write,
            4 => Self::WriteImm,
            5 => Self::Read,
            6 => Self::CompareSwap,
            _ => Self::FetchAdd,
        }
    }

    #[inline(always)]
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    #[inline(always)]
    pub fn has_imm(self) -> bool {
        matches!(self, Self::SendImm | Self::WriteImm)
    }

    /// Whether the request carries data to the peer, which may then be inline.
    #[inline(always)]
    pub fn can_inline(self) -> bool {
        (self as u8) < Self::Read as u8
    }
}

/// A place in the peer's memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct Remote {
    pub remote_va: u64,
    pub r_key: u32,
}

/// What a request asks for, apart from its local data. Fields that it has no use for are zero.
#[derive(Debug, Clone, Copy, Default)]
pub struct Operation {
    opcode: Opcode,
    inv_key_or_imm_data: u32,
    remote: Remote,
    /// An atomic's `cmp_data` and `swap_data`.
    operands: Element,
}

/// Immediate data comes in network order, as verbs carry it.
impl Operation {
    #[inline(always)]
    pub fn send() -> Self {
        Self::default()
    }

    #[inline(always)]
    pub fn send_imm(imm: u32) -> Self {
        Self { opcode: Opcode::SendImm, inv_key_or_imm_data: u32::from_be(imm), ..Self::default() }
    }

    #[inline(always)]
    pub fn send_invalidate(key: u32) -> Self {
        Self { opcode: Opcode::SendInvalidate, inv_key_or_imm_data: key, ..Self::default() }
    }

    #[inline(always)]
    pub fn write(remote: Remote) -> Self {
        Self { opcode: Opcode::Write, remote, ..Self::default() }
    }

    #[inline(always)]
    pub fn write_imm(remote: Remote, imm: u32) -> Self {
        Self {
            opcode: Opcode::WriteImm,
            inv_key_or_imm_data: u32::from_be(imm),
            remote,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn read(remote: Remote) -> Self {
        Self { opcode: Opcode::Read, remote, ..Self::default() }
    }

    #[inline(always)]
    pub fn compare_swap(remote: Remote, compare: u64, swap: u64) -> Self {
        Self {
            opcode: Opcode::CompareSwap,
            inv_key_or_imm_data: 0,
            remote,
            operands: [compare, swap],
        }
    }

    #[inline(always)]
    pub fn fetch_add(remote: Remote, add: u64) -> Self {
        Self { opcode: Opcode::FetchAdd, inv_key_or_imm_data: 0, remote, operands: [0, add] }
    }

    /// Copies field by field. A block copy of fields just stored would wait for those stores.
    #[inline(always)]
    pub fn assign(&mut self, other: Self) {
        (self.opcode, self.inv_key_or_imm_data) = (other.opcode, other.inv_key_or_imm_data);
        (self.remote.remote_va, self.remote.r_key) = (other.remote.remote_va, other.remote.r_key);
        if other.opcode.is_atomic() {
            (self.operands[0], self.operands[1]) = (other.operands[0], other.operands[1]);
        }
    }

    #[inline(always)]
    pub fn opcode(&self) -> Opcode {
        self.opcode
    }

    /// The two header elements. An atomic's length is implied, and is given as 0.
    #[inline(always)]
    pub fn header(
        &self,
        length: u32,
        xrc_srq: u32,
        control: Control,
    ) -> [Element; HEADER_ELEMENTS] {
        let Self { inv_key_or_imm_data, remote: Remote { remote_va, r_key }, .. } = *self;
        [[pair(inv_key_or_imm_data, length), pair(xrc_srq, control.0)], [remote_va, r_key.into()]]
    }

    /// An atomic's third element.
    #[inline(always)]
    pub fn operands(&self) -> Element {
        self.operands
    }
}

/// Bits of a WQE's flags byte.
pub mod flag {
    pub const COMP_FLG: u8 = 1 << 0;
    pub const RD_FENCE_FLG: u8 = 1 << 1;
    pub const SE_FLG: u8 = 1 << 3;
    pub const INLINE_FLG: u8 = 1 << 4;
}

/// The WQE flags for each combination of the verbs flags that have one.
#[derive(Debug, Clone, Copy)]
pub struct FlagTable([u8; 8]);

impl FlagTable {
    pub fn new(signal_all: bool) -> Self {
        Self(std::array::from_fn(|verbs| {
            let bit = |from: u32, to: u8| if verbs as u32 & from == 0 { 0 } else { to };
            bit(IBV_SEND_SIGNALED, flag::COMP_FLG)
                | bit(IBV_SEND_FENCE, flag::RD_FENCE_FLG)
                | bit(IBV_SEND_SOLICITED, flag::SE_FLG)
                | if signal_all { flag::COMP_FLG } else { 0 }
        }))
    }

    #[inline(always)]
    pub fn translate(&self, verbs: u32) -> u8 {
        self.0[verbs as usize % self.0.len()]
    }
}

/// The last four bytes of a WQE's first element: `req_type`, `flags`, `wqe_size`, `prev_wqe_size`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Control(pub u32);

impl Control {
    const FLAGS_SHIFT: u32 = 8;
    const WQE_SIZE_SHIFT: u32 = 16;
    const PREV_WQE_SIZE_SHIFT: u32 = 24;

    /// `wqe_size` counts elements, and is at most [`MAX_ELEMENTS`].
    #[inline(always)]
    pub fn new(opcode: Opcode, flags: u8, wqe_size: usize) -> Self {
        Self(opcode as u32 | (wqe_size as u32) << Self::WQE_SIZE_SHIFT).with(flags)
    }

    /// With `prev_wqe_size`, by which firmware walks back through the ring on a retry.
    #[inline(always)]
    pub fn after(self, previous: Self) -> Self {
        Self(self.0 | (previous.wqe_size() as u32) << Self::PREV_WQE_SIZE_SHIFT)
    }

    /// One that has only a size: that of the WQE before this one.
    pub fn previous(self) -> Self {
        Self(self.0 >> Self::PREV_WQE_SIZE_SHIFT << Self::WQE_SIZE_SHIFT)
    }

    #[inline(always)]
    pub fn with(self, flags: u8) -> Self {
        Self(self.0 | u32::from(flags) << Self::FLAGS_SHIFT)
    }

    #[inline(always)]
    pub fn opcode(self) -> Opcode {
        Opcode::from_low_bits(self.0)
    }

    #[inline(always)]
    pub fn has(self, flag: u8) -> bool {
        self.0 & u32::from(flag) << Self::FLAGS_SHIFT != 0
    }

    #[inline(always)]
    pub fn wqe_size(self) -> usize {
        usize::from((self.0 >> Self::WQE_SIZE_SHIFT) as u8)
    }
}

/// `struct rdma_sq_sge`: `length`, `addr`, `l_key`.
/// Three plain stores cost less than shifting them into two words.
#[inline(always)]
pub fn sge(sge: &ibv_sge) -> Element {
    let [low, high]: [u32; 2] = zerocopy::transmute!(sge.addr);
    zerocopy::transmute!([sge.length, low, high, sge.lkey])
}

/// The length in a WQE's first element.
#[inline(always)]
pub fn length(first: &Element) -> u32 {
    (first[0] >> 32) as u32
}

#[inline(always)]
pub fn control(first: &Element) -> Control {
    Control((first[1] >> 32) as u32)
}

/// Sets `xrc_srq` in a WQE's first element.
#[inline(always)]
pub fn set_srq(first: &mut Element, srq: u32) {
    first[1] = pair(srq, control(first).0);
}
