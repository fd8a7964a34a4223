//! UD's side of a CQ: completions that wait beside the adapter's ring, and their events.

use super::receive::{Patience, Reader};
use super::{Engine, Tables, service};
use crate::error::Result;
use crate::hw::doorbell::Arm;
use rdma_core_sys::{IBV_WC_SUCCESS, ibv_wc};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use triomphe::Arc;

/// One poll in this many does the service thread's work. A real-time thread that spins on its CQ
/// would never let that thread run.
const POLLS_PER_SERVICE: u32 = 1024;

/// What UD needs of a CQ.
pub trait CompletionQueue: Sync {
    fn inbox(&self) -> &Inbox;
    /// Tells it whether its polls and its arming must come here too.
    fn set_attached(&self, is_attached: bool);
    fn armed_for(&self) -> Arm;
    /// Has the adapter raise an event, if the CQ has a channel.
    fn raise_event(&self);
}

/// The part that a poll reads without a lock. Both fields are only hints of what is under it.
#[derive(Default)]
pub struct Inbox {
    /// Whether there are completions, or a socket for pollers to read.
    has_work: AtomicBool,
    polls: AtomicU32,
}

struct Entry {
    wc: ibv_wc,
    /// The places in its queue that polling it frees: its own, and those of unsignaled sends.
    frees: u32,
}

/// The part that is under the lock.
pub(super) struct Cq {
    host: &'static dyn CompletionQueue,
    entries: VecDeque<Entry>,
    /// The depths of its queues, and so the most entries that there can be.
    depth: usize,
    arm: Arm,
    /// Whether it has been armed since the service last looked.
    was_armed: bool,
    polls_seen: u32,
    /// The socket that its pollers read, and the service doesn't.
    pub polled: Option<Arc<Reader>>,
}

/// Each CQ that has a UD queue, by its inbox's address.
#[derive(Default)]
pub(super) struct Cqs(pub FxHashMap<usize, Cq>);

impl Inbox {
    pub(super) fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Says whether [`Self::poll`] may be left out, and if so counts this as one.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        let polls = self.polls.load(Relaxed);
        let is_idle = polls % POLLS_PER_SERVICE != 0 && !self.has_work.load(Relaxed);
        if is_idle {
            self.polls.store(polls.wrapping_add(1), Relaxed);
        }
        is_idle
    }

    /// Fills the start of `out` with completions, and returns their count.
    pub fn poll(&self, engine: &Engine, out: &mut [MaybeUninit<ibv_wc>]) -> usize {
        if self.is_idle() {
            return 0;
        }
        let polls = self.polls.load(Relaxed);
        self.polls.store(polls.wrapping_add(1), Relaxed);
        let is_due = polls % POLLS_PER_SERVICE == 0;
        if is_due {
            service::stand_in(engine);
        }
        let mut take = || {
            let mut tables = engine.tables.lock().ok()?;
            let (room, mut slots) = (out.len(), out.iter_mut());
            let count = tables.take_completions(self.key(), room, |wc| {
                _ = slots.next().map(|slot| slot.write(wc))
            });
            let reader = (count == 0).then(|| tables.cqs.0.get(&self.key())?.polled.clone());
            Some((count, reader.flatten()))
        };
        match take() {
            Some((_, Some(reader))) => {
                let patience = if is_due { Patience::Some } else { Patience::None };
                let has_read = reader.read_for_poll(engine, patience);
                has_read.then(take).flatten().map_or(0, |(count, _)| count)
            }
            found => found.map_or(0, |(count, _)| count),
        }
    }

    /// Asks for an event. The program may now sleep, so the service must watch every socket.
    pub fn arm(&self, engine: &Engine, arm: Arm) -> Result<()> {
        let tables = &mut *engine.tables.lock()?;
        if let Some(cq) = tables.cqs.0.get_mut(&self.key()) {
            // A request for any completion is not narrowed by a later one for solicited ones.
            cq.arm = if cq.arm == Arm::Any { Arm::Any } else { arm };
            cq.was_armed = true;
            tables.service.iter().try_for_each(|service| service.take_back(cq))?;
        }
        Ok(())
    }
}

impl Cqs {
    /// Makes room for the completions of one more queue, so that adding them can't fail.
    pub fn attach(&mut self, host: &'static dyn CompletionQueue, depth: u32) -> Result<()> {
        self.0.try_reserve(1)?;
        let mut entries = VecDeque::new();
        let old = self.0.get_mut(&host.inbox().key());
        let (depth, room) = match old {
            Some(cq) => (cq.depth + depth as usize + 1, &mut cq.entries),
            None => (depth as usize + 1, &mut entries),
        };
        room.try_reserve(depth - room.len())?;
        let (arm, polled) = (Arm::Nothing, None);
        let new = Cq { host, entries, depth, arm, was_armed: false, polls_seen: 0, polled };
        self.0.entry(host.inbox().key()).or_insert(new).depth = depth;
        host.set_attached(true);
        Ok(())
    }

    /// Undoes [`Self::attach`], and forgets a CQ with its last queue.
    pub fn detach(&mut self, key: usize, depth: u32) {
        let Some(cq) = self.0.get_mut(&key) else { return };
        cq.depth -= depth as usize + 1;
        if cq.depth == 0 {
            cq.host.set_attached(false);
            self.0.remove(&key);
        }
    }

    pub fn purge(&mut self, key: usize, qp_num: u32) {
        if let Some(cq) = self.0.get_mut(&key) {
            cq.entries.retain(|entry| entry.wc.qp_num != qp_num);
            cq.publish();
        }
    }

    pub fn complete(&mut self, key: usize, wc: ibv_wc, frees: u32, solicited: bool) {
        let Some(cq) = self.0.get_mut(&key) else { return };
        cq.entries.push_back(Entry { wc, frees });
        cq.publish();
        let is_urgent = solicited || wc.status != IBV_WC_SUCCESS;
        if cq.arm == Arm::Any || (cq.arm == Arm::Solicited && is_urgent) {
            cq.arm = Arm::Nothing;
            cq.host.raise_event();
        }
    }
}

impl Cq {
    pub fn publish(&self) {
        self.host
            .inbox()
            .has_work
            .store(!self.entries.is_empty() || self.polled.is_some(), Relaxed);
    }

    /// Whether the program has polled it since the last call, and shown no wish to sleep on it.
    pub fn is_being_polled(&mut self) -> bool {
        let polls = self.host.inbox().polls.load(Relaxed);
        let has_polled = std::mem::replace(&mut self.polls_seen, polls) != polls;
        let may_sleep = std::mem::take(&mut self.was_armed) || self.arm != Arm::Nothing;
        has_polled && !may_sleep
    }

    /// A sender that reads its socket for echoes is as good as a poller.
    pub fn count_as_polled(&mut self) {
        self.polls_seen = self.host.inbox().polls.load(Relaxed).wrapping_sub(1);
    }
}

impl Tables {
    pub(super) fn take_completions(
        &mut self,
        key: usize,
        most: usize,
        mut deliver: impl FnMut(ibv_wc),
    ) -> usize {
        let Some(cq) = self.cqs.0.get_mut(&key) else { return 0 };
        let count = most.min(cq.entries.len());
        for Entry { wc, frees } in cq.entries.drain(..count) {
            if let Some(qp) = self.qps.get_mut(&wc.qp_num) {
                qp.retire(&wc, frees);
            }
            deliver(wc);
        }
        if count != 0 {
            cq.publish();
        }
        count
    }
}
