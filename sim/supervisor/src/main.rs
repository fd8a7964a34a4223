//! `qedr-sim` runs unmodified verbs programs on simulated FastLinQ adapters.
//!
//! This process plays the kernel ([`kernel`]) and holds the adapter model. The programs reach it
//! through a preloaded library ([`server`]), and it reaches into their memory ([`bus`]).

mod bus;
mod kernel;
mod lifecycle;
mod machine;
mod manual;
mod network;
mod options;
mod patches;
mod provider;
mod report;
mod server;
mod sysfs;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kernel::Kernel;
use lifecycle::Child;
use machine::Machine;
use options::{Cli, Options};
use provider::Providers;
use qedr_sim_link::FAILURE_STATUS;
use server::Server;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, io};

fn main() -> ExitCode {
    let status = |result: Result<u8>| {
        result.unwrap_or_else(|error| {
            report::say(format!("{error:#}"));
            FAILURE_STATUS
        })
    };
    let run = || match Cli::parse() {
        Cli::Run(options) => {
            let directory = tempfile::Builder::new().prefix("qedr-sim.").tempdir();
            let directory = directory.context("making a temporary directory")?;
            lifecycle::guarded(|| status(supervise(&options, directory.path())))
        }
        Cli::Peer { command: words } => {
            let mut command = command(&words)?;
            network::become_peer(&mut command)?;
            let error = command.exec();
            Ok(cannot_run(&command, &error))
        }
        Cli::Generate { share } => manual::generate(&share).map(|()| 0),
    };
    status(run()).into()
}

fn command(words: &[OsString]) -> Result<Command> {
    let (program, arguments) = words.split_first().context("no command")?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Says why a command did not start, and returns the exit status that a shell would.
fn cannot_run(command: &Command, error: &io::Error) -> u8 {
    report::say(format!("cannot run {}: {error}", Path::new(command.get_program()).display()));
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

/// Puts `value` before what a list in the environment already holds.
fn prepend(command: &mut Command, variable: &str, value: impl AsRef<OsStr>) {
    let list: Vec<OsString> =
        [value.as_ref().into()].into_iter().chain(env::var_os(variable)).collect();
    command.env(variable, list.join(OsStr::new(" ")));
}

/// Runs the command, with the simulator's files in `directory`, and returns the exit status.
fn supervise(options: &Options, directory: &Path) -> Result<u8> {
    /// libibverbs keeps sysfs paths in 256 bytes.
    const LONGEST_DIRECTORY: usize = 160;
    let path = directory.as_os_str().as_encoded_bytes();
    ensure!(
        path.len() <= LONGEST_DIRECTORY && !path.iter().any(|byte| b" :;".contains(byte)),
        "the dynamic loader and libibverbs cannot use {}: set TMPDIR to a short path with no \
         space, colon or semicolon",
        directory.display()
    );
    let create = |path| File::create(path).with_context(|| format!("--summary {path:?}"));
    let summary_file = options.summary.as_ref().map(create).transpose()?;

    let machine = Machine::new(options);
    let mut command = command(&options.command)?;
    command.env("SYSFS_PATH", directory.join("sys"));
    sysfs::create(&directory.join("sys"), &machine).context("making the simulated sysfs")?;
    let second_host = machine
        .network
        .create(machine::ADAPTERS.map(|it| machine.interface_mtu(it)), &mut command)?;
    if let Some(host) = &second_host {
        let peer = directory.join("peer");
        sysfs::create(&peer.join("sys"), &machine)?;
        network::hide_adapter(&peer.join("sys"), 0)?;
        network::hide_adapter(&directory.join("sys"), 1)?;
        host.publish(&peer, &mut command)?;
    }

    const PRELOAD: &str = "libqedr_sim_preload.so";
    symlink(provider::companion(PRELOAD)?, directory.join(PRELOAD))?;
    prepend(&mut command, "LD_PRELOAD", directory.join(PRELOAD));
    // Without this, valgrind would hand stale registers to the fault handler.
    prepend(&mut command, "VALGRIND_OPTS", "--px-default=allregs-at-mem-access");

    let providers = Providers::install(&options.provider, directory, &mut command)?;
    let kernel = Kernel::new(machine, providers, options.faults(), options.fabric(&machine))?;
    let mut server = Server::listen(kernel, directory, second_host.as_ref(), &mut command)?;
    let child = match Child::spawn(&mut command)? {
        Ok(child) => child,
        Err(error) => return Ok(cannot_run(&command, &error)),
    };
    let status = server.serve(child)?;

    let summary = server.summary();
    if let Some(file) = summary_file {
        serde_json::to_writer_pretty(io::BufWriter::new(file), &summary)?;
    }
    report::print(&summary, options.quiet);
    Ok(if summary.violations.is_empty() { status } else { FAILURE_STATUS })
}
