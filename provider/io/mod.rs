//! Safe wrappers for what Rust can't check: mappings, rings, barriers and system calls.

mod barrier;
pub mod cq_ring;
pub mod doorbell;
pub mod memory;
pub mod process;
pub mod thread;
pub mod windows;
pub mod work_ring;
