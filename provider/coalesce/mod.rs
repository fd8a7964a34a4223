//! `QEDR_RS_COALESCE`: single posts to a busy send queue share a doorbell, as a list does.
//!
//! Their WQEs are in the ring, and only the doorbell is held back. The poster rings it when a batch
//! is full. A poll or an arm of the QP's CQs rings it through the CQ's list, and a timer through
//! its own. Neither takes the send queue's lock, which a program may hold for as long as it likes.

mod list;
mod timer;

pub use list::HeldList;
pub use timer::Timer;

use crate::error::{Errno, Result};
use crate::io::doorbell::Doorbell;
use crate::io::thread;
use crate::sync::attention::{Attention, Reason};
use crate::sync::lock::Lock;
use crate::sync::pending::Pending;
use list::{Member, PATIENCE};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use triomphe::{Arc, UniqueArc};

/// How many requests share a doorbell.
const BATCH: u32 = 16;
/// A batch that waits for the timer loses about as much time as this many full ones save.
const TIMEOUT_COST: u32 = 64;
/// The net loss at which a queue stops holding back: that of a third timeout in a row.
const TOLERATED_LOSS: u32 = 2 * TIMEOUT_COST;
/// For how many posts it then rings at once, before it tries again.
const POSTS_AFTER_TIMEOUTS: u32 = 1 << 14;
/// The same under a real-time thread, whose policy may change.
const POSTS_UNDER_REAL_TIME: u32 = 1 << 10;

/// A send queue's held doorbell, as any thread sees it.
pub struct Held {
    pending: Pending,
    /// The lock keeps doorbells in order.
    doorbell: Lock<Doorbell<u32>>,
    /// Whether the timer has seen this batch, and how often it has had to ring.
    has_ticked: AtomicBool,
    timeouts: AtomicU32,
}

impl Held {
    /// Rings what is held. It gives up only on a call that a signal has interrupted or that has
    /// been cancelled in the middle of doing the same.
    #[inline(never)]
    pub fn flush(&self) {
        if let Ok(doorbell) = self.doorbell.lock_within(PATIENCE) {
            self.has_ticked.store(false, Relaxed);
            self.pending.take().into_iter().for_each(|value| ring(&doorbell, value));
        }
    }
}

/// One copy for a held doorbell and for one that was not held, so the test of the fences reaches it.
#[inline(never)]
pub fn ring(doorbell: &Doorbell<u32>, value: u32) {
    doorbell.ring(value);
}

/// What a send queue needs of a CQ.
#[derive(Clone, Copy)]
pub struct Watcher<'a> {
    pub list: &'a HeldList,
    pub attention: &'a Attention,
}

/// The poster's side, which the send queue's lock covers.
pub struct Coalescer<'a> {
    held: Arc<Held>,
    /// The requests in the current batch. With none, the doorbell is the poster's alone.
    count: u32,
    /// How many more posts ring at once.
    direct_posts: u32,
    /// What holding back has cost of late, in batches, and the timeouts that it accounts for.
    loss: u32,
    timeouts: u32,
    /// The thread that was last found not to be a real-time one, and the timer's tick at the time.
    checked: (usize, u32),
    timer: (Member<'a>, &'a Timer),
    cqs: [Option<(Member<'a>, &'a Attention)>; 2],
}

impl<'a> Coalescer<'a> {
    pub fn new(
        timer: &'a Timer,
        doorbell: Doorbell<u32>,
        send_cq: Watcher<'a>,
        recv_cq: Option<Watcher<'a>>,
    ) -> Result<UniqueArc<Self>> {
        let held = Held {
            pending: Pending::default(),
            doorbell: Lock::new(doorbell),
            has_ticked: AtomicBool::new(false),
            timeouts: AtomicU32::new(0),
        };
        let recv_cq = recv_cq.filter(|cq| !std::ptr::eq(cq.list, send_cq.list));
        let join = |cq: Watcher<'a>, index| Ok::<_, Errno>((cq.list.join(index)?, cq.attention));
        let coalescer = Self {
            held: Arc::try_new(held).map_err(|_| Errno::NO_MEMORY)?,
            count: 0,
            direct_posts: 0,
            loss: 0,
            timeouts: 0,
            checked: (0, 0),
            timer: (timer.list().join(0)?, timer),
            cqs: [Some(join(send_cq, 1)?), recv_cq.map(|cq| join(cq, 2)).transpose()?],
        };
        UniqueArc::try_new(coalescer).map_err(|_| Errno::NO_MEMORY)
    }

    pub fn held(&self) -> Arc<Held> {
        self.held.clone()
    }

    /// Takes over the doorbell of a post to a busy queue, or returns false if the caller is to ring.
    #[inline(always)]
    pub fn submit(&mut self, doorbell: u32, is_single: bool) -> bool {
        if self.count == 0 && (self.direct_posts != 0 || !is_single) {
            self.direct_posts = self.direct_posts.saturating_sub(1);
            return false;
        }
        let is_first = self.held.pending.hold(doorbell);
        self.count = if is_first { 1 } else { self.count + 1 };
        let is_new = is_first || self.checked.0 != thread::current();
        if !is_single || is_new && !self.begin() || self.count == BATCH {
            self.held.flush();
            self.count = 0;
        }
        true
    }

    /// Lists a batch that has just begun or changed hands. Returns false if it must not be held.
    #[inline(never)]
    fn begin(&mut self) -> bool {
        let timeouts = self.held.timeouts.load(Relaxed);
        let has_timed_out = std::mem::replace(&mut self.timeouts, timeouts) != timeouts;
        self.loss =
            if has_timed_out { self.loss + TIMEOUT_COST } else { self.loss.saturating_sub(1) };
        if self.loss > TOLERATED_LOSS {
            (self.loss, self.direct_posts) = (TOLERATED_LOSS, POSTS_AFTER_TIMEOUTS);
            return false;
        }

        // A real-time thread that goes on to spin would keep the timer from running.
        let (member, timer) = &self.timer;
        let (now, is_listed) = ((thread::current(), timer.ticks()), member.has(&self.held));
        if (now != self.checked || !is_listed) && (thread::is_real_time() || !timer.is_running()) {
            self.direct_posts = POSTS_UNDER_REAL_TIME;
            return false;
        }
        self.checked = now;
        let is_watched = |(member, attention): &(Member, &Attention)| {
            member.has(&self.held)
                || member.add(&self.held).map(|()| attention.raise(Reason::Held)).is_ok()
        };
        (is_listed || member.add(&self.held).map(|()| timer.wake()).is_ok())
            && self.cqs.iter().flatten().all(is_watched)
    }
}
