//! `cargo xtask demo`: Debian's `ib_write_bw` on our provider and the simulator.

use crate::{apt, workspace};
use anyhow::Result;
use xshell::{Shell, cmd};

/// Starts the server, and the client once the server listens. Only the client's table is shown.
const BOTH_ENDS: &str = r#"
ib_write_bw -d qedr0 -p "$1" -F --report_gbits > /dev/null &
until grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; do
    kill -0 $! || exit 1
    sleep 0.05
done
ib_write_bw -d qedr1 -p "$1" -F --report_gbits 127.0.0.1 || { kill $!; exit 1; }
wait $!
"#;

pub fn run(sh: &Shell) -> Result<()> {
    apt::ensure(sh, &["perftest"])?;
    let simulator = workspace::build(sh)?.join("qedr-sim");
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    println!("\nRunning ib_write_bw between two processes, on qedr-rs and the simulator.");
    cmd!(sh, "{simulator} run -- sh -c {BOTH_ENDS} demo {port}").quiet().run()?;
    println!("That bandwidth is the simulator's, not an adapter's. For the provider's own cost,");
    println!("run `cargo xtask bench`.");
    Ok(())
}
