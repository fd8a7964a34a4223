//! The send queues that may have a doorbell held back, as one CQ or the timer knows them.

use super::Held;
use crate::error::{Errno, Result};
use crate::sync::lock::Lock;
use std::time::Duration;
use triomphe::Arc;

/// How long to wait for a lock whose holder may have been cancelled. A living one is far quicker.
pub const PATIENCE: Duration = Duration::from_secs(2);

pub struct HeldList(Lock<Entries>);

#[derive(Default)]
struct Entries {
    /// Each with the index of its flag for this list. There is room for every member.
    listed: Vec<(Arc<Held>, usize)>,
    members: usize,
}

/// A send queue's place on a list, reserved so that posting needs no memory.
pub struct Member<'a> {
    list: &'a HeldList,
    index: usize,
    process: u32,
}

impl HeldList {
    pub fn new() -> Self {
        Self(Lock::new(Entries::default()))
    }

    pub(super) fn join(&self, index: usize) -> Result<Member<'_>> {
        let Entries { listed, members } = &mut *self.0.lock()?;
        listed.try_reserve(*members + 1 - listed.len()).map_err(|_| Errno::NO_MEMORY)?;
        *members += 1;
        Ok(Member { list: self, index, process: std::process::id() })
    }

    /// Rings every doorbell on the list.
    #[inline]
    pub fn flush(&self) {
        self.sweep(|_| false);
    }

    /// The same, but for the batches that `may_wait` keeps on it. Says whether there were any queues.
    pub(super) fn sweep(&self, may_wait: impl Fn(&Held) -> bool) -> bool {
        self.0.lock_within(PATIENCE).map_or(true, |mut entries| entries.sweep(may_wait))
    }
}

impl Entries {
    fn sweep(&mut self, may_wait: impl Fn(&Held) -> bool) -> bool {
        let had_any = !self.listed.is_empty();
        self.listed.retain(|(held, index)| {
            if !held.pending.unlist(*index) {
                return false;
            }
            let stays = may_wait(held);
            if stays {
                held.pending.list(*index)
            } else {
                held.flush()
            }
            stays
        });
        had_any
    }
}

impl Member<'_> {
    #[inline]
    pub fn has(&self, held: &Held) -> bool {
        held.pending.is_listed(self.index)
    }

    pub fn add(&self, held: &Arc<Held>) -> Result<()> {
        let mut entries = self.list.0.lock_within(PATIENCE)?;
        if !self.has(held) {
            held.pending.list(self.index);
            entries.listed.push((held.clone(), self.index));
        }
        Ok(())
    }
}

impl Drop for Member<'_> {
    /// Emptying the whole list is the quick way off it. A forked child must ring no doorbell.
    fn drop(&mut self) {
        if self.process == std::process::id() {
            if let Ok(mut entries) = self.list.0.lock_within(PATIENCE) {
                entries.sweep(|_| false);
                entries.members -= 1;
            }
        }
    }
}
