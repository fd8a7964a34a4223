//! `cargo xtask kernel` and `cargo xtask vm-test`.

mod build;
mod cache;
mod debian;
mod guest;
mod initramfs;
mod iwarp;
mod kbuild;
mod outcome;
mod qedr;
mod series;
mod series_checks;
mod series_form;
mod tree;
mod verdict;
mod vm_test;

pub use build::{Options, run};
pub use qedr::boot;
use vm_test::Run;
pub use vm_test::{Options as VmTestOptions, run as vm_test, test};
