//! `cargo xtask kernel` and `cargo xtask vm-test`.

mod cache;
mod debian;
mod guest;
mod initramfs;
mod iwarp;
mod kbuild;
mod outcome;
mod qedr;
mod series;
mod tree;
mod vm_test;

use anyhow::{Result, bail};
use vm_test::Run;
pub use vm_test::{Options as VmTestOptions, run as vm_test};
use xshell::Shell;

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_: &Shell, _: &Options) -> Result<()> {
    bail!("the kernel build is not written yet")
}
