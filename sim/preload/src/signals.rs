//! The fault handler, and the hooks that keep it in place.
//!
//! Programs install SIGSEGV handlers of their own and block signals. Theirs is remembered and gets
//! every fault that is not a doorbell's, and SIGSEGV is never blocked.

use crate::doorbell::Region;
use crate::line::{self, Line};
use crate::{decode, errno, fail};
use libc::{SIGSEGV, c_int, c_void, sighandler_t, siginfo_t, sigset_t};
use qedr_sim_link::{Request, Store, call};
use std::mem::{transmute, zeroed};
use std::ptr::{null, null_mut};
use std::sync::Once;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

static CATCHING: Once = Once::new();
static PROGRAM_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static PROGRAM_FLAGS: AtomicI32 = AtomicI32::new(0);

unsafe fn real_sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        next!(sigaction: fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int)(
            signal, new, old,
        )
    }
}

fn action(handler: sighandler_t, flags: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, with an empty mask.
    libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..unsafe { zeroed() } }
}

fn remember(action: &libc::sigaction) {
    PROGRAM_FLAGS.store(action.sa_flags, SeqCst);
    PROGRAM_HANDLER.store(action.sa_sigaction, SeqCst);
}

/// Installs the fault handler, the first time that a doorbell region is mapped.
pub fn catch_faults() {
    CATCHING.call_once(|| {
        let mut ours = action(on_fault as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        let mut theirs = action(libc::SIG_DFL, 0);
        // SAFETY: both actions are valid, and `on_fault` has the type that the flags promise.
        unsafe {
            // `sigfillset` would leave out the signal that cancels a thread.
            (&raw mut ours.sa_mask).write_bytes(0xff, 1);
            real_sigaction(SIGSEGV, &ours, &raw mut theirs);
        }
        remember(&theirs);
    });
}

unsafe extern "C" fn on_fault(_signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, and the interrupted thread is stopped while we use them.
    unsafe {
        let faulted = (*info).si_code > 0;
        let Some((region, offset)) =
            Region::holding((*info).si_addr() as usize).filter(|_| faulted)
        else {
            return pass_on(info, context.cast(), faulted);
        };
        let program_errno = errno();
        let line = Line::take();
        match decode::skip_store(&mut (*context.cast::<libc::ucontext_t>()).uc_mcontext) {
            Ok((width, value)) => region.store(&line, Store { offset, width, value }),
            Err(address) => {
                let _ =
                    line.call(&Request { call: call::BAD_STORE, address, ..Request::default() });
                line::die(
                    "qedr-sim: a doorbell was written by an instruction that is no plain store\n",
                );
            }
        }
        drop(line);
        fail(program_errno);
    }
}

/// Does with a SIGSEGV what would have happened without us.
unsafe fn pass_on(info: *mut siginfo_t, context: *mut libc::ucontext_t, faulted: bool) {
    type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut libc::ucontext_t);
    // SAFETY: the program registered the handler. One that takes only the signal ignores the other
    // argument registers.
    unsafe {
        match PROGRAM_HANDLER.load(SeqCst) {
            libc::SIG_IGN if !faulted => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // A fault happens again by itself, and a signal that was sent must be sent again.
                real_sigaction(SIGSEGV, &action(libc::SIG_DFL, 0), null_mut());
                if !faulted {
                    libc::raise(SIGSEGV);
                }
            }
            handler => {
                if PROGRAM_FLAGS.load(SeqCst) & libc::SA_RESETHAND != 0 {
                    remember(&action(libc::SIG_DFL, 0));
                }
                pthread_sigmask(libc::SIG_SETMASK, &raw const (*context).uc_sigmask, null_mut());
                transmute::<usize, Handler>(handler)(SIGSEGV, info, context);
            }
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller's actions are null or valid.
    unsafe {
        let mut new = new.as_ref().copied();
        if signal == SIGSEGV && CATCHING.is_completed() {
            if !old.is_null() {
                old.write(action(PROGRAM_HANDLER.load(SeqCst), PROGRAM_FLAGS.load(SeqCst)));
            }
            new.iter().for_each(remember);
            return 0;
        }
        if let Some(new) = &mut new {
            libc::sigdelset(&raw mut new.sa_mask, SIGSEGV);
        }
        real_sigaction(signal, new.as_ref().map_or(null(), |new| new), old)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    if signal == SIGSEGV && CATCHING.is_completed() {
        PROGRAM_FLAGS.store(libc::SA_RESTART, SeqCst);
        return PROGRAM_HANDLER.swap(handler, SeqCst);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { next!(signal: fn(c_int, sighandler_t) -> sighandler_t)(signal, handler) }
}

macro_rules! mask_hooks {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
            // SAFETY: the caller's sets are null or valid.
            unsafe {
                let mut set = set.as_ref().copied();
                if let Some(set) = set.as_mut().filter(|_| how != libc::SIG_UNBLOCK) {
                    libc::sigdelset(set, SIGSEGV);
                }
                let set = set.as_ref().map_or(null(), |set| set);
                next!($name: fn(c_int, *const sigset_t, *mut sigset_t) -> c_int)(how, set, old)
            }
        }
    )*};
}
mask_hooks!(sigprocmask pthread_sigmask);
