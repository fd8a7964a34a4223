//! The receiving side: checks a request, places its data and completes its receive.

use std::time::Duration;

use super::Setback;
use crate::dma::{Lane, Source};
use crate::format::Sge;
use crate::format::cqe::{self, RecvKind, RecvStatus, SendStatus};
use crate::format::send::{Data, Op, Request};
use crate::queue::Posted;
use crate::{
    Access, AsyncKind, CqId, Fabric, Host, Object, QpId, QpKind, QpState, SrqId, Unreachable,
};

/// Where a request is served from: the QP's own resources, or the XRC SRQ that it names.
#[derive(Clone, Copy)]
struct Target {
    qp: QpId,
    /// The protection domain for remote keys.
    pd: u16,
    srq: Option<SrqId>,
    cq: Option<CqId>,
}

impl Fabric {
    /// Carries out a request whose local memory is in `self.local`.
    pub(super) fn respond(
        &mut self,
        host: &mut dyn Host,
        id: QpId,
        request: &Request,
    ) -> Result<(), Setback> {
        let target = self.target(id, request)?;
        self.remote.clear();
        if !request.op.is_send() {
            self.check_remote_access(host, target, request)?;
        }
        if !request.op.takes_receive() {
            return self.move_data(host, request);
        }

        let posted = self.next_receive(host, target)?;
        if let Err((ours, theirs)) = self.check_receive(target, posted, request) {
            self.complete_receive(host, target, posted, ours, None);
            self.fail(id);
            return Err(Setback::Failed(theirs));
        }
        self.move_data(host, request)?;
        if request.op == Op::SendWithInvalidate {
            let adapter = self.adapters.get(id.adapter).ok();
            if let Some(mr) =
                adapter.and_then(|adapter| adapter.mr(target.pd, request.inv_key_or_imm_data))
            {
                mr.invalidated = true;
            }
        }
        self.complete_receive(host, target, posted, RecvStatus::Ok, Some(request));
        Ok(())
    }

    fn target(&mut self, id: QpId, request: &Request) -> Result<Target, Setback> {
        let qp = self.adapters.qp(id).map_err(|_| Setback::Silence)?;
        if !std::mem::replace(&mut qp.established, true) && qp.state == QpState::Rtr {
            qp.raise(&mut self.log, AsyncKind::CommunicationEstablished);
        }
        let QpKind::XrcRecv(domain) = qp.kind else {
            return Ok(Target { qp: id, pd: qp.pd, srq: qp.srq, cq: qp.recv_cq });
        };
        let srq = u16::try_from(request.xrc_srq).ok().and_then(|number| {
            let srq = self.adapters.srq(SrqId { adapter: id.adapter, id: number }).ok()?;
            Some((srq.id, srq.pd, srq.xrc?))
        });
        match srq {
            Some((srq, pd, (xrcd, cq))) if xrcd == domain => {
                Ok(Target { qp: id, pd, srq: Some(srq), cq: Some(cq) })
            }
            Some(_) => Err(self.refuse(id, AsyncKind::XrcDomainError, SendStatus::XrcViolation)),
            None => Err(self.refuse(id, AsyncKind::InvalidXrcSrq, SendStatus::XrcViolation)),
        }
    }

    /// Fails the responder with an event, and gives the requester's status.
    pub(super) fn refuse(&mut self, id: QpId, event: AsyncKind, status: SendStatus) -> Setback {
        self.fail_with(id, event);
        Setback::Failed(status)
    }

    /// Checks a write, read or atomic, and puts its memory in `self.remote`.
    fn check_remote_access(
        &mut self,
        host: &mut dyn Host,
        target: Target,
        request: &Request,
    ) -> Result<(), Setback> {
        let allows = |access: Access| match request.op {
            Op::Read => access.remote_read,
            Op::CompareSwap | Op::FetchAdd => access.remote_atomic,
            _ => access.remote_write,
        };
        let id = target.qp;
        let adapter = self.adapters.get(id.adapter).map_err(|_| Setback::Silence)?;
        // qed grants an iWARP QP no rights, and yet iWARP's own reads and writes are known to work.
        let enabled = match adapter.is_roce() {
            true => adapter.qp(id.number).is_ok_and(|qp| allows(qp.attributes.access)),
            false => !request.op.is_atomic(),
        };
        if !enabled || (request.op.is_atomic() && request.remote_va % 8 != 0) {
            return Err(self.refuse(
                id,
                AsyncKind::InvalidRequest,
                SendStatus::RemoteInvalidRequest,
            ));
        }
        let sge = Sge { address: request.remote_va, length: request.length, key: request.r_key };
        if adapter.resolve(target.pd, sge, allows, &mut self.remote).is_some() {
            return Ok(());
        }
        // A write with immediate has a receive to report the error, and then there is no event.
        let posted = request.op.takes_receive().then(|| self.next_receive(host, target));
        let Some(Ok(posted)) = posted else {
            return Err(self.refuse(id, AsyncKind::AccessError, SendStatus::RemoteAccess));
        };
        self.complete_receive(host, target, posted, RecvStatus::LocalAccess, None);
        self.fail(id);
        Err(Setback::Failed(SendStatus::RemoteAccess))
    }

    fn next_receive(&mut self, host: &mut dyn Host, target: Target) -> Result<Posted, Setback> {
        let qp = self.adapters.qp(target.qp).map_err(|_| Setback::Silence)?;
        let timer = qp.attributes.min_rnr_timer;
        let posted = match target.srq {
            Some(srq) => self.adapters.srq(srq).ok().and_then(|srq| srq.peek(host, &mut self.log)),
            None => qp.rq.as_ref().and_then(|rq| rq.posted.front().copied()),
        };
        posted.ok_or_else(|| Setback::NotReady {
            backoff: rnr_delay(timer),
            shared: target.srq.is_some(),
        })
    }

