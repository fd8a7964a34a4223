//! Completion queues.
//!
//! A CQ keeps a table of the queues that complete into it, and a CQE's handle is a place in that
//! table, never an address. So no CQE can lead to freed memory, and a poll takes no QP's lock.

mod attachment;
mod backlog;
mod changes;
mod decode;
mod event_qp;
mod failure;
mod output;
mod purge;
mod sizing;
mod software;
mod table;

pub use attachment::Attachment;
pub use changes::Fate;
pub use event_qp::EventQp;
pub use sizing::max_completions;
pub use table::{QpHandle, Source};

use crate::coalesce::{HeldList, Watcher};
use crate::context::Context;
use crate::domain::Domain;
use crate::error::Result;
use crate::hw::cqe::{Cqe, CqeType, Trailer};
use crate::hw::doorbell::{self, Arm};
use crate::io::cq_ring::{CqRing, Position};
use crate::io::doorbell::Doorbell;
use crate::io::memory::Purpose;
use crate::io::records::Part;
use crate::log::log;
use crate::path::Path;
use crate::settings::Departure;
use crate::sync::attention::{Attention, Reason};
use crate::sync::cq_cursor::CqCursor;
use crate::sync::lock::{Lock, Threads};
use crate::sync::users::{Use, Users};
use crate::telemetry::{Listing, set};
use backlog::Backlog;
use changes::Changes;
use kernel_abi::{CreateCqRequest, CreateCqResponse};
use output::Poll;
use qedr_telemetry::kind;
use rdma_core_sys::ibv_wc;
use sizing::CqSize;
use software::Software;
use std::mem::MaybeUninit;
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Glance {
    Nothing,
    /// A CQE waits in the ring.
    Ring,
    /// It must call [`Cq::attend`] first.
    Attention,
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

struct CqDoorbell {
    doorbell: Doorbell<u64>,
    icid: u16,
    /// Repeated in every doorbell until the event comes, so that the recovery record has it.
    arm: Arm,
    /// The consumer index of the last doorbell.
    announced: u64,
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
        // The kernel replays every record, and one of zeros would be for the queue with icid 0.
        doorbell.record(doorbell::consumer(answer.icid, Arm::Nothing, 0));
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
            doorbell: Threads::all().lock(CqDoorbell {
                doorbell,
                icid: answer.icid,
                arm: Arm::Nothing,
                announced: 0,
            }),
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

    /// What a poll has to do, as far as one can tell without the lock.
    #[inline(always)]
    pub fn glance(&self) -> Glance {
        // In this order: a purge raises its reason before it moves the head.
        match (self.cursor.is_empty(), self.attention.is_needed()) {
            (true, false) => Glance::Nothing,
            (false, false) => Glance::Ring,
            (_, true) => Glance::Attention,
        }
    }

    /// Does what a poll owes before it takes the lock, and says whether it still has to.
    #[inline]
    pub fn attend(&self) -> bool {
        self.ring_held();
        let has_nothing_else = || {
            !self.attention.is_needed()
                || self.attention.is_only(Reason::Software) && self.software.inbox.is_idle()
        };
        !(self.cursor.is_empty() && has_nothing_else())
    }

    #[inline]
    fn ring_held(&self) {
        if self.attention.take(Reason::Held) {
            self.held.flush();
        }
    }

    /// Fills the start of `out` with completions, and returns their count.
    ///
    /// The fast path takes only successes and rings no doorbell. If it meets anything else, it
    /// returns `Err` with its count so far, and [`Self::finish_poll`] must carry on from there.
    #[inline(always)]
    pub fn poll(
        &self,
        path: Path,
        poller: &mut Poller,
        out: &mut [MaybeUninit<ibv_wc>],
    ) -> Result<usize, usize> {
        let room = out.len();
        let mut poll =
            Poll { path, head: self.cursor.head(), out, failure: None, is_single: false };
        if self.attention.is_needed() {
            if path == Path::Fast {
                return Err(0);
            } else if !self.poll_backlog(poller, &mut poll) {
                return Ok(room - poll.out.len());
            }
        }
        let mut is_done = true;
        while !poll.out.is_empty() {
            // A plain success of an SQ or an RQ is recognised in one test, and decoded with no other.
            let table = &poller.table;
            let (cqe, run) = if let Some(cqe) = poll.plain(CqeType::Requester) {
                (cqe, decode::run(table, cqe, &mut poll))
            } else if let Some(cqe) = poll.plain(CqeType::ResponderRq) {
                (cqe, decode::run(table, cqe, &mut poll))
            } else if let Some(cqe) = poll.head.read() {
                (cqe, decode::run(table, cqe, &mut poll))
            } else {
                break;
            };
            if path == Path::Slow {
                self.report_failure(&poller.table, &cqe, &mut poll);
            }
            match (run, path) {
                (Some(()), _) => {}
                (None, Path::Slow) if self.is_new(poller, cqe) => {}
                (None, Path::Slow) => poll.head.advance(),
                (None, Path::Fast) => {
                    is_done = false;
                    break;
                }
            }
        }
        self.move_head(poll.head);
        match path {
            Path::Fast => is_done &= poll.head.index <= poller.ring_after,
            Path::Slow => self.give_back_if_due(poller),
        }
        let count = room - poll.out.len();
        if is_done { Ok(count) } else { Err(count) }
    }

    /// Whether the next CQE is a plain success of this type, as far as one can tell without the lock.
    #[inline(always)]
    pub fn next_is(&self, cqe_type: CqeType) -> bool {
        self.cursor.next_has(Trailer::MEANING, Trailer::plain_success(cqe_type))
    }

    /// As a fast [`Self::poll`], but only for one CQE that is a plain success of this type, which
    /// takes far less code.
    #[inline(always)]
    pub fn poll_one(
        &self,
        cqe_type: CqeType,
        poller: &mut Poller,
        out: &mut [MaybeUninit<ibv_wc>],
    ) -> Result<usize, usize> {
        let room = out.len();
        let mut poll = Poll {
            path: Path::Fast,
            head: self.cursor.head(),
            out,
            failure: None,
            is_single: true,
        };
        let cqe = poll.plain(cqe_type).filter(|_| !self.attention.is_needed()).ok_or(0_usize)?;
        decode::run(&poller.table, cqe, &mut poll).ok_or(0_usize)?;
        self.move_head(poll.head);
        let count = room - poll.out.len();
        let is_done = poll.out.is_empty() || poll.head.read().is_none();
        if is_done && poll.head.index <= poller.ring_after { Ok(count) } else { Err(count) }
    }

    /// Carries on from a fast poll that has filled `count` of `out`.
    #[cold]
    #[inline(never)]
    pub fn finish_poll(
        &self,
        poller: &mut Poller,
        out: &mut [MaybeUninit<ibv_wc>],
        count: usize,
    ) -> usize {
        self.ring_held();
        let poll =
            if self.attention.has(Reason::Software) { Self::poll_both } else { Self::poll_ring };
        count + poll(self, poller, &mut out[count..])
    }

    #[inline(never)]
    fn poll_ring(&self, poller: &mut Poller, out: &mut [MaybeUninit<ibv_wc>]) -> usize {
        if self.cursor.is_empty() && self.attention.is_only(Reason::Software) {
            return 0;
        }
        let (Ok(count) | Err(count)) = self.poll(Path::Slow, poller, out);
        count
    }

    /// Whether a CQE that completed nothing may be a new queue's, and so is worth another try.
    #[cold]
    #[inline(never)]
    fn is_new(&self, poller: &mut Poller, cqe: Cqe) -> bool {
        let is_new = self.changes.lock().is_ok_and(|mut changes| changes.admit(&mut poller.table));
        if !is_new {
            self.report_stray(cqe);
        }
        is_new
    }

    #[inline(always)]
    fn move_head(&self, position: Position) {
        self.cursor.move_to(position);
        set(&self.consumed, position.index);
    }

    /// Reports the completion that `cqe` has just given, if that has failed.
    #[inline(always)]
    fn report_failure(&self, table: &Table, cqe: &Cqe, poll: &mut Poll) {
        if let Some(wc) = poll.failure.take() {
            let record = table.find(cqe).and_then(|entry| entry.record());
            record.inspect(|record| failure::report(self.context.name, record, &wc));
        }
    }

    fn report_stray(&self, cqe: Cqe) {
        let name = self.context.name;
        if cqe.qp_handle != QpHandle::NONE.0 {
            log!(Warn, "{name}: ignored a CQE for no outstanding request: {cqe:x?}");
        }
    }

    /// Tells the adapter which entries it may use again, once the spare ones are used up.
    #[inline(never)]
    fn give_back_if_due(&self, poller: &mut Poller) {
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
