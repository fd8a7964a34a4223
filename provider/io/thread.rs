//! What the provider asks of threads: their identity, sleep, cancellation and helpers.

use crate::error::{Errno, Result};
use std::arch::asm;
use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{from_ref, null, null_mut};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// A number that no other living thread has, and that is not 0: the thread pointer.
#[inline(always)]
pub fn current() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer there, and it never changes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

/// Sleeps if `word` has `value`, until it is woken or the time is up. It may return sooner.
pub fn sleep_while(word: &AtomicU32, value: u32, timeout: Option<Duration>) {
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: timeout.subsec_nanos().into(),
    });
    futex(word, libc::FUTEX_WAIT, value, timeout.as_ref());
}

pub fn wake_all(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, i32::MAX.unsigned_abs(), None);
}

/// It is no cancellation point, and it leaves `errno` as it was, as a spin lock does.
fn futex(word: &AtomicU32, operation: c_int, value: u32, timeout: Option<&libc::timespec>) {
    let (operation, timeout) =
        (operation | libc::FUTEX_PRIVATE_FLAG, timeout.map_or(null(), from_ref));
    // SAFETY: the kernel only reads the word and the timeout, and `errno` is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout);
        *libc::__errno_location() = errno;
    }
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// Runs `work` with `pthread_cancel` put off, so that it is never left half done.
pub fn without_cancellation<T>(work: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut state = 0;
    // SAFETY: it writes only `state`.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state) };
    let result = work();
    // SAFETY: it takes a null pointer for the old state.
    unsafe { pthread_setcancelstate(state, null_mut()) };
    result
}

/// Starts a detached thread that takes none of the program's signals. It needs no Rust allocation,
/// and so fails where `std`'s would abort.
#[allow(dead_code)]
pub fn spawn(name: &'static CStr, body: fn()) -> Result<()> {
    extern "C" fn start(body: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` passed a `fn()`.
        let body = unsafe { std::mem::transmute::<*mut c_void, fn()>(body) };
        body();
        null_mut()
    }
    let (mut all, mut old, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit(), 0);
    // SAFETY: each set is filled in before it is read. The new thread inherits the full mask.
    Errno::check(unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), old.as_mut_ptr());
        let code = libc::pthread_create(&mut thread, null(), start, body as *mut c_void);
        libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), null_mut());
        code
    })?;
    // SAFETY: the thread has been neither joined nor detached, so its id is valid.
    unsafe {
        libc::pthread_setname_np(thread, name.as_ptr());
        libc::pthread_detach(thread);
    }
    Ok(())
}
