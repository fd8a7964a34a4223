//! Memory barriers, named for what the adapter sees. Each is a compiler barrier too.

use std::arch::asm;

macro_rules! barrier {
    (x86_64: $x86_64:literal, aarch64: $aarch64:literal) => {
        // SAFETY: a barrier changes no register and no memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!($x86_64, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!($aarch64, options(nostack, preserves_flags));
        }
    };
}

/// The adapter sees every earlier store before any later one, write-combined or not.
///
/// Before a doorbell, it keeps the adapter from fetching a descriptor that is still being
/// written. After one, it keeps the doorbell from waiting in this CPU's write-combining buffer
/// while another CPU takes the lock and rings a later index.
#[inline(always)]
pub fn flush_to_device() {
    barrier!(x86_64: "sfence", aarch64: "dsb st");
}

/// The adapter, which polls an SRQ's producer pair, sees descriptors before the new count.
#[inline(always)]
pub fn descriptors_before_count() {
    barrier!(x86_64: "", aarch64: "dmb oshst");
}

/// A CQE's fields are read after its toggle bit, and so are not those of the lap before.
#[inline(always)]
pub fn toggle_before_fields() {
    barrier!(x86_64: "", aarch64: "dmb oshld");
}

/// Every CQE has been read before a doorbell lets the adapter overwrite it.
#[inline(always)]
pub fn reads_before_release() {
    barrier!(x86_64: "", aarch64: "dmb oshld");
}
