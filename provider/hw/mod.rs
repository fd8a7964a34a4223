//! The adapter's formats, as pure functions on little-endian words.
//!
//! Structs, fields and flags go by the names that they have in the kernel's `qedr_hsi_rdma.h`.
// Taking a field out of a word is a truncating cast, and that is this module's whole job.
#![allow(clippy::cast_possible_truncation)]

pub mod cqe;
pub mod doorbell;
pub mod dpm;
pub mod inline;
pub mod rq;
pub mod sq;

use rdma_core_sys::ibv_sge;

/// The 16-byte unit of every work ring.
pub type Element = [u64; 2];

/// The most SGEs in one request, on any queue.
pub const MAX_SGES: usize = 4;
/// The longest message.
pub const MAX_LENGTH: u64 = 1 << 31;

/// Two 32-bit fields as one word.
#[inline(always)]
const fn pair(low: u32, high: u32) -> u64 {
    low as u64 | (high as u64) << 32
}

/// Encodes each SGE into its element. The count is a constant by now, and a plain loop unrolls
/// where the compiler would leave `zip` as a call.
#[inline(always)]
pub fn fill(out: &mut [Element], sges: &[ibv_sge], encode: fn(&ibv_sge) -> Element) {
    for index in 0..sges.len() {
        out[index] = encode(&sges[index]);
    }
}
