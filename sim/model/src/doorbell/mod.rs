//! The doorbell queue: turns stores into announcements of work.

mod burst;
mod recovery;

use std::time::Duration;

pub use burst::Burst;
pub use recovery::Recovery;

use crate::format::Doorbell;
use crate::format::send::MAX_ELEMENTS;
use crate::quirks::PROMPT_CQ_DOORBELL;
use crate::violation::require;
use crate::{
    AsyncKind, CqId, Fabric, Host, QpId, QpState, Queue, Rule, TraceEvent, UserId, Violation,
    register,
};

/// The flag in iWARP's second RQ doorbell.
const POST_RQ_FLAG: u16 = 1 << 1;

impl Fabric {
    /// Takes one store of `bytes` at `offset` in a user's doorbell region. Call [`Fabric::run`]
    /// afterwards.
    pub fn store(
        &mut self,
        host: &mut dyn Host,
        now: Duration,
        user: UserId,
        offset: u64,
        bytes: &[u8],
    ) {
        self.now = now;
        self.log.counters.stores += 1;
        if let Err(violation) = self.decode_store(host, user, offset, bytes) {
            let UserId { adapter, dpi } = user;
            self.log.violate(
                format_args!("qedr{adapter} context {dpi}, offset {offset:#x}"),
                violation,
            );
        }
    }

    fn decode_store(
        &mut self,
        host: &mut dyn Host,
        user: UserId,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        let nowhere = |why: &str| Violation::new(Rule::NoSuchRegister, why);
        self.adapters.user(user).map_err(|_| nowhere("the context is not open"))?;
        let config =
            self.adapters.get(user.adapter).map_err(|_| nowhere("no such adapter"))?.config;
        let size = u64::from(register::WINDOW_SIZE);
        let window = u16::try_from(offset / size).ok().filter(|&window| window < config.windows);
        let window = window.ok_or_else(|| nowhere("the window was not granted"))?;
        require!(window <= u8::MAX.into(), WindowId, "window {window}");
        let at = u16::try_from(offset % size).unwrap_or(u16::MAX);
        let width = bytes.len();

        if at < register::DPM_SIZE {
            self.log.counters.dpm_stores += 1;
            require!(config.enhanced_dpm || config.legacy_dpm, DpmNotGranted, "DPM is off");
            let whole = width > 0 && width % 8 == 0 && at % 8 == 0;
            require!(whole, StoreWidth, "{width} bytes in a burst");
            return (at..).step_by(8).zip(bytes.chunks_exact(8)).try_for_each(|(at, word)| {
                self.store_burst(host, user, window, at, little_endian(word))
            });
        }
        let roce = self.adapters.is_roce(user.adapter);
        let expected = match at {
            register::CQ => 8,
            register::SQ => 4,
            register::ROCE_RQ if roce => 4,
            register::IWARP_RQ | register::IWARP_RQ_FLAGS if !roce => 4,
            _ => return Err(nowhere("no register is there")),
        };
        require!(width == expected, StoreWidth, "{width} bytes to a register of {expected}");
        self.store_doorbell(host, user, at, Doorbell(little_endian(bytes)))
    }

    fn store_doorbell(
        &mut self,
        host: &mut dyn Host,
        user: UserId,
        register: u16,
        doorbell: Doorbell,
    ) -> Result<(), Violation> {
        let queue = self.find_queue(user, register, doorbell.icid())?;
        let counters = &mut self.log.counters;
        match register {
            register::SQ => counters.sq_doorbells += 1,
            register::IWARP_RQ_FLAGS => counters.rq_flag_doorbells += 1,
            register::CQ => {
                counters.cq_doorbells += 1;
                counters.cq_arms += u64::from(doorbell.agg_flags() != 0);
            }
            _ => counters.rq_doorbells += 1,
        }
        let recorded = (register != register::IWARP_RQ_FLAGS).then_some(doorbell);
        let dropped = self.is_dropped(queue, recorded);
        self.log.trace(|| TraceEvent::Doorbell { queue, register, value: doorbell.0, dropped });

        let mut outcome = self.check_sequence(host, queue, register);
        if !dropped {
            outcome = outcome.and(self.ring(host, queue, register, doorbell));
        }
        outcome.unwrap_or_else(|violation| self.log.violate(queue, violation));
        Ok(())
    }

    /// The queue of `user`'s that a doorbell at `register` names.
    fn find_queue(&mut self, user: UserId, register: u16, icid: u16) -> Result<Queue, Violation> {
        let found = self.adapters.get(user.adapter).ok().and_then(|adapter| {
            if register == register::CQ {
                let id = CqId { adapter: user.adapter, icid };
                return (adapter.cqs.get(icid).ok()?.user == user).then_some(Queue::Cq(id));
            }
            let id = QpId { adapter: user.adapter, number: adapter.qp_number(icid) };
            let sq_icid = adapter.sq_icid(id);
            let qp = adapter.qp(id.number).ok().filter(|qp| qp.user == user)?;
            if register == register::SQ {
                (qp.sq.is_some() && icid == sq_icid).then_some(Queue::Sq(id))
            } else {
                (qp.rq.is_some() && icid == id.icid()).then_some(Queue::Rq(id))
            }
        });
        let missing = || format!("this context has no such queue with icid {icid}");
        found.ok_or_else(|| Violation::new(Rule::NoSuchQueue, missing()))
    }

