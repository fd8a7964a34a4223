//! A UD QP: its creation, its changes of state, its groups and its end.

use super::address::Gid;
use super::completions::{CompletionQueue, Cqs};
use super::queues::{Queues, Side};
use super::send::Sender;
use super::sockets::Sockets;
use super::state::Attributes;
use super::{Engine, Tables};
use crate::error::{Errno, Result};
use crate::hw::doorbell::Arm;
use crate::io::process;
use crate::io::records::Record;
use crate::sync::lock::Lock;
use crate::telemetry::set;
use rdma_core_sys::*;
use std::net::IpAddr;
use triomphe::Arc;

const MAX_DEPTH: u32 = 0x7fff;
const MAX_SGES: u32 = 16;
const INLINE: std::ops::RangeInclusive<u32> = 256..=1024;

/// What a UD QP needs from the kernel, and asks for only once it is used.
pub trait Adapter {
    /// The port's active MTU, in bytes.
    fn mtu(&self) -> Result<usize>;
    fn gids(&self) -> Result<Vec<Gid>>;
    /// Makes the QP's CQs able to raise events.
    fn prepare_events(&self) -> Result<()>;
}

pub struct Blueprint {
    pub pd: u32,
    pub cap: ibv_qp_cap,
    pub signal_all: bool,
    /// The send CQ and the receive CQ, which outlive the QP.
    pub cqs: [&'static dyn CompletionQueue; 2],
}

pub struct Qp {
    /// Holding it also orders the changes of state.
    pub sender: Lock<Sender>,
    pub cap: ibv_qp_cap,
    pub qp_num: u32,
    cqs: [&'static dyn CompletionQueue; 2],
    engine: Arc<Engine>,
    /// The process that made it. A forked child's copy changes nothing when it is destroyed.
    pid: u32,
}

impl Qp {
    /// It has a port, and no more until it leaves RESET: many are made only for their numbers.
    pub fn new(engine: &Arc<Engine>, blueprint: &Blueprint, record: &Record) -> Result<Self> {
        let &Blueprint { pd, cap, signal_all, cqs } = blueprint;
        let fits = cap.max_send_wr.max(cap.max_recv_wr) <= MAX_DEPTH
            && cap.max_send_sge.max(cap.max_recv_sge) <= MAX_SGES;
        Errno::INVALID.unless(fits && cap.max_inline_data <= *INLINE.end())?;
        let cap = ibv_qp_cap {
            max_send_wr: cap.max_send_wr.max(1),
            max_recv_wr: cap.max_recv_wr.max(1),
            max_send_sge: cap.max_send_sge.max(1),
            max_recv_sge: cap.max_recv_sge.max(1),
            max_inline_data: cap.max_inline_data.max(*INLINE.start()),
        };
        set(&record.sq_depth, cap.max_send_wr);
        set(&record.rq_depth, cap.max_recv_wr);
        let sockets = Sockets::new()?;
        let qp_num = sockets.qp_num();
        let side =
            |cq: &dyn CompletionQueue, depth| Side { cq: cq.inbox().key(), depth, outstanding: 0 };
        let (send, receive) = (side(cqs[0], cap.max_send_wr), side(cqs[1], cap.max_recv_wr));
        let mut tables = engine.control()?;
        tables.qps.try_reserve(1)?;
        // A thread in another network namespace could be given the same port.
        Errno::ADDRESS_IN_USE.unless(!tables.qps.contains_key(&qp_num))?;
        tables.qps.insert(qp_num, Queues::new(qp_num, pd, send, receive, record.clone()));
        let sender =
            Lock::new(Sender::new(engine.clone(), sockets, cap, signal_all, record.clone()));
        Ok(Self { sender, cap, qp_num, cqs, engine: engine.clone(), pid: process::id() })
    }

    fn with_queues<T>(&self, work: impl FnOnce(&mut Queues, &mut Cqs) -> Result<T>) -> Result<T> {
        let Tables { qps, cqs, .. } = &mut *self.engine.control()?;
        work(qps.get_mut(&self.qp_num).ok_or(Errno::INVALID)?, cqs)
    }

    pub fn attributes(&self) -> Result<Attributes> {
        self.with_queues(|queues, _| Ok(queues.attributes))
    }

