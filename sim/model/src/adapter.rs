//! The objects that each adapter holds, and how to find them.

use std::collections::BTreeMap;

use crate::dma::Spans;
use crate::doorbell::Burst;
use crate::format::Sge;
use crate::queue::{Cq, Qp, Srq};
use crate::table::Table;
use crate::{
    Access, AdapterConfig, AdapterId, CqId, Error, MrParams, Protocol, QpId, SrqId, UserId,
};

/// XRC SRQs take the numbers below this, and ordinary SRQs those from it on.
const XRC_SRQS: u16 = 1024;
/// What a RoCE QP's number has above its icid.
const ROCE_QP_PREFIX: u32 = 0xff << 16;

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
    /// By half the icid: a RoCE QP takes an even icid and the next.
    pub qps: Table<Qp>,
    pub xrc_srqs: Table<Srq>,
    pub srqs: Table<Srq>,
}

impl Adapter {
    /// Key 0 is reserved. So is icid 0, so that a blank doorbell names nothing.
    fn new(config: AdapterConfig) -> Self {
        Self {
            config,
            users: Table::new("context", 0..1 << 16),
            pds: Table::new("protection domain", 0..1 << 16),
            xrcds: Table::new("XRC domain", 0..1 << 16),
            tids: Table::new("memory region", 1..1 << 17),
            cqs: Table::new("CQ", 1..1 << 16),
            qps: Table::new("QP", 1..1 << 15),
            xrc_srqs: Table::new("XRC SRQ", 0..XRC_SRQS.into()),
            srqs: Table::new("SRQ", XRC_SRQS.into()..1 << 15),
        }
    }

    pub fn is_roce(&self) -> bool {
        self.config.protocol == Protocol::Roce
    }

    /// The number of the QP whose receive side has this icid.
    pub fn qp_number(&self, icid: u16) -> u32 {
        u32::from(icid) | if self.is_roce() { ROCE_QP_PREFIX } else { 0 }
    }

    pub fn sq_icid(&self, qp: QpId) -> u16 {
        qp.icid() | u16::from(self.is_roce())
    }

    pub fn qp(&mut self, number: u32) -> Result<&mut Qp, Error> {
        let qp = self.qps.get((number & 0xffff) / 2).ok().filter(|qp| qp.id.number == number);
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
    pub fn new(configs: &[AdapterConfig]) -> Self {
        Self(configs.iter().copied().map(Adapter::new).collect())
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
