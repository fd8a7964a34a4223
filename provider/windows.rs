//! Shares the DPM windows out. The adapter joins a burst's words by window, so two bursts must
//! never use one at once.
//!
//! The first send queues to burst each keep a window, which their own lock then covers. The others
//! share the rest by CPU, and lock one for each burst.

use crate::error::{Errno, Result};
use crate::io::doorbell::{Region, Window};
use crate::io::process::current_cpu;
use crate::sync::lock::{Guard, Lock, Threads};

/// Far enough from the next that two CPUs share no cache line.
#[repr(align(128))]
struct Slot(Lock<Window>);

pub struct Windows(Vec<Slot>);

/// The window that a send queue bursts through.
pub enum Claim<'a> {
    Kept(Guard<'a, Window>),
    Shared(&'a Lock<Window>),
}

impl Windows {
    pub fn new(region: &Region, count: usize) -> Result<Self> {
        let (windows, threads, mut slots) = (region.windows(count), Threads::all(), Vec::new());
        slots.try_reserve_exact(windows.len()).map_err(|_| Errno::NO_MEMORY)?;
        for window in windows {
            slots.push(Slot(threads.lock(window?)));
        }
        Ok(Self(slots))
    }

    /// Has `burst` use a window, unless the queue's is busy. The next call then claims another.
    #[inline(always)]
    pub fn try_burst<'a>(
        &'a self,
        claim: &mut Option<Claim<'a>>,
        burst: impl FnOnce(&mut Window),
    ) -> bool {
        let mut borrowed = None;
        let window = match claim.get_or_insert_with(|| self.claim()) {
            Claim::Kept(guard) => Some(guard),
            Claim::Shared(lock) => lock.try_lock().map(|guard| borrowed.insert(guard)),
        };
        let Some(window) = window else {
            *claim = None;
            return false;
        };
        burst(window);
        true
    }

    /// A quarter of the windows can be kept, but never the only one.
    #[cold]
    fn claim(&self) -> Claim<'_> {
        let (kept, shared) = self.0.split_at(self.0.len().div_ceil(4).min(self.0.len() - 1));
        let free = kept.iter().find_map(|slot| slot.0.try_lock());
        free.map_or_else(|| Claim::Shared(&shared[current_cpu() % shared.len()].0), Claim::Kept)
    }
}
