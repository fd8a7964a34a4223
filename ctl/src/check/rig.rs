//! Two connected QPs with their queues and memory, set up as a group of cases needs them.

use super::PATIENCE;
use super::plan::{Group, LIST_LENGTH, MAX_PIECES, MAX_SIZE};
use super::route::{Endpoint, Route};
use crate::library::Provider;
use anyhow::{Context as _, Result, ensure};
use qedr_verbs::sys::*;
use qedr_verbs::*;
use std::time::Instant;

/// Room for the longest message and the margins around it. The last word is scratch.
const BUFFER_SIZE: usize = MAX_SIZE + 4096;
/// Where the scratch word is.
pub const SCRATCH: usize = BUFFER_SIZE - 8;
const DEPTH: usize = 2 * LIST_LENGTH;

/// A requester and a responder. Only the first posts to its send queue.
pub struct Rig {
    _connection: Connection,
    pub group: Group,
    pub provider: Provider,
    pub requester: Side,
    pub responder: Side,
}

/// One end's objects.
pub struct Side {
    context: Context,
    pub pd: Pd,
    pub buffer: Buffer,
    pub qp: Qp,
    cq: Queue,
    channel: Option<Channel>,
    srq: Option<Srq>,
}

enum Queue {
    Classic(Cq),
    Extended(CqEx),
}

impl Rig {
    /// Makes and connects them. Stock gets the classic calls in place of those that it lacks.
    pub fn connect(route: &Route, group: Group, provider: Provider) -> Result<Self> {
        let extended = group.is_extended() && provider == Provider::Ours;
        let side = |end: &Endpoint, receives| {
            let side = Side::new(end, group, extended, receives, route.inline_limit());
            side.with_context(|| format!("setting up {}", end.adapter))
        };
        let (requester, responder) =
            (side(&route.requester, false)?, side(&route.responder, true)?);
        let (from, to) = (requester.end(&route.requester), responder.end(&route.responder));
        let _connection = connect(from, to, &route.link()).context("connecting")?;
        Ok(Self { _connection, group, provider, requester, responder })
    }

    /// Readies `request` for this rig's kind of QP.
    pub fn address<'a>(&self, mut request: SendWr<'a>) -> Result<SendWr<'a>> {
        let Some(srq) = self.responder.srq.as_ref().filter(|_| self.group.is_xrc()) else {
            return Ok(request);
        };
        if self.provider == Provider::Stock {
            // Stock overwrites its own stack when it sends inline data on XRC.
            request.flags &= !IBV_SEND_INLINE;
        }
        Ok(request.to_srq(srq.number()?))
    }

    /// Posts `requests` together.
    pub fn post(&self, requests: &[SendWr]) -> Result<()> {
        match self.requester.cq {
            Queue::Classic(_) => self.requester.qp.post_send(requests)?,
            Queue::Extended(_) => self.requester.qp.post_batch(requests)?,
        }
        Ok(())
    }

    /// Posts `requests` together at the responder.
    pub fn receive(&self, requests: &[RecvWr]) -> Result<()> {
        match &self.responder.srq {
            Some(srq) => srq.post_recv(requests),
            None => self.responder.qp.post_recv(requests),
        }
        .context("posting receives")
    }
}

impl Side {
    fn new(
        end: &Endpoint,
        group: Group,
        extended: bool,
        receives: bool,
        inline: usize,
    ) -> Result<Self> {
        let (depth, pieces) = (DEPTH.try_into()?, MAX_PIECES.try_into()?);
        let context = Context::open(&end.adapter)?;
        let channel = (group == Group::Events).then(|| context.create_channel()).transpose()?;
        let (pd, cq) = match (extended, context.alloc_pd()?) {
            (true, pd) if group == Group::ThreadDomain => in_thread_domain(&context, &pd, depth)?,
            (true, pd) => (pd, Queue::Extended(context.create_cq_ex(depth, None)?)),
            (false, pd) => (pd, Queue::Classic(context.create_cq(depth, channel.as_ref())?)),
        };
        let buffer = pd.buffer(BUFFER_SIZE, FULL_ACCESS)?;

        let cap = ibv_qp_cap {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: pieces,
            max_recv_sge: pieces,
            max_inline_data: inline.try_into()?,
        };
        let xrcd = (receives && group.is_xrc()).then(|| context.open_xrcd(None)).transpose()?;
        let srq = match &xrcd {
            Some(xrcd) => Some(pd.create_xrc_srq(depth, pieces, xrcd, cq.classic())?.0),
            None if receives && group == Group::Srq => Some(pd.create_srq(depth, pieces)?.0),
            None => None,
        };
        let send_ops = (extended && !receives).then_some(context.send_ops()?);
        let spec = match &xrcd {
            Some(xrcd) => QpSpec::xrc_recv(xrcd),
            None if group.is_xrc() => QpSpec::xrc_send(&pd, cq.classic(), cap),
            None => QpSpec { srq: srq.as_ref(), ..QpSpec::rc(&pd, cq.classic(), cap) },
        };
        let (qp, _) = QpSpec { send_ops, ..spec }.create()?;
        Ok(Self { context, pd, buffer, qp, cq, channel, srq })
    }

    fn end(&self, end: &Endpoint) -> End<'_> {
        End { gid_index: end.gid_index, ip: end.address, ..End::new(&self.context, &self.qp) }
    }

    /// Asks for an event at the next completion, if the CQ has a channel.
    pub fn arm(&self) -> Result<()> {
        Ok(self.channel.as_ref().map_or(Ok(()), |_| self.cq.classic().arm(false))?)
    }

    /// Waits for the event that was asked for, and then for `count` completions or a failed one.
    pub fn completions(&self, count: usize) -> Result<Vec<Wc>> {
        if let Some(channel) = &self.channel {
            ensure!(channel.event(PATIENCE)?.is_some(), "no completion event in {PATIENCE:?}");
        }
        let start = Instant::now();
        let mut found = Vec::<Wc>::new();
        for polls in 1u64.. {
            // One more than is due, so that a stray completion shows.
            found.extend(self.cq.poll(count + 1 - found.len())?);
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

impl Queue {
    fn classic(&self) -> &Cq {
        match self {
            Self::Classic(cq) => cq,
            Self::Extended(cq) => cq,
        }
    }

    fn poll(&self, most: usize) -> qedr_verbs::Result<Vec<Wc>> {
        match self {
            Self::Classic(cq) => cq.poll(most),
            Self::Extended(cq) => cq.poll_ex(most),
        }
    }
}

/// A parent domain over `pd` and a CQ in it, both without locks.
fn in_thread_domain(context: &Context, pd: &Pd, entries: u32) -> Result<(Pd, Queue)> {
    let attr = ibv_cq_init_attr_ex {
        cqe: entries,
        wc_flags: ALL_WC_FIELDS.into(),
        comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS,
        flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
        ..Default::default()
    };
    // SAFETY: a worker has one thread.
    unsafe {
        let parent = pd.parent_domain(Some(&context.alloc_td()?))?;
        let cq = context.create_cq_ex_with(attr, None, Some(&parent))?;
        Ok((parent, Queue::Extended(cq)))
    }
}
