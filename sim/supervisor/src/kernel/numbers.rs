//! Handles and mmap offsets.

use std::collections::BTreeSet;

/// Gives out the lowest free number, as the kernel's allocators do.
#[derive(Default)]
pub struct Numbers {
    freed: BTreeSet<u32>,
    fresh: u32,
}

impl Numbers {
    /// Takes a number.
    pub fn take(&mut self) -> u32 {
        self.freed.pop_first().unwrap_or_else(|| {
            self.fresh += 1;
            self.fresh - 1
        })
    }

    /// Gives one back.
    pub fn free(&mut self, number: u32) {
        self.freed.insert(number);
    }
}
