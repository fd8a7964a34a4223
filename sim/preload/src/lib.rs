//! The library that `qedr-sim` preloads into every program that it runs.
//!
//! It stands where the system call boundary would: calls on the RDMA device nodes and stores to
//! a doorbell region go to the supervisor, and everything else passes through. It decides nothing
//! about the kernel's or the adapter's behaviour.
//!
//! Each exported function has the contract of the C library's function of that name.
#![allow(clippy::missing_safety_doc)]

/// The definition of a C function that this library hides.
macro_rules! next {
    ($name:ident: fn($($argument:ty),*) -> $result:ty) => {{
        use std::sync::atomic::{AtomicPtr, Ordering};
        type Function = unsafe extern "C-unwind" fn($($argument),*) -> $result;
        static FOUND: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
        let mut found = FOUND.load(Ordering::Relaxed);
        if found.is_null() {
            found = libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
            FOUND.store(found, Ordering::Relaxed);
        }
        std::mem::transmute::<*mut libc::c_void, Function>(found)
    }};
}

mod commands;
mod decode;
mod doorbell;
mod files;
mod line;
mod network;
mod signals;
mod syscall;

use libc::c_int;

/// Sets `errno` and returns -1.
fn fail(errno: c_int) -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
    -1
}

fn errno() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
}
