//! One end's QPs, with their queues and memory, set up as a group of cases needs them.

use super::PATIENCE;
use super::end::End;
use super::plan::{BUFFER_SIZE, Group, LIST_LENGTH, MAX_PIECES};
use super::route::{self, Terms};
use super::trial::Stall;
use crate::adapter::Protocol;
use crate::library::Provider;
use anyhow::{Context as _, Result, bail, ensure};
use qedr_verbs::pair::{Node, Port, Setup, Side, Transport, cap};
use qedr_verbs::{Address, Connection, Handshake, Interface, Role, Wc, sys::*};
use std::ops::Deref;
use std::thread;
use std::time::{Duration, Instant};

/// The most QPs on one node.
const MAX_QPS: usize = 16;

/// One end, whose sends and receives complete on one CQ. It dereferences to its newest QP.
pub struct Station {
    connections: Vec<Connection>,
    side: Side,
    older: Vec<Side>,
    role: Role,
    pub group: Group,
    pub provider: Provider,
}

impl Deref for Station {
    type Target = Side;

    fn deref(&self) -> &Side {
        &self.side
    }
}

impl Station {
    /// Opens the adapter and makes a QP. The active end is the requester. Stock gets the classic
    /// calls in place of those that it lacks.
    pub fn open(
        end: &End,
        terms: Terms,
        group: Group,
        provider: Provider,
        role: Role,
    ) -> Result<Self> {
        let extended = group.is_extended() && provider == Provider::Ours;
        let depth = group.depth().try_into()?;
        let setup = Setup {
            interface: if extended { Interface::Extended } else { Interface::Classic },
            transport: match group {
                _ if group.is_xrc() => Transport::Xrc,
                Group::Srq if role == Role::Passive => Transport::Srq,
                _ => Transport::Rc,
            },
            cap: match group.is_deep() {
                true => cap(depth, 1, 0),
                false => cap(
                    depth,
                    MAX_PIECES.try_into()?,
                    route::inline_limit(end.protocol).try_into()?,
                ),
            },
            cq_entries: depth,
            one_cq: true,
            buffer: BUFFER_SIZE,
            link: terms.link(),
            ..Setup::default()
        };
        let ip = (end.protocol == Protocol::Iwarp).then_some(end.address);
        let port = Port { device: end.adapter.clone(), gid_index: end.gid_index, ip };
        let node = match group {
            // SAFETY: a worker uses its nodes from one thread.
            Group::ThreadDomain if extended => unsafe { Node::single_threaded(port, &setup) },
            _ => Node::new(port, &setup),
        };
        let node = node.with_context(|| format!("setting up {}", end.adapter))?;
        let side = new_side(&node, role)?;
        Ok(Self { connections: Vec::new(), side, older: Vec::new(), role, group, provider })
    }

    /// Makes another QP, and keeps the ones before it connected.
    pub fn add_qp(&mut self) -> Result<()> {
        ensure!(self.older.len() < MAX_QPS, "too many QPs");
        let side = new_side(&self.node, self.role)?;
        self.older.push(std::mem::replace(&mut self.side, side));
        Ok(())
    }

    /// Connects the newest QP. `swap` gives the peer this end's address, and returns the peer's.
    /// `started` runs once this end has made its first move.
    pub fn connect<W>(
        &mut self,
        wire: &mut W,
        swap: impl FnOnce(&mut W, &Side, Address) -> Result<Address>,
        started: impl FnOnce(&mut W, Address) -> Result<()>,
    ) -> Result<()> {
        let connect = || {
            let mut handshake = Handshake::new(self.side.end(), self.role, &self.side.setup.link)?;
            let own = handshake.address();
            handshake.start(swap(wire, &self.side, own)?)?;
            started(wire, own)?;
            anyhow::Ok(handshake.finish()?)
        };
        let connection = connect().context("connecting")?;
        self.connections.push(connection);
        Ok(())
    }

    /// On XRC, says which SRQ its requests go to.
    pub fn aim_at(&mut self, srqn: Option<u32>) {
        self.side.peer_srqn = srqn;
    }

    /// Asks for an event at the next completion, if its group uses events.
    pub fn arm(&self) -> Result<()> {
        if self.group == Group::Events {
            self.send_cq.arm(false)?;
        }
        Ok(())
    }

    /// Waits for the event that was asked for, and then for `count` completions or a failed one.
    pub fn completions(&self, count: usize) -> Result<Vec<Wc>> {
        if self.group == Group::Events {
            let missing = || Stall(format!("no completion event in {PATIENCE:?}"));
            self.channel.event(PATIENCE)?.ok_or_else(missing)?;
        }
        let mut found = Vec::<Wc>::new();
        self.wait(|| {
            // One more than is due, so that a stray completion shows.
            let batch = self.send_cq.try_take((count - found.len()).min(LIST_LENGTH) + 1)?;
            let has_failed = batch.iter().any(|wc| !wc.is_ok());
            found.extend(batch);
            Ok(has_failed || found.len() >= count)
        })
        .with_context(|| format!("{} of {count} completions", found.len()))?;
        Ok(found)
    }

    /// Calls `poll` until it is satisfied. Gives up early if the adapter says that a queue broke.
    pub fn wait(&self, mut poll: impl FnMut() -> Result<bool>) -> Result<()> {
        /// Until then the wait is a busy one, so that it can be timed.
        const BRISK: Duration = Duration::from_millis(50);
        /// An event may come just before the completions that explain it.
        const GRACE: Duration = Duration::from_millis(250);
        let (start, mut broken) = (Instant::now(), None);
        loop {
            let waited = start.elapsed();
            for _ in 0..256 {
                if poll()? {
                    return Ok(());
                }
            }
            if waited < BRISK {
                // A simulated adapter needs a CPU too.
                thread::yield_now();
                continue;
            }
            ensure!(waited < PATIENCE, Stall(format!("no more came in {PATIENCE:?}")));
            match (broken, self.context.async_event(Duration::from_millis(1))?) {
                (Some((what, since)), _) if waited > since + GRACE => {
                    bail!("the adapter broke the {what}")
                }
                (None, Some(event)) if event.kind == IBV_EVENT_CQ_ERR => {
                    broken = Some(("CQ", waited))
                }
                (None, Some(event)) if event.kind == IBV_EVENT_QP_FATAL => {
                    broken = Some(("QP", waited))
                }
                _ => {}
            }
        }
    }
}

fn new_side(node: &Node, role: Role) -> Result<Side> {
    let spec = if role == Role::Active { node.spec() } else { node.peer_spec() };
    Side::new(node, spec).context("creating the QP")
}
