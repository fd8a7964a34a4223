//! Shared receive queues, plain and XRC.

use crate::context::Context;
use crate::cq::{Attachment, Cq};
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::io::process::page_size;
use crate::queue::sizing::MAX_SGES_CAP;
use crate::queue::srq::SharedQueue;
use crate::sync::lock::Lock;
use crate::sync::srq_counts::SrqCounts;
use crate::sync::users::Use;
use crate::telemetry::{Listing, set};
use kernel_abi::{CreateSrqRequest, CreateSrqResponse};
use qedr_telemetry::kind;
use rdma_core_sys::ibv_srq_attr;

#[repr(C, align(64))]
pub struct Srq<'a> {
    pub queue: Lock<SharedQueue>,
    pub counts: SrqCounts,
    depth: u32,
    pub number: u16,
    /// An XRC SRQ's slot in its CQ.
    pub xrc: Option<Attachment<'a>>,
    pub record: Listing,
    _domain: Use<'a>,
}

impl<'a> Srq<'a> {
    /// `create` makes the kernel's object.
    pub fn new(
        context: &'a Context,
        domain: &'a Domain,
        depth: u32,
        create: impl FnOnce(CreateSrqRequest) -> Result<CreateSrqResponse>,
    ) -> Result<Self> {
        Errno::INVALID.unless((1..=context.limits.shared_receives).contains(&depth))?;
        Errno::UNSUPPORTED.unless(can_work(page_size(), |name| context.has_patch(name)))?;
        let record = context.telemetry.record()?;
        let counts = SrqCounts::new(record.part(|record| &record.rq));
        let queue = SharedQueue::new(&context.memory(domain.allocator), depth, counts.producer())?;
        let number = create(queue.request())?.srq_id;
        set(&record.number, number);
        set(&record.rq_depth, depth);
        record.show(kind::SRQ);
        let (queue, _domain) = (domain.threads.lock(queue), domain.users.add());
        Ok(Self { queue, counts, depth, number, xrc: None, record, _domain })
    }

    /// Makes it an XRC SRQ. Fails with EEXIST if the CQ can't take one with this number yet.
    pub fn complete_into(&mut self, cq: &'a Cq<'a>) -> Result<()> {
        set(&self.record.recv_cq, cq.record.id());
        cq.attach_xrc(&self.counts, self.number).map(|attachment| self.xrc = Some(attachment))
    }

    /// Fills in what the queue really takes. The kernel reports the device's limits instead.
    pub fn report(&self, attr: &mut ibv_srq_attr) {
        (attr.max_wr, attr.max_sge) = (self.depth, MAX_SGES_CAP);
    }
}

/// An unpatched kernel tells firmware that the ring has pages of the host's size, and lists pages
/// of 4 KiB. Where those differ, the adapter would take receives from the wrong memory.
fn can_work(page_size: usize, has_patch: impl FnOnce(&str) -> bool) -> bool {
    page_size == 4096 || has_patch("srq-page-size")
}

#[cfg(test)]
mod tests {
    use super::can_work;
    use crate::patches::is_listed;
    use std::ffi::CString;

    #[test]
    fn large_pages_need_the_kernel_to_say_that_it_is_mended() {
        let device = tempfile::tempdir().unwrap();
        let path = CString::new(device.path().to_str().unwrap()).unwrap();
        let works =
            || [4096, 16384, 65536].map(|size| can_work(size, |name| is_listed(&path, name)));
        assert_eq!(works(), [true, false, false]);
        std::fs::write(device.path().join("patches"), "dma-buf\nsrq-page-size-2\n").unwrap();
        assert_eq!(works(), [true, false, false]);
        std::fs::write(device.path().join("patches"), "dma-buf\nsrq-page-size\n").unwrap();
        assert_eq!(works(), [true; 3]);
    }
}
