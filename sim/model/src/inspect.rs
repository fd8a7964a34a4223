//! Descriptions of the adapter's objects, for tests and benchmarks.

use serde::{Deserialize, Serialize};

use crate::queue::Ring;
use crate::{CqId, Error, Fabric, Host, QpId, QpKind, QpState, Queue, Region, SrqId, UserId};

/// A send, receive or shared receive ring as the adapter sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingInfo {
    /// Its memory.
    pub memory: Region,
    /// The requests announced so far. A QP's counts wrap at 16 bits.
    pub producer: u32,
    /// The requests that a CQE has covered.
    pub consumer: u32,
    /// What its recovery record holds now, if it has one.
    pub record: Option<u64>,
}

/// A queue pair as the adapter sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpInfo {
    /// Its name.
    pub id: QpId,
    /// Its type.
    pub kind: QpKind,
    /// Its state.
    pub state: QpState,
    /// The provider's `qp_handle`.
    pub handle: u64,
    /// The icid in its SQ doorbells.
    pub sq_icid: u16,
    /// The icid in its RQ doorbells.
    pub rq_icid: u16,
    /// Its send ring.
    pub sq: Option<RingInfo>,
    /// Its receive ring.
    pub rq: Option<RingInfo>,
    /// Its CQ for sends.
    pub send_cq: Option<CqId>,
    /// Its CQ for receives.
    pub recv_cq: Option<CqId>,
    /// Its SRQ.
    pub srq: Option<SrqId>,
}

/// A completion queue as the adapter sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CqInfo {
    /// Its name.
    pub id: CqId,
    /// Its memory: `capacity + 1` entries of 32 bytes. The toggle bit is 1 on the first lap.
    pub ring: Region,
    /// How many entries it may hold.
    pub capacity: u32,
    /// The entries written so far.
    pub producer: u32,
    /// The entries that doorbells have given back.
    pub consumer: u32,
    /// Whether it is armed, for any completion or for solicited ones.
    pub armed: bool,
    /// Whether it has overflowed.
    pub overflowed: bool,
    /// What its recovery record holds now, if it has one.
    pub record: Option<u64>,
}

/// A shared receive queue as the adapter sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SrqInfo {
    /// Its name.
    pub id: SrqId,
    /// Its ring.
    pub ring: RingInfo,
    /// Its producer pair.
    pub producers: Region,
    /// Its limit, or 0 when that is not armed.
    pub limit: u32,
    /// Its CQ, if it is an XRC SRQ.
    pub cq: Option<CqId>,
}

/// Everything that exists on the fabric, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    /// The open contexts.
    pub users: Vec<UserId>,
    /// The completion queues.
    pub cqs: Vec<CqId>,
    /// The queue pairs.
    pub qps: Vec<QpId>,
    /// The shared receive queues.
    pub srqs: Vec<SrqId>,
    /// The number of protection domains.
    pub pds: usize,
    /// The number of XRC domains.
    pub xrcds: usize,
    /// The number of memory regions.
    pub mrs: usize,
}

impl Fabric {
    /// Lists everything that exists.
    pub fn inventory(&self) -> Inventory {
        let mut all = Inventory::default();
        for adapter in self.adapters.iter() {
            all.users.extend(adapter.users.iter().map(|user| user.id));
            all.cqs.extend(adapter.cqs.iter().map(|cq| cq.id));
            all.qps.extend(adapter.qps.iter().map(|qp| qp.id));
            all.srqs.extend(adapter.xrc_srqs.iter().chain(adapter.srqs.iter()).map(|srq| srq.id));
            all.pds += adapter.pds.iter().count();
            all.xrcds += adapter.xrcds.iter().count();
            all.mrs += adapter.tids.iter().count();
        }
        all
    }

    pub(crate) fn describe_cq(&mut self, host: &mut dyn Host, id: CqId) -> Result<CqInfo, Error> {
        let cq = self.adapters.cq(id)?;
        Ok(CqInfo {
            id,
            ring: cq.ring.clone(),
            capacity: cq.capacity,
            producer: cq.producer,
            consumer: cq.consumer,
            armed: cq.arm_flags != 0,
            overflowed: cq.overflowed,
            record: self.recovery.read(host, Queue::Cq(id)),
        })
    }

    pub(crate) fn describe_qp(&mut self, host: &mut dyn Host, id: QpId) -> Result<QpInfo, Error> {
        let sq_icid = self.adapters.get(id.adapter)?.sq_icid(id);
        let qp = self.adapters.qp(id)?;
        let mut describe = |queue, ring: &Ring, producer: u16, consumer: u16| RingInfo {
            memory: ring.memory.clone(),
            producer: producer.into(),
            consumer: consumer.into(),
            record: self.recovery.read(host, queue),
        };
        Ok(QpInfo {
            id,
            kind: qp.kind,
            state: qp.state,
            handle: qp.handle,
            sq_icid,
            rq_icid: id.icid(),
            sq: qp
                .sq
                .as_ref()
                .map(|sq| describe(Queue::Sq(id), &sq.ring, sq.producer, sq.reported)),
            rq: qp
                .rq
                .as_ref()
                .map(|rq| describe(Queue::Rq(id), &rq.ring, rq.producer, rq.consumer)),
            send_cq: qp.sq.as_ref().map(|sq| sq.cq),
            recv_cq: qp.recv_cq,
            srq: qp.srq,
        })
    }

    pub(crate) fn describe_srq(
        &mut self,
        host: &mut dyn Host,
        id: SrqId,
    ) -> Result<SrqInfo, Error> {
        let srq = self.adapters.srq(id)?;
        srq.refresh(host, &mut self.log);
        Ok(SrqInfo {
            id,
            ring: RingInfo {
                memory: srq.ring.memory.clone(),
                producer: srq.producer,
                consumer: srq.consumer,
                record: None,
            },
            producers: srq.producers.clone(),
            limit: srq.limit,
            cq: srq.xrc.map(|(_, cq)| cq),
        })
    }
}
