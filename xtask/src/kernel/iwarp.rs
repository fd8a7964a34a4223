//! The tests of `qed_iwarp.c`, which are in the module `kernel/tests/iwarp`.

use super::guest::Guest;
use super::outcome::Outcome;
use super::{Run, kbuild, tree};
use crate::workspace;
use anyhow::Result;

const MODULE: &str = "qed_iwarp_test";

/// Runs the suite on one tree.
pub fn run(run: &Run) -> Result<Vec<Outcome>> {
    let source = workspace::root().join("kernel/tests/iwarp");
    let module = kbuild::modules(run, &source, tree::QED)?.join(format!("{MODULE}.ko"));
    let mut guest = Guest::new(run, "iwarp")?;
    guest.files.copy(&module, "/test.ko")?;
    for file in run.sh.read_dir(&source)? {
        let text = run.sh.read_file(file)?;
        for name in text.lines().filter_map(|line| line.strip_prefix("TEST(")?.strip_suffix(')')) {
            let script = format!(
                "insmod /test.ko {name}
                 verdict=$(cat /sys/module/{MODULE}/parameters/verdict)
                 rmmod {MODULE}
                 echo \"$verdict\"
                 test \"$verdict\" = passed"
            );
            guest.test(&format!("iwarp/{name}"), &script)?;
        }
    }
    guest.run()
}
