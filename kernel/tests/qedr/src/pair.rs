//! Two QPs, one on each adapter, through libibverbs and the provider under test.

use crate::rig::ADDRESSES;
use anyhow::{Context as _, Result, ensure};
use qedr_verbs::{
    AsyncEvent, Buffer, Channel, Connection, Context, Cq, End, FULL_ACCESS, Link, Object, Pd, Qp,
    QpSpec, Resource, SendWr, Srq, Wc, connect, sys::*,
};
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// The size of each side's buffer: several pages, so that a transfer walks a page list.
pub const BUFFER: usize = 5 * 4096;
/// How long to wait for what must come.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// The size of a QP, unless a test needs more.
pub const CAPS: ibv_qp_cap = ibv_qp_cap {
    max_send_wr: 16,
    max_recv_wr: 16,
    max_send_sge: 2,
    max_recv_sge: 2,
    max_inline_data: 64,
};

/// One adapter's objects, but for QPs.
pub struct Side {
    pub context: Context,
    pub pd: Pd,
    pub channel: Channel,
    pub cq: Cq,
    pub buffer: Buffer,
    address: IpAddr,
}

impl Side {
    /// On `qedr0` and on `qedr1`.
    pub fn both() -> Result<(Self, Self)> {
        Ok((Self::new(0)?, Self::new(1)?))
    }

    /// On `qedrN`.
    pub fn new(adapter: usize) -> Result<Self> {
        let context = Context::open(&format!("qedr{adapter}"))?;
        let (pd, channel) = (context.alloc_pd()?, context.create_channel()?);
        let (cq, buffer) =
            (context.create_cq(32, Some(&channel))?, pd.buffer(BUFFER, FULL_ACCESS)?);
        Ok(Self { context, pd, channel, cq, buffer, address: ADDRESSES[adapter].parse()? })
    }

    /// An RC QP that takes its receives from `srq`, if there is one.
    pub fn qp(&self, srq: Option<&Srq>) -> Result<Qp> {
        Ok(QpSpec { srq, ..QpSpec::rc(&self.pd, &self.cq, CAPS) }.create()?.0)
    }

    /// Connects `ours` to `theirs`, which is `peer`'s.
    pub fn connect(&self, ours: &Qp, peer: &Self, theirs: &Qp) -> Result<Connection> {
        let active = End::new(&self.context, ours).at(self.address);
        let passive = End::new(&peer.context, theirs).at(peer.address);
        Ok(connect(active, passive, &Link { patience: PATIENCE, ..Link::default() })?)
    }

    /// Waits for the next completion, which must be the success of request `id`.
    pub fn completion(&self, id: u64) -> Result<Wc> {
        let wc = wait_for("a completion", || Ok(self.cq.poll(1)?.pop()))?;
        ensure!(wc.is_ok() && wc.id == id, "request {id} got {}: {wc:?}", wc.status_text());
        Ok(wc)
    }

    /// Posts `request` to `qp`, and waits until it has succeeded.
    pub fn perform(&self, qp: &Qp, request: SendWr<'_>) -> Result<()> {
        let id = request.raw().wr_id;
        qp.post_send(&[request])?;
        self.completion(id).map(drop)
    }

    /// Checks that the adapter has raised `kind` for `object`, and that it has reached us.
    pub fn expect_event<T: Resource>(
        &self,
        kind: ibv_event_type,
        object: &Object<T>,
    ) -> Result<()> {
        // Destroying anything makes the stand-in deliver what is pending, so no wait is needed.
        drop(self.context.create_cq(1, None)?);
        let mut events = Vec::new();
        while let Some(event) = self.context.async_event(Duration::ZERO)? {
            events.push(event);
        }
        let expected = AsyncEvent { kind, element: object.raw().addr() };
        ensure!(events.contains(&expected), "event {kind} did not come; there were {events:?}");
        Ok(())
    }
}

/// Two sides with an RC connection.
pub struct Pair {
    pub connection: Connection,
    pub a: Side,
    pub b: Side,
    pub a_qp: Qp,
    pub b_qp: Qp,
}

impl Pair {
    /// From `qedr0` to `qedr1`.
    pub fn new() -> Result<Self> {
        let (a, b) = Side::both()?;
        let (a_qp, b_qp) = (a.qp(None)?, b.qp(None)?);
        Ok(Self { connection: a.connect(&a_qp, &b, &b_qp)?, a, b, a_qp, b_qp })
    }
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
