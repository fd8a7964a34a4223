//! No object, of any size, takes over two pages more than stock's, pinned and heap together.

use qedr_bench::memory::{self, Comparison};
use std::path::Path;

const TWO_PAGES: u64 = 2 * 4096;

fn none_is_over_two_pages_larger(iwarp: bool) {
    let bench = Path::new(env!("CARGO_BIN_EXE_qedr-bench"));
    let objects = memory::sweep(iwarp);
    let all = memory::compare(bench, "rs".as_ref(), iwarp, &objects).unwrap();
    assert!(all.len() > objects.len() * 3 / 4, "stock made only {}", all.len());
    // The control: the measure sees both kinds of memory.
    assert!(all.iter().any(|one| one.stock.pinned > 1 << 20 && one.stock.heap > 1 << 18));

    let line =
        |Comparison { object, stock, ours }: &_| format!("{object}: {ours:?}, stock {stock:?}");
    let larger: Vec<_> = all.iter().filter(|one| one.excess() > TWO_PAGES).map(line).collect();
    assert!(larger.is_empty(), "{} of {}:\n{}", larger.len(), all.len(), larger.join("\n"));
}

#[test]
fn on_roce() {
    none_is_over_two_pages_larger(false);
}

#[test]
fn on_iwarp() {
    none_is_over_two_pages_larger(true);
}
