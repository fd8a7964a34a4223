//! The queues that complete into one CQ, found by the handle in a CQE.

use super::backlog::{Chain, Chains};
use crate::hw::cqe::{Cqe, CqeType};
use crate::io::records::Record;
use crate::sync::shadow::Consumer;
use crate::sync::srq_counts::SrqConsumer;

/// No entry has this slot.
pub(super) const NO_SLOT: u16 = u16::MAX;

/// A CQE's `qp_handle`: the QP's slot in its send CQ, its slot in its receive CQ, and a serial.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QpHandle(pub(super) u64);

#[expect(clippy::cast_possible_truncation, reason = "three fields in one word")]
impl QpHandle {
    /// Leads to no slot. A CQE that has it is dropped without a word.
    pub const NONE: Self = Self(u64::MAX);

    pub fn new(send_slot: u16, receive_slot: Option<u16>, serial: u32) -> Self {
        let receive_slot = receive_slot.unwrap_or(NO_SLOT);
        Self(u64::from(send_slot) | u64::from(receive_slot) << 16 | u64::from(serial) << 32)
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

/// A queue that completes into a CQ, as the CQ sees it.
#[repr(u8)]
pub enum Source {
    Sq(Consumer),
    Rq(Consumer),
    /// A QP that receives through an SRQ, and the QP's record.
    Srq(SrqConsumer, Record),
    /// An XRC SRQ, and its number.
    XrcSrq(SrqConsumer, u16),
    Vacant,
}

#[repr(align(64))]
pub(super) struct Entry {
    handle: QpHandle,
    pub qp_num: u32,
    pub slot: u16,
    /// Whether its CQEs are being removed.
    pub is_purging: bool,
    pub queue: Source,
    backlog: Chain,
}

const _: () = assert!(size_of::<Entry>() == 64, "a poll reads one cache line of the table");

impl Entry {
    pub fn new(slot: u16, queue: Source, handle: QpHandle, qp_num: u32) -> Self {
        Self { handle, qp_num, slot, is_purging: false, queue, backlog: Chain::default() }
    }

    /// The record of its QP, or of its XRC SRQ.
    pub fn record(&self) -> Option<&Record> {
        match &self.queue {
            Source::Sq(consumer) | Source::Rq(consumer) => Some(&consumer.counts().record),
            Source::Srq(_, record) => Some(record),
            Source::XrcSrq(consumer, _) => Some(&consumer.counts.record),
            Source::Vacant => None,
        }
    }

    fn vacant() -> Self {
        Self::new(NO_SLOT, Source::Vacant, QpHandle::NONE, 0)
    }
}

/// Its vectors grow only into memory that [`Changes`](super::changes::Changes) has reserved.
#[derive(Default)]
#[repr(C)]
pub(super) struct Table {
    pub entries: Vec<Entry>,
    /// The slot of each XRC SRQ, by its number.
    pub xrc_slots: Vec<u16>,
}

impl Table {
    /// The queue that a CQE is for.
    pub fn find(&self, cqe: &Cqe) -> Option<&Entry> {
        self.find_as(cqe.cqe_type(), cqe)
    }

    /// The same, for a CQE whose type is known.
    #[inline(always)]
    pub fn find_as(&self, cqe_type: CqeType, cqe: &Cqe) -> Option<&Entry> {
        let handle = QpHandle(cqe.qp_handle);
        let entry = |slot: u16| self.entries.get(usize::from(slot));
        let by_handle = |slot| entry(slot).filter(|entry| entry.handle == handle);
        match cqe_type {
            CqeType::Requester => by_handle(handle.send_slot()),
            CqeType::ResponderRq | CqeType::ResponderSrq => by_handle(handle.receive_slot()),
            CqeType::ResponderXrcSrq => {
                entry(*self.xrc_slots.get(usize::from(cqe.rq_cons_or_srq_id))?)
            }
        }
    }

    pub fn entry(&mut self, slot: u16) -> &mut Entry {
        &mut self.entries[usize::from(slot)]
    }

    pub fn insert(&mut self, entry: Entry) {
        let slot = entry.slot;
        fn put<T>(vector: &mut Vec<T>, index: u16, value: T, blank: impl FnMut() -> T) {
            vector.resize_with(vector.len().max(usize::from(index) + 1), blank);
            vector[usize::from(index)] = value;
        }
        if let Source::XrcSrq(_, srq) = entry.queue {
            put(&mut self.xrc_slots, srq, slot, || NO_SLOT);
        }
        put(&mut self.entries, slot, entry, Entry::vacant);
    }

    pub fn rewind(&mut self, slot: u16) {
        if let Source::Sq(consumer) | Source::Rq(consumer) = &self.entry(slot).queue {
            consumer.rewind();
        }
    }

    pub fn remove(&mut self, slot: u16) -> Source {
        let Entry { queue, .. } = std::mem::replace(self.entry(slot), Entry::vacant());
        if let Source::XrcSrq(_, srq) = queue {
            self.xrc_slots[usize::from(srq)] = NO_SLOT;
        }
        queue
    }
}

impl Chains for Table {
    fn of(&mut self, slot: u16) -> &mut Chain {
        &mut self.entry(slot).backlog
    }
}
