//! Safe wrappers for what Rust can't check: mappings, rings, barriers and system calls.

pub mod address;
mod barrier;
pub mod cq_ring;
pub mod descriptor;
pub mod doorbell;
pub mod memory;
pub mod process;
pub mod records;
pub mod registered;
pub mod thread;
pub mod udp;
pub mod work_ring;

/// The completions that `poll` has written, given room for `room`. It returns their count.
#[cfg(any(test, feature = "models"))]
pub fn written(
    room: usize,
    poll: impl FnOnce(&mut [std::mem::MaybeUninit<rdma_core_sys::ibv_wc>]) -> usize,
) -> Vec<rdma_core_sys::ibv_wc> {
    let mut out = vec![std::mem::MaybeUninit::zeroed(); room];
    let count = poll(&mut out);
    // SAFETY: each began as zeros, which are a valid completion, and a poll writes only whole ones.
    out[..count].iter().map(|wc| unsafe { wc.assume_init() }).collect()
}
