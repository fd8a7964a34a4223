//! A CQ's second source of completions: UD, which is software.

use super::event_qp::EventQp;
use super::{Cq, Poller};
use crate::hw::doorbell::Arm;
use crate::sync::attention::Reason;
use crate::sync::lock::Lock;
use crate::ud::{CompletionQueue, Inbox};
use rdma_core_sys::ibv_wc;
use std::mem::MaybeUninit;

pub struct Software {
    pub(super) inbox: Inbox,
    pub event_qp: Lock<Option<EventQp<'static>>>,
}

impl Default for Software {
    fn default() -> Self {
        Self { inbox: Inbox::default(), event_qp: Lock::new(None) }
    }
}

impl Cq<'_> {
    /// Polls the ring and UD. They take turns to go first, so that neither starves the other.
    #[inline(never)]
    pub(super) fn poll_both(&self, poller: &mut Poller, out: &mut [MaybeUninit<ibv_wc>]) -> usize {
        poller.software_first = !poller.software_first;
        let mut count = 0;
        for is_software in [poller.software_first, !poller.software_first] {
            count += match &mut out[count..] {
                [] => 0,
                rest if is_software => self.software.inbox.poll(&self.context.ud, rest),
                rest => self.poll_ring(poller, rest),
            };
        }
        count
    }
}

impl CompletionQueue for Cq<'static> {
    fn inbox(&self) -> &Inbox {
        &self.software.inbox
    }

    fn set_attached(&self, is_attached: bool) {
        match is_attached {
            true => self.attention.raise(Reason::Software),
            false => _ = self.attention.take(Reason::Software),
        }
    }

    fn armed_for(&self) -> Arm {
        self.doorbell.lock().map_or(Arm::Nothing, |doorbell| doorbell.arm)
    }

    fn raise_event(&self) {
        if let Ok(Some(qp)) = self.software.event_qp.lock().as_deref_mut() {
            qp.flush_a_send();
        }
    }
}
