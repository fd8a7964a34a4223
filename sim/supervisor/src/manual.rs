//! The man pages, made from the command line's definition.

use crate::options::Cli;
use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use std::fs;
use std::path::Path;

const EXIT_STATUSES: [(&str, &str); 5] = [
    ("The command's", "It ended, and the simulator has no complaint."),
    ("128 + N", "Signal N killed the command."),
    ("125", "The simulator failed the run, and says why."),
    ("126, 127", "The command could not be run, or found."),
    ("2", "A bad option."),
];

const ENVIRONMENT: [(&str, &str); 3] = [
    ("TMPDIR", "Where the run keeps its files: a short path with no space, colon or semicolon."),
    ("QEDR_SIM", "Set in every process of a run."),
    ("QEDR_SIM_RS_DRIVER", "Set to the value of RDMAV_DRIVERS that gives a process qedr-rs."),
];

/// Writes a page for the program and one for each command, under the data directory `share`.
pub fn generate(share: &Path) -> Result<()> {
    let directory = share.join("man/man1");
    let context = || format!("writing to {}", directory.display());
    fs::create_dir_all(&directory).with_context(context)?;
    let mut all = Cli::command().disable_help_subcommand(true);
    all.build();
    for command in [&all].into_iter().chain(all.get_subcommands().filter(|it| !it.is_hide_set())) {
        let name = command.get_display_name().unwrap_or(command.get_name());
        let mut page = Vec::new();
        Man::new(command.clone())
            .title(name.to_uppercase())
            .date("\"\"")
            .source(concat!("qedr-rs ", env!("CARGO_PKG_VERSION")))
            .manual("User Commands")
            .render(&mut page)?;
        let mut rest = Roff::new();
        for (title, items) in [("EXIT STATUS", &EXIT_STATUSES[..]), ("ENVIRONMENT", &ENVIRONMENT)] {
            rest.control("SH", [title]);
            for &(item, meaning) in items {
                rest.control("TP", []).text([bold(item)]).text([roman(meaning)]);
            }
        }
        rest.control("SH", ["SEE ALSO"]);
        rest.text([bold("qedr-sim"), roman("(1), "), bold("qedrctl"), roman("(8)")]);
        rest.to_writer(&mut page)?;
        fs::write(directory.join(format!("{name}.1")), page).with_context(context)?;
    }
    Ok(())
}
