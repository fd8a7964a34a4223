//! A CQ's doorbell, which arms it and gives its entries back.

use super::{Cq, Poller};
use crate::error::Result;
use crate::hw::doorbell::{self, Arm};
use crate::io::doorbell::Doorbell;
use crate::sync::attention::Reason;
use crate::telemetry::set;

pub(super) struct CqDoorbell {
    doorbell: Doorbell<u64>,
    icid: u16,
    /// Repeated in every doorbell until the event comes, so that the recovery record has it.
    pub arm: Arm,
    /// The consumer index of the last doorbell.
    announced: u64,
}

impl CqDoorbell {
    pub fn new(doorbell: Doorbell<u64>, icid: u16) -> Self {
        // The kernel replays every record, and one of zeros would be for the queue with icid 0.
        doorbell.record(doorbell::consumer(icid, Arm::Nothing, 0));
        Self { doorbell, icid, arm: Arm::Nothing, announced: 0 }
    }
}

impl Cq<'_> {
    /// Tells the adapter which entries it may use again, once the spare ones are used up.
    #[inline(never)]
    pub(super) fn give_back_if_due(&self, poller: &mut Poller) {
        if self.cursor.consumed() > poller.ring_after {
            if let Ok(announced) = self.announce(None) {
                poller.ring_after = announced + self.size.allowance();
            }
        }
    }

    /// Asks for an event at the next completion of a kind.
    pub fn arm(&self, arm: Arm) -> Result<()> {
        self.ring_held();
        self.announce(Some(arm))?;
        set(&self.record.cq.armed, true);
        // After the adapter, which must be armed before UD has it raise an event.
        match self.attention.has(Reason::Software) {
            true => self.software.inbox.arm(&self.context.ud, arm),
            false => Ok(()),
        }
    }

    /// Notes that the event has come, and with it the end of the request.
    pub fn disarmed(&self) {
        if let Ok(mut db) = self.doorbell.lock() {
            db.arm = Arm::Nothing;
            set(&self.record.cq.armed, false);
        }
    }

    /// Rings the doorbell, and returns its consumer index.
    #[inline(always)]
    fn announce(&self, arm: Option<Arm>) -> Result<u64> {
        let mut db = self.doorbell.lock()?;
        // While there is a backlog, one entry is kept back: the adapter must not think the CQ empty.
        let consumed = self.cursor.consumed();
        let consumed = consumed.saturating_sub(self.attention.has(Reason::Backlog).into());
        (db.arm, db.announced) = (arm.unwrap_or(db.arm), db.announced.max(consumed));
        db.doorbell.ring_after_reads(doorbell::consumer(db.icid, db.arm, db.announced));
        Ok(db.announced)
    }
}
