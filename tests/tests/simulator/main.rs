//! What `qedr-sim` promises: its command line, its kernel, and its connection manager.

mod connections;
mod kernel;
mod lifecycle;
mod network;
mod preload;
mod providers;
mod rdmacm;
mod signals;
mod terminal;
mod traffic;

use std::process::{Command, Output};

/// `qedr-sim run` with `arguments`, and nothing around it.
fn qedr_sim(arguments: &[&str]) -> Command {
    let mut command = Command::new(qedr_tests::built("qedr-sim"));
    command.arg("run").args(arguments).env_remove("RDMAV_DRIVERS");
    command
}

/// Runs a command, checks its exit status, and returns its output and then its errors.
#[track_caller]
fn expect_status(command: &mut Command, expected: i32) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert_eq!(status.code(), Some(expected), "{command:?}:\n{text}");
    text
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

fn control() -> qedr_sim_control::Control {
    qedr_sim_control::Control::connect().unwrap()
}
