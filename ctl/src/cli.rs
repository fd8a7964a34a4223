//! The command line. Its doc comments are the text of `--help` and of the man pages.

use crate::output::EXIT_CODES;
use clap::{Args, Parser, Subcommand, ValueHint};
use std::path::PathBuf;

/// Switch the qedr-rs verbs provider on and off, and check it
///
/// qedr-rs replaces libqedr, rdma-core's provider for QLogic and Marvell FastLinQ adapters.
/// Installing it changes nothing. Try it with "qedrctl check", give it to every verbs program
/// with "qedrctl enable", and go back to stock libqedr with "qedrctl disable".
#[derive(Parser)]
#[command(name = "qedrctl", version, after_long_help = exit_codes(), max_term_width = 100)]
pub struct Cli {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make every verbs program use qedr-rs (needs root)
    ///
    /// Appends one line to /etc/libibverbs.d/qedr.driver, and to any other file there that names
    /// stock libqedr. All other lines stay as they are, so stock takes over whenever qedr-rs is
    /// missing or declines. Programs that are running keep their provider until they restart.
    Enable(SwitchOptions),
    /// Go back to stock libqedr (needs root)
    ///
    /// Takes out what "qedrctl enable" added, which restores each file byte for byte. Changes that
    /// were made to other lines in the meantime are kept.
    Disable(SwitchOptions),
    /// Write the man pages and shell completions, for packagers
    #[command(hide = true)]
    Generate {
        /// The data directory to fill, such as /usr/share
        share: PathBuf,
    },
}

#[derive(Args)]
pub struct SwitchOptions {
    /// Work on the system tree at DIR, such as an image or a chroot
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub root: Option<PathBuf>,
}

fn exit_codes() -> String {
    let lines = EXIT_CODES.map(|(code, meaning)| format!("  {code}  {meaning}"));
    format!("Exit status:\n{}", lines.join("\n"))
}
