//! Where new queues wait to enter a CQ's table.
//!
//! Programs create QPs on one thread while another polls a single-threaded CQ, and between a
//! poll's start and its end. So creation leaves the table alone: it reserves a slot and all the
//! memory here, and whoever next misses the queue in the table moves it in, which can't fail.

use super::table::{Entry, NO_SLOT, Table};
use crate::error::{Errno, Result};

#[derive(Default)]
pub struct Lobby {
    arrivals: Vec<(u16, Entry)>,
    /// How many slots there are, and which of them are free.
    slots: u16,
    vacant: Vec<u16>,
    entries: Room<Entry>,
    xrc_slots: Room<u16>,
}

impl Lobby {
    pub fn reserve(&mut self) -> Result<u16> {
        if let Some(slot) = self.vacant.pop() {
            return Ok(slot);
        }
        let slot = self.slots;
        Errno::NO_MEMORY.unless(slot != NO_SLOT)?;
        let count = usize::from(slot) + 1;
        make_room(&mut self.arrivals, count)?;
        make_room(&mut self.vacant, count)?;
        self.entries.reserve(count)?;
        self.slots += 1;
        Ok(slot)
    }

    pub fn reserve_xrc(&mut self, srq: u16) -> Result<()> {
        self.xrc_slots.reserve(usize::from(srq) + 1)
    }

    pub fn release(&mut self, slot: u16) {
        self.vacant.push(slot);
    }

    pub fn arrive(&mut self, slot: u16, entry: Entry) {
        self.arrivals.push((slot, entry));
    }

    /// Moves every waiting queue into the table, and says whether there was one.
    pub fn admit(&mut self, table: &mut Table) -> bool {
        self.entries.enlarge(&mut table.entries);
        self.xrc_slots.enlarge(&mut table.xrc_slots);
        let any = !self.arrivals.is_empty();
        self.arrivals.drain(..).for_each(|(slot, entry)| table.insert(slot, entry));
        any
    }
}

fn make_room<T>(vector: &mut Vec<T>, capacity: usize) -> Result<()> {
    vector.try_reserve(capacity.saturating_sub(vector.len())).map_err(|_| Errno::NO_MEMORY)
}

/// Memory for one of the table's vectors to grow into.
struct Room<T> {
    promised: usize,
    larger: Vec<T>,
}

impl<T> Default for Room<T> {
    fn default() -> Self {
        Self { promised: 0, larger: Vec::new() }
    }
}

impl<T> Room<T> {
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
