//! The byte layouts of descriptors and doorbells, from `qedr_hsi_rdma.h` and `common_hsi.h`.

pub mod burst;
pub mod cqe;
pub mod recv;
pub mod send;

use std::fmt;

use crate::Violation;
use crate::violation::require;

/// The size of a ring element.
pub const ELEMENT: usize = 16;
/// The most SGEs in a WQE.
pub const MAX_SGES: usize = 4;
/// The CQ doorbell flag that arms for solicited completions and errors.
pub const ARM_SOLICITED: u8 = 1 << 3;
/// The CQ doorbell flag that arms for any completion.
pub const ARM_NEXT: u8 = 1 << 4;

/// The `N` bytes at `offset`, which the caller has shown to be there.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}

fn le32(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(field(bytes, offset))
}

fn le64(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(field(bytes, offset))
}

/// Undoes the reversal of each 8 bytes that inline data and legacy bursts go through.
fn unswap(bytes: &[u8]) -> Vec<u8> {
    let mut plain = bytes.to_vec();
    plain.chunks_mut(8).for_each(<[u8]>::reverse);
    plain
}

/// The value of an ordinary doorbell or of a recovery record: `rdma_pwm_val16_data` for an SQ or an
/// RQ, and `rdma_pwm_val32_data` for a CQ.
#[derive(Clone, Copy)]
pub struct Doorbell(pub u64);

impl Doorbell {
    pub fn icid(self) -> u16 {
        (self.0 & 0xffff) as u16
    }

    /// An SQ's or RQ's count of WQEs.
    pub fn producer(self) -> u16 {
        (self.0 >> 16 & 0xffff) as u16
    }

    /// A CQ's arm flags.
    pub fn agg_flags(self) -> u8 {
        self.0.to_le_bytes()[2]
    }

    /// A CQ's aggregation command and the bits beside it.
    pub fn params(self) -> u8 {
        self.0.to_le_bytes()[3]
    }

    /// A CQ's count of entries consumed.
    pub fn consumer(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// One buffer of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

/// The buffers of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SgeList {
    sges: [Sge; MAX_SGES],
    count: usize,
}

impl SgeList {
    /// Decodes one SGE from each element of `elements`.
    fn decode(elements: &[u8], decode: impl Fn(&[u8]) -> Sge) -> Result<Self, Violation> {
        let mut list = Self { count: elements.len() / ELEMENT, ..Self::default() };
        require!(list.count <= MAX_SGES, TooManySges, "{} SGEs", list.count);
        for (sge, element) in list.sges.iter_mut().zip(elements.chunks_exact(ELEMENT)) {
            *sge = decode(element);
        }
        Ok(list)
    }

    pub fn as_slice(&self) -> &[Sge] {
        &self.sges[..self.count]
    }

    pub fn total(&self) -> u64 {
        self.as_slice().iter().map(|sge| u64::from(sge.length)).sum()
    }
}

impl fmt::Display for SgeList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sges = self.as_slice().iter();
        let sges = sges.map(|sge| format!("{:#x}+{} key {:#x}", sge.address, sge.length, sge.key));
        write!(f, "SGEs [{}]", sges.collect::<Vec<_>>().join(", "))
    }
}
