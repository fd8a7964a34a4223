//! DPM windows: collects each burst, checks it against the ring, and makes it the request.

use std::time::Duration;

use crate::format::burst::{Form, Header};
use crate::format::send::{self, Data, Request};
use crate::queue::Qp;
use crate::timers::Timer;
use crate::violation::require;
use crate::{
    AsyncKind, Fabric, Host, QpId, QpKind, QpState, Queue, Rule, TraceEvent, UserId, Violation,
    register,
};

/// When an unfinished burst is aborted. Long, because a simulated store can wait for a busy CPU.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The longest message that a legacy burst may describe.
const LEGACY_LIMIT: u32 = 8192;

/// What is to become of a burst.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// Its bytes are the request.
    Live,
    /// Only its producer index counts.
    Aborted,
    /// Nothing of it counts. The rest of its stores are swallowed.
    Dropped,
}

/// A burst that is under way in some window.
pub struct Burst {
    qp: QpId,
    header: Header,
    form: Form,
    bytes: Vec<u8>,
    fate: Fate,
    /// The timer has already made its producer index count.
    expired: bool,
}

impl Fabric {
    /// Takes 8 bytes at offset `at` of a window.
    pub(super) fn store_burst(
        &mut self,
        host: &mut dyn Host,
        user: UserId,
        window: u16,
        at: u16,
        word: u64,
    ) -> Result<(), Violation> {
        let open = self.adapters.user(user).ok().and_then(|user| user.bursts.remove(&window));
        let mut burst = match open {
            None => {
                require!(at == 0, StrayContinuation, "no burst is open, or it was past its size");
                self.open_burst(host, user, window, Header(word))?
            }
            Some(burst) if usize::from(at) == burst.bytes.len() => burst,
            Some(burst) => {
                let (queue, stored, size) =
                    (Queue::Sq(burst.qp), burst.bytes.len(), burst.header.size());
                self.abort_burst(host, user, window, burst);
                let detail = format!("the burst of {queue} had {stored} of its {size} bytes");
                require!(at == 0, BurstNotContiguous, "{detail}");
                self.store_burst(host, user, window, at, word)?;
                return Err(Violation::new(Rule::WindowShared, detail));
            }
        };
        burst.bytes.extend(word.to_le_bytes());
        if burst.fate == Fate::Live && self.recovery.dropping {
            burst.fate = Fate::Aborted;
        }
        if burst.bytes.len() == burst.header.size() {
            self.close_burst(host, user, window, &burst);
        } else if let Ok(user) = self.adapters.user(user) {
            user.bursts.insert(window, burst);
        }
        Ok(())
    }

    fn open_burst(
        &mut self,
        host: &mut dyn Host,
        user: UserId,
        window: u16,
        header: Header,
    ) -> Result<Burst, Violation> {
        let (size, raw) = (header.size(), header.0);
        let form = header.form().filter(|_| (8..=register::DPM_SIZE.into()).contains(&size));
        let form = form.ok_or_else(|| Violation::new(Rule::BurstHeader, format!("{raw:#018x}")))?;
        let granted = self.adapters.get(user.adapter).is_ok_and(|adapter| match form {
            Form::Enhanced => adapter.config.enhanced_dpm,
            Form::Legacy => adapter.config.legacy_dpm,
        });
        let queue = self.find_queue(user, register::SQ, header.doorbell().icid())?;
        let Queue::Sq(qp) = queue else { unreachable!("the SQ register names only send queues") };
        self.check_no_open_burst(host, qp).unwrap_or_else(|why| self.log.violate(queue, why));
        if !granted {
            self.log.violate(queue, Violation::new(Rule::DpmNotGranted, form.name()));
        }

        let fate = if self.is_dropped(queue, Some(header.doorbell())) {
            Fate::Dropped
        } else if !granted || self.dice.strikes(|faults| faults.abort_burst) {
            Fate::Aborted
        } else {
            Fate::Live
        };
        if window != 0 && self.quirks.refuses_dpm_windows {
            self.fail_with(qp, AsyncKind::QpCatastrophic);
        }
        self.log.counters.windows_used |= 1 << (window % 64);
        self.timers.set(Timer::Burst(user, window), self.now + TIMEOUT);
        if let Some(sq) = self.send_queue(qp) {
            sq.bursting = Some(window);
        }
        Ok(Burst { qp, header, form, bytes: Vec::with_capacity(size), fate, expired: false })
    }

    /// The burst that a QP has open, with where it is.
    fn open_burst_of(&mut self, id: QpId) -> Option<(UserId, u16, &mut Burst)> {
        let qp = self.adapters.qp(id).ok()?;
        let (user, window) = (qp.user, qp.sq.as_ref()?.bursting?);
        Some((user, window, self.adapters.user(user).ok()?.bursts.get_mut(&window)?))
    }

    /// Another doorbell has come for the connection, which aborts its burst through no fault of
    /// the provider's.
    pub(super) fn spoil_burst(&mut self, id: QpId) {
        if let Some((_, _, burst)) = self.open_burst_of(id).filter(|open| open.2.fate == Fate::Live)
        {
            burst.fate = Fate::Aborted;
        }
    }

