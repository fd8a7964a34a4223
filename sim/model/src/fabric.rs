//! The fabric's interface.
#![allow(missing_docs)]

use std::time::Duration;

use crate::*;

impl std::fmt::Display for TraceEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

pub struct Fabric;

impl Fabric {
    pub fn new(config: Config) -> Self {
        Self
    }
    /// One store of `bytes` at `offset` in the user's doorbell region. Call `run` afterwards.
    pub fn store(
        &mut self,
        host: &mut dyn Host,
        now: Duration,
        user: UserId,
        offset: u64,
        bytes: &[u8],
    ) {
        todo!()
    }
    /// Does all that can be done, delivers events, and returns when it next wants to be called.
    pub fn run(&mut self, host: &mut dyn Host, now: Duration) -> Option<Duration> {
        todo!()
    }
    /// Call `run` afterwards for the new deadline.
    pub fn probe(&mut self, host: &mut dyn Host, now: Duration, probe: Probe) -> Reply {
        todo!()
    }
    pub fn set_faults(&mut self, faults: Faults) {
        todo!()
    }
    pub fn counters(&self) -> &Counters {
        todo!()
    }
    /// Those not taken by a probe. Any left at the end fail the run.
    pub fn violations(&self) -> &[Violation] {
        todo!()
    }
    pub fn inventory(&self) -> Inventory {
        todo!()
    }

    pub fn add_user(&mut self, adapter: AdapterId) -> Result<UserId, Error> {
        todo!()
    }
    pub fn remove_user(&mut self, user: UserId) -> Result<(), Error> {
        todo!()
    }
    /// The user's host died: its QPs fall silent and touch no memory. Destroy its objects afterwards.
    pub fn halt_user(&mut self, user: UserId) {
        todo!()
    }
    pub fn alloc_pd(&mut self, adapter: AdapterId) -> Result<u16, Error> {
        todo!()
    }
    pub fn dealloc_pd(&mut self, adapter: AdapterId, pd: u16) -> Result<(), Error> {
        todo!()
    }
    pub fn alloc_xrcd(&mut self, adapter: AdapterId) -> Result<u16, Error> {
        todo!()
    }
    pub fn dealloc_xrcd(&mut self, adapter: AdapterId, xrcd: u16) -> Result<(), Error> {
        todo!()
    }
    pub fn alloc_tid(&mut self, adapter: AdapterId) -> Result<u32, Error> {
        todo!()
    }
    pub fn register_tid(
        &mut self,
        adapter: AdapterId,
        tid: u32,
        params: MrParams,
    ) -> Result<(), Error> {
        todo!()
    }
    pub fn deregister_tid(&mut self, adapter: AdapterId, tid: u32) -> Result<(), Error> {
        todo!()
    }
    /// Deregisters too, if need be.
    pub fn free_tid(&mut self, adapter: AdapterId, tid: u32) -> Result<(), Error> {
        todo!()
    }
    pub fn create_cq(&mut self, params: CqParams) -> Result<CqId, Error> {
        todo!()
    }
    /// Returns the number of completion events that the CQ raised (qed's `num_cq_notif`).
    pub fn destroy_cq(&mut self, cq: CqId) -> Result<u16, Error> {
        todo!()
    }
    pub fn create_srq(&mut self, adapter: AdapterId, params: SrqParams) -> Result<SrqId, Error> {
        todo!()
    }
    pub fn set_srq_limit(&mut self, srq: SrqId, limit: u32) -> Result<(), Error> {
        todo!()
    }
    pub fn destroy_srq(&mut self, srq: SrqId) -> Result<(), Error> {
        todo!()
    }
    pub fn create_qp(&mut self, params: QpParams) -> Result<QpId, Error> {
        todo!()
    }
    pub fn modify_qp(&mut self, qp: QpId, changes: QpChanges) -> Result<(), Error> {
        todo!()
    }
    pub fn qp_state(&self, qp: QpId) -> Result<QpState, Error> {
        todo!()
    }
    pub fn destroy_qp(&mut self, qp: QpId) -> Result<(), Error> {
        todo!()
    }
    /// iWARP: joins two QPs and moves both to RTS.
    pub fn connect(&mut self, a: QpId, b: QpId) -> Result<(), Error> {
        todo!()
    }
    /// iWARP: the same as `modify_qp` to SQD (graceful) or to the error state.
    pub fn disconnect(&mut self, qp: QpId, graceful: bool) -> Result<(), Error> {
        todo!()
    }
    /// Says where an SQ's, RQ's or CQ's recovery record is (8 bytes). It is forgotten with its queue.
    pub fn set_record(&mut self, queue: Queue, record: Region) -> Result<(), Error> {
        todo!()
    }
}
