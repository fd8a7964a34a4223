//! The command line.

use crate::machine::Generation;
use crate::network::Network;
use crate::provider::Choice;
use clap::{Args, Parser, ValueEnum};
use qedr_model::Faults;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Runs unmodified verbs programs on simulated FastLinQ adapters.
#[derive(Parser)]
#[command(name = "qedr-sim", version)]
pub enum Cli {
    /// Runs a command and its children on one fabric: qedr0 at 127.0.0.1 and qedr1 at 127.0.0.2.
    ///
    /// The exit status is the command's, or 128 plus the signal that killed it. It is 125 if the
    /// simulator fails the run, and 126 or 127 if the command cannot be run or found.
    Run(Box<Options>),
    /// Runs a command on the second host, from inside `run --network two-hosts`.
    Peer {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Writes the man pages under a data directory.
    #[command(hide = true)]
    Generate { share: PathBuf },
}

/// The options of `qedr-sim run`.
#[derive(Args)]
pub struct Options {
    /// The provider: qedr-rs, stock libqedr, the machine's own choice, or a library file
    #[arg(long, value_name = "rs|stock|system|PATH", default_value = "rs")]
    pub provider: Choice,
    /// Speak iWARP rather than RoCE
    #[arg(long)]
    pub iwarp: bool,
    /// Where the adapters' IP addresses are
    #[arg(long, value_name = "KIND", default_value = "loopback")]
    pub network: Network,
    /// Turn DPM off in the adapters
    #[arg(long)]
    pub no_dpm: bool,
    /// The kernel driver's generation, by how it reports DPM
    #[arg(long, value_name = "GENERATION", default_value = "current")]
    pub kernel: Generation,
    /// Print each doorbell, burst, WQE and CQE on standard error
    #[arg(long)]
    pub trace: bool,
    /// The number of DPM windows in each context
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub windows: u16,
    /// Leave out PCIe atomics
    #[arg(long)]
    pub no_atomics: bool,
    /// Make the doorbell region plain memory, so that the adapters run nothing
    #[arg(long, conflicts_with_all = ["fault", "trace"])]
    pub plain_doorbells: bool,
    /// Inject a fault, 10% of the time by default: delay, corrupt, abort-bursts, drop-doorbells,
    /// merge or kill-peer
    #[arg(long, value_name = "NAME[=PERCENT]", value_parser = parse_fault)]
    fault: Vec<(Fault, f64)>,
    /// Seeds the faults
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print no summary
    #[arg(long)]
    pub quiet: bool,
    /// Also write the summary to a file, as JSON
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Fault {
    Delay,
    Corrupt,
    AbortBursts,
    DropDoorbells,
    Merge,
    KillPeer,
}

fn parse_fault(text: &str) -> Result<(Fault, f64), String> {
    let (name, percent) = text.split_once('=').unwrap_or((text, "10"));
    let fault = Fault::from_str(name, false).map_err(|_| {
        let known = Fault::value_variants().iter().filter_map(Fault::to_possible_value);
        let known: Vec<_> = known.map(|value| value.get_name().to_owned()).collect();
        format!("the faults are {}", known.join(", "))
    })?;
    match percent.trim_end_matches('%').parse::<f64>() {
        Ok(percent) if (0.0..=100.0).contains(&percent) => Ok((fault, percent / 100.0)),
        _ => Err(format!("{percent:?} is not a percentage from 0 to 100")),
    }
}

impl Options {
    /// The faults that the model is to inject.
    pub fn faults(&self) -> Faults {
        let max_delay = Duration::from_millis(1);
        let mut faults = Faults { seed: self.seed, max_delay, ..Faults::default() };
        for &(fault, chance) in &self.fault {
            *match fault {
                Fault::Delay => &mut faults.delay,
                Fault::Corrupt => &mut faults.corrupt_payload,
                Fault::AbortBursts => &mut faults.abort_burst,
                Fault::DropDoorbells => &mut faults.drop_doorbells,
                Fault::Merge => &mut faults.merge_completions,
                Fault::KillPeer => &mut faults.kill_peer,
            } = chance;
        }
        faults
    }
}
