//! Creating and destroying objects, as qedr asks qed to.
//!
//! The kernel sees to it that nothing is destroyed while something else uses it. If that happens
//! all the same, the user finds it missing and fails as it would on any bad key or full CQ.

use std::collections::BTreeMap;

use crate::adapter::{Mr, User};
use crate::format::cqe;
use crate::queue::{Cq, PAGE, Qp, Srq, check_shape};
use crate::timers::Timer;
use crate::{
    AdapterId, CqId, CqParams, Error, Fabric, MrParams, QpId, QpKind, QpParams, QpState, Queue,
    Region, Rule, SrqId, SrqParams, UserId, Violation,
};

/// The most pages in an iWARP send ring and receive ring.
const IWARP_RING_PAGES: (u16, u16) = (1536, 512);

impl Fabric {
    /// Gives out a doorbell region.
    pub fn add_user(&mut self, adapter: AdapterId) -> Result<UserId, Error> {
        let users = &mut self.adapters.get(adapter)?.users;
        let dpi =
            users.insert(|dpi| User { id: UserId { adapter, dpi }, bursts: BTreeMap::new() })?;
        Ok(UserId { adapter, dpi })
    }

    /// Takes a doorbell region back.
    pub fn remove_user(&mut self, user: UserId) -> Result<(), Error> {
        let removed = self.adapters.get(user.adapter)?.users.remove(user.dpi)?;
        removed.bursts.keys().for_each(|&window| self.timers.clear(Timer::Burst(user, window)));
        Ok(())
    }

    /// The user has died: its QPs fall silent and touch no memory, and its iWARP connections are
    /// reset. Its objects must still be destroyed.
    pub fn halt_user(&mut self, user: UserId) {
        let Ok(adapter) = self.adapters.get(user.adapter) else { return };
        // An XRC receive QP belongs to its domain, which others may share.
        let owned = |qp: &&Qp| qp.user == user && !matches!(qp.kind, QpKind::XrcRecv(_));
        for id in adapter.qps.iter().filter(owned).map(|qp| qp.id).collect::<Vec<_>>() {
            self.halt(id);
        }
    }

    fn halt(&mut self, id: QpId) {
        self.wake_peer(id);
        if let Ok(qp) = self.adapters.qp(id) {
            qp.halted = true;
            self.timers.clear(Timer::Qp(id));
            self.end_connection(id, false);
        }
    }

    /// Gives out a protection domain.
    pub fn alloc_pd(&mut self, adapter: AdapterId) -> Result<u16, Error> {
        self.adapters.get(adapter)?.pds.insert(|_| ())
    }

    /// Takes a protection domain back.
    pub fn dealloc_pd(&mut self, adapter: AdapterId, pd: u16) -> Result<(), Error> {
        self.adapters.get(adapter)?.pds.remove(pd)
    }

    /// Gives out an XRC domain.
    pub fn alloc_xrcd(&mut self, adapter: AdapterId) -> Result<u16, Error> {
        self.adapters.get(adapter)?.xrcds.insert(|_| ())
    }

    /// Takes an XRC domain back.
    pub fn dealloc_xrcd(&mut self, adapter: AdapterId, xrcd: u16) -> Result<(), Error> {
        self.adapters.get(adapter)?.xrcds.remove(xrcd)
    }

    /// Gives out the index of a memory region.
    pub fn alloc_tid(&mut self, adapter: AdapterId) -> Result<u32, Error> {
        self.adapters.get(adapter)?.tids.insert(|_| None)
    }

    /// Puts memory behind an index.
    pub fn register_tid(
        &mut self,
        adapter: AdapterId,
        tid: u32,
        params: MrParams,
    ) -> Result<(), Error> {
        check_backed(&params.memory, 0)?;
        *self.adapters.get(adapter)?.tids.get(tid)? = Some(Mr { params, invalidated: false });
        Ok(())
    }

    /// Takes the memory from behind an index.
    pub fn deregister_tid(&mut self, adapter: AdapterId, tid: u32) -> Result<(), Error> {
        *self.adapters.get(adapter)?.tids.get(tid)? = None;
        Ok(())
    }

    /// Takes an index back, with any memory behind it.
    pub fn free_tid(&mut self, adapter: AdapterId, tid: u32) -> Result<(), Error> {
        self.adapters.get(adapter)?.tids.remove(tid).map(drop)
    }

    /// Creates a completion queue.
    pub fn create_cq(&mut self, params: CqParams) -> Result<CqId, Error> {
        self.check_ring("a new CQ", &params.ring, u16::MAX)?;
        let (given, needed) =
            (params.ring.len, (u64::from(params.capacity) + 1) * cqe::SIZE as u64);
        if given != needed {
            let detail = format!("a buffer of {given} bytes, but the kernel computed {needed}");
            return Err(self.reject("a new CQ", Violation::new(Rule::CqSize, detail)));
        }
        let adapter = params.user.adapter;
        let cqs = &mut self.adapters.get(adapter)?.cqs;
        let icid = cqs.insert(|icid| Cq::new(CqId { adapter, icid }, params))?;
        Ok(CqId { adapter, icid })
    }

