//! What this folder is built from. The loom tests put their own in its place.

pub use crate::io::records::Counts;
pub use crate::io::thread::{current as current_thread, sleep_while, wake_all};
pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
pub use std::thread::yield_now;
pub use triomphe::Arc;

use zerocopy::FromZeros;

/// Looks at a held lock before its waiter sleeps: a few microseconds.
pub const SPINS: u32 = 256;

/// Shares a value, or fails where `std`'s `Arc` would abort.
pub fn share<T>(value: T) -> Option<Arc<T>> {
    Arc::try_new(value).ok()
}

/// One slot of a shadow ring.
#[derive(FromZeros)]
pub struct Slot {
    pub wr_id: AtomicU64,
    pub length: AtomicU32,
    pub end: AtomicU32,
}

/// Their pages are not touched until they are used.
pub fn zeroed_slots(count: usize) -> Option<Box<[Slot]>> {
    FromZeros::new_box_zeroed_with_elems(count).ok()
}

/// Makes a function `const`, which one that makes loom's atomics can't be.
macro_rules! const_unless_loom {
    (pub $($function:tt)*) => { pub const $($function)* };
}
pub(super) use const_unless_loom;
