//! Takes the place of `sync::primitives`.

pub use loom::sync::Arc;
pub use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
pub use loom::thread::yield_now;

use std::time::Duration;

pub type Counts = Arc<qedr_telemetry::Queue<AtomicU64>>;

pub const SPINS: u32 = 1;

pub fn spin_loop() {}

pub fn current_thread() -> usize {
    loom::thread_local!(static PLACE: Box<u8> = Box::new(0));
    PLACE.with(|place| std::ptr::from_ref(&**place).addr())
}

/// A sleep may end at any moment, so it is enough to let the others run.
pub fn sleep_while(_: &AtomicU32, _: u32, _: Option<Duration>) {
    yield_now();
}

pub fn wake_all(_: &AtomicU32) {}

pub fn share<T>(value: T) -> Option<Arc<T>> {
    Some(Arc::new(value))
}

#[derive(Default)]
pub struct Slot {
    pub wr_id: AtomicU64,
    pub length: AtomicU32,
    pub end: AtomicU32,
}

pub fn zeroed_slots(count: usize) -> Option<Box<[Slot]>> {
    Some((0..count).map(|_| Slot::default()).collect())
}

macro_rules! const_unless_loom {
    ($function:item) => {
        $function
    };
}
pub(super) use const_unless_loom;