    /// Checks that a send queue has finished its last burst before it is rung again.
    pub(super) fn check_no_open_burst(
        &mut self,
        host: &mut dyn Host,
        id: QpId,
    ) -> Result<(), Violation> {
        let Some((user, window, burst)) = self.open_burst_of(id) else { return Ok(()) };
        let detail = format!("{} of {} bytes were stored", burst.bytes.len(), burst.header.size());
        if let Some(burst) =
            self.adapters.user(user).ok().and_then(|user| user.bursts.remove(&window))
        {
            self.abort_burst(host, user, window, burst);
        }
        Err(Violation::new(Rule::BurstIncomplete, detail))
    }

    /// Gives up waiting for a burst, but lets the rest of it arrive.
    pub(crate) fn expire_burst(&mut self, host: &mut dyn Host, user: UserId, window: u16) {
        let burst = self.adapters.user(user).ok().and_then(|user| user.bursts.get_mut(&window));
        let Some(burst) = burst.filter(|burst| burst.fate != Fate::Dropped) else { return };
        (burst.fate, burst.expired) = (Fate::Aborted, true);
        let (id, producer) = (burst.qp, burst.header.producer());
        self.ring_sq(host, id, producer).unwrap_or_else(|why| self.log.violate(Queue::Sq(id), why));
    }

    fn abort_burst(&mut self, host: &mut dyn Host, user: UserId, window: u16, mut burst: Burst) {
        if burst.fate == Fate::Live {
            burst.fate = Fate::Aborted;
        }
        self.close_burst(host, user, window, &burst);
    }

    fn close_burst(&mut self, host: &mut dyn Host, user: UserId, window: u16, burst: &Burst) {
        let (qp, aborted) = (burst.qp, burst.fate != Fate::Live);
        self.timers.clear(Timer::Burst(user, window));
        self.log.trace(|| TraceEvent::Burst { qp, window, bytes: burst.bytes.clone(), aborted });
        if let Some(sq) = self.send_queue(qp) {
            sq.bursting = None;
        }
        if burst.fate == Fate::Dropped {
            return;
        }
        let used = !burst.expired
            && self.execute_burst(host, burst).unwrap_or_else(|violation| {
                self.log.violate(Queue::Sq(qp), violation);
                false
            });
        let counters = &mut self.log.counters;
        match burst.form {
            _ if !used => counters.aborted_bursts += 1,
            Form::Enhanced => counters.enhanced_bursts += 1,
            Form::Legacy => counters.legacy_bursts += 1,
        }
    }

    /// Announces a burst's WQE, and says whether the burst's own bytes took the WQE's place.
    fn execute_burst(&mut self, host: &mut dyn Host, burst: &Burst) -> Result<bool, Violation> {
        let producer = burst.header.producer();
        let Ok(Qp { sq: Some(sq), state, has_requester, .. }) = self.adapters.qp(burst.qp) else {
            return Ok(false);
        };
        let is_unheard = *state == QpState::Reset || (*state == QpState::Error && !*has_requester);
        if is_unheard || (sq.replayed && sq.producer == producer) {
            return Ok(false);
        }
        let outstanding = producer.wrapping_sub(sq.reported);
        let fresh = producer != sq.producer;
        self.ring_sq(host, burst.qp, producer)?;
        require!(fresh && outstanding == 1, BurstOnBusyQueue, "{outstanding} WQEs are outstanding");

        let Ok(qp) = self.adapters.qp(burst.qp) else { return Ok(false) };
        if burst.fate != Fate::Live {
            return Ok(false);
        }
        let request = burst.request(qp)?;
        let in_ring = qp.sq.as_mut().and_then(|sq| sq.work.back_mut()?.request.as_mut());
        let Some(in_ring) = in_ring else { return Ok(false) };
        // A packet has no fence, which means nothing on an idle queue, and no SRQ number.
        let request = match burst.form {
            Form::Legacy if qp.kind == QpKind::XrcSend => request,
            Form::Legacy => Request { xrc_srq: in_ring.xrc_srq, ..request },
            Form::Enhanced => {
                Request { xrc_srq: in_ring.xrc_srq, fenced: in_ring.fenced, ..request }
            }
        };
        require!(
            request == *in_ring,
            BurstMismatch,
            "it holds {request}; the ring holds {in_ring}"
        );
        *in_ring = request;
        Ok(true)
    }
}

impl Burst {
    /// Decodes the request, and checks that `qp` may send it in this form.
    fn request(&self, qp: &Qp) -> Result<Request, Violation> {
        let body = &self.bytes[8..];
        if self.form == Form::Enhanced {
            require!(qp.kind != QpKind::XrcSend, EdpmOnXrc, "nothing states its form");
            // A QP that failed before RTR has no path.
            let loopback = qp.attributes.source == qp.attributes.destination;
            require!(
                !loopback || qp.state == QpState::Error,
                EdpmLoopback,
                "both GIDs are the same"
            );
            let request = self.header.request(body)?;
            let ack = self.header.requests_ack();
            require!(
                ack == (qp.edpm_ack_always || request.signaled),
                BurstHeader,
                "the ack bit is {ack}"
            );
            return Ok(request);
        }
        let request = self.header.request(body)?;
        let fits = matches!(request.data, Data::Buffers(_)) && request.length <= LEGACY_LIMIT;
        require!(fits, BurstUnsuitable, "legacy DPM for {request}");
        let said = send::prev_wqe_size(&Header::legacy_wqe(body));
        let previous = qp.sq.as_ref().map_or(said, |sq| sq.latest_sizes[1]);
        require!(said == previous, BurstMismatch, "prev_wqe_size is {said}, not {previous}");
        Ok(request)
    }
}
