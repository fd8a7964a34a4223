//! Unmodified programs, with a server on `qedr1` and a client on `qedr0`.

use crate::pair::wait_for;
use crate::rig::{ADDRESSES, Rig};
use anyhow::{Result, bail, ensure};
use std::fs;
use std::process::{Child, Command};

/// Where the programs that use TCP meet, over the loopback interface.
const PORT: u16 = 18515;

/// A program that is ended if the test gives up on it.
struct Running(Child, String);

impl Running {
    fn start(command: String) -> Result<Self> {
        let mut words = command.split(' ');
        Ok(Self(Command::new(words.next().unwrap_or_default()).args(words).spawn()?, command))
    }

    fn finish(mut self) -> Result<()> {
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

/// `rping` on iWARP; `ibv_rc_pingpong -c` and `ib_write_bw` on RoCE.
pub fn move_data(rig: &Rig) -> Result<()> {
    if rig.setup.iwarp {
        let [client, server] = ADDRESSES;
        let rping = format!("rping -V -C 5 -S 1000 -a {server}");
        return session(
            rig,
            &format!("{rping} -s"),
            &format!("{rping} -c -I {client}"),
            2 * 5 * 1000,
        );
    }
    for (program, bytes) in [
        ("ibv_rc_pingpong -c -g 0 -s 8192 -n 10 -r 10", 2 * 10 * 8192),
        ("ib_write_bw -F -x 0 -s 65536 -n 20", 20 * 65536),
    ] {
        let program = format!("{program} -p {PORT} -d");
        session(rig, &format!("{program} qedr1"), &format!("{program} qedr0 127.0.0.1"), bytes)?;
    }
    Ok(())
}

/// Runs both ends, and checks that the adapters carried at least `bytes`.
fn session(rig: &Rig, server: &str, client: &str, bytes: u64) -> Result<()> {
    let before = rig.counter("bytes")?;
    let mut server = Running::start(server.into())?;
    wait_for("the server", || match server.0.try_wait()? {
        Some(status) => bail!("{}: {status}", server.1),
        None => Ok(is_listening(rig)?.then_some(())),
    })?;
    Running::start(client.into())?.finish()?;
    server.finish()?;
    let carried = rig.counter("bytes")? - before;
    ensure!(carried >= bytes, "{client} moved {carried} of {bytes} bytes");
    Ok(())
}

fn is_listening(rig: &Rig) -> Result<bool> {
    if rig.setup.iwarp {
        return Ok(rig.latest("listen").is_ok());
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
    rig.latest("connect")?;
    ensure!(result.is_err(), "rping connected to nobody");
    Ok(())
}
