//! Compares our description of the private ABI with the real headers of several releases.
//!
//! `cargo xtask test generations` fetches the headers and runs these tests.

mod layouts;
mod signatures;

use rdma_core_sys::private::{GENERATIONS, Generation};
use std::path::{Path, PathBuf};
use std::{env, fs};

const INCLUDES: &str = "#include <stddef.h>\n#include <infiniband/driver.h>\n";

/// One release's headers, and our row for it.
struct Release {
    number: u32,
    headers: PathBuf,
    generation: &'static Generation,
}

fn releases() -> Vec<Release> {
    let fetched = env::var_os("QEDR_GENERATIONS").expect("run by cargo xtask test generations");
    let release = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str().unwrap().parse().unwrap();
        let generation = GENERATIONS.iter().find(|row| row.releases.contains(&number))?;
        Some(Release { number, headers: entry.path(), generation })
    };
    let entries = fs::read_dir(Path::new(&fetched).join("headers")).unwrap();
    let releases: Vec<_> = entries.map(Result::unwrap).filter_map(release).collect();
    assert!(!releases.is_empty(), "no Debian suite has a release that the table knows");
    releases
}

#[test]
fn the_table_has_one_distinct_row_for_every_release() {
    assert_eq!(*GENERATIONS[0].releases.start(), 33);
    for pair in GENERATIONS.windows(2) {
        assert_eq!(pair[0].releases.end() + 1, *pair[1].releases.start());
    }
    // The probe takes the first row that fits, so it must be able to tell them all apart.
    let visible = |row: &Generation| (row.abi, row.ops().count(), row.qp_comp_mask_offset());
    let distinct: std::collections::BTreeSet<_> = GENERATIONS.iter().map(visible).collect();
    assert_eq!(distinct.len(), GENERATIONS.len());
}
