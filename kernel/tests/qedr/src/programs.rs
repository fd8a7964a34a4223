//! Unmodified programs, with a server on `qedr1` and a client on `qedr0`.

use crate::network::{self, ADDRESSES, IPV6_ADDRESSES};
use crate::pair::wait_for;
use crate::rig::{self, Rig};
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::process::Child;

/// Where the programs that use TCP meet, over the loopback interface.
const PORT: u16 = 18515;

/// A program that is ended if the test gives up on it.
pub struct Running(Child, String);

impl Running {
    /// Starts it.
    pub fn start(line: String) -> Result<Self> {
        Ok(Self(rig::command(&line).spawn()?, line))
    }

    /// Waits for it, and checks that it succeeded.
    pub fn finish(mut self) -> Result<()> {
        let status = self.0.wait()?;
        ensure!(status.success(), "{}: {status}", self.1);
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Neither matters for one that has ended.
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// `ib_write_bw`, and `rping` on iWARP or `ibv_rc_pingpong -c` on RoCE.
pub fn move_data(rig: &Rig) -> Result<()> {
    let write_bw = "ib_write_bw -F -s 65536 -n 20";
    if rig.setup.iwarp {
        rping(rig, ADDRESSES[0], ADDRESSES[1])?;
        let write_bw = format!("{write_bw} -R -p {PORT} -d");
        let client = format!("{write_bw} qedr0 {}", ADDRESSES[1]);
        return session(rig, &format!("{write_bw} qedr1"), &client, 20 * 65536);
    }
    over_tcp(rig, "ibv_rc_pingpong -c -g 0 -s 8192 -n 10 -r 10", 2 * 10 * 8192)?;
    over_tcp(rig, &format!("{write_bw} -x 0"), 20 * 65536)
}

/// `ibv_ud_pingpong -c`, polling and by events: over the cable between the link-local GIDs, and
/// between the IPv4 ones. The adapters carry none of it.
pub fn datagrams(rig: &Rig) -> Result<()> {
    network::connect_ports()?;
    let ipv4 = network::gid_index(0, ADDRESSES[0].parse()?)?;
    let peer = network::gid_index(1, ADDRESSES[1].parse()?)?;
    for (gids, options) in [((0, 0), "-s 1024"), ((0, 0), "-e"), ((ipv4, peer), "-e")] {
        let program = format!("ibv_ud_pingpong -c -n 20 -r 20 {options} -p {PORT}");
        let client = format!("{program} -g {} -d qedr0 127.0.0.1", gids.0);
        session(rig, &format!("{program} -g {} -d qedr1", gids.1), &client, 0)?;
    }
    Ok(())
}

/// `rping` between IPv6 addresses.
pub fn over_ipv6(rig: &Rig) -> Result<()> {
    rping(rig, IPV6_ADDRESSES[0], IPV6_ADDRESSES[1])
}

/// `rping`, which checks its data.
pub fn rping(rig: &Rig, client: &str, server: &str) -> Result<()> {
    let rping = format!("rping -V -C 5 -S 1000 -a {server}");
    session(rig, &format!("{rping} -s"), &format!("{rping} -c -I {client}"), 2 * 5 * 1000)
}

/// A program whose two ends meet over TCP.
fn over_tcp(rig: &Rig, program: &str, bytes: u64) -> Result<()> {
    let program = format!("{program} -p {PORT} -d");
    session(rig, &format!("{program} qedr1"), &format!("{program} qedr0 127.0.0.1"), bytes)
}

/// Runs both ends, and checks that the adapters carried at least `bytes`.
fn session(rig: &Rig, server: &str, client: &str, bytes: u64) -> Result<()> {
    let before = rig.counter("bytes")?;
    let mut server = Running::start(server.into())?;
    wait_for("the server", || match server.0.try_wait()? {
        Some(status) => bail!("{}: {status}", server.1),
        None => Ok(is_listening(rig)?.then_some(())),
    })?;
    let said = rig::output(client)?;
    ensure!(!said.contains("invalid data"), "{client}: {said}");
    server.finish()?;
    let carried = rig.counter("bytes")? - before;
    ensure!(carried >= bytes, "{client} moved {carried} of {bytes} bytes");
    Ok(())
}

fn is_listening(rig: &Rig) -> Result<bool> {
    if rig.setup.iwarp {
        return Ok(rig::output("rdma resource show cm_id")?.contains("LISTEN"));
    }
    let sockets = fs::read_to_string("/proc/net/tcp")?;
    Ok(sockets.contains(&format!(":{PORT:04X} 00000000:0000 0A")))
}

/// The acceptance test for owners of an adapter.
pub fn qedrctl_check(rig: &Rig) -> Result<()> {
    let addresses =
        if rig.setup.iwarp { format!(" --address {}", ADDRESSES.join(",")) } else { String::new() };
    Running::start(format!("qedrctl check --quick qedr0 qedr1{addresses}"))?.finish()?;
    ensure!(rig.counter("bytes")? > 0, "the check moved no data");
    Ok(())
}

/// A connection to a port where nobody listens fails, and leaves nothing behind.
pub fn no_listener(rig: &Rig) -> Result<()> {
    let result = Running::start(format!("rping -c -C 1 -a {}", ADDRESSES[1]))?.finish();
    rig.latest("transmit").context("qed gave no SYN back")?;
    ensure!(result.is_err(), "rping connected to nobody");
    Ok(())
}
