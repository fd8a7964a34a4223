//! The queues that complete into one CQ, found by the handle in a CQE.

use super::Attachment;
use crate::error::{Errno, Result};
use crate::hw::cqe::{Cqe, Kind};
use crate::io::ledger::Retirer;
use crate::queue::credits::Completer;

/// No entry has this slot.
const NO_SLOT: u16 = u16::MAX;

/// What a QP's CQEs carry: its slot in its send CQ, its slot in its receive CQ, and a serial.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Handle(pub(super) u64);

#[expect(clippy::cast_possible_truncation, reason = "three fields in one word")]
impl Handle {
    /// Leads to no slot, so no entry that has it is ever found.
    pub(super) const NONE: Self = Self(u64::MAX);

    pub fn new(send: &Attachment, receive: Option<&Attachment>, serial: u32) -> Self {
        let receive = receive.map_or(NO_SLOT, |place| place.slot);
        Self(u64::from(send.slot) | u64::from(receive) << 16 | u64::from(serial) << 32)
    }

    /// The low half and the high half, as the kernel wants them.
    pub fn halves(self) -> (u32, u32) {
        (self.0 as u32, (self.0 >> 32) as u32)
    }

    #[inline(always)]
    fn send_slot(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    fn receive_slot(self) -> u16 {
        (self.0 >> 16) as u16
    }
}

/// A queue, as its CQ sees it.
#[repr(u8)]
pub enum Queue {
    Send(Retirer),
    Receive(Retirer),
    /// A QP that receives through an SRQ.
    Shared(Completer),
    /// An XRC SRQ, and its number.
    Xrc(Completer, u16),
    /// None, and the next slot like it.
    Vacant(Option<u16>),
}

#[repr(align(64))]
pub(super) struct Entry {
    handle: Handle,
    pub qp_num: u32,
    pub queue: Queue,
    /// The ring index of the queue's newest CQE among those that a purge has linked.
    pub newest: Option<u64>,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Table {
    entries: Vec<Entry>,
    /// The slot of each XRC SRQ, by its number.
    xrc_slots: Vec<u16>,
    vacant: Option<u16>,
}

impl Table {
    /// The queue that a CQE is for, and its slot.
    #[inline(always)]
    pub fn find(&self, cqe: &Cqe) -> Option<(u16, &Entry)> {
        let handle = Handle(cqe.handle());
        let entry = |slot: u16| Some((slot, self.entries.get(usize::from(slot))?));
        let by_handle = |slot| entry(slot).filter(|(_, entry)| entry.handle == handle);
        match cqe.kind() {
            Kind::Send => by_handle(handle.send_slot()),
            Kind::Receive | Kind::SharedReceive => by_handle(handle.receive_slot()),
            Kind::XrcReceive => entry(*self.xrc_slots.get(usize::from(cqe.xrc_srq()))?),
        }
    }

    pub fn entry(&mut self, slot: u16) -> &mut Entry {
        &mut self.entries[usize::from(slot)]
    }

    pub fn insert(&mut self, queue: Queue) -> Result<u16> {
        let entry = Entry { handle: Handle::NONE, qp_num: 0, queue, newest: None };
        if let Some(slot) = self.vacant {
            if let Queue::Vacant(next) = std::mem::replace(self.entry(slot), entry).queue {
                self.vacant = next;
            }
            return Ok(slot);
        }
        let slot = u16::try_from(self.entries.len()).ok().filter(|&slot| slot != NO_SLOT);
        let slot = slot.ok_or(Errno::NO_MEMORY)?;
        self.entries.try_reserve(1).map_err(|_| Errno::NO_MEMORY)?;
        self.entries.push(entry);
        Ok(slot)
    }

    pub fn identify(&mut self, slot: u16, handle: Handle, qp_num: u32) {
        let entry = self.entry(slot);
        (entry.handle, entry.qp_num) = (handle, qp_num);
    }

    pub fn name_xrc(&mut self, srq: u16, slot: u16) -> Result<()> {
        let len = self.xrc_slots.len().max(usize::from(srq) + 1);
        self.xrc_slots.try_reserve(len - self.xrc_slots.len()).map_err(|_| Errno::NO_MEMORY)?;
        self.xrc_slots.resize(len, NO_SLOT);
        self.xrc_slots[usize::from(srq)] = slot;
        Ok(())
    }

    pub fn rewind(&mut self, slot: u16) {
        if let Queue::Send(retirer) | Queue::Receive(retirer) = &self.entry(slot).queue {
            retirer.rewind();
        }
    }

    pub fn remove(&mut self, slot: u16) {
        let vacant = Queue::Vacant(self.vacant.replace(slot));
        self.identify(slot, Handle::NONE, 0);
        if let Queue::Xrc(_, srq) = std::mem::replace(&mut self.entry(slot).queue, vacant) {
            // The kernel may already have given the number to another thread's new SRQ.
            if let Some(named) = self.xrc_slots.get_mut(usize::from(srq)).filter(|s| **s == slot) {
                *named = NO_SLOT;
            }
        }
    }
}
