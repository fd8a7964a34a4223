//! The thread that rings a held doorbell when nothing else does. A context has at most one.

use super::{Held, HeldList};
use crate::error::{Errno, Result};
use crate::io::thread::{self, sleep_while, wake_all};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;
use triomphe::Arc;

/// A batch goes at its second tick, so a stream of posts that fills its batches never meets the timer.
const TICK: Duration = Duration::from_micros(70);
/// Ticks with nothing listed before the thread sleeps until it is woken.
const IDLE_TICKS: u32 = 8;

const TICKING: u32 = 0;
const ASLEEP: u32 = 1;
const CLOSED: u32 = 2;

struct Shared {
    list: HeldList,
    state: AtomicU32,
    ticks: AtomicU32,
}

pub struct Timer {
    shared: Arc<Shared>,
    /// The process that has the thread.
    process: u32,
}

impl Timer {
    pub fn start() -> Result<Self> {
        let shared = Shared { list: HeldList::new(), state: TICKING.into(), ticks: 0.into() };
        let shared = Arc::try_new(shared).map_err(|_| Errno::NO_MEMORY)?;
        let own = shared.clone();
        thread::spawn(c"qedr-coalesce", move || own.run())?;
        Ok(Self { shared, process: std::process::id() })
    }

    /// A forked child has no timer.
    pub fn is_running(&self) -> bool {
        self.process == std::process::id()
    }

    pub(super) fn list(&self) -> &HeldList {
        &self.shared.list
    }

    #[inline]
    pub(super) fn ticks(&self) -> u32 {
        self.shared.ticks.load(Relaxed)
    }

    /// To be called after adding to the list.
    pub(super) fn wake(&self) {
        let state = &self.shared.state;
        if state.compare_exchange(ASLEEP, TICKING, SeqCst, SeqCst).is_ok() {
            wake_all(state);
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.shared.state.store(CLOSED, SeqCst);
        wake_all(&self.shared.state);
    }
}

impl Shared {
    fn run(&self) {
        thread::ask_to_wake_promptly();
        let mut idle_ticks = IDLE_TICKS;
        while self.state.load(SeqCst) != CLOSED {
            // It says that it sleeps before its last look, so a poster that it misses will wake it.
            let may_sleep = idle_ticks >= IDLE_TICKS
                && self.state.compare_exchange(TICKING, ASLEEP, SeqCst, SeqCst).is_ok();
            self.ticks.fetch_add(1, Relaxed);
            idle_ticks = if self.list.sweep(may_wait) { 0 } else { IDLE_TICKS.min(idle_ticks + 1) };
            while may_sleep && idle_ticks != 0 && self.state.load(SeqCst) == ASLEEP {
                sleep_while(&self.state, ASLEEP, None);
            }
            _ = self.state.compare_exchange(ASLEEP, TICKING, SeqCst, SeqCst);
            if idle_ticks < IDLE_TICKS {
                sleep_while(&self.state, TICKING, Some(TICK));
            }
        }
    }
}

/// Whether this is the batch's first tick.
fn may_wait(held: &Held) -> bool {
    let is_first = !held.has_ticked.swap(true, Relaxed);
    held.timeouts.fetch_add((!is_first).into(), Relaxed);
    is_first
}
