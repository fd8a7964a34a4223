//! The command line of `check`. Its doc comments are the text of `--help` and of the man page.

use clap::{Args, ValueHint};
use std::net::IpAddr;

#[derive(Args)]
pub struct CheckOptions {
    /// The adapter that sends, such as qedr0; alone, it runs in loopback
    #[arg(value_hint = ValueHint::Other)]
    pub adapter: Option<String>,
    /// Another adapter of this machine, cabled to the first or on the same network
    #[arg(value_hint = ValueHint::Other, conflicts_with_all = ["listen", "peer"])]
    pub second: Option<String>,
    /// Wait at this address of this host, and answer one "check --peer" [default port: 18516]
    #[arg(long, value_name = "ADDRESS[:PORT]", value_hint = ValueHint::Hostname)]
    #[arg(conflicts_with_all = ["peer", "quick"])]
    pub listen: Option<String>,
    /// Run across the network, to the host where "check --listen" waits at this address
    #[arg(long, value_name = "ADDRESS[:PORT]", value_hint = ValueHint::Hostname)]
    pub peer: Option<String>,
    /// On RoCE, the GID to use on this host, from "qedrctl status" [default: 0; between two hosts,
    /// that of the address by which they reach each other]
    #[arg(long, value_name = "N", value_hint = ValueHint::Other)]
    pub gid_index: Option<u8>,
    /// On iWARP, the adapter's address, then the second's [default: their interfaces' first]
    #[arg(long, value_name = "IP[,IP]", value_delimiter = ',', requires = "adapter")]
    #[arg(value_hint = ValueHint::Other)]
    pub address: Vec<IpAddr>,
    /// Try fewer sizes and repeats of every path
    #[arg(long)]
    pub quick: bool,
}
