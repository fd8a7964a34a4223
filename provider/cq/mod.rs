//! Completion queues.
//!
//! A CQ keeps a table of the queues that complete into it, and a CQE's handle is a place in that
//! table, never an address. So no CQE can lead to freed memory, and a poll takes no QP's lock.

mod attachment;
mod backlog;
mod changes;
mod decode;
mod doorbell;
mod event_qp;
mod failure;
mod output;
mod poll;
mod purge;
mod sizing;
mod software;
mod table;

pub use attachment::Attachment;
pub use changes::Fate;
pub use event_qp::EventQp;
pub use poll::Glance;
pub use sizing::max_completions;
pub use table::{QpHandle, Source};

use crate::coalesce::{HeldList, Watcher};
use crate::context::Context;
use crate::domain::Domain;
use crate::error::Result;
use crate::hw::cqe::Cqe;
use crate::io::cq_ring::CqRing;
use crate::io::memory::Purpose;
use crate::io::records::Part;
use crate::settings::Departure;
use crate::sync::attention::Attention;
use crate::sync::cq_cursor::CqCursor;
use crate::sync::lock::{Lock, Threads};
use crate::sync::users::{Use, Users};
use crate::telemetry::{Listing, set};
use backlog::Backlog;
use changes::Changes;
use doorbell::CqDoorbell;
use kernel_abi::{CreateCqRequest, CreateCqResponse};
use qedr_telemetry::kind;
use sizing::CqSize;
use software::Software;
use std::sync::atomic::AtomicU64;
use table::Table;

#[repr(C, align(64))]
pub struct Cq<'a> {
    pub poller: Lock<Poller>,
    attention: Attention,
    pub cursor: CqCursor,
    /// The record's copy of how many entries have been read.
    consumed: Part<AtomicU64>,
    /// The send queues that a poll or an arm must ring for.
    held: HeldList,
    /// Under a lock of its own, which is never dropped: programs arm a CQ in the middle of a poll,
    /// and take a single-threaded one's events on another thread.
    doorbell: Lock<CqDoorbell>,
    size: CqSize,
    changes: Lock<Changes>,
    pub users: Users,
    pub software: Software,
    pub record: Listing,
    context: &'a Context<'a>,
    _domain: Option<Use<'a>>,
}

/// What only one poller at a time may use.
#[repr(C)]
pub struct Poller {
    /// Once more entries than this have been consumed, they must be given back to the adapter.
    ring_after: u64,
    table: Table,
    backlog: Backlog,
    /// Whether the last poll took UD's completions before the ring's.
    software_first: bool,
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
        let has_spare = context.settings.allows(Departure::LateCqDoorbell);
        let size = CqSize::new(wanted, context.limits.completions, has_spare)?;
        let memory = context.memory(domain.and_then(|domain| domain.allocator));
        let bytes = size.entries as usize * size_of::<Cqe>();
        let ring = CqRing::new(memory.buffer(bytes, Purpose::CompletionRing)?);
        let (backlog, record) = (Backlog::new()?, context.telemetry.record()?);
        let (addr, len) = ring.extent();
        let answer = create(size.for_kernel(), CreateCqRequest { addr, len })?;
        let doorbell = context.doorbells.doorbell(answer.db_offset, answer.db_rec_addr);
        let doorbell = doorbell.inspect_err(|_| undo())?;
        set(&record.number, answer.icid);
        set(&record.cq.ring, addr);
        set(&record.cq.entries, size.entries);
        set(&record.cq.capacity, size.capacity());
        record.show(kind::CQ);
        Ok(Self {
            consumed: record.part(|record| &record.cq.consumed),
            held: HeldList::new(),
            record,
            poller: threads.lock(Poller {
                ring_after: size.allowance(),
                table: Table::default(),
                backlog,
                software_first: false,
            }),
            attention: Attention::default(),
            cursor: CqCursor::new(ring),
            doorbell: Threads::all().lock(CqDoorbell::new(doorbell, answer.icid)),
            size,
            changes: Lock::new(Changes::default()),
            users: Users::default(),
            software: Software::default(),
            context,
            _domain: domain.map(|domain| domain.users.add()),
        })
    }

    /// How many completions always fit.
    pub fn capacity(&self) -> u32 {
        self.size.capacity()
    }

    pub fn watcher(&self) -> Watcher<'_> {
        Watcher { list: &self.held, attention: &self.attention }
    }
}
