//! What it costs to flush a write-combining buffer, which a doorbell in plain memory hides.
//!
//! A real doorbell page is write-combined, so the fence after a doorbell waits until the store has
//! left the CPU. A non-temporal store goes through the same buffers, to memory in place of PCIe.

use std::arch::asm;
use std::time::Instant;

const STORES: u32 = 4096;

/// A cache line of its own.
#[repr(align(64))]
struct Line(u32);

/// Nanoseconds for each of a run of `store`s.
fn time(store: impl Fn(*mut u32)) -> f64 {
    let mut line = Box::new(Line(0));
    // Some CPUs keep a non-temporal store in the cache if its line is already there.
    // SAFETY: the line is ours, and evicting it changes no byte.
    unsafe { asm!("clflush [{}]", "mfence", in(reg) &raw const line.0) };
    let start = Instant::now();
    (0..STORES).for_each(|_| store(&raw mut line.0));
    start.elapsed().as_secs_f64() * 1e9 / f64::from(STORES)
}

/// How many nanoseconds more a fenced store takes if it is non-temporal.
pub fn extra_nanoseconds() -> f64 {
    // SAFETY: `time` passes a word that nothing else refers to.
    let flushed =
        time(|word| unsafe { asm!("movnti [{}], eax", "sfence", in(reg) word, in("eax") 1) });
    // SAFETY: `time` passes a word that nothing else refers to.
    let plain = time(|word| unsafe { asm!("mov [{}], eax", "sfence", in(reg) word, in("eax") 1) });
    flushed - plain
}
