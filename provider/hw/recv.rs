//! Receive descriptors, for a QP's own queue and for shared ones.

use super::{Element, MAX_SGES, fill, pair};
use rdma_core_sys::ibv_sge;

/// A receive queue's SGE holds this many bits of key, and the SGE count above them.
pub const KEY_BITS: u32 = 26;
/// Elements in the largest SRQ descriptor: a header and the SGEs.
pub const MAX_SHARED_ELEMENTS: usize = 1 + MAX_SGES;

/// An SGE: address, length, key.
#[inline(always)]
fn sge(sge: &ibv_sge) -> Element {
    [sge.addr, pair(sge.length, sge.lkey)]
}

/// Fills `out` with a receive of as many SGEs, one to four, whose keys fit in [`KEY_BITS`].
#[inline(always)]
pub fn own(sges: &[ibv_sge], out: &mut [Element]) {
    fill(out, sges, sge);
    out[0][1] |= pair(0, (sges.len() as u32) << KEY_BITS);
}

/// Fills `out` with an SRQ's receive. The adapter hands `wr_id` back in the CQE.
#[inline(always)]
pub fn shared(wr_id: u64, sges: &[ibv_sge], out: &mut [Element]) {
    let [header, rest @ ..] = out else { return };
    *header = [wr_id, sges.len() as u64];
    fill(rest, sges, sge);
}

/// An SRQ's producer pair: how many elements and how many requests it has ever been given.
#[inline(always)]
pub fn producers(elements: u32, requests: u32) -> u64 {
    pair(elements, requests)
}
