//! What the verbs have in common: how they fail, and how they take C's arguments.

use super::cancel;
use super::object::{Live, Object};
use crate::error::{Errno, Result};
use crate::io::thread::without_cancellation;
use crate::log::log;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs a control verb to its end. A failure is logged and left in `errno`, and a panic becomes EIO.
pub fn uninterrupted<T>(verb: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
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

/// A verb that returns 0 or an errno value.
pub fn status(verb: &str, body: impl FnOnce() -> Result<()>) -> c_int {
    attempt(verb, body).map_or_else(Errno::code, |()| 0)
}

/// A verb that returns an object or null.
pub fn creation<T>(verb: &str, body: impl FnOnce() -> Result<Live<T>>) -> Option<Live<T>> {
    attempt(verb, body).ok()
}

/// A verb that destroys an object. `command` can be cancelled, as with stock libqedr: it waits
/// for the object's events to be acknowledged, which may be never.
///
/// # Safety
/// Nothing uses the object once `command` has succeeded, and `command` has nothing to drop.
pub unsafe fn destruction<T: Object>(
    verb: &str,
    object: Live<T>,
    command: impl FnOnce() -> Result<()>,
) -> c_int {
    let result = command();
    // SAFETY: the caller's promise.
    let free = || result.map(|()| unsafe { object.free() });
    uninterrupted(verb, free).map_or_else(Errno::code, |()| 0)
}

/// Refuses a mask with bits beyond those that we know.
pub fn only(mask: impl Into<u64>, known: u32) -> Result<()> {
    Errno::UNSUPPORTED.unless(mask.into() & !u64::from(known) == 0)
}

/// Copies an extensible struct from C: the fields that it always has, and those that its
/// `comp_mask` has a bit for. The rest are zero. An older program's struct ends before them.
macro_rules! snapshot {
    ($attr:ident: $type:ident { $($always:ident),* ; $($bit:ident => $($field:ident)+),* }) => {{
        let (comp_mask, mut copy) = ((*$attr).comp_mask, $type::default());
        copy.comp_mask = comp_mask;
        $(copy.$always = (*$attr).$always;)*
        $(if comp_mask & $bit != 0 { $(copy.$field = (*$attr).$field;)+ })*
        copy
    }};
}
pub(super) use snapshot;

/// A C array as a slice. Its pointer may be anything when it is empty.
///
/// # Safety
/// `start` leads to `count` elements, if there are any.
#[inline(always)]
pub unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}
