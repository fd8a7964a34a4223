//! What the provider asks of threads: their identity, sleep, cancellation and helpers.

use crate::error::{Errno, Result};
use once_cell::race::OnceNonZeroUsize;
use std::arch::asm;
use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ptr::{from_ref, null, null_mut};
use std::sync::atomic::{AtomicU8, AtomicU32};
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

/// glibc's `__libc_single_threaded`, which is not 0 until the process starts a second thread.
/// Releases before 2.32 lack it.
pub fn single_threaded_flag() -> Option<&'static AtomicU8> {
    const MISSING: NonZero<usize> = NonZero::<usize>::MAX;
    static ADDRESS: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let address = ADDRESS.get_or_init(|| {
        // SAFETY: the name is terminated. The default scope finds the program's copy, if it has one.
        let flag = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr()) };
        NonZero::new(flag.expose_provenance()).unwrap_or(MISSING)
    });
    // SAFETY: it is a `char` that lasts as long as the process, and that changes only while there
    // is one thread.
    (address != MISSING).then(|| unsafe { &*std::ptr::with_exposed_provenance(address.get()) })
}

/// Whether this thread can keep an ordinary one from running for as long as it likes.
pub fn is_real_time() -> bool {
    // SAFETY: it takes no pointer.
    let policy = unsafe { libc::sched_getscheduler(0) } & !libc::SCHED_RESET_ON_FORK;
    !matches!(policy, libc::SCHED_OTHER | libc::SCHED_BATCH | libc::SCHED_IDLE)
}

/// Asks that this thread's sleeps end on time, and that it then gets the CPU from one that spins.
/// The second takes Linux 6.12. A kernel may refuse either.
pub fn ask_to_wake_promptly() {
    const KEEP_POLICY: u64 = 8;
    const SHORTEST_SLICE_NANOSECONDS: u64 = 100_000;
    // SAFETY: none of these takes a pointer but to `attr`, which is as long as it says.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong);
        let mut attr: libc::sched_attr = std::mem::zeroed();
        attr.size = size_of_val(&attr).try_into().unwrap_or(0);
        attr.sched_nice = libc::getpriority(libc::PRIO_PROCESS, 0);
        (attr.sched_flags, attr.sched_runtime) = (KEEP_POLICY, SHORTEST_SLICE_NANOSECONDS);
        libc::syscall(libc::SYS_sched_setattr, 0, &attr, 0);
    }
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

/// Starts a detached thread that takes none of the program's signals. Without memory it fails, where
/// `std`'s would abort.
pub fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, body: F) -> Result<()> {
    /// Moves the closure out of its block, and frees that.
    unsafe fn take<F>(block: *mut c_void) -> F {
        // SAFETY: `spawn` wrote an `F` there, and it is taken once.
        unsafe { (block.cast::<F>().read_unaligned(), libc::free(block)).0 }
    }
    extern "C" fn start<F: FnOnce()>(block: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` has handed it over.
        let body = unsafe { take::<F>(block) };
        body();
        null_mut()
    }
    // SAFETY: any size may be asked for.
    let block = unsafe { libc::malloc(size_of::<F>().max(1)) };
    Errno::NO_MEMORY.unless(!block.is_null())?;
    // SAFETY: the block is new, and has the room.
    unsafe { block.cast::<F>().write_unaligned(body) };
    let (mut all, mut old, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit(), 0);
    // SAFETY: each set is filled in before it is read. The new thread inherits the full mask.
    Errno::check(unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), old.as_mut_ptr());
        let code = libc::pthread_create(&mut thread, null(), start::<F>, block);
        libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), null_mut());
        code
    })
    // SAFETY: there is no thread to take it.
    .inspect_err(|_| drop(unsafe { take::<F>(block) }))?;
    // SAFETY: the thread has been neither joined nor detached, so its id is valid.
    unsafe {
        libc::pthread_setname_np(thread, name.as_ptr());
        libc::pthread_detach(thread);
    }
    Ok(())
}
