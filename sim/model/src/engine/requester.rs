//! The sending side: takes requests in order, retries them, and reports them.

use std::time::Duration;

use super::Setback;
use crate::dma::Lane;
use crate::format::cqe::{self, SendStatus};
use crate::format::send::{Data, Request};
use crate::queue::{Attributes, Wait};
use crate::timers::Timer;
use crate::{AsyncKind, Fabric, Host, QpId, QpState};

/// How often a request that waits for a receive looks at the SRQ again.
const SRQ_POLL: Duration = Duration::from_micros(500);
/// The RNR retry count that means for ever.
const RETRY_FOR_EVER: u8 = 7;

impl Fabric {
    /// Does whatever a QP has to do.
    pub(crate) fn serve(&mut self, host: &mut dyn Host, id: QpId) {
        self.timers.clear(Timer::Qp(id));
        let roce = self.adapters.is_roce(id.adapter);
        loop {
            let Some(qp) = self.adapters.qp(id).ok().filter(|qp| !qp.halted) else { return };
            if qp.state == QpState::Error {
                return self.flush(host, id);
            }
            let sends = qp.state == QpState::Rts && (roce || qp.connection.is_some());
            if !sends || !self.advance(host, id) {
                break;
            }
        }
        // While the next request is delayed, a completion that was held back is delayed with it.
        let owed = |sq: &crate::queue::SendQueue| {
            sq.owes_cqe && !matches!(sq.wait, Some(Wait::Delayed(_)))
        };
        if self.send_queue(id).is_some_and(|sq| owed(sq)) {
            self.report(host, id, SendStatus::Ok);
        }
    }

    /// Tries the first request, and says whether that is now out of the way.
    fn advance(&mut self, host: &mut dyn Host, id: QpId) -> bool {
        if self.is_delayed(id) {
            return false;
        }
        let Some(work) = self.send_queue(id).and_then(|sq| sq.work.pop_front()) else {
            return false;
        };
        let outcome = match &work.request {
            Some(request) => self.transmit(host, id, request),
            None => Err(Setback::Failed(SendStatus::LocalOperation)),
        };
        let status =
            outcome.err().map_or(Some(SendStatus::Ok), |why| self.wait_or_give_up(id, why));
        let Some(sq) = self.send_queue(id) else { return false };
        let Some(status) = status else {
            sq.work.push_front(work);
            return false;
        };
        sq.finish(&work);
        match work.request.filter(|_| status == SendStatus::Ok) {
            Some(request) => self.succeed(host, id, &request),
            None => {
                self.report(host, id, status);
                self.fail(id);
            }
        }
        true
    }

    fn succeed(&mut self, host: &mut dyn Host, id: QpId, request: &Request) {
        self.log.counters.requests += 1;
        self.log.counters.bytes += u64::from(request.length);
        if !request.signaled {
            return;
        }
        if !self.dice.strikes(|faults| faults.merge_completions) {
            return self.report(host, id, SendStatus::Ok);
        }
        self.log.counters.merged_completions += 1;
        if let Some(sq) = self.send_queue(id) {
            sq.owes_cqe = true;
        }
    }

    /// Whether a fault holds the first request up for now.
    fn is_delayed(&mut self, id: QpId) -> bool {
        let Some(sq) = self.adapters.qp(id).ok().and_then(|qp| qp.sq.as_mut()) else {
            return false;
        };
        if sq.wait.is_none() && !sq.work.is_empty() && self.dice.strikes(|faults| faults.delay) {
            self.log.counters.delays += 1;
            sq.wait = Some(Wait::Delayed(self.now + self.dice.delay()));
        }
        match sq.wait {
            Some(Wait::Delayed(until)) if self.now < until => {
                self.timers.set(Timer::Qp(id), until);
                true
            }
            _ => false,
        }
    }

