//! Lets `pthread_cancel` and `pthread_exit` end a thread that is inside the provider.
//!
//! glibc ends a thread by unwinding its stack. Rust's personality routine aborts the process if that
//! meets a `catch_unwind`, or starts at an instruction that is no call, as it does after a signal.
//! `build.rs` has the linker put the routine below in its place, which lets such unwinding pass as
//! it passes through C. No destructor runs then, so verbs that hold anything put cancellation off.

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn __real_rust_eh_personality(
        version: c_int,
        actions: c_int,
        class: u64,
        exception: *mut c_void,
        frame: *mut c_void,
    ) -> c_int;
}

unsafe extern "C" fn personality(
    version: c_int,
    actions: c_int,
    class: u64,
    exception: *mut c_void,
    frame: *mut c_void,
) -> c_int {
    const UA_FORCE_UNWIND: c_int = 8;
    const URC_CONTINUE_UNWIND: c_int = 8;
    if actions & UA_FORCE_UNWIND != 0 {
        return URC_CONTINUE_UNWIND;
    }
    // SAFETY: these are the unwinder's own arguments, for the routine that the frame names.
    unsafe { __real_rust_eh_personality(version, actions, class, exception, frame) }
}

/// In assembly, because Rust exports every function that has a name of our choosing.
macro_rules! wrapper {
    ($jump:literal) => {
        std::arch::global_asm!(
            ".pushsection .text.wrap_rust_eh_personality, \"ax\"",
            ".balign 4",
            ".globl __wrap_rust_eh_personality",
            ".hidden __wrap_rust_eh_personality",
            "__wrap_rust_eh_personality:",
            $jump,
            ".popsection",
            sym personality,
        );
    };
}

#[cfg(target_arch = "x86_64")]
wrapper!("jmp {}");
#[cfg(target_arch = "aarch64")]
wrapper!("b {}");
