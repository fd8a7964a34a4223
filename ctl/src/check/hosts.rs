//! How two hosts meet: `--listen` on one, and `--peer` on the other.

use super::CheckOptions;
use super::end::{self, End};
use super::relay;
use super::supervisor::Launcher;
use super::wire::{self, Order, Reply, Wire, ask};
use crate::adapter::Adapter;
use crate::output::{Exit, Report};
use crate::system::System;
use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use std::fmt::{self, Display};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::Duration;

/// The one after perftest's.
const DEFAULT_PORT: u16 = 18516;
/// How long a connection may take to be made, and then to say who it is.
const GREETING: Duration = Duration::from_secs(10);
/// The most connections that may be waited for at once. Any more push the oldest out.
const MAX_STRANGERS: usize = 64;

/// The addresses that `text` stands for: a host's name or address, perhaps with a port.
fn resolve(text: &str) -> Result<Vec<SocketAddr>> {
    let host = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let has_port = text.starts_with('[') && host == text || text.matches(':').count() == 1;
    let found =
        if has_port { text.to_socket_addrs() } else { (host, DEFAULT_PORT).to_socket_addrs() };
    Ok(found.with_context(|| format!("{text:?} is not the name or address of a host"))?.collect())
}

/// A connection to a listener, before either has spoken.
pub struct Call {
    wire: Wire,
    /// The connection's addresses: this host's, and the listener's.
    pub addresses: [IpAddr; 2],
}

impl Call {
    /// Connects. The inner error says why the listener can't be reached, without its address.
    pub fn make(address: &str) -> Result<std::io::Result<Self>> {
        let mut result = Err(std::io::ErrorKind::AddrNotAvailable.into());
        for address in resolve(address)? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, GREETING));
        }
        Ok(result.and_then(Self::new))
    }

    fn new(stream: TcpStream) -> std::io::Result<Self> {
        stream.set_nodelay(true)?;
        let addresses =
            [stream.local_addr()?, stream.peer_addr()?].map(|it| it.ip().to_canonical());
        Ok(Self { wire: Wire::new(stream), addresses })
    }

    /// Opens the session, and returns the listener's end.
    pub fn greet(mut self) -> Result<(Wire, End)> {
        let end = ask!(self.wire, Order::Hello(wire::edition()), Reply::Welcome(end) => end);
        Ok((self.wire, end.context("the listener")?))
    }
}

/// What a listener has to say when its peer is done.
#[derive(Serialize)]
pub struct Served {
    passed: bool,
}

impl Display for Served {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let result = if self.passed { "PASSED" } else { "FAILED" };
        writeln!(f, "{result}: the other host has the report.")
    }
}

impl Report for Served {
    fn exit(&self) -> Exit {
        if self.passed { Exit::Success } else { Exit::Failure }
    }
}

/// Waits at `address` until one peer has run its check to the end.
pub fn listen(
    address: &str,
    options: &CheckOptions,
    system: &System,
    adapters: &[Adapter],
) -> Result<Served> {
    let addresses = resolve(address)?;
    // A wrong option shows now, rather than when the peer comes.
    let first = addresses.first().with_context(|| format!("{address:?} has no address"))?;
    if first.ip().is_unspecified() && options.adapter.is_none() {
        end::first_up(adapters)?;
    } else {
        End::facing(adapters, options, first.ip())?;
    }
    let listener =
        TcpListener::bind(&*addresses).with_context(|| format!("listening at {address}"))?;
    eprintln!(
        "Listening at {}. On the other host, run \"qedrctl check --peer\" with this host's address.",
        listener.local_addr()?
    );

    let is_busy = Arc::new(AtomicBool::new(false));
    let (sender, peers) = mpsc::channel();
    thread::spawn({
        let is_busy = is_busy.clone();
        move || admit(&listener, &is_busy, &sender)
    });
    for (id, Call { mut wire, addresses: [local, remote] }) in peers {
        eprintln!("Serving {remote}.");
        let welcome = End::facing(adapters, options, local)
            .and_then(|(adapter, end)| Ok((Launcher::new(system, adapter)?, end)));
        let served = match welcome {
            Ok((launcher, end)) => wire
                .send(id, &Reply::Welcome(end.clone()))
                .and_then(|()| relay::serve(&mut wire, &end, &launcher)),
            Err(error) => wire.send(id, &Reply::from(anyhow!("{error:#}"))).and(Err(error)),
        };
        match served {
            Ok(passed) => return Ok(Served { passed }),
            Err(error) => {
                is_busy.store(false, Ordering::SeqCst);
                eprintln!("That check did not finish: {error:#}. Listening again.");
            }
        }
    }
    Err(anyhow!("the listening thread has died"))
}

/// Hands over each connection that greets as a peer does, while no other is being served. Each has
/// a thread until it has spoken, so that one that never does holds nobody up.
fn admit(listener: &TcpListener, is_busy: &AtomicBool, peers: &mpsc::Sender<(u64, Call)>) {
    thread::scope(|scope| {
        let mut strangers = Vec::<Weak<TcpStream>>::new();
        for stream in listener.incoming() {
            let Ok(stream) = stream.map(Arc::new) else {
                // Out of descriptors, most likely, and the strangers will give theirs back.
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            strangers.retain(|stranger| stranger.strong_count() > 0);
            if strangers.len() == MAX_STRANGERS {
                let _ = strangers.remove(0).upgrade().map(|it| it.shutdown(Shutdown::Both));
            }
            strangers.push(Arc::downgrade(&stream));
            let greet = move || drop(hear_greeting(&stream, is_busy).map(|peer| peers.send(peer)));
            // With no thread to be had, the connection is just closed.
            let _ = thread::Builder::new().spawn_scoped(scope, greet);
        }
    });
}

fn hear_greeting(stream: &TcpStream, is_busy: &AtomicBool) -> Result<(u64, Call)> {
    let mut call = Call::new(stream.try_clone()?)?;
    let (id, order) = call.wire.receive(GREETING)?;
    let accept = || {
        let own = wire::edition();
        ensure!(
            matches!(order, Order::Hello(theirs) if theirs == own),
            "it is {own}, and both hosts need the same"
        );
        ensure!(!is_busy.swap(true, Ordering::SeqCst), "it is serving another peer");
        Ok(())
    };
    match accept() {
        Ok(()) => Ok((id, call)),
        Err(error) => call.wire.send(id, &Reply::from(error)).and(Err(anyhow!("refused"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_have_a_port() {
        for (text, expected) in [
            ("192.0.2.1", "192.0.2.1:18516"),
            ("192.0.2.1:7", "192.0.2.1:7"),
            ("2001:db8::1", "[2001:db8::1]:18516"),
            ("[2001:db8::1]", "[2001:db8::1]:18516"),
            ("[2001:db8::1]:7", "[2001:db8::1]:7"),
        ] {
            assert_eq!(resolve(text).unwrap(), [expected.parse().unwrap()]);
        }
        assert!(resolve("192.0.2.1:port").is_err());
    }
}
