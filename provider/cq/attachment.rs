//! A queue's hold on its place in a CQ.

use super::table::{Entry, Handle, Queue};
use super::{Cq, Reader};
use crate::domain::Use;
use crate::error::Result;
use crate::io::lock::Guard;
use crate::queue::credits::{Completer, Credits};

/// A slot in a CQ's table. Dropping it removes the queue's completions as well.
pub struct Attachment<'a> {
    cq: &'a Cq<'a>,
    pub(super) slot: u16,
    is_filled: bool,
    _cq: Use<'a>,
}

impl<'a> Cq<'a> {
    /// Reserves a slot for a queue that is about to be created.
    pub fn attach(&'a self) -> Result<Attachment<'a>> {
        let slot = self.lobby.lock().reserve()?;
        Ok(Attachment { cq: self, slot, is_filled: false, _cq: self.users.add() })
    }

    /// This CQ's right to complete an SRQ's receives.
    pub fn completer(&self, credits: &Credits) -> Completer {
        credits.completer(std::ptr::from_ref(self).addr())
    }

    /// Attaches an XRC SRQ, whose CQEs carry its number instead of a handle.
    pub fn attach_xrc(&'a self, credits: &Credits, srq: u16) -> Result<Attachment<'a>> {
        self.lobby.lock().reserve_xrc(srq)?;
        let mut attachment = self.attach()?;
        if self.leaving.ensure_none().is_err() {
            // The kernel may have just taken this number from an SRQ that still has CQEs here.
            let mut reader = self.up_to_date();
            if let Some(slot) = reader.table.xrc_slot(srq) {
                self.purge(&mut reader, slot);
            }
        }
        attachment.fill(Queue::Xrc(self.completer(credits), srq), Handle::NONE, 0);
        Ok(attachment)
    }

    /// Locks the table, with every new queue in it.
    fn up_to_date(&self) -> Guard<'_, Reader> {
        let mut reader = self.reader.lock();
        self.admit(&mut reader);
        reader
    }
}

impl<'a> Attachment<'a> {
    /// Starts accepting CQEs that carry `handle`.
    pub fn fill(&mut self, queue: Queue, handle: Handle, qp_num: u32) {
        self.cq.lobby.lock().arrive(self.slot, Entry::new(queue, handle, qp_num));
        self.is_filled = true;
    }

    /// To be held from before the kernel destroys an XRC SRQ until this has been dropped.
    pub fn leaving(&self) -> Use<'a> {
        self.cq.leaving.add()
    }

    pub fn discard_completions(&self) {
        self.cq.purge(&mut self.cq.up_to_date(), self.slot);
    }

    /// Discards the queue's completions, and forgets its outstanding requests.
    pub fn rewind(&self) {
        let mut reader = self.cq.up_to_date();
        self.cq.purge(&mut reader, self.slot);
        reader.table.rewind(self.slot);
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        if self.is_filled {
            let mut reader = self.cq.up_to_date();
            self.cq.purge(&mut reader, self.slot);
            reader.table.remove(self.slot);
        }
        self.cq.lobby.lock().release(self.slot);
    }
}
