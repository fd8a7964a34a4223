//! QP states, iWARP connections, and flushing.

use crate::dma::Lane;
use crate::format::cqe::{self, RecvKind, RecvStatus, SendStatus};
use crate::timers::Timer;
use crate::{AsyncKind, Error, Event, Fabric, Host, QpChanges, QpId, QpState, Queue};

impl Fabric {
    /// Changes a QP's attributes and state. Only a reset leads out of the error state.
    pub fn modify_qp(&mut self, id: QpId, changes: QpChanges) -> Result<(), Error> {
        let roce = self.adapters.is_roce(id.adapter);
        let qp = self.adapters.qp(id)?;
        qp.attributes.apply(&changes);
        self.recovery.expect_icid(Queue::Sq(id));
        self.recovery.expect_icid(Queue::Rq(id));
        let failed = qp.state == QpState::Error;
        match changes.state {
            None => {}
            Some(QpState::Error | QpState::Sqe) => self.fail(id),
            Some(QpState::Sqd) if !roce => return self.disconnect(id, true),
            // qed does not tell iWARP firmware of a move to idle, so the rings go on as they were.
            Some(QpState::Reset | QpState::Init | QpState::Rtr) if !roce => {
                qp.state = qp.connection.map_or(QpState::Init, |_| qp.state);
            }
            Some(QpState::Rts) if !roce && failed => {
                return Err(Error::Invalid("a failed iWARP QP can only become idle".to_owned()));
            }
            Some(QpState::Reset) => return self.reset(id),
            Some(_) if failed => {}
            Some(state) => {
                if state == QpState::Sqd && qp.state != state && changes.notify_drained {
                    qp.raise(&mut self.log, AsyncKind::SqDrained);
                }
                qp.state = state;
                qp.has_responder |= state != QpState::Init;
                qp.has_requester |= matches!(state, QpState::Rts | QpState::Sqd);
            }
        }
        self.schedule(id);
        self.wake_peer(id);
        Ok(())
    }

    /// A QP's state in firmware, which errors and iWARP connections change without the kernel.
    pub fn qp_state(&self, id: QpId) -> Result<QpState, Error> {
        let adapter = self.adapters.iter().nth(id.adapter.into());
        let qp = adapter
            .and_then(|adapter| adapter.qps.peek(adapter.qp_slot(id.icid())))
            .filter(|qp| qp.id == id);
        qp.map(|qp| qp.state).ok_or_else(|| Error::unknown("QP", id.number))
    }

    /// Joins two idle iWARP QPs, and moves both to RTS.
    pub fn connect(&mut self, a: QpId, b: QpId) -> Result<(), Error> {
        for id in [a, b] {
            let roce = self.adapters.is_roce(id.adapter);
            let qp = self.adapters.qp(id)?;
            if roce || a == b || qp.halted || qp.connection.is_some() || qp.state == QpState::Error
            {
                return Err(Error::Invalid(format!("QP {:#x} is not an idle iWARP QP", id.number)));
            }
        }
        for (id, peer) in [(a, b), (b, a)] {
            let qp = self.adapters.qp(id)?;
            (qp.state, qp.connection) = (QpState::Rts, Some(peer));
            self.schedule(id);
        }
        Ok(())
    }

    /// Ends a QP's iWARP connection, as a move to SQD (graceful) or to the error state does.
    pub fn disconnect(&mut self, id: QpId, graceful: bool) -> Result<(), Error> {
        self.adapters.qp(id)?;
        self.end_connection(id, graceful);
        if !graceful {
            self.fail(id);
        }
        Ok(())
    }

    fn reset(&mut self, id: QpId) -> Result<(), Error> {
        self.wake_peer(id);
        self.timers.clear(Timer::Qp(id));
        self.recovery.restart(Queue::Sq(id));
        self.recovery.restart(Queue::Rq(id));
        self.adapters.qp(id).map(|qp| qp.reset())
    }

    /// Fails both ends of a QP's iWARP connection, if it has one.
    pub(crate) fn end_connection(&mut self, id: QpId, graceful: bool) {
        let Some(peer) = self.adapters.qp(id).ok().and_then(|qp| qp.connection) else { return };
        for qp in [id, peer] {
            if let Ok(end) = self.adapters.qp(qp) {
                end.connection = None;
            }
            self.log.events.push(Event::Disconnected { qp, initiator: qp == id, graceful });
            self.fail(qp);
        }
    }

    /// Puts a QP in the error state. The next run flushes it.
    pub(crate) fn fail(&mut self, id: QpId) {
        let Some(qp) = self.adapters.qp(id).ok().filter(|qp| qp.state != QpState::Error) else {
            return;
        };
        qp.state = QpState::Error;
        self.schedule(id);
        self.wake_peer(id);
        self.end_connection(id, false);
    }

    /// Fails a QP for a reason that no CQE shows.
    pub(crate) fn fail_with(&mut self, id: QpId, event: AsyncKind) {
        if let Some(qp) = self.adapters.qp(id).ok().filter(|qp| qp.state != QpState::Error) {
            qp.raise(&mut self.log, event);
            self.fail(id);
        }
    }

    /// Completes all of a failed QP's work, with one CQE for each ring.
    pub(super) fn flush(&mut self, host: &mut dyn Host, id: QpId) {
        self.timers.clear(Timer::Qp(id));
        if let Some(sq) = self.send_queue(id) {
            // A flush would count requests that succeeded, but that no CQE has covered, as flushed.
            let abandoning = !sq.work.is_empty();
            if sq.owes_cqe || (abandoning && sq.finished != sq.reported) {
                self.report(host, id, SendStatus::Ok);
            }
            if let Some(sq) = self.send_queue(id).filter(|_| abandoning) {
                sq.abandon();
                self.report(host, id, SendStatus::Flushed);
            }
        }
        let Ok(qp) = self.adapters.qp(id) else { return };
        let (Some(rq), Some(cq)) = (&mut qp.rq, qp.recv_cq) else { return };
        if let Some(rq_cons_or_srq_id) = rq.flush() {
            let (kind, status) = (RecvKind::Rq, RecvStatus::Flushed);
            let entry = cqe::Responder {
                kind,
                handle: qp.handle,
                wr_id: 0,
                rq_cons_or_srq_id,
                status,
                request: None,
            };
            self.complete(host, id, cq, Lane::Late, entry.encode(), false);
        }
    }
}
