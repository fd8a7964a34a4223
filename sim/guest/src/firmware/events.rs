//! What an adapter tells its driver: completion interrupts, asynchronous events and SYNs.

use crate::memory::{Memory, PHYSICAL};
use qedr_model::{Region, Unreachable};
use std::collections::VecDeque;

/// The ring in which qedr's interrupt handler finds the CQs that have fired.
pub struct NotificationQueue {
    /// Its entries: each is a CQ's handle.
    pub ring: Region,
    /// Which of the status block's indices is its producer.
    pub index: u64,
    /// That index's value.
    pub producer: u16,
}

/// One adapter's events, as the fields of the replies that will carry them.
#[derive(Default)]
pub struct Events {
    /// The address of the status block's indices.
    pub status_block: u64,
    /// Set while RDMA is started.
    pub notifications: Option<NotificationQueue>,
    pending: VecDeque<String>,
}

impl Events {
    /// How many are pending.
    pub fn count(&self) -> usize {
        self.pending.len()
    }

    /// Takes the oldest.
    pub fn take(&mut self) -> Option<String> {
        self.pending.pop_front()
    }

    /// Notes that the CQ with `handle` has fired, and interrupts.
    pub fn completion(&mut self, memory: &Memory, handle: u64) -> Result<(), Unreachable> {
        let queue = self.notifications.as_mut().ok_or(Unreachable)?;
        let entry = handle.to_le_bytes();
        let offset = u64::from(queue.producer) * entry.len() as u64 % queue.ring.len;
        memory.write(queue.ring.space, offset, &entry)?;
        queue.producer = queue.producer.wrapping_add(1);
        let index = queue.producer.to_le_bytes();
        memory.write(PHYSICAL, self.status_block + queue.index * index.len() as u64, &index)?;
        self.pending.push_back("interrupt=1".into());
        Ok(())
    }

    /// An asynchronous entry of the event queue, with firmware's opcode and return code.
    pub fn raise(&mut self, opcode: u8, code: u8, handle: u64) {
        self.pending.push_back(format!("opcode={opcode} code={code} handle={handle}"));
    }

    /// A frame for qed's SYN connection.
    pub fn syn(&mut self, frame: &[u8]) {
        self.pending.push_back(format!("syn={}", hex::encode(frame)));
    }
}
