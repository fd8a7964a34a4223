//! The guest's adapters as nodes and pairs, and waiting for what they must do.

use crate::network::ADDRESSES;
use anyhow::{Context as _, Result, ensure};
use qedr_verbs::pair::{Node, Pair, Port, Setup, Side, cap};
use qedr_verbs::{AsyncEvent, Context, Link, Object, Resource, SendWr, Wc, sys::*};
use std::time::{Duration, Instant};

/// The size of each node's buffer: several pages, so that a transfer walks a page list.
pub const BUFFER: usize = 5 * 4096;
/// How long to wait for what must come.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Small RC QPs, whose sends and receives complete on one CQ. Change fields with `..`.
pub fn small() -> Setup {
    let link = Link { patience: PATIENCE, ..Link::default() };
    let cap = cap(16, 2, 64);
    Setup { cap, cq_entries: 32, one_cq: true, buffer: BUFFER, link, ..Setup::default() }
}

/// Where `qedrN` is.
pub fn port(adapter: usize) -> Result<Port> {
    let ip = Some(ADDRESSES[adapter].parse()?);
    Ok(Port { device: format!("qedr{adapter}"), gid_index: 0, ip })
}

/// Opens `qedrN`.
pub fn node(adapter: usize, setup: Setup) -> Result<Node> {
    Ok(Node::new(port(adapter)?, &setup)?)
}

/// A new connection between two nodes.
pub fn join(a: &Node, b: &Node) -> Result<Pair> {
    Ok(Pair::create(a, b)?.connect()?)
}

/// A connection from `qedr0` to `qedr1`.
pub fn pair(setup: Setup) -> Result<Pair> {
    join(&node(0, setup)?, &node(1, setup)?)
}

/// Closes a pair's connection, and waits until both ends know.
pub fn disconnect(pair: Pair) -> Result<()> {
    Ok(pair.connection.context("the pair is not connected")?.disconnect()?)
}

/// What a test waits for.
pub trait Expect {
    /// Waits for the next completion, which must be the success of request `id`.
    fn completion(&self, id: u64) -> Result<Wc>;

    /// Posts `request`, and waits until it has succeeded.
    fn perform(&self, request: SendWr<'_>) -> Result<()>;

    /// Checks that the adapter has raised `kind` for `object`, and that it has reached us.
    fn expect_event<T: Resource>(&self, kind: ibv_event_type, object: &Object<T>) -> Result<()>;
}

impl Expect for Side {
    fn completion(&self, id: u64) -> Result<Wc> {
        let wc = wait_for("a completion", || Ok(self.send_cq.try_take(1)?.pop()))?;
        ensure!(wc.is_ok() && wc.id == id, "request {id} got {}: {wc:?}", wc.status_text());
        Ok(wc)
    }

    fn perform(&self, request: SendWr<'_>) -> Result<()> {
        let id = request.id;
        self.try_post(&[request])?;
        self.completion(id).map(drop)
    }

    fn expect_event<T: Resource>(&self, kind: ibv_event_type, object: &Object<T>) -> Result<()> {
        let events = events(&self.context)?;
        let expected = AsyncEvent { kind, element: object.raw().addr() };
        ensure!(events.contains(&expected), "event {kind} did not come; there were {events:?}");
        Ok(())
    }
}

/// Waits until the driver has seen every event that firmware has raised. Those share a queue with
/// the completions of ramrods, so making a CQ does it.
pub fn deliver_events(context: &Context) -> Result<()> {
    Ok(context.create_cq(1, None).map(drop)?)
}

/// Takes the asynchronous events that the adapter has raised so far.
pub fn events(context: &Context) -> Result<Vec<AsyncEvent>> {
    deliver_events(context)?;
    let next = || context.async_event(Duration::ZERO).transpose();
    Ok(std::iter::from_fn(next).collect::<Result<_, _>>()?)
}

/// `len` bytes that differ for each `seed`, and from page to page.
pub fn pattern(seed: u8, len: usize) -> Vec<u8> {
    (0..=250).cycle().map(|byte: u8| byte.wrapping_add(seed)).take(len).collect()
}

/// Calls `poll` until it gives something.
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        match poll()? {
            None if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(5)),
            found => return found.with_context(|| format!("waited in vain for {what}")),
        }
    }
}
