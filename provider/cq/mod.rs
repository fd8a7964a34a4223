//! Completion queues.
//!
//! A CQ keeps a table of the queues that complete into it, and a CQE's handle is a place in that
//! table, never an address. So no CQE can lead to freed memory, and a poll takes no QP's lock.

mod attachment;
mod decode;
mod lobby;
mod output;
mod purge;
mod sizing;
mod table;

pub use attachment::Attachment;
pub use sizing::max_completions;
pub use table::{Handle, Queue};

use crate::context::Context;
use crate::domain::{Domain, Use, Users};
use crate::error::Result;
use crate::hw::cqe::{Cqe, Kind};
use crate::hw::doorbell::{self, Arm};
use crate::io::cq_ring::{CqRing, ENTRY_BYTES};
use crate::io::doorbell::Doorbell;
use crate::io::lock::{Lock, Threads};
use crate::io::memory::Purpose;
use crate::log::log;
use crate::way::Way;
use kernel_abi::{CreateCqRequest, CreateCqResponse};
use lobby::Lobby;
use output::Poll;
use parking_lot::Mutex;
use rdma_core_sys::ibv_wc;
use sizing::Size;
use std::mem::MaybeUninit;
use table::Table;

#[repr(C, align(64))]
pub struct Cq<'a> {
    pub reader: Lock<Reader>,
    pub ring: CqRing,
    /// Under a lock of its own, which is never dropped: programs arm a CQ in the middle of a poll,
    /// and take a single-threaded one's events on another thread.
    bell: Lock<Bell<'a>>,
    size: Size,
    lobby: Mutex<Lobby>,
    pub users: Users,
    /// The XRC SRQs that are being destroyed.
    leaving: Users,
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
            bell: Threads::MANY.lock(Bell { doorbell, icid: answer.icid, arm: Arm::Nothing }),
            size,
            lobby: Mutex::default(),
            users: Users::default(),
            leaving: Users::default(),
            context,
            _domain: domain.map(|domain| domain.users.add()),
        })
    }

    /// How many completions always fit.
    pub fn capacity(&self) -> u32 {
        self.size.capacity()
    }

    /// Fills the start of `out` with completions, and returns their count. The quick way takes only
    /// successes and rings no doorbell, and it gives its count as an error if it has left work.
    #[inline(always)]
    pub fn poll(
        &self,
        way: Way,
        reader: &mut Reader,
        out: &mut [MaybeUninit<ibv_wc>],
    ) -> Result<usize, usize> {
        let room = out.len();
        let mut poll = Poll { way, head: self.ring.head(), out, context: self.context };
        let mut is_done = true;
        while !poll.out.is_empty() {
            // The usual two come first, each in one test, and then need no other.
            let table = &reader.table;
            let (cqe, run) = if let Some(cqe) = poll.plain(Kind::Send) {
                (cqe, decode::run(table, cqe, &mut poll))
            } else if let Some(cqe) = poll.plain(Kind::Receive) {
                (cqe, decode::run(table, cqe, &mut poll))
            } else if let Some(cqe) = poll.head.read() {
                (cqe, decode::run(table, cqe, &mut poll))
            } else {
                break;
            };
            match (run, way) {
                (Some(()), _) => {}
                (None, Way::Full) if self.is_new(reader, cqe) => {}
                (None, Way::Full) => poll.head.advance(),
                (None, Way::Quick) => {
                    is_done = false;
                    break;
                }
            }
        }
        poll.head.make_head();
        if poll.head.index > reader.ring_after {
            match way {
                Way::Quick => is_done = false,
                Way::Full => self.give_back(reader),
            }
        }
        let count = room - poll.out.len();
        if is_done { Ok(count) } else { Err(count) }
    }

    /// Carries on from a quick poll that has filled `count` of `out`.
    #[cold]
    #[inline(never)]
    pub fn finish_poll(
        &self,
        reader: &mut Reader,
        out: &mut [MaybeUninit<ibv_wc>],
        count: usize,
    ) -> usize {
        let (Ok(more) | Err(more)) = self.poll(Way::Full, reader, &mut out[count..]);
        count + more
    }

    /// Whether a CQE that completed nothing may be a new queue's. If not, it is false.
    #[cold]
    #[inline(never)]
    fn is_new(&self, reader: &mut Reader, cqe: Cqe) -> bool {
        let is_new = self.admit(reader);
        if !is_new && !purge::is_tombstone(&cqe) {
            let name = self.context.name;
            log!(Warn, "{name}: ignored a CQE for no outstanding request: {:x?}", cqe.0);
        }
        is_new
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

    /// Moves new queues into the table, and says whether there were any.
    fn admit(&self, reader: &mut Reader) -> bool {
        self.lobby.lock().admit(&mut reader.table)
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
