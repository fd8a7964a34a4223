//! An SRQ's ring.

use super::by_count;
use crate::error::{Errno, Result};
use crate::hw::Element;
use crate::hw::rq::{self, MAX_SHARED_ELEMENTS};
use crate::io::memory::{Memory, Purpose};
use crate::io::work_ring::{Producers, WorkRing};
use crate::path::Path;
use crate::sync::srq_counts::SrqProducer;
use crate::telemetry::increment;
use kernel_abi::CreateSrqRequest;
use rdma_core_sys::ibv_sge;

/// Receives complete in any order, so the ring is sized for the largest and only they are counted.
#[repr(C)]
pub struct SharedQueue {
    /// How many WQEs have ever been added, and how many elements they had.
    requests: u64,
    elements: u32,
    depth: u32,
    counts: SrqProducer,
    producers: Producers,
    ring: WorkRing,
}

impl SharedQueue {
    pub fn new(memory: &Memory, depth: u32, counts: SrqProducer) -> Result<Self> {
        let bytes = depth as usize * MAX_SHARED_ELEMENTS * size_of::<Element>();
        let mut ring = WorkRing::new(memory.buffer(bytes, Purpose::SharedRing)?)?;
        ring.set_open(true);
        let producers = Producers(memory.buffer(size_of::<u64>(), Purpose::SharedProducers)?);
        Ok(Self { requests: 0, depth, elements: 0, counts, producers, ring })
    }

    /// Where its memory is, as the kernel wants to be told.
    pub fn request(&self) -> CreateSrqRequest {
        let ((srq_addr, srq_len), (prod_pair_addr, _)) =
            (self.ring.extent(), self.producers.0.extent());
        CreateSrqRequest { prod_pair_addr, srq_addr, srq_len }
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "at most 5 elements")]
    pub fn add(&mut self, path: Path, wr_id: u64, sges: &[ibv_sge]) -> Result<()> {
        by_count(
            sges,
            #[inline(always)]
            |sges| {
                let size = 1 + sges.len();
                let place = self.ring.place(path, size)?;
                if self.counts.outstanding_of(self.requests) >= self.depth.into() {
                    if path == Path::Slow {
                        increment(&self.counts.0.refused_full);
                    }
                    return Err(Errno::NO_MEMORY);
                }
                self.requests = self.requests.wrapping_add(1);
                self.elements = self.elements.wrapping_add(size as u32);
                place.write(
                    #[inline(always)]
                    |out| rq::shared(wr_id, sges, out),
                );
                Ok(())
            },
        )
    }

    /// Hands the added requests to the adapter.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the adapter's count wraps")]
    pub fn submit(&self) {
        let (requests, elements) = (self.requests, self.elements);
        self.counts.publish(requests);
        self.producers.publish(rq::producers(elements, requests as u32));
    }
}
