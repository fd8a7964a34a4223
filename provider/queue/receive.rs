//! A QP's own receive queue.

use super::work::{Details, WorkQueue};
use super::{by_count, total_length};
use crate::error::{Errno, Result};
use crate::hw::send::{Control, Opcode};
use crate::hw::{doorbell, recv};
use crate::io::doorbell::Register;
use crate::sync::ledger::Record;
use crate::way::Way;
use rdma_core_sys::ibv_sge;

#[repr(C)]
pub struct ReceiveQueue<'a> {
    /// iWARP's second doorbell.
    pub nudge: Option<Register<'a, u32>>,
    pub work: WorkQueue<'a>,
}

impl ReceiveQueue<'_> {
    #[inline(always)]
    pub fn add(&mut self, way: Way, wr_id: u64, sges: &[ibv_sge]) -> Result<()> {
        by_count(
            sges,
            #[inline(always)]
            |sges| {
                // A write with immediate data needs a receive but no buffer, and firmware wants an SGE.
                const EMPTY: &[ibv_sge] = &[ibv_sge { addr: 0, length: 0, lkey: 0 }];
                let sges = if sges.is_empty() { EMPTY } else { sges };
                let keys = sges.iter().fold(0, |keys, sge| keys | sge.lkey);
                Errno::INVALID.unless(keys >> recv::KEY_BITS == 0)?;

                let room = u32::try_from(total_length(sges)).unwrap_or(u32::MAX);
                let details = Details::new(room, Control::new(Opcode::Send, 0, sges.len()));
                let record = || Record { wr_id, details: details.0 };
                self.work
                    .append(
                        way,
                        sges.len(),
                        record,
                        #[inline(always)]
                        |out| recv::own(sges, out),
                    )
                    .map(drop)
            },
        )
    }

    /// Hands the added requests to the adapter, with one doorbell.
    #[inline(always)]
    pub fn submit(&self) {
        let value = self.work.commit();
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
        self.work.doorbell.register.ring(self.work.announcement());
    }
}
