//! rdma-core's newest test suite, on that release's own libraries.

use qedr_tests::Sim;

use crate::{fetched, pyverbs::Suite};

/// The kernel is patched, as tests that reset their QPs and go on would lose their numbers.
#[test]
#[ignore = "run by cargo xtask test middleware"]
fn pyverbs_passes_with_ud_and_rereg() {
    let results =
        Suite::new(&fetched("sid")).run(&Sim::new().patched().options(["--mtu", "4096"]), &[]);
    // That one needs a command of rdma_cm's that is newer than Linux 6.12.
    let failed: Vec<_> =
        results.failed.iter().filter(|test| !test.ends_with("_resolve_addrinfo")).collect();
    assert!(failed.is_empty(), "{failed:?} failed:\n{}", results.log);
    assert!(results.passed.len() >= 105, "only {} passed", results.passed.len());
}
