//! The command line. Its doc comments are the text of `--help` and of the man pages.

use crate::check::CheckOptions;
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
    /// Show the adapters and which provider serves each
    ///
    /// Opens each FastLinQ adapter as any verbs program would, and says why if qedr-rs does not
    /// serve it. Also shows the rdma-core generation, the locked-memory limit, and each adapter's
    /// DPM, MTU, atomics, GIDs and kernel patches. Warns of known faults, with the cure for each.
    Status,
    /// List the processes that use an adapter, and their queues
    ///
    /// Shows who really serves each process. For qedr-rs it shows every QP, CQ and SRQ, and names
    /// what is wrong with them, from two looks a quarter of a second apart. It needs no setting and
    /// never stops a process. Users see their own processes, and root sees all.
    Ps(PsOptions),
    /// Print what "ps" shows, and the adapters' counters, for Prometheus
    Metrics,
    /// Make every verbs program use qedr-rs (needs root)
    ///
    /// Appends one line to /etc/libibverbs.d/qedr.driver, and to any other file there that names
    /// stock libqedr. All other lines stay as they are, so stock takes over whenever qedr-rs is
    /// missing or declines. Programs that are running keep their provider until they restart.
    ///
    /// If all of this machine's RDMA adapters are FastLinQ, it also puts the settings that UCX
    /// needs into /etc/ucx/ucx.conf, but none that the file already has a value for.
    /// Where Open MPI is installed, it likewise adds one setting to openmpi-mca-params.conf.
    Enable(SwitchOptions),
    /// Go back to stock libqedr (needs root)
    ///
    /// Takes out what "qedrctl enable" added, which restores each file byte for byte. Changes that
    /// were made to other lines in the meantime are kept.
    Disable(SwitchOptions),
    /// Print shell commands that switch one job to qedr-rs
    ///
    /// Use it as: eval "$(qedrctl env)". It works under any libibverbs, needs no root, and includes
    /// the settings that UCX and Open MPI need. It replaces none of these that you have exported,
    /// nor any that the administrator has given UCX.
    Env,
    /// Test qedr-rs on your adapters, beside stock libqedr
    ///
    /// Runs every opcode, size class and DPM form with each provider, verifies every byte, and
    /// compares results and speed. It needs neither root nor "qedrctl enable". The report says
    /// which paths it could not reach, and can be pasted into a bug.
    ///
    /// With no adapter named, it runs between the first two whose links are up, or in loopback if
    /// there is only one or they can't reach each other. To cross a real network, run it with
    /// --listen on one host and with --peer on another.
    Check(CheckOptions),
    /// One provider's share of a check
    #[command(hide = true)]
    Worker {
        /// What to run, as JSON
        job: String,
    },
    /// Write the man pages and shell completions, for packagers
    #[command(hide = true)]
    Generate {
        /// The data directory to fill, such as /usr/share
        share: PathBuf,
    },
}

#[derive(Args)]
pub struct PsOptions {
    /// Only this process
    #[arg(value_hint = ValueHint::Other)]
    pub pid: Option<u32>,
    /// Refresh every second; with --json, print one object a line
    #[arg(long)]
    pub watch: bool,
}

#[derive(Args)]
pub struct SwitchOptions {
    /// Work on the system tree at DIR, such as an image or a chroot
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub root: Option<PathBuf>,
    /// Switch the copy of rdma-core under DIR, such as a conda or Spack environment's
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub prefix: Option<PathBuf>,
}

fn exit_codes() -> String {
    let lines = EXIT_CODES.map(|(code, meaning)| format!("  {code}  {meaning}"));
    format!("Exit status:\n{}", lines.join("\n"))
}