    /// Destroys a completion queue, and returns how many events it raised: qed's `num_cq_notif`.
    pub fn destroy_cq(&mut self, cq: CqId) -> Result<u16, Error> {
        self.recovery.forget(Queue::Cq(cq));
        Ok(self.adapters.get(cq.adapter)?.cqs.remove(cq.icid)?.notifications)
    }

    /// Creates a shared receive queue.
    pub fn create_srq(&mut self, adapter: AdapterId, params: SrqParams) -> Result<SrqId, Error> {
        self.check_ring("a new SRQ", &params.ring, u16::MAX)?;
        check_backed(&params.producers, 8)?;
        if u64::from(params.page_size) != PAGE {
            let detail =
                format!("pages of {} bytes are stated, and of {PAGE} listed", params.page_size);
            self.log.violate("a new SRQ", Violation::new(Rule::SrqPageSize, detail));
        }
        params.xrc.into_iter().for_each(|(_, cq)| self.recovery.expect_icid(Queue::Cq(cq)));
        let owner = self.adapters.get(adapter)?;
        let table = if params.xrc.is_some() { &mut owner.xrc_srqs } else { &mut owner.srqs };
        let id = table.insert(|id| Srq::new(SrqId { adapter, id }, params))?;
        Ok(SrqId { adapter, id })
    }

    /// Asks for an event when a receive leaves fewer than `limit` in the SRQ.
    pub fn set_srq_limit(&mut self, srq: SrqId, limit: u32) -> Result<(), Error> {
        self.adapters.srq(srq)?.limit = limit;
        Ok(())
    }

    /// Destroys a shared receive queue.
    pub fn destroy_srq(&mut self, srq: SrqId) -> Result<(), Error> {
        self.adapters.get(srq.adapter)?.srq_table(srq.id).remove(srq.id).map(drop)
    }

    /// Creates a queue pair whose first icid the driver has chosen.
    pub fn create_qp_at(&mut self, icid: u16, params: QpParams) -> Result<QpId, Error> {
        self.add_qp(Some(icid), params)
    }

    /// Creates a queue pair with the lowest icid that is free.
    pub fn create_qp(&mut self, params: QpParams) -> Result<QpId, Error> {
        self.add_qp(None, params)
    }

    fn add_qp(&mut self, icid: Option<u16>, params: QpParams) -> Result<QpId, Error> {
        let adapter = params.user.adapter;
        let (state, (sq_pages, rq_pages)) = if self.adapters.is_roce(adapter) {
            (QpState::Reset, (u16::MAX, u16::MAX))
        } else {
            (QpState::Init, IWARP_RING_PAGES)
        };
        if let Some((ring, _)) = &params.sq {
            self.check_ring("a new SQ", ring, sq_pages)?;
        }
        if let Some(ring) = &params.rq {
            self.check_ring("a new RQ", ring, rq_pages)?;
        }
        let cqs = params.sq.iter().map(|&(_, cq)| cq).chain(params.recv_cq);
        cqs.for_each(|cq| self.recovery.expect_icid(Queue::Cq(cq)));
        let owner = self.adapters.get(adapter)?;
        if let Some(icid) = icid {
            owner.qps.offer(owner.qp_slot(icid).into());
        }
        let protocol = owner.config.protocol;
        let name = |slot: u16| QpId {
            adapter,
            number: protocol.qp_number(slot * protocol.icids_per_qp()),
        };
        owner.qps.insert(|slot| Qp::new(name(slot), state, params)).map(name)
    }

    /// Destroys a queue pair. Its work is dropped with no completions.
    pub fn destroy_qp(&mut self, qp: QpId) -> Result<(), Error> {
        self.adapters.qp(qp)?;
        self.halt(qp);
        self.recovery.forget(Queue::Sq(qp));
        self.recovery.forget(Queue::Rq(qp));
        let adapter = self.adapters.get(qp.adapter)?;
        adapter.qps.remove(adapter.qp_slot(qp.icid())).map(drop)
    }

    /// Says where an SQ's, RQ's or CQ's recovery record is. It is forgotten with its queue.
    pub fn set_record(&mut self, queue: Queue, record: Region) -> Result<(), Error> {
        check_backed(&record, 8)?;
        match queue {
            Queue::Sq(qp) | Queue::Rq(qp) => self.adapters.qp(qp).map(drop)?,
            Queue::Cq(cq) => self.adapters.cq(cq).map(drop)?,
            Queue::Srq(_) => return Err(Error::Invalid("an SRQ has no doorbell".to_owned())),
        }
        self.recovery.register(queue, record);
        Ok(())
    }

    pub(crate) fn check_ring(
        &mut self,
        place: &str,
        ring: &Region,
        max_pages: u16,
    ) -> Result<(), Error> {
        check_backed(ring, 0)?;
        check_shape(ring, max_pages).map_err(|violation| self.reject(place, violation))
    }

    fn reject(&mut self, place: &str, violation: Violation) -> Error {
        let error = Error::Invalid(violation.to_string());
        self.log.violate(place, violation);
        error
    }
}

fn check_backed(region: &Region, at_least: u64) -> Result<(), Error> {
    if region.is_backed() && region.len >= at_least {
        return Ok(());
    }
    Err(Error::Invalid(format!("no memory is behind {} bytes", region.len.max(at_least))))
}
