//! Receive WQEs, for a QP's own queue and for shared ones.

use super::{Element, MAX_SGES, fill, pair};
use rdma_core_sys::ibv_sge;

/// The `flags` of `struct rdma_rq_sge` hold `L_KEY` in this many bits, and `NUM_SGES` above them.
pub const KEY_BITS: u32 = 26;
/// Elements in the largest SRQ WQE: a header and the SGEs.
pub const MAX_SHARED_ELEMENTS: usize = 1 + MAX_SGES;

/// `struct rdma_rq_sge` and `struct rdma_srq_sge`: `addr`, `length`, and the key.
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

/// Fills `out` with a `struct rdma_srq_wqe_header` and the SGEs. The CQE brings `wr_id` back.
#[inline(always)]
pub fn shared(wr_id: u64, sges: &[ibv_sge], out: &mut [Element]) {
    let [header, rest @ ..] = out else { return };
    *header = [wr_id, sges.len() as u64];
    fill(rest, sges, sge);
}

/// `struct rdma_srq_producers`: how many elements and how many WQEs an SRQ has ever been given.
#[inline(always)]
pub fn producers(sge_prod: u32, wqe_prod: u32) -> u64 {
    pair(sge_prod, wqe_prod)
}