    /// Checks a request's local buffers and hands it to the peer.
    fn transmit(
        &mut self,
        host: &mut dyn Host,
        id: QpId,
        request: &Request,
    ) -> Result<(), Setback> {
        let adapter = self.adapters.get(id.adapter).map_err(|_| Setback::Silence)?;
        let pd = adapter.qp(id.number).map_err(|_| Setback::Silence)?.pd;
        self.local.clear();
        if let Data::Buffers(sges) = &request.data {
            if sges.total() != u64::from(request.length) {
                return Err(Setback::Failed(SendStatus::LocalLength));
            }
            let allows = |access: crate::Access| access.local_write || !request.op.fetches();
            for &sge in sges.as_slice() {
                let resolved = adapter.resolve(pd, sge, allows, &mut self.local);
                resolved.ok_or(Setback::Failed(SendStatus::LocalProtection))?;
            }
        }
        if request.fenced {
            self.dma.flush(host);
        }
        let peer = self.adapters.peer(id).ok_or(Setback::Silence)?;
        let responds =
            |fabric: &mut Self| fabric.adapters.qp(peer).is_ok_and(|peer| peer.responds());
        if responds(self) && self.dice.strikes(|faults| faults.kill_peer) {
            self.log.counters.killed_peers += 1;
            self.fail(peer);
        }
        if !responds(self) {
            return Err(Setback::Silence);
        }
        self.check_packets(id, peer, request)?;
        self.respond(host, peer, request)
    }

    /// Checks that the request's packets pass the switch, and are of the size that both ends expect.
    fn check_packets(&mut self, id: QpId, peer: QpId, request: &Request) -> Result<(), Setback> {
        let mut mtu = |qp| self.adapters.qp(qp).map_or(0, |qp| u32::from(qp.attributes.mtu));
        let (ours, theirs) = (mtu(id), mtu(peer));
        let payload = request.length.min(if request.op.fetches() { theirs } else { ours });
        if payload > self.switch_mtu.into() {
            return Err(Setback::Silence);
        }
        if ours != theirs && request.length > ours.min(theirs) {
            let status = SendStatus::RemoteInvalidRequest;
            return Err(self.refuse(peer, AsyncKind::InvalidRequest, status));
        }
        Ok(())
    }

    /// Returns the status that the first request ends with, or `None` if it is to be tried again.
    fn wait_or_give_up(&mut self, id: QpId, setback: Setback) -> Option<SendStatus> {
        let roce = self.adapters.is_roce(id.adapter);
        let (now, grace) = (self.now, self.iwarp_receive_grace);
        let qp = self.adapters.qp(id).ok()?;
        let Attributes { ack_timeout_ms, retry_count, rnr_retry, .. } = qp.attributes;
        let wait = &mut qp.sq.as_mut()?.wait;
        let (until, status, poll) = match setback {
            Setback::Failed(status) => return Some(status),
            Setback::Silence => {
                let timeout = Duration::from_millis(ack_timeout_ms.into());
                let until = match *wait {
                    Some(Wait::Answer(until)) => until,
                    // A broken iWARP connection flushes the request instead.
                    _ if !roce || timeout.is_zero() => None,
                    _ => Some(now + timeout * (u32::from(retry_count) + 1)),
                };
                *wait = Some(Wait::Answer(until));
                (until, SendStatus::RetriesExceeded, None)
            }
            Setback::NotReady { backoff, shared } => {
                let until = match *wait {
                    Some(Wait::Receive(until)) => until,
                    _ => {
                        self.log.counters.receiver_not_ready += 1;
                        let retries =
                            (rnr_retry != RETRY_FOR_EVER).then(|| backoff * rnr_retry.into());
                        if roce { retries } else { Some(grace) }.map(|patience| now + patience)
                    }
                };
                *wait = Some(Wait::Receive(until));
                let status =
                    if roce { SendStatus::RnrRetriesExceeded } else { SendStatus::RemoteOperation };
                (until, status, shared.then_some(now + SRQ_POLL))
            }
        };
        if until.is_some_and(|until| now >= until) {
            if let Some(peer) = qp.connection {
                self.starve(peer);
            }
            return Some(status);
        }
        if let Some(at) = until.into_iter().chain(poll).min() {
            self.timers.set(Timer::Qp(id), at);
        }
        None
    }

    /// Writes a CQE that covers every request that has finished.
    pub(super) fn report(&mut self, host: &mut dyn Host, id: QpId, status: SendStatus) {
        let Ok(qp) = self.adapters.qp(id) else { return };
        let Some(sq) = &mut qp.sq else { return };
        let (cq, bytes) = (sq.cq, cqe::requester(qp.handle, sq.report(), status));
        self.complete(host, id, cq, Lane::Late, bytes, false);
    }
}
