//! The responder's side of a session: starts a responder with each provider that the requester
//! asks for, passes orders on to it, and survives whatever it does.

use super::PATIENCE;
use super::end::End;
use super::supervisor::{Launcher, Process};
use super::wire::{Order, Reply, Wire};
use super::worker::Task;
use anyhow::{Context, Result, anyhow};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

/// How long a session may go without an order. The requester's side gives its own worker less.
pub const IDLE: Duration = PATIENCE.saturating_mul(15);

/// Serves orders until the session ends, and returns whether the check passed.
pub fn serve(wire: &mut Wire, end: &End, launcher: &Launcher) -> Result<bool> {
    let mut responder = None;
    loop {
        let (id, order) = wire.receive(IDLE)?;
        let reply = match &order {
            &Order::End { passed } => return wire.send(id, &Reply::Done).map(|()| passed),
            Order::Begin(cast) => {
                drop(responder.take());
                let (ours, theirs) = UnixStream::pair()?;
                let task = Task::Respond(end.clone(), cast.provider);
                let process = launcher.start(&task, cast, theirs.into(), Stdio::null())?;
                responder = Some((process, Wire::new(ours)));
                forward(&mut responder, &order)
            }
            _ => forward(&mut responder, &order),
        };
        wire.send(id, &reply.unwrap_or_else(Reply::from))?;
    }
}

/// Gets a reply from the responder, and ends one that gives none.
fn forward(responder: &mut Option<(Process, Wire)>, order: &Order) -> Result<Reply> {
    let (mut process, mut wire) = responder.take().context("no responder is running")?;
    match wire.send(0, order).and_then(|()| wire.receive(2 * PATIENCE)) {
        Ok((_, reply)) => {
            process.has_loaded();
            *responder = Some((process, wire));
            Ok(reply)
        }
        Err(_) => Err(anyhow!("at the responder, {}", process.obituary())),
    }
}
