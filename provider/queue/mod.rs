//! The queues that take requests. Each checks a request in full before it changes anything.

pub mod batch;
pub mod rq;
pub mod sizing;
pub mod sq;
pub mod srq;
pub mod work;

use crate::error::{Errno, Result};
use rdma_core_sys::ibv_sge;

/// Refuses more SGEs than the adapter takes, and has `add` compiled for each count that it does
/// take. Loops over so few cost more to set up than to run.
#[inline(always)]
fn by_count<T>(sges: &[ibv_sge], add: impl FnOnce(&[ibv_sge]) -> Result<T>) -> Result<T> {
    const _: () = assert!(crate::hw::MAX_SGES == 4);
    match sges.len() {
        1 => add(&sges[..1]),
        0 => add(&[]),
        2 => add(&sges[..2]),
        3 => add(&sges[..3]),
        4 => add(&sges[..4]),
        _ => Err(Errno::INVALID),
    }
}

#[inline(always)]
fn total_length(sges: &[ibv_sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.length)).sum()
}
