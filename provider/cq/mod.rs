//! Completion queues.
//!
//! A CQ keeps a table of the queues that complete into it, and a CQE's handle is a place in that
//! table, never an address. So no CQE can lead to freed memory, and a poll takes no QP's lock.

mod decode;
mod purge;
mod sizing;
mod table;

pub use sizing::max_completions;
pub use table::{Handle, Queue};

use crate::context::Context;
use crate::domain::{Domain, Use, Users};
use crate::error::Result;
use crate::hw::doorbell::{self, Arm};
use crate::io::cq_ring::{CqRing, ENTRY_BYTES};
use crate::io::doorbell::Doorbell;
use crate::io::lock::{Lock, Threads};
use crate::io::memory::Purpose;
use crate::queue::credits::Credits;
use decode::Step;
use kernel_abi::{CreateCqRequest, CreateCqResponse};
use rdma_core_sys::ibv_wc;
use sizing::Size;
use std::mem::MaybeUninit;
use table::Table;

#[repr(C, align(64))]
pub struct Cq<'a> {
    pub reader: Lock<Reader>,
    pub ring: CqRing,
    /// Under a lock of its own, so that a program can arm the CQ in the middle of a poll.
    bell: Lock<Bell<'a>>,
    size: Size,
    pub users: Users,
    context: &'a Context<'a>,
    _domain: Option<Use<'a>>,
}

/// What only one poller at a time may use.
#[repr(C)]
pub struct Reader {
    /// The consumed count beyond which the spare entries no longer cover a late doorbell.
    ring_after: u64,
    table: Table,
    backlog: purge::Backlog,
}

struct Bell<'a> {
    doorbell: Doorbell<'a, u64>,
    icid: u16,
    /// Repeated in every doorbell until the event comes, so that the recovery record has it.
    arm: Arm,
}

impl<'a> Cq<'a> {
    /// `create` makes the kernel's object for a given `cqe`; `undo` destroys it if a step fails.
    pub fn new(
        context: &'a Context,
        wanted: u32,
        domain: Option<&'a Domain>,
        threads: Threads,
        create: impl FnOnce(u32, CreateCqRequest) -> Result<CreateCqResponse>,
        undo: impl FnOnce(),
    ) -> Result<Self> {
        let size = Size::new(wanted, context.limits.completions)?;
        let memory = context.memory(domain.and_then(|domain| domain.allocator));
        let bytes = size.entries as usize * ENTRY_BYTES;
        let ring = CqRing::new(memory.buffer(bytes, Purpose::CompletionRing)?);
        let (addr, len) = ring.extent();
        let answer = create(size.for_kernel(), CreateCqRequest { addr, len })?;
        let doorbell = context.doorbells.doorbell(answer.db_offset, answer.db_rec_addr);
        let doorbell = doorbell.inspect_err(|_| undo())?;
        Ok(Self {
            reader: threads.lock(Reader {
                ring_after: size.allowance(),
                table: Table::default(),
                backlog: purge::Backlog::default(),
            }),
            ring,
            bell: threads.lock(Bell { doorbell, icid: answer.icid, arm: Arm::Nothing }),
            size,
            users: Users::default(),
            context,
            _domain: domain.map(|domain| domain.users.add()),
        })
    }

    /// How many completions always fit.
    pub fn capacity(&self) -> u32 {
        self.size.capacity()
    }

    /// Fills the start of `out` with completions, and returns their count.
    #[inline(always)]
    pub fn poll(&self, reader: &mut Reader, out: &mut [MaybeUninit<ibv_wc>]) -> usize {
        let mut head = self.ring.head();
        let mut count = 0;
        while let Some(wc) = out.get_mut(count) {
            let Some(cqe) = head.read() else { break };
            let Step { wrote, finished } = decode::step(self.context, &reader.table, cqe, wc);
            count += usize::from(wrote);
            if finished {
                head = head.next();
            }
        }
        head.make_head();
        if head.index > reader.ring_after {
            self.give_back(reader);
        }
        count
    }

    /// Tells the adapter which entries it may use again.
    #[cold]
    #[inline(never)]
    fn give_back(&self, reader: &mut Reader) {
        reader.ring_after = self.bell.lock().ring(&self.ring) + self.size.allowance();
    }

    /// Asks for an event at the next completion of a kind.
    pub fn arm(&self, arm: Arm) {
        let mut bell = self.bell.lock();
        bell.arm = arm;
        bell.ring(&self.ring);
    }

    /// Notes that the event has come, and with it the end of the request.
    pub fn disarmed(&self) {
        self.bell.lock().arm = Arm::Nothing;
    }

    pub fn attach(&'a self, queue: Queue) -> Result<Attachment<'a>> {
        let slot = self.reader.lock().table.insert(queue)?;
        Ok(Attachment { cq: self, slot, _cq: self.users.add() })
    }

    /// Attaches the receiving side of a QP that takes its receives from an SRQ.
    pub fn attach_shared(&'a self, credits: &Credits) -> Result<Attachment<'a>> {
        self.attach(Queue::Shared(credits.completer(self.address())))
    }

    /// Attaches an XRC SRQ, whose CQEs carry its number instead of a handle.
    pub fn attach_xrc(&'a self, credits: &Credits, srq: u16) -> Result<Attachment<'a>> {
        let attachment = self.attach(Queue::Xrc(credits.completer(self.address()), srq))?;
        let named = self.reader.lock().table.name_xrc(srq, attachment.slot);
        named.map(|()| attachment)
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Bell<'_> {
    /// Announces the exact consumed count, and returns it.
    #[inline(always)]
    fn ring(&self, ring: &CqRing) -> u64 {
        let consumed = ring.consumed();
        self.doorbell.ring_after_reads(doorbell::consumer(self.icid, self.arm, consumed));
        consumed
    }
}

/// A queue's place in a CQ's table. Dropping it removes the queue's completions as well.
pub struct Attachment<'a> {
    cq: &'a Cq<'a>,
    slot: u16,
    _cq: Use<'a>,
}

impl Attachment<'_> {
    /// Starts accepting CQEs that carry `handle`.
    pub fn identify(&self, handle: Handle, qp_num: u32) {
        self.cq.reader.lock().table.identify(self.slot, handle, qp_num);
    }

    pub fn discard_completions(&self) {
        self.cq.purge(&mut self.cq.reader.lock(), self.slot);
    }

    /// Discards the queue's completions, and forgets its outstanding requests.
    pub fn rewind(&self) {
        let mut reader = self.cq.reader.lock();
        self.cq.purge(&mut reader, self.slot);
        reader.table.rewind(self.slot);
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        let mut reader = self.cq.reader.lock();
        self.cq.purge(&mut reader, self.slot);
        reader.table.remove(self.slot);
    }
}
