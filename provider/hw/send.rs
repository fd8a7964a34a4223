//! Send queue descriptors (WQEs): two header elements, and then SGEs or inline data.

use super::{Element, pair};
use rdma_core_sys::{IBV_SEND_FENCE, IBV_SEND_SIGNALED, IBV_SEND_SOLICITED, ibv_sge};

/// Elements before a WQE's data.
pub const HEADER_ELEMENTS: usize = 2;
/// Elements in an atomic's WQE: the header, its operands and one SGE.
pub const ATOMIC_ELEMENTS: usize = 4;
/// Elements in the largest WQE, which holds 256 bytes of inline data.
pub const MAX_ELEMENTS: usize = 18;

/// A WQE's request type.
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
    pub addr: u64,
    pub key: u32,
}

/// What a request asks for, apart from its local data. Fields that it has no use for are zero.
#[derive(Debug, Clone, Copy, Default)]
pub struct Operation {
    opcode: Opcode,
    /// Immediate data, or the key to invalidate.
    tag: u32,
    remote: Remote,
    /// An atomic's value to compare, and its value to swap or add.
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
        Self { opcode: Opcode::SendImm, tag: u32::from_be(imm), ..Self::default() }
    }

    #[inline(always)]
    pub fn send_invalidate(key: u32) -> Self {
        Self { opcode: Opcode::SendInvalidate, tag: key, ..Self::default() }
    }

    #[inline(always)]
    pub fn write(remote: Remote) -> Self {
        Self { opcode: Opcode::Write, remote, ..Self::default() }
    }

    #[inline(always)]
    pub fn write_imm(remote: Remote, imm: u32) -> Self {
        Self { opcode: Opcode::WriteImm, tag: u32::from_be(imm), remote, ..Self::default() }
    }

    #[inline(always)]
    pub fn read(remote: Remote) -> Self {
        Self { opcode: Opcode::Read, remote, ..Self::default() }
    }

    #[inline(always)]
    pub fn compare_swap(remote: Remote, compare: u64, swap: u64) -> Self {
        Self { opcode: Opcode::CompareSwap, tag: 0, remote, operands: [compare, swap] }
    }

    #[inline(always)]
    pub fn fetch_add(remote: Remote, add: u64) -> Self {
        Self { opcode: Opcode::FetchAdd, tag: 0, remote, operands: [0, add] }
    }

    /// Copies field by field. A block copy of fields just stored would wait for those stores.
    #[inline(always)]
    pub fn assign(&mut self, other: Self) {
        (self.opcode, self.tag) = (other.opcode, other.tag);
        (self.remote.addr, self.remote.key) = (other.remote.addr, other.remote.key);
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
    pub fn header(&self, length: u32, srq: u32, control: Control) -> [Element; HEADER_ELEMENTS] {
        [[pair(self.tag, length), pair(srq, control.0)], [self.remote.addr, self.remote.key.into()]]
    }

    /// An atomic's third element.
    #[inline(always)]
    pub fn operands(&self) -> Element {
        self.operands
    }
}

/// Bits of a WQE's flags byte.
pub mod flag {
    pub const COMPLETION: u8 = 1 << 0;
    pub const FENCE: u8 = 1 << 1;
    pub const SOLICITED: u8 = 1 << 3;
    pub const INLINE: u8 = 1 << 4;
}

/// The WQE flags for each combination of the verbs flags that have one.
#[derive(Debug, Clone, Copy)]
pub struct FlagTable([u8; 8]);

impl FlagTable {
    pub fn new(signal_all: bool) -> Self {
        Self(std::array::from_fn(|verbs| {
            let bit = |from: u32, to: u8| if verbs as u32 & from == 0 { 0 } else { to };
            bit(IBV_SEND_SIGNALED, flag::COMPLETION)
                | bit(IBV_SEND_FENCE, flag::FENCE)
                | bit(IBV_SEND_SOLICITED, flag::SOLICITED)
                | if signal_all { flag::COMPLETION } else { 0 }
        }))
    }

    #[inline(always)]
    pub fn translate(&self, verbs: u32) -> u8 {
        self.0[verbs as usize % self.0.len()]
    }
}

/// The last four bytes of a WQE's first element: type, flags, size and the previous WQE's size.
#[derive(Debug, Clone, Copy, Default)]
pub struct Control(pub u32);

impl Control {
    /// `elements` is at most [`MAX_ELEMENTS`].
    #[inline(always)]
    pub fn new(opcode: Opcode, flags: u8, elements: usize) -> Self {
        Self(opcode as u32 | u32::from(flags) << 8 | (elements as u32) << 16)
    }

    /// With the link by which firmware walks back through the ring on a retry.
    #[inline(always)]
    pub fn after(self, previous: Self) -> Self {
        Self(self.0 | (previous.elements() as u32) << 24)
    }

    /// The previous WQE's, as far as this one tells.
    pub fn previous(self) -> Self {
        Self(self.0 >> 24 << 16)
    }

    #[inline(always)]
    pub fn with(self, flag: u8) -> Self {
        Self(self.0 | u32::from(flag) << 8)
    }

    #[inline(always)]
    pub fn opcode(self) -> Opcode {
        match self.0 & 7 {
            0 => Opcode::Send,
            1 => Opcode::SendImm,
            2 => Opcode::SendInvalidate,
            3 => Opcode::Write,
            4 => Opcode::WriteImm,
            5 => Opcode::Read,
            6 => Opcode::CompareSwap,
            _ => Opcode::FetchAdd,
        }
    }

    #[inline(always)]
    pub fn has(self, flag: u8) -> bool {
        self.0 & u32::from(flag) << 8 != 0
    }

    #[inline(always)]
    pub fn elements(self) -> usize {
        (self.0 >> 16 & 0xff) as usize
    }
}

/// An SGE: length, address, key. Three plain stores cost less than shifting them into two words.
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

/// Names the XRC SRQ in a WQE's first element.
#[inline(always)]
pub fn set_srq(first: &mut Element, srq: u32) {
    first[1] = pair(srq, control(first).0);
}
