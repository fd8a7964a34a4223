//! Changes to a CQ's table that wait for whoever next holds the poller's lock.
//!
//! That lock may be held for long, or for ever: programs create QPs between `ibv_start_poll` and
//! `ibv_end_poll`, and destroy them from a signal handler that has interrupted a poll. So creating
//! or destroying a queue only leaves a note here. All the memory that the change will need is
//! reserved with the queue's slot, so applying it can't fail.

use super::table::{Entry, NO_SLOT, Source, Table};
use crate::error::{Errno, Result};

/// What becomes of a queue once its CQEs are gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It goes on from where it was.
    Keep,
    /// It starts again from the beginning of its ring.
    Rewind,
    Remove,
}

#[derive(Default)]
pub struct Changes {
    arrivals: Vec<Entry>,
    /// A slot has at most two: a reset, and then its removal.
    purges: Vec<(u16, Fate)>,
    /// Whether one of them has waited for the poller's lock in vain.
    pub is_overdue: bool,
    /// How many slots there are, and which of them are free.
    slots: u16,
    vacant: Vec<u16>,
    /// For each XRC SRQ number, whether a queue here has it.
    xrc_numbers: Vec<bool>,
    entries: Reserve<Entry>,
    xrc_slots: Reserve<u16>,
}

impl Changes {
    pub fn reserve_slot(&mut self) -> Result<u16> {
        if let Some(slot) = self.vacant.pop() {
            return Ok(slot);
        }
        let slot = self.slots;
        Errno::NO_MEMORY.unless(slot != NO_SLOT)?;
        let count = usize::from(slot) + 1;
        make_room(&mut self.arrivals, count)?;
        make_room(&mut self.purges, 2 * count)?;
        make_room(&mut self.vacant, count)?;
        self.entries.reserve(count)?;
        self.slots += 1;
        Ok(slot)
    }

    /// A slot for an XRC SRQ. Fails with EEXIST while the last one with this number is still here.
    pub fn reserve_xrc_slot(&mut self, srq: u16) -> Result<u16> {
        let count = self.xrc_numbers.len().max(usize::from(srq) + 1);
        make_room(&mut self.xrc_numbers, count)?;
        self.xrc_numbers.resize(count, false);
        Errno::EXISTS.unless(!self.xrc_numbers[usize::from(srq)])?;
        self.xrc_slots.reserve(count)?;
        self.reserve_slot().inspect(|_| self.xrc_numbers[usize::from(srq)] = true)
    }

    pub fn release_slot(&mut self, slot: u16) {
        self.vacant.push(slot);
    }

    pub fn add(&mut self, entry: Entry) {
        self.arrivals.push(entry);
    }

    pub fn request_purge(&mut self, slot: u16, fate: Fate) {
        self.purges.push((slot, fate));
    }

    pub fn has_purge(&self, slot: u16) -> bool {
        self.purges.iter().any(|&(other, _)| other == slot)
    }

    /// Moves every new queue into the table, and says whether there was one.
    pub fn admit(&mut self, table: &mut Table) -> bool {
        self.entries.enlarge(&mut table.entries);
        self.xrc_slots.enlarge(&mut table.xrc_slots);
        let any = !self.arrivals.is_empty();
        self.arrivals.drain(..).for_each(|entry| table.insert(entry));
        any
    }

    /// The slots whose CQEs are to go.
    pub fn purged_slots(&self) -> impl Iterator<Item = u16> {
        self.purges.iter().map(|&(slot, _)| slot)
    }

    /// Gives each of those queues its fate, now that its CQEs are gone.
    pub fn finish_purges(&mut self, table: &mut Table) {
        self.is_overdue = false;
        for (slot, fate) in self.purges.drain(..) {
            table.entry(slot).is_purging = false;
            match fate {
                Fate::Keep => {}
                Fate::Rewind => table.rewind(slot),
                Fate::Remove => {
                    if let Source::XrcSrq(_, srq) = table.remove(slot) {
                        self.xrc_numbers[usize::from(srq)] = false;
                    }
                    self.vacant.push(slot);
                }
            }
        }
    }
}

pub fn make_room<T>(vector: &mut Vec<T>, capacity: usize) -> Result<()> {
    vector.try_reserve(capacity.saturating_sub(vector.len())).map_err(|_| Errno::NO_MEMORY)
}

/// Memory for one of the table's vectors to grow into.
struct Reserve<T> {
    promised: usize,
    larger: Vec<T>,
}

impl<T> Default for Reserve<T> {
    fn default() -> Self {
        Self { promised: 0, larger: Vec::new() }
    }
}

impl<T> Reserve<T> {
    fn reserve(&mut self, capacity: usize) -> Result<()> {
        if capacity > self.promised {
            make_room(&mut self.larger, capacity.next_power_of_two())?;
            self.promised = self.larger.capacity();
        }
        Ok(())
    }

    fn enlarge(&mut self, vector: &mut Vec<T>) {
        if self.larger.capacity() > vector.capacity() {
            self.larger.append(vector);
            *vector = std::mem::take(&mut self.larger);
        }
    }
}
