//! A queue pair.

use super::{RecvQueue, SendQueue};
use crate::log::Log;
use crate::{
    Access, AsyncKind, CqId, Gid, Object, QpChanges, QpId, QpKind, QpParams, QpState, SrqId, UserId,
};

/// The attributes that decide where a RoCE QP's requests go and how long they are retried.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub access: Access,
    pub source: Gid,
    pub destination: Gid,
    /// In bytes, or 0 if the driver has not said.
    pub mtu: u16,
    pub dest_qp: u32,
    pub ack_timeout_ms: u32,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
}

impl Attributes {
    pub fn apply(&mut self, changes: &QpChanges) {
        self.access = changes.access.unwrap_or(self.access);
        (self.source, self.destination) = changes.path.unwrap_or((self.source, self.destination));
        self.mtu = changes.mtu.unwrap_or(self.mtu);
        self.dest_qp = changes.dest_qp.unwrap_or(self.dest_qp);
        self.ack_timeout_ms = changes.ack_timeout_ms.unwrap_or(self.ack_timeout_ms);
        self.retry_count = changes.retry_count.unwrap_or(self.retry_count);
        self.rnr_retry = changes.rnr_retry.unwrap_or(self.rnr_retry);
        self.min_rnr_timer = changes.min_rnr_timer.unwrap_or(self.min_rnr_timer);
    }
}

pub struct Qp {
    pub id: QpId,
    pub user: UserId,
    pub kind: QpKind,
    pub pd: u16,
    pub handle: u64,
    pub async_handle: u64,
    pub edpm_ack_always: bool,
    pub sq: Option<SendQueue>,
    pub rq: Option<RecvQueue>,
    pub srq: Option<SrqId>,
    pub recv_cq: Option<CqId>,
    pub state: QpState,
    /// Firmware has a context for its receive side: on RoCE from RTR on, and on iWARP always.
    /// Without one, firmware neither hears the doorbells nor flushes the ring.
    pub has_responder: bool,
    /// The same for its send side, which RoCE firmware gets at RTS.
    pub has_requester: bool,
    pub attributes: Attributes,
    /// The other end of its iWARP connection.
    pub connection: Option<QpId>,
    /// It has had a request since it left RESET.
    pub established: bool,
    /// Its owner has died, so it neither answers nor touches memory.
    pub halted: bool,
    /// It is in the fabric's list of QPs to look at.
    pub scheduled: bool,
}

impl Qp {
    pub fn new(id: QpId, state: QpState, params: QpParams) -> Self {
        Self {
            id,
            user: params.user,
            kind: params.kind,
            pd: params.pd,
            handle: params.handle,
            async_handle: params.async_handle,
            edpm_ack_always: params.edpm_ack_always,
            sq: params.sq.map(|(memory, cq)| SendQueue::new(memory, cq)),
            rq: params.rq.map(RecvQueue::new),
            srq: params.srq,
            recv_cq: params.recv_cq,
            state,
            // Only an iWARP QP starts in another state.
            has_responder: state != QpState::Reset,
            has_requester: state != QpState::Reset,
            attributes: Attributes::default(),
            connection: None,
            established: false,
            halted: false,
            scheduled: false,
        }
    }

    /// Forgets all work and attributes, and starts both rings again from their first element.
    pub fn reset(&mut self) {
        self.sq = self.sq.take().map(|sq| SendQueue::new(sq.ring.memory, sq.cq));
        self.rq = self.rq.take().map(|rq| RecvQueue::new(rq.ring.memory));
        self.state = QpState::Reset;
        (self.has_responder, self.has_requester) = (false, false);
        self.attributes = Attributes::default();
        self.established = false;
    }

    /// Whether it answers requests.
    pub fn responds(&self) -> bool {
        let ready = matches!(self.state, QpState::Rtr | QpState::Rts | QpState::Sqd);
        ready && !self.halted && self.kind != QpKind::XrcSend
    }

    pub fn raise(&self, log: &mut Log, kind: AsyncKind) {
        log.raise(kind, Object::Qp(self.id), self.async_handle);
    }
}
