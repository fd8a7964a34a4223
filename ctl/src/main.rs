//! `qedrctl`: switches the qedr-rs provider on and off, and checks it.

mod cli;
mod config;
mod library;
mod manual;
mod output;
mod switch;
mod tree;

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
        Command::Enable(options) => format.print(&switch::enable(options)?),
        Command::Disable(options) => format.print(&switch::disable(options)?),
        Command::Generate { share } => manual::generate(share).map(|()| Exit::Success),
    }
}
