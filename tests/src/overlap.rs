//! Making two calls overlap for certain, where racing them would only do so by luck.

use std::{
    ptr::null_mut,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};

use crate::wait_for;

static PAGE: AtomicPtr<libc::c_void> = AtomicPtr::new(null_mut());
static FIRST_IS_HELD: AtomicBool = AtomicBool::new(false);
static SECOND_IS_DONE: AtomicBool = AtomicBool::new(false);
static HOLD_MILLISECONDS: AtomicU64 = AtomicU64::new(0);

extern "C" fn hold(_: i32) {
    FIRST_IS_HELD.store(true, SeqCst);
    let end = Instant::now() + Duration::from_millis(HOLD_MILLISECONDS.load(SeqCst));
    while !SECOND_IS_DONE.load(SeqCst) && Instant::now() < end {
        thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: the page is ours.
    unsafe { libc::mprotect(PAGE.load(SeqCst), 1, PROT_READ | PROT_WRITE) };
}

/// Gives `first` a pointer to `value`, and stops it where it first touches that. Meanwhile `second`
/// runs on another thread. `first` goes on when `second` is done or, as must happen if a lock keeps
/// them apart, after `hold_milliseconds`.
///
/// Only one thread of a process may use this at a time.
pub fn overlap<T: Copy, A, B: Send>(
    value: T,
    hold_milliseconds: u64,
    first: impl FnOnce(*mut T) -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    let (size, flags) = (size_of::<T>(), MAP_PRIVATE | MAP_ANONYMOUS);
    HOLD_MILLISECONDS.store(hold_milliseconds, SeqCst);
    FIRST_IS_HELD.store(false, SeqCst);
    SECOND_IS_DONE.store(false, SeqCst);
    // SAFETY: the page is new, and the handler opens it again for whoever touches it.
    let (page, handler) = unsafe {
        let page = libc::mmap(null_mut(), size, PROT_READ | PROT_WRITE, flags, -1, 0);
        assert!(page != libc::MAP_FAILED && size <= 4096);
        page.cast::<T>().write(value);
        libc::mprotect(page, size, PROT_NONE);
        PAGE.store(page, SeqCst);
        (page, libc::signal(libc::SIGSEGV, hold as *const () as libc::sighandler_t))
    };
    let results = thread::scope(|scope| {
        let second = scope.spawn(|| {
            wait_for("the first call", || FIRST_IS_HELD.load(SeqCst).then_some(()));
            let result = second();
            SECOND_IS_DONE.store(true, SeqCst);
            result
        });
        (first(page.cast()), second.join().unwrap())
    });
    // SAFETY: both calls have returned, so nothing refers to the page.
    unsafe {
        libc::signal(libc::SIGSEGV, handler);
        libc::munmap(page, size);
    }
    results
}