    /// Checks that a receive can take the request, and for a send puts its memory in
    /// `self.remote`. A failure has a status for each side.
    fn check_receive(
        &mut self,
        target: Target,
        posted: Posted,
        request: &Request,
    ) -> Result<(), (RecvStatus, SendStatus)> {
        let malformed = (RecvStatus::LocalOperation, SendStatus::RemoteOperation);
        let receive = posted.receive.ok_or(malformed)?;
        if !request.op.is_send() {
            return Ok(());
        }
        if receive.sges.total() < request.length.into() {
            return Err((RecvStatus::LocalLength, SendStatus::RemoteInvalidRequest));
        }
        let srq = target.srq.and_then(|srq| self.adapters.srq(srq).ok());
        let pd = srq.map_or(target.pd, |srq| srq.pd);
        let adapter = self.adapters.get(target.qp.adapter).map_err(|_| malformed)?;
        let mut left = request.length;
        for &sge in receive.sges.as_slice() {
            let used = Sge { length: sge.length.min(left), ..sge };
            left -= used.length;
            let resolved = adapter.resolve(pd, used, |access| access.local_write, &mut self.remote);
            resolved.ok_or((RecvStatus::LocalProtection, SendStatus::RemoteOperation))?;
        }
        let can_invalidate = self.quirks.invalidates_regions
            && adapter.mr(target.pd, request.inv_key_or_imm_data).is_some();
        if request.op == Op::SendWithInvalidate && !can_invalidate {
            return Err((RecvStatus::MemoryManagement, SendStatus::RemoteInvalidRequest));
        }
        Ok(())
    }

    /// Moves the request's bytes between `self.local` and `self.remote`.
    fn move_data(&mut self, host: &mut dyn Host, request: &Request) -> Result<(), Setback> {
        let Self { dma, dice, log, local, remote, .. } = self;
        let tamper = |data: &mut [u8]| {
            if dice.strikes(|faults| faults.corrupt_payload) {
                log.counters.corrupted_payloads += 1;
                dice.flip_bit(data);
            }
        };
        let len = request.length as usize;
        if !request.op.fetches() {
            let source = match &request.data {
                Data::Inline(bytes) => Source::Bytes(bytes),
                Data::Buffers(_) => Source::Memory(local),
            };
            let copied = dma.copy(host, source, remote, len, tamper);
            return copied.map_err(|Unreachable| Setback::Failed(SendStatus::LocalProtection));
        }
        let fetched = if request.op == Op::Read {
            // Two regions may map the same pages, which only the host would know.
            dma.flush(host);
            dma.copy(host, Source::Memory(remote), local, len, tamper)
        } else {
            dma.read_word(host, remote).and_then(|old| {
                let new = match request.op {
                    Op::FetchAdd => Some(old.wrapping_add(request.swap_data)),
                    _ => (old == request.cmp_data).then_some(request.swap_data),
                };
                if let Some(new) = new {
                    dma.copy(host, Source::Bytes(&new.to_le_bytes()), remote, len, |_| ())?;
                }
                dma.copy(host, Source::Bytes(&old.to_le_bytes()), local, len, tamper)
            })
        };
        // The responder's memory goes when its process dies, a moment before its QP does.
        fetched.map_err(|Unreachable| Setback::Failed(SendStatus::RetriesExceeded))
    }

    /// Uses up the next receive and writes its CQE.
    fn complete_receive(
        &mut self,
        host: &mut dyn Host,
        target: Target,
        posted: Posted,
        status: RecvStatus,
        request: Option<&Request>,
    ) {
        let Ok(qp) = self.adapters.qp(target.qp) else { return };
        let is_mistyped = status == RecvStatus::LocalAccess && self.quirks.srq_errors_as_rq;
        let handle = qp.handle;
        let (kind, rq_cons_or_srq_id) = match (target.srq, qp.kind) {
            (Some(srq), QpKind::XrcRecv(_)) => (RecvKind::XrcSrq, srq.id),
            (Some(srq), _) => (if is_mistyped { RecvKind::Rq } else { RecvKind::Srq }, srq.id),
            (None, _) => (RecvKind::Rq, qp.rq.as_mut().map_or(0, |rq| rq.consume())),
        };
        if let Some(srq) = target.srq.and_then(|srq| self.adapters.srq(srq).ok()) {
            srq.consume(host, &mut self.log);
        }
        let wr_id = posted.receive.and_then(|receive| receive.wr_id).unwrap_or(0);
        let bytes =
            cqe::Responder { kind, handle, wr_id, rq_cons_or_srq_id, status, request }.encode();
        let solicited = request.is_some_and(|request| request.solicited);
        if let Some(cq) = target.cq {
            self.complete(host, target.qp, cq, Lane::Early, bytes, solicited);
        }
    }

    /// An iWARP message found no receive, which is fatal to the connection.
    pub(super) fn starve(&mut self, id: QpId) {
        if let Some(srq) = self.adapters.qp(id).ok().and_then(|qp| qp.srq) {
            self.log.raise(AsyncKind::SrqEmpty, Object::Srq(srq), srq.id.into());
        }
        self.fail_with(id, AsyncKind::QpCatastrophic);
    }
}

/// InfiniBand's RNR timer: 10, 20, 30, 40, 60, 80, 120 µs and so on, with code 0 after code 31.
fn rnr_delay(code: u8) -> Duration {
    let tens_of_micros = match code & 31 {
        0 => 1 << 16,
        1 => 1,
        even if even % 2 == 0 => 1 << (even / 2),
        odd => 3 << (odd / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_micros)
}
