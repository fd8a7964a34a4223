//! For a front end that takes firmware's own commands, in which the driver chooses every number and
//! a RoCE QP comes in two halves.

use crate::queue::SendQueue;
use crate::{AdapterId, CqId, Error, Fabric, QpId, Region};

/// An object that is about to be created, with its number.
#[derive(Clone, Copy, Debug)]
pub enum Numbered {
    /// A memory region, by its TID.
    Region(u32),
    /// A CQ, by its icid.
    Cq(u16),
    /// An SRQ, plain or XRC.
    Srq(u16),
}

impl Fabric {
    /// Has the next object of its kind take this number. Creating it fails if that is in use.
    pub fn number_next(&mut self, adapter: AdapterId, object: Numbered) -> Result<(), Error> {
        let adapter = self.adapters.get(adapter)?;
        match object {
            Numbered::Region(tid) => adapter.tids.offer(tid),
            Numbered::Cq(icid) => adapter.cqs.offer(icid.into()),
            Numbered::Srq(id) => adapter.srq_table(id).offer(id.into()),
        }
        Ok(())
    }

    /// Gives a RoCE QP its send queue, which firmware hears of only at RTS.
    pub fn add_requester(
        &mut self,
        id: QpId,
        ring: Region,
        cq: CqId,
        edpm_ack_always: bool,
    ) -> Result<(), Error> {
        self.check_ring("a new SQ", &ring, u16::MAX)?;
        let qp = self.adapters.qp(id)?;
        qp.sq = Some(SendQueue::new(ring, cq));
        (qp.edpm_ack_always, qp.has_requester) = (edpm_ack_always, true);
        Ok(())
    }
}
