//! Shared receive queues, plain and XRC.

use super::by_count;
use super::credits::Credits;
use super::sizing::MAX_SGES_CAP;
use crate::context::Context;
use crate::cq::{Attachment, Cq};
use crate::domain::{Domain, Use};
use crate::error::{Errno, Result};
use crate::hw::Element;
use crate::hw::recv::{self, MAX_SHARED_ELEMENTS};
use crate::io::memory::Purpose;
use crate::io::process::page_size;
use crate::io::work_ring::{Producers, WorkRing};
use crate::sync::lock::Lock;
use crate::way::Way;
use kernel_abi::{CreateSrqRequest, CreateSrqResponse};
use rdma_core_sys::{ibv_sge, ibv_srq_attr};

#[repr(C, align(64))]
pub struct Srq<'a> {
    pub queue: Lock<SharedQueue>,
    pub credits: Credits,
    pub depth: u32,
    pub number: u16,
    /// An XRC SRQ's slot in its CQ.
    pub xrc: Option<Attachment<'a>>,
    _domain: Use<'a>,
}

/// Receives complete in any order, so the ring is sized for the largest and only they are counted.
#[repr(C)]
pub struct SharedQueue {
    /// All that has been added, in counts that wrap.
    requests: i32,
    depth: i32,
    elements: u32,
    credits: Credits,
    producers: Producers,
    ring: WorkRing,
}

impl<'a> Srq<'a> {
    /// `create` makes the kernel's object.
    pub fn new(
        context: &'a Context,
        domain: &'a Domain,
        attr: &ibv_srq_attr,
        create: impl FnOnce(CreateSrqRequest) -> Result<CreateSrqResponse>,
    ) -> Result<Self> {
        let depth = attr.max_wr;
        Errno::INVALID.unless((1..=context.limits.shared_receives).contains(&depth))?;
        // An unpatched kernel tells firmware that the ring has pages of the host's size, and lists
        // pages of 4 KiB. The adapter would take receives from the wrong memory.
        Errno::UNSUPPORTED.unless(page_size() == 4096 || context.has_patch("srq-page-size"))?;
        let memory = context.memory(domain.allocator);
        let bytes = depth as usize * MAX_SHARED_ELEMENTS * size_of::<Element>();
        let mut queue = SharedQueue {
            requests: 0,
            elements: 0,
            depth: depth as i32,
            credits: Credits::new()?,
            ring: WorkRing::new(memory.buffer(bytes, Purpose::SharedRing)?),
            producers: Producers(memory.buffer(size_of::<u64>(), Purpose::SharedProducers)?),
        };

        queue.ring.set_open(true);
        let (srq_addr, srq_len) = queue.ring.extent();
        let (prod_pair_addr, _) = queue.producers.0.extent();
        let number = create(CreateSrqRequest { prod_pair_addr, srq_addr, srq_len })?.srq_id;
        let (credits, queue) = (queue.credits.clone(), domain.threads.lock(queue));
        Ok(Self { queue, credits, depth, number, xrc: None, _domain: domain.users.add() })
    }

    /// Makes it an XRC SRQ. Fails with EEXIST if the CQ can't take one with this number yet.
    pub fn complete_into(&mut self, cq: &'a Cq<'a>) -> Result<()> {
        cq.attach_xrc(&self.credits, self.number).map(|attachment| self.xrc = Some(attachment))
    }

    /// Fills in what the queue really takes. The kernel reports the device's limits instead.
    pub fn report(&self, attr: &mut ibv_srq_attr) {
        (attr.max_wr, attr.max_sge) = (self.depth, MAX_SGES_CAP);
    }
}

impl SharedQueue {
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "at most 5 elements")]
    pub fn add(&mut self, way: Way, wr_id: u64, sges: &[ibv_sge]) -> Result<()> {
        by_count(
            sges,
            #[inline(always)]
            |sges| {
                let size = 1 + sges.len();
                let place = self.ring.place(way, size)?;
                Errno::NO_MEMORY
                    .unless(self.requests.wrapping_sub(self.credits.completed()) < self.depth)?;
                self.requests = self.requests.wrapping_add(1);
                self.elements = self.elements.wrapping_add(size as u32);
                place.write(
                    #[inline(always)]
                    |out| recv::shared(wr_id, sges, out),
                );
                Ok(())
            },
        )
    }

    /// Hands the added requests to the adapter.
    #[inline(always)]
    #[expect(clippy::cast_sign_loss, reason = "the count wraps")]
    pub fn submit(&self) {
        let (requests, elements) = (self.requests, self.elements);
        self.credits.publish(requests);
        self.producers.publish(recv::producers(elements, requests as u32));
    }
}
