//! The tests of qedr.ko.

use super::guest::Guest;
use super::outcome::Outcome;
use super::{Run, kbuild, tree};
use anyhow::Result;

/// Runs the suite on one tree.
pub fn run(run: &Run) -> Result<Vec<Outcome>> {
    let built = kbuild::modules(run, &run.tree.root.join(tree::QEDR))?;
    let mut guest = Guest::new(run, "qedr")?;
    guest.files.load("ib_uverbs")?;
    guest.files.load("qede")?;
    guest.files.copy(&built.join("qedr.ko"), "/qedr.ko")?;
    guest.files.program("ibv_devices")?;
    guest.test("qedr/loads", "insmod /qedr.ko; ibv_devices")?;
    guest.run()
}