    /// Checks a doorbell against the stores that came before it, whether or not those were heard.
    fn check_sequence(
        &mut self,
        host: &mut dyn Host,
        queue: Queue,
        register: u16,
    ) -> Result<(), Violation> {
        match queue {
            Queue::Sq(id) => self.check_no_open_burst(host, id),
            Queue::Rq(id) if register != register::ROCE_RQ => {
                // Both sides of an iWARP QP are one connection.
                self.spoil_burst(id);
                let Some(rq) = self.adapters.qp(id).ok().and_then(|qp| qp.rq.as_mut()) else {
                    return Ok(());
                };
                let first = register == register::IWARP_RQ;
                let awaited = std::mem::replace(&mut rq.awaits_second, first);
                require!(
                    !(first && awaited),
                    MissingSecondDoorbell,
                    "two first doorbells in a row"
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Acts on a doorbell that has been heard.
    fn ring(
        &mut self,
        host: &mut dyn Host,
        queue: Queue,
        register: u16,
        doorbell: Doorbell,
    ) -> Result<(), Violation> {
        match queue {
            Queue::Sq(id) => self.ring_sq(host, id, doorbell.producer()),
            Queue::Rq(id) => self.ring_rq(host, id, register, doorbell.producer()),
            Queue::Cq(id) => self.ring_cq(id, doorbell),
            Queue::Srq(_) => Ok(()),
        }
    }

    fn ring_sq(&mut self, host: &mut dyn Host, id: QpId, producer: u16) -> Result<(), Violation> {
        let Ok(adapter) = self.adapters.get(id.adapter) else { return Ok(()) };
        let (protocol, roce) = (adapter.config.protocol, adapter.is_roce());
        let Ok(qp) = adapter.qp(id.number) else { return Ok(()) };
        let state = qp.state;
        // A post may race with a reset, which has destroyed firmware's context.
        let heard =
            !qp.halted && (qp.has_requester || matches!(state, QpState::Init | QpState::Rtr));
        let Some(sq) = qp.sq.as_mut().filter(|sq| heard && sq.producer != producer) else {
            return Ok(());
        };
        let early = roce && matches!(state, QpState::Init | QpState::Rtr);
        require!(!early, SendBeforeReady, "the QP is in {state:?}");
        sq.replayed = false;
        let outcome = sq.announce(host, &mut self.log, Queue::Sq(id), protocol, producer);
        let outstanding = u64::from(sq.producer.wrapping_sub(sq.reported));
        let is_cramped = outstanding * MAX_ELEMENTS as u64 > sq.ring.elements();
        if is_cramped && self.quirks.refuses_small_rings {
            self.fail_with(id, AsyncKind::QpCatastrophic);
        }
        self.schedule(id);
        outcome
    }

    fn ring_cq(&mut self, id: CqId, doorbell: Doorbell) -> Result<(), Violation> {
        let Ok(cq) = self.adapters.cq(id) else { return Ok(()) };
        let is_late = doorbell.consumer().wrapping_sub(cq.consumer) > PROMPT_CQ_DOORBELL;
        cq.ring(&mut self.log, doorbell)?;
        if is_late && self.quirks.refuses_late_cq_doorbell {
            cq.overflow(&mut self.log);
        }
        Ok(())
    }

    fn ring_rq(
        &mut self,
        host: &mut dyn Host,
        id: QpId,
        register: u16,
        value: u16,
    ) -> Result<(), Violation> {
        let Ok(qp) = self.adapters.qp(id) else { return Ok(()) };
        let state = qp.state;
        // A RoCE responder has no context in firmware before RTR, so it must be rung again then.
        let heard = !qp.halted && qp.has_responder;
        let Some(rq) = qp.rq.as_mut().filter(|_| heard) else { return Ok(()) };
        if register == register::IWARP_RQ_FLAGS {
            require!(
                value == POST_RQ_FLAG,
                DoorbellFormat,
                "flags {value:#x} in the second doorbell"
            );
        } else {
            rq.rung = value;
        }
        if register == register::IWARP_RQ {
            return Ok(());
        }
        let is_list = rq.rung.wrapping_sub(rq.producer) > 1;
        let outcome = rq.fetch(host, &mut self.log, Queue::Rq(id));
        if is_list && self.quirks.refuses_receive_lists {
            self.fail_with(id, AsyncKind::QpCatastrophic);
        }
        if state == QpState::Error {
            self.schedule(id);
        } else {
            self.wake_peer(id);
        }
        outcome
    }
}

/// The value of up to 8 bytes.
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
