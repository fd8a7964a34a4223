//! `qedrctl` as a user runs it, on private trees. The tests that need adapters are in `tests/`.

mod environment;
mod manual;
mod open_mpi;
mod ps;
mod switch;
mod system;
mod ucx;

use std::process::{Command, Output};

const QEDRCTL: &str = env!("CARGO_BIN_EXE_qedrctl");

/// A finished run.
#[derive(Debug)]
struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

fn run(command: &mut Command) -> Run {
    let Output { status, stdout, stderr } = command.output().unwrap();
    Run {
        code: status.code().unwrap(),
        stdout: String::from_utf8(stdout).unwrap(),
        stderr: String::from_utf8(stderr).unwrap(),
    }
}
