//! `cargo xtask package`.

use anyhow::{Result, bail};
use xshell::Shell;

#[derive(clap::Args)]
pub struct Options {}

pub fn run(sh: &Shell, _: &Options) -> Result<()> {
    crate::workspace::build(sh)?;
    bail!("packaging is not written yet")
}
