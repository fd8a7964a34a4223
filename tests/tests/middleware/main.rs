//! UCX, MPI and rdma-core's newest tests, which `cargo xtask test middleware` fetches and runs.
//!
//! Tests that need conda-forge's packages have `conda` in their names.

mod mpi;
mod sid;
mod ucx;

#[path = "../programs/pyverbs/suite.rs"]
mod pyverbs;
#[path = "../programs/run.rs"]
#[allow(dead_code, reason = "these tests need only part of it")]
mod run;

use std::{env, path::PathBuf};

use qedr_tests::{Sim, built};

/// A directory that the suite has filled.
fn fetched(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("QEDR_MIDDLEWARE").expect("run by cargo xtask test middleware"))
        .join(name)
}

/// A simulator on a network of its own, whose programs have the settings of `qedrctl env`.
fn sim(network: &str) -> Sim {
    // The simulator chooses the provider itself.
    let script = r#"eval "$("$0" env | grep -v RDMAV_DRIVERS)" && exec "$@""#;
    let wrapper = ["sh".into(), "-c".into(), script.into(), built("qedrctl")];
    let sim = Sim::new().options(["--network", network]).under(wrapper);
    sim.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
}

/// Builds a C program against `library`, as the installation at `prefix` has it. Only a run on the
/// simulator should, so that it is built once.
fn compile(source: &str, prefix: &std::path::Path, library: &str) -> tempfile::TempPath {
    let program = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let prefix = prefix.display();
    let options = format!(
        "-O1 -I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib,--allow-shlib-undefined -l{library}"
    );
    qedr_cc::build(source, &options.split(' ').collect::<Vec<_>>(), &program);
    program
}
