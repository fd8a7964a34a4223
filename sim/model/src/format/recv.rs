//! Receive queue and shared receive queue WQEs.

use std::fmt;

use super::{ELEMENT, Sge, SgeList, le32, le64};
use crate::Violation;
use crate::violation::require;

// The offsets in `rdma_rq_sge` and `rdma_srq_sge`.
const ADDR: usize = 0;
const LENGTH: usize = 8;
/// An SRQ's `l_key`. In an RQ's element it is `flags`, with the key below `NUM_SGES`.
const L_KEY: usize = 12;
const NUM_SGES_SHIFT: u32 = 26;

// The offsets in `rdma_srq_wqe_header`.
const WR_ID: usize = 0;
const NUM_SGES: usize = 8;

/// A decoded receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receive {
    /// The provider's id for it, which only an SRQ's WQEs hold.
    pub wr_id: Option<u64>,
    pub sges: SgeList,
}

/// The number of elements that an RQ WQE says it has, from its first.
pub fn size(wqe: &[u8]) -> u8 {
    (le32(wqe, L_KEY) >> NUM_SGES_SHIFT & 7) as u8
}

/// The number of elements that an SRQ WQE says it has, from its header.
pub fn shared_size(wqe: &[u8]) -> u8 {
    wqe[NUM_SGES].saturating_add(1)
}

impl Receive {
    /// Decodes all the elements of one RQ WQE.
    pub fn decode(wqe: &[u8]) -> Result<Self, Violation> {
        require!(wqe.len() >= ELEMENT && size(wqe) > 0, WqeFormat, "a receive with no SGE");
        let sges = SgeList::decode(wqe, |element| sge(element, (1 << NUM_SGES_SHIFT) - 1))?;
        for (index, element) in wqe.chunks_exact(ELEMENT).enumerate() {
            let expected = if index == 0 { wqe.len() / ELEMENT } else { 0 };
            let above_key = le32(element, L_KEY) >> NUM_SGES_SHIFT;
            require!(
                above_key as usize == expected,
                WqeFormat,
                "SGE {index} has count {above_key}"
            );
        }
        Ok(Self { wr_id: None, sges })
    }

    /// Decodes all the elements of one SRQ WQE.
    pub fn decode_shared(wqe: &[u8]) -> Result<Self, Violation> {
        require!(wqe.len() >= ELEMENT, WqeFormat, "a WQE of {} bytes", wqe.len());
        let sges = SgeList::decode(&wqe[ELEMENT..], |element| sge(element, u32::MAX))?;
        Ok(Self { wr_id: Some(le64(wqe, WR_ID)), sges })
    }
}

fn sge(element: &[u8], key_mask: u32) -> Sge {
    Sge {
        address: le64(element, ADDR),
        length: le32(element, LENGTH),
        key: le32(element, L_KEY) & key_mask,
    }
}

impl fmt::Display for Receive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Receive of {} bytes, {}", self.sges.total(), self.sges)?;
        self.wr_id.map_or(Ok(()), |wr_id| write!(f, ", wr_id {wr_id:#x}"))
    }
}
