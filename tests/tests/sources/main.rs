//! What the drivers' sources say of the kernel and the firmware, and what qedr-rs makes of it.
//!
//! Each test names its source. Paths are in Linux 6.12, or else in Marvell's driver 8.70.

mod completions;
mod doorbells;
mod limits;
mod numbers;
mod patched;
mod requests;
