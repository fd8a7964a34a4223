//! `cargo xtask kernel` and `cargo xtask vm-test`.

use anyhow::{Result, bail};
use xshell::Shell;

#[derive(clap::Args)]
pub struct Options {}

#[derive(clap::Args)]
pub struct VmTestOptions {}

pub fn run(_: &Shell, _: &Options) -> Result<()> {
    bail!("the kernel build is not written yet")
}

pub fn vm_test(_: &Shell, _: &VmTestOptions) -> Result<()> {
    bail!("the guest tests are not written yet")
}
