//! The objects that each adapter holds, and how to find them.

use std::collections::BTreeMap;

use crate::dma::Spans;
use crate::doorbell::Burst;
use crate::format::Sge;
use crate::queue::{Cq, Qp, Srq};
use crate::table::Table;
use crate::{
    Access, AdapterConfig, AdapterId, Config, CqId, Error, MrParams, Protocol, QpId, SrqId, UserId,
};

/// XRC SRQs take the numbers below this, and ordinary SRQs those from it on. qed has as many as
/// there are contexts of 72 bytes in one page of 64 KiB.
const XRC_SRQS: u16 = 910;

/// An open context.
pub struct User {
    pub id: UserId,
    /// The bursts under way, by window.
    pub bursts: BTreeMap<u16, Burst>,
}

/// A registered memory region.
pub struct Mr {
    pub params: MrParams,
    pub invalidated: bool,
}

pub struct Adapter {
    pub config: AdapterConfig,
    pub users: Table<User>,
    pub pds: Table<()>,
    pub xrcds: Table<()>,
    pub tids: Table<Option<Mr>>,
    pub cqs: Table<Cq>,
    /// By [`Adapter::qp_slot`].
    pub qps: Table<Qp>,
    pub xrc_srqs: Table<Srq>,
    pub srqs: Table<Srq>,
}

impl Adapter {
    /// The numbers are those of qed's bitmaps, in which only TID 0 is reserved.
    fn new(config: AdapterConfig, max_qps: u16) -> Self {
        let [first, per_qp, qps, xrc_srqs] =
            [config.protocol.first_icid(), config.protocol.icids_per_qp(), max_qps, XRC_SRQS]
                .map(u32::from);
        Self {
            config,
            users: Table::new("context", 0..1 << 16),
            pds: Table::new("protection domain", 0..1 << 16),
            xrcds: Table::new("XRC domain", 0..1024),
            tids: Table::new("memory region", 1..(1 << 17) - 1),
            cqs: Table::new("CQ", first..first + qps * per_qp),
            qps: Table::new("QP", first / per_qp..first / per_qp + qps),
            xrc_srqs: Table::new("XRC SRQ", 0..xrc_srqs),
            srqs: Table::new("SRQ", xrc_srqs..xrc_srqs + qps),
        }
    }

    pub fn is_roce(&self) -> bool {
        self.config.protocol == Protocol::Roce
    }

    /// Where in `qps` the QP with this icid is.
    pub fn qp_slot(&self, icid: u16) -> u16 {
        icid / self.config.protocol.icids_per_qp()
    }

    /// The number of the QP that has this icid, on either of its sides.
    pub fn qp_number(&self, icid: u16) -> u32 {
        let protocol = self.config.protocol;
        protocol.qp_number(icid - icid % protocol.icids_per_qp())
    }

    pub fn sq_icid(&self, qp: QpId) -> u16 {
        qp.icid() | u16::from(self.is_roce())
    }

    pub fn qp(&mut self, number: u32) -> Result<&mut Qp, Error> {
        let qp = self
            .qps
            .get(self.qp_slot((number & 0xffff) as u16))
            .ok()
            .filter(|qp| qp.id.number == number);
        qp.ok_or_else(|| Error::unknown("QP", number))
    }

    pub fn srq_table(&mut self, id: u16) -> &mut Table<Srq> {
        if id < XRC_SRQS { &mut self.xrc_srqs } else { &mut self.srqs }
    }

    /// The region that `key` names in `pd`, even if it has been invalidated.
    pub fn mr(&mut self, pd: u16, key: u32) -> Option<&mut Mr> {
        let mr = self.tids.get(key >> 8).ok()?.as_mut()?;
        (mr.params.pd == pd && u32::from(mr.params.key) == key & 0xff).then_some(mr)
    }

    /// Appends the memory of `sge` to `spans`, if its key, bounds and rights allow. An empty
    /// buffer is never checked.
    pub fn resolve(
        &mut self,
        pd: u16,
        sge: Sge,
        allows: impl Fn(Access) -> bool,
        spans: &mut Spans,
    ) -> Option<()> {
        if sge.length == 0 {
            return Some(());
        }
        let mr = &self.mr(pd, sge.key).filter(|mr| !mr.invalidated)?.params;
        let offset = sge.address.checked_sub(mr.iova)?;
        let inside = offset.checked_add(sge.length.into())? <= mr.memory.len;
        (inside && allows(mr.access)).then(|| spans.extend(&mr.memory, offset, sge.length.into()))
    }
}

/// All the adapters on the fabric.
pub struct Adapters(Vec<Adapter>);

impl Adapters {
    pub fn new(config: &Config) -> Self {
        Self(config.adapters.iter().map(|&adapter| Adapter::new(adapter, config.max_qps)).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Adapter> {
        self.0.iter()
    }

    pub fn get(&mut self, id: AdapterId) -> Result<&mut Adapter, Error> {
        self.0.get_mut(usize::from(id)).ok_or_else(|| Error::unknown("adapter", id))
    }

    pub fn is_roce(&self, id: AdapterId) -> bool {
        self.0.get(usize::from(id)).is_some_and(Adapter::is_roce)
    }

    pub fn user(&mut self, id: UserId) -> Result<&mut User, Error> {
        self.get(id.adapter)?.users.get(id.dpi)
    }

    pub fn cq(&mut self, id: CqId) -> Result<&mut Cq, Error> {
        self.get(id.adapter)?.cqs.get(id.icid)
    }

    pub fn qp(&mut self, id: QpId) -> Result<&mut Qp, Error> {
        self.get(id.adapter)?.qp(id.number)
    }

    pub fn srq(&mut self, id: SrqId) -> Result<&mut Srq, Error> {
        self.get(id.adapter)?.srq_table(id.id).get(id.id)
    }

    /// The QP at the other end: on RoCE, the one that this QP addresses and that addresses it back.
    pub fn peer(&mut self, id: QpId) -> Option<QpId> {
        let roce = self.is_roce(id.adapter);
        let qp = self.qp(id).ok()?;
        if !roce {
            return qp.connection;
        }
        let ours = qp.attributes;
        let loopback = ours.source == ours.destination;
        let others = (0..=AdapterId::MAX).take(self.0.len()).filter(|&other| other != id.adapter);
        let adapters = others.filter(|_| !loopback).chain([id.adapter]);
        adapters.map(|adapter| QpId { adapter, number: ours.dest_qp }).find(|&peer| {
            self.qp(peer).is_ok_and(|Qp { attributes: theirs, .. }| {
                (theirs.source, theirs.destination, theirs.dest_qp)
                    == (ours.destination, ours.source, id.number)
            })
        })
    }
}
