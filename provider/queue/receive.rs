//! A QP's own receive queue.

use super::work::{Details, Tail, WorkQueue};
use crate::error::{Errno, Result};
use crate::hw::send::{Control, Opcode};
use crate::hw::{MAX_SGES, doorbell, recv};
use crate::io::doorbell::Register;
use crate::io::ledger::Record;
use rdma_core_sys::ibv_sge;

#[repr(C)]
pub struct ReceiveQueue<'a> {
    /// iWARP's second doorbell.
    pub nudge: Option<Register<'a, u32>>,
    pub work: WorkQueue<'a>,
}

impl ReceiveQueue<'_> {
    #[inline(always)]
    pub fn add(&mut self, tail: &mut Tail, wr_id: u64, sges: &[ibv_sge]) -> Result<()> {
        // A write with immediate data needs a receive but no buffer, and firmware wants one SGE.
        const EMPTY: &[ibv_sge] = &[ibv_sge { addr: 0, length: 0, lkey: 0 }];
        let sges = if sges.is_empty() { EMPTY } else { sges };
        Errno::INVALID.unless(sges.len() <= MAX_SGES)?;
        let keys = sges.iter().fold(0, |keys, sge| keys | sge.lkey);
        Errno::INVALID.unless(keys >> recv::KEY_BITS == 0)?;

        let room = sges.iter().fold(0u32, |room, sge| room.saturating_add(sge.length));
        let details = Details::new(room, Control::new(Opcode::Send, 0, sges.len()));
        let record = Record { wr_id, details: details.0 };
        self.work.append(tail, record, sges.len(), |out| recv::own(sges, out))
    }

    /// Hands everything before `tail` to the adapter, with one doorbell.
    #[inline(always)]
    pub fn submit(&mut self, tail: Tail) {
        if tail.cursor == self.work.tail.cursor {
            return;
        }
        let value = self.work.commit(tail);
        match &self.nudge {
            None => self.work.doorbell.ring(value),
            Some(nudge) => {
                self.work.doorbell.ring_with(
                    value,
                    nudge,
                    doorbell::receive_posted(self.work.icid),
                );
            }
        }
    }

    /// Repeats the last doorbell, which RoCE's firmware ignores until the QP is ready to receive.
    pub fn announce_again(&self) {
        let WorkQueue { doorbell, icid, tail, .. } = &self.work;
        doorbell.register.ring(doorbell::producer(*icid, tail.cursor.requests()));
    }
}
