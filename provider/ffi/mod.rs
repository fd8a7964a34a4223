//! The callbacks that libibverbs and applications call: C's pointers in, Rust's types out.
//!
//! Every callback trusts what the verbs manual pages require of its caller: objects are ours and
//! alive, and pointers lead to what their types say. "The verbs contract" in a SAFETY comment
//! means that. Values are never trusted.

mod cancel;
mod context;
mod cq;
mod cq_ex;
mod domain;
mod driver;
#[cfg(any(test, feature = "exercise"))]
pub mod exercise;
mod mr;
mod object;
mod post;
mod qp;
mod srq;
mod wr;
mod xrcd;

use crate::error::{Errno, Result};
use crate::io::thread::without_cancellation;
use crate::log::log;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs a control verb to its end. A failure is logged and left in `errno`, and a panic becomes EIO.
fn uninterrupted<T>(verb: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = without_cancellation(|| catch_unwind(AssertUnwindSafe(body)));
    result.unwrap_or(Err(Errno::IO)).inspect_err(|error| {
        log!(Warn, "{verb} failed: {error}");
        // SAFETY: the C library gives each thread its own `errno`.
        unsafe { *libc::__errno_location() = error.code() };
    })
}

/// The same, but a thread that has been cancelled ends before the verb starts. With stock libqedr
/// it would end in the verb's `write` to the kernel.
fn attempt<T, F: FnOnce() -> Result<T>>(verb: &str, body: F) -> Result<T> {
    const { assert!(!std::mem::needs_drop::<F>()) };
    // SAFETY: a callback does nothing before this, and `body` has nothing to drop.
    unsafe { cancel::point() };
    uninterrupted(verb, body)
}

/// A verb that destroys an object. `command` can be cancelled, as with stock libqedr: it waits
/// for the object's events to be acknowledged, which may be never.
///
/// # Safety
/// `handle` is ours, and nothing uses it once `command` has succeeded. `command` holds nothing.
unsafe fn destruction<H: object::Handle>(
    verb: &str,
    handle: *mut H,
    command: impl FnOnce() -> Result<()>,
) -> c_int {
    let result = command();
    // SAFETY: the caller's promise.
    let free = || result.map(|()| unsafe { object::free(handle) });
    uninterrupted(verb, free).map_or_else(Errno::code, |()| 0)
}

/// A verb that returns 0 or an errno value.
fn status(verb: &str, body: impl FnOnce() -> Result<()>) -> c_int {
    attempt(verb, body).map_or_else(Errno::code, |()| 0)
}

/// A verb that returns an object or null.
fn creation<T>(verb: &str, body: impl FnOnce() -> Result<*mut T>) -> *mut T {
    attempt(verb, body).unwrap_or(std::ptr::null_mut())
}

/// Refuses a mask with bits beyond those that we know.
fn only(mask: impl Into<u64>, known: u32) -> Result<()> {
    Errno::UNSUPPORTED.unless(mask.into() & !u64::from(known) == 0)
}

/// A command's or a response's buffer, as libibverbs takes it.
fn buffer<T>(value: &mut T) -> *mut c_void {
    std::ptr::from_mut(value).cast()
}

/// Calls one of libibverbs' `ibv_cmd_*` functions. After `;` come its buffers, each of which it
/// takes as a pointer and a size.
macro_rules! command {
    ($function:ident($($argument:expr),* $(; $($buffer:expr),+)?)) => {
        $crate::ffi::driver::library().and_then(|library| {
            $crate::error::Errno::check((library.functions.$function)(
                $($argument,)*
                $($($crate::ffi::buffer(&mut $buffer), size_of_val(&$buffer),)+)?
            ))
        })
    };
}
use command;

/// A C array as a slice. Its pointer may be anything when it is empty.
///
/// # Safety
/// `start` leads to `count` elements, if there are any.
#[inline(always)]
unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}
