//! Counts the objects that depend on one, which the kernel can't do for those it doesn't know.

use super::primitives::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
pub struct Users(AtomicUsize);

/// Keeps an object from being destroyed.
pub struct Use<'a>(&'a Users);

impl Users {
    pub fn add(&self) -> Use<'_> {
        self.0.fetch_add(1, Relaxed);
        Use(self)
    }

    /// If there are none, everything that they did to the object has been done.
    pub fn are_gone(&self) -> bool {
        self.0.load(Acquire) == 0
    }
}

impl Drop for Use<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Release);
    }
}
