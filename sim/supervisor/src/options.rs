//! The command line.

use crate::machine::{ADAPTERS, Generation, Machine};
use crate::network::Network;
use crate::provider::Choice;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, ValueEnum};
use qedr_model::{Config, Faults, Quirks};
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
    /// The kernel driver's generation
    #[arg(long, value_name = "GENERATION", default_value = "current")]
    pub kernel: Generation,
    /// Print each doorbell, burst, WQE and CQE on standard error
    #[arg(long)]
    pub trace: bool,
    /// The number of DPM windows in each context
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub windows: u16,
    /// The active MTU of both ports, or of each
    #[arg(long, value_name = "BYTES[,BYTES]", default_value = "1024", value_parser = parse_mtus)]
    pub mtu: [u16; 2],
    /// Drop RoCE packets with more payload than this, as a switch without jumbo frames does
    #[arg(long, value_name = "BYTES")]
    #[arg(value_parser = PossibleValuesParser::new(MTUS).try_map(|text| text.parse::<u16>()))]
    switch_mtu: Option<u16>,
    /// The QPs, and as many SRQs, that each adapter has
    #[arg(long, value_name = "N", default_value_t = Config::MAX_QPS)]
    #[arg(value_parser = clap::value_parser!(u16).range(512..=1 << 15))]
    pub max_qps: u16,
    /// Have firmware behave in another way than the default
    #[arg(long, value_name = "NAME")]
    quirk: Vec<Quirk>,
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

#[derive(Clone, Copy, ValueEnum)]
enum Quirk {
    /// A send with invalidate may name an ordinary memory region
    InvalidateRegions,
    /// A local access error on an SRQ has a CQE of the RQ type
    SrqErrorsAsRq,
    /// A burst outside window 0 fails its QP
    RefuseDpmWindows,
    /// A CQ doorbell for more than 32 entries breaks its CQ
    RefuseLateCqDoorbell,
    /// An RQ doorbell for more than one receive fails its QP
    RefuseReceiveLists,
    /// A QP fails if its outstanding sends would not fit its ring at the largest size
    RefuseSmallRings,
}

const MTUS: [&str; 5] = ["256", "512", "1024", "2048", "4096"];

fn parse_mtus(text: &str) -> Result<[u16; 2], String> {
    let parse = |mtu: &str| {
        let bytes = mtu.parse().ok().filter(|_| MTUS.contains(&mtu));
        bytes.ok_or_else(|| format!("an MTU is one of {}", MTUS.join(", ")))
    };
    let (first, second) = text.split_once(',').unwrap_or((text, text));
    Ok([parse(first)?, parse(second)?])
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
    /// The fabric that the model is to make for `machine`.
    pub fn fabric(&self, machine: &Machine) -> Config {
        let mut quirks = Quirks::default();
        for quirk in &self.quirk {
            *match quirk {
                Quirk::InvalidateRegions => &mut quirks.invalidates_regions,
                Quirk::SrqErrorsAsRq => &mut quirks.srq_errors_as_rq,
                Quirk::RefuseDpmWindows => &mut quirks.refuses_dpm_windows,
                Quirk::RefuseLateCqDoorbell => &mut quirks.refuses_late_cq_doorbell,
                Quirk::RefuseReceiveLists => &mut quirks.refuses_receive_lists,
                Quirk::RefuseSmallRings => &mut quirks.refuses_small_rings,
            } = true;
        }
        Config {
            echo_trace: self.trace,
            max_qps: self.max_qps,
            switch_mtu: self.switch_mtu.unwrap_or(u16::MAX),
            quirks,
            ..Config::new(vec![machine.adapter_config(); ADAPTERS.len()])
        }
    }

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