    /// Runs `list`, which posts each of its receives through the function that it is given.
    pub fn post_receives(
        &self,
        list: impl FnOnce(&mut dyn FnMut(u64, &[ibv_sge]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        self.with_queues(|queues, cqs| {
            list(&mut |wr_id, sges| queues.post_receive(cqs, wr_id, sges))
        })
    }

    pub fn modify(&self, attr: &ibv_qp_attr, mask: u32, adapter: &impl Adapter) -> Result<()> {
        // This fails in a signal handler that would otherwise wait for a sender that waits for it.
        self.attributes()?;
        Errno::INVALID.unless(self.pid == process::id())?;
        let mut sender = self.sender.lock()?;
        let old = self.attributes()?;
        match (old.state, old.modified(attr, mask)?.state) {
            (IBV_QPS_RESET, IBV_QPS_INIT) => self.attach(adapter)?,
            (IBV_QPS_INIT, IBV_QPS_RTR) => {
                for gid in adapter.gids()? {
                    // The kernel lists link-local GIDs whether or not the interface has them.
                    match sender.sockets.at(&self.engine, gid) {
                        Ok(_) | Err(Errno::ADDRESS_UNAVAILABLE | Errno::NO_FAMILY) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            _ => {}
        }
        let state = self.with_queues(|queues, cqs| {
            // Again, as a failed receive may have changed the state since.
            queues.attributes = queues.attributes.modified(attr, mask)?;
            match queues.attributes.state {
                IBV_QPS_RESET => queues.reset(cqs),
                IBV_QPS_ERR => queues.flush_receives(cqs),
                _ => {}
            }
            Ok(queues.attributes.state)
        })?;
        if state == IBV_QPS_RESET {
            sender.reset();
        }
        sender.start();
        sender.submit()
    }

    /// Joins its CQs the first time, and learns the MTU each time.
    fn attach(&self, adapter: &impl Adapter) -> Result<()> {
        let mtu = adapter.mtu()?;
        adapter.prepare_events()?;
        self.with_queues(|queues, cqs| {
            if queues.mtu == 0 {
                cqs.attach(self.cqs[0], queues.send.depth)?;
                cqs.attach(self.cqs[1], queues.receive.depth)
                    .inspect_err(|_| cqs.detach(queues.send.cq, queues.send.depth))?;
            }
            queues.mtu = mtu;
            Ok(())
        })?;
        // From here on UD hears of each arming, but one may have come before.
        let armed =
            self.cqs.iter().map(|cq| (cq, cq.armed_for())).filter(|&(_, arm)| arm != Arm::Nothing);
        armed.into_iter().try_for_each(|(cq, arm)| cq.inbox().arm(&self.engine, arm))
    }

    pub fn join(&self, group: IpAddr, adapter: &impl Adapter) -> Result<()> {
        Errno::INVALID.unless(group.is_multicast())?;
        let sender = self.sender.lock()?;
        let joined = sender.sockets.join(&self.engine, group, &adapter.gids()?);
        joined.inspect_err(|_| _ = self.leave(group))
    }

    pub fn leave(&self, group: IpAddr) -> Result<()> {
        if self.pid != process::id() {
            return Ok(());
        }
        let mut tables = self.engine.control()?;
        let before = tables.readers.len();
        tables.unwatch(self.qp_num, |reader| reader.local.ip == group && group.is_multicast());
        Errno::INVALID.unless(tables.readers.len() < before)
    }

    /// Lets go of its CQs and its receives' buffers, which must come before it is dropped. As with
    /// the kernel's QPs, that is refused while it is in a group.
    pub fn detach(&self) -> Result<()> {
        if self.pid != process::id() {
            return Ok(());
        }
        let mut tables = self.engine.control()?;
        let mut own = tables.readers.values().filter(|reader| reader.qp_num == self.qp_num);
        Errno::BUSY.unless(!own.any(|reader| reader.local.ip.is_multicast()))?;
        tables.unwatch(self.qp_num, |_| true);
        if let Some(mut queues) = tables.qps.remove(&self.qp_num).filter(|queues| queues.mtu != 0) {
            queues.reset(&mut tables.cqs);
            [queues.send, queues.receive]
                .iter()
                .for_each(|side| tables.cqs.detach(side.cq, side.depth));
        }
        Ok(())
    }
}
