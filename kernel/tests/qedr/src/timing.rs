//! Times `ibv_reg_mr`. The CPU is emulated, so only the ratios between two drivers say anything.

use crate::memory::{HUGE_PAGE, PAGE, Pages};
use crate::pair::{node, small};
use crate::rig::Rig;
use anyhow::Result;
use qedr_verbs::FULL_ACCESS;
use std::time::Instant;

const SIZE: usize = 1 << 30;
const RUNS: usize = 51;

/// Registers 1 GiB of huge pages, and then of ordinary ones, and prints the median time of each.
pub fn reg_mr(rig: &Rig) -> Result<()> {
    measure(rig, "2 MiB", &Pages::huge(SIZE / HUGE_PAGE)?)?;
    Pages::reserve_huge(0)?;
    measure(rig, "4 KiB", &Pages::new(SIZE / PAGE)?)
}

fn measure(rig: &Rig, kind: &str, pages: &Pages) -> Result<()> {
    let node = node(0, small())?;
    let (before, mut times, mut lists) = (rig.buffers()?, Vec::new(), 0);
    // The first run faults the pages in.
    for _ in 0..=RUNS {
        let start = Instant::now();
        let _region = pages.register(&node.pd, 0..SIZE, FULL_ACCESS)?;
        times.push(start.elapsed());
        lists = rig.buffers()? - before;
    }
    times[1..].sort();
    let (median, least, most) = (times[1 + RUNS / 2], times[1], times[RUNS]);
    println!(
        "1 GiB of {kind} pages: {median:.1?} ({least:.1?} to {most:.1?}), {lists} allocations"
    );
    Ok(())
}
