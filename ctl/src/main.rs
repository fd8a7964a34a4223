//! `qedrctl`: switches the qedr-rs provider on and off, and checks it.

mod adapter;
mod check;
mod cli;
mod config;
mod dpm;
mod environment;
mod files;
mod firmware;
mod gid;
mod library;
mod loaded;
mod manual;
mod metrics;
mod open_mpi;
mod output;
mod ps;
#[cfg(test)]
mod seeded;
mod site;
mod status;
mod switch;
mod sysfs;
mod system;
mod tree;
mod ucx;

use anyhow::Result;
use clap::Parser;
use cli::{Cli, Command};
use output::{Exit, Format};
use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let format = if cli.json { Format::Json } else { Format::Text };
    run(&cli.command, format).unwrap_or_else(|error| format.fail(&error)).into()
}

fn run(command: &Command, format: Format) -> Result<Exit> {
    match command {
        Command::Status => format.print(&status::survey()?),
        Command::Enable(options) => format.print(&switch::enable(options)?),
        Command::Disable(options) => format.print(&switch::disable(options)?),
        Command::Ps(options) => ps::run(options, format),
        Command::Metrics => format.print(&metrics::gather()?),
        Command::Env => format.print(&environment::for_a_job()?),
        Command::Check(options) => check::run(options, format),
        Command::Worker { job } => check::work(job).map(|()| Exit::Success),
        Command::Generate { share } => manual::generate(share).map(|()| Exit::Success),
    }
}
