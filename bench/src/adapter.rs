//! Stands in for the adapter, by writing CQEs straight into a CQ's ring.

use crate::device::Device;
use anyhow::{Result, bail};
use qedr_sim_control::model::{Layout, Probe, QpId, Reply};
use qedr_verbs::{Cq, Qp};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A CQE's type field.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Send = 0,
    Receive = 1,
    SharedReceive = 2,
    XrcReceive = 3,
}

/// The producer's end of a CQ.
pub struct CqWriter {
    ring: &'static [[AtomicU64; 4]],
    next: usize,
    toggle: u64,
    _cq: Cq,
}

impl CqWriter {
    pub fn new(device: &Device, cq: &Cq) -> Result<Self> {
        // SAFETY: both objects are alive.
        let (fd, handle) = unsafe { ((*device.context.raw()).cmd_fd, (*cq.raw()).handle) };
        let reply = device.sim.probe(Probe::DescribeCq(device.sim.cq_id(fd, handle)?))?;
        let Reply::Cq(info) = reply else { bail!("no description of the CQ: {reply:?}") };
        let Layout::Contiguous(address) = info.ring.layout else {
            bail!("the CQ is not in one piece")
        };
        let start = std::ptr::with_exposed_provenance(address.try_into()?);
        // SAFETY: the ring is in this process, and lasts as long as the CQ that we keep.
        let ring =
            unsafe { std::slice::from_raw_parts(start, usize::try_from(info.ring.len)? / 32) };
        Ok(Self { ring, next: 0, toggle: 1, _cq: cq.clone() })
    }

    /// Writes a successful CQE. `first` is a send's count or an SRQ's `wr_id`.
    #[inline(always)]
    pub fn write(&mut self, kind: Kind, first: u64, handle: u64, srq: u16) {
        const RECEIVED_BYTES: u64 = 8;
        let entry = &self.ring[self.next];
        entry[0].store(first, Relaxed);
        entry[1].store(handle, Relaxed);
        entry[2].store(RECEIVED_BYTES << 32, Relaxed);
        entry[3].store(u64::from(srq) << 32 | (self.toggle | (kind as u64) << 1) << 48, Release);
        self.next += 1;
        if self.next == self.ring.len() {
            (self.next, self.toggle) = (0, self.toggle ^ 1);
        }
    }
}

/// What the provider wants to find in a QP's CQEs.
pub fn handle(device: &Device, qp: &Qp) -> Result<u64> {
    match device.sim.probe(Probe::DescribeQp(QpId { adapter: 0, number: qp.number() }))? {
        Reply::Qp(info) => Ok(info.handle),
        reply => bail!("no description of the QP: {reply:?}"),
    }
}
