//! A QP's own receive queue.

use super::work::WorkQueue;
use super::{by_count, total_length};
use crate::error::{Errno, Result};
use crate::hw::{doorbell, rq};
use crate::io::doorbell::Register;
use crate::path::Path;
use crate::sync::shadow::Wr;
use rdma_core_sys::ibv_sge;

#[repr(C)]
pub struct ReceiveQueue {
    /// iWARP's second doorbell.
    pub doorbell2: Option<Register<u32>>,
    pub work: WorkQueue,
    /// Whether each receive of a list gets its own doorbell, as with stock libqedr.
    pub rings_for_each: bool,
}

impl ReceiveQueue {
    #[inline(always)]
    pub fn add(&mut self, path: Path, wr_id: u64, sges: &[ibv_sge]) -> Result<()> {
        by_count(
            sges,
            #[inline(always)]
            |sges| {
                // A write with immediate data needs a receive but no buffer, and firmware wants an SGE.
                const EMPTY: &[ibv_sge] = &[ibv_sge { addr: 0, length: 0, lkey: 0 }];
                let sges = if sges.is_empty() { EMPTY } else { sges };
                let keys = sges.iter().fold(0, |keys, sge| keys | sge.lkey);
                Errno::INVALID.unless(keys >> rq::KEY_BITS == 0)?;

                let room = u32::try_from(total_length(sges)).unwrap_or(u32::MAX);
                self.work
                    .append(
                        path,
                        sges.len(),
                        Wr { wr_id, length: room, kind: 0 },
                        #[inline(always)]
                        |out| rq::own(sges, out),
                    )
                    .map(drop)
            },
        )
    }

    /// Hands the added requests to the adapter, with one doorbell.
    #[inline(always)]
    pub fn submit(&self) {
        let value = self.work.commit();
        match &self.doorbell2 {
            None => self.work.doorbell.ring(value),
            Some(doorbell2) => {
                self.work.doorbell.ring_with(
                    value,
                    doorbell2,
                    doorbell::receive_posted(self.work.icid),
                );
            }
        }
    }

    /// Repeats the last doorbell, which RoCE's firmware ignores until the QP is ready to receive.
    pub fn ring_again(&self) {
        self.work.doorbell.register.ring(self.work.doorbell_value());
    }
}
