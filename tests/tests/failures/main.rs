//! The provider when what it relies on fails: memory, the kernel, or the adapter's CQEs.

mod hooks;
mod lifecycle;
mod wild_cqes;

use qedr_tests::Sim;

/// The same run under valgrind, which fails it on any bad access or lost block.
fn under_valgrind(sim: Sim) -> Sim {
    sim.timeout(900).under([
        "valgrind",
        "--quiet",
        "--error-exitcode=99",
        "--leak-check=full",
        "--show-leak-kinds=definite,indirect",
        "--errors-for-leak-kinds=definite,indirect",
        // Leaves this program's own `malloc` in place; valgrind sees the calls that it passes on.
        "--soname-synonyms=somalloc=nouserintercepts",
    ])
}
