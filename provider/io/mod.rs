//! Safe wrappers for what Rust can't check: mappings, rings, barriers and locks.

mod barrier;
pub mod cq_ring;
pub mod doorbell;
pub mod ledger;
pub mod lock;
pub mod memory;
pub mod process;
mod spin;
mod sync;
pub mod windows;
pub mod work_ring;
