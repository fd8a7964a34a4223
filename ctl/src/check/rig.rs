//! Two connected QPs with their queues and memory, set up as a group of cases needs them.

use super::PATIENCE;
use super::plan::{Group, LIST_LENGTH, MAX_PIECES, MAX_SIZE};
use super::route::{Endpoint, Route};
use crate::library::Provider;
use anyhow::{Context as _, Result, ensure};
use qedr_verbs::pair::{Node, Pair, Port, Setup, Side, Transport, cap};
use qedr_verbs::{Connection, Interface, RecvWr, SendWr, Wc, sys::IBV_SEND_INLINE};
use std::ops::Deref;
use std::time::Instant;

/// Room for the longest message and the margins around it. The last word is scratch.
const BUFFER_SIZE: usize = MAX_SIZE + 4096;
/// Where the scratch word is.
pub const SCRATCH: usize = BUFFER_SIZE - 8;
const DEPTH: usize = 2 * LIST_LENGTH;

/// A requester and a responder. Only the first posts to its send queue.
pub struct Rig {
    _connection: Option<Connection>,
    pub group: Group,
    pub provider: Provider,
    pub requester: Station,
    pub responder: Station,
}

/// One end, whose sends and receives complete on one CQ.
pub struct Station {
    side: Side,
    /// Whether it waits for a completion event before it polls.
    uses_events: bool,
}

impl Deref for Station {
    type Target = Side;

    fn deref(&self) -> &Side {
        &self.side
    }
}

impl Rig {
    /// Makes and connects them. Stock gets the classic calls in place of those that it lacks.
    pub fn connect(route: &Route, group: Group, provider: Provider) -> Result<Self> {
        let node = |end: &Endpoint, receives| {
            let node = open(route, end, group, provider, receives);
            node.with_context(|| format!("setting up {}", end.adapter))
        };
        let pair = Pair::create(&node(&route.requester, false)?, &node(&route.responder, true)?);
        let Pair { connection, a, b } =
            pair.context("creating the QPs")?.connect().context("connecting")?;
        let [requester, responder] =
            [a, b].map(|side| Station { side, uses_events: group == Group::Events });
        Ok(Self { _connection: connection, group, provider, requester, responder })
    }

    /// Readies `request` for this rig's kind of QP.
    pub fn address<'a>(&self, mut request: SendWr<'a>) -> Result<SendWr<'a>> {
        if self.group.is_xrc() && self.provider == Provider::Stock {
            // Stock overwrites its own stack when it sends inline data on XRC.
            request.flags &= !IBV_SEND_INLINE;
        }
        Ok(request)
    }

    /// Posts `requests` together.
    pub fn post(&self, requests: &[SendWr]) -> Result<()> {
        Ok(self.requester.try_post(requests)?)
    }

    /// Posts `requests` together at the responder.
    pub fn receive(&self, requests: &[RecvWr]) -> Result<()> {
        self.responder.try_post_recv(requests).context("posting receives")
    }
}

/// Opens one end's adapter, and makes everything but its QP.
fn open(
    route: &Route,
    end: &Endpoint,
    group: Group,
    provider: Provider,
    receives: bool,
) -> Result<Node> {
    let extended = group.is_extended() && provider == Provider::Ours;
    let depth = DEPTH.try_into()?;
    let setup = Setup {
        interface: if extended { Interface::Extended } else { Interface::Classic },
        transport: match group {
            _ if group.is_xrc() => Transport::Xrc,
            Group::Srq if receives => Transport::Srq,
            _ => Transport::Rc,
        },
        cap: cap(depth, MAX_PIECES.try_into()?, route.inline_limit().try_into()?),
        cq_entries: depth,
        one_cq: true,
        buffer: BUFFER_SIZE,
        link: route.link(),
        ..Setup::default()
    };
    let port = Port { device: end.adapter.clone(), gid_index: end.gid_index, ip: end.address };
    Ok(match group {
        // SAFETY: a worker has one thread.
        Group::ThreadDomain if extended => unsafe { Node::single_threaded(port, &setup) },
        _ => Node::new(port, &setup),
    }?)
}

impl Station {
    /// Asks for an event at the next completion, if it uses events.
    pub fn arm(&self) -> Result<()> {
        if self.uses_events {
            self.send_cq.arm(false)?;
        }
        Ok(())
    }

    /// Waits for the event that was asked for, and then for `count` completions or a failed one.
    pub fn completions(&self, count: usize) -> Result<Vec<Wc>> {
        if self.uses_events {
            ensure!(self.channel.event(PATIENCE)?.is_some(), "no completion event in {PATIENCE:?}");
        }
        let start = Instant::now();
        let mut found = Vec::<Wc>::new();
        for polls in 1u64.. {
            // One more than is due, so that a stray completion shows.
            found.extend(self.send_cq.try_take(count + 1 - found.len())?);
            if found.len() >= count || found.iter().any(|wc| !wc.is_ok()) {
                break;
            }
            if polls % 256 == 0 {
                let got = found.len();
                ensure!(start.elapsed() < PATIENCE, "{got} of {count} completions in {PATIENCE:?}");
                // A simulated adapter needs a CPU too.
                std::thread::yield_now();
            }
        }
        Ok(found)
    }
}
