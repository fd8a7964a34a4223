//! `mmap`, `munmap` and `syscall`, made to work with the memory hooks of UCX, Open MPI and libfabric.
//!
//! Those overwrite the code of the first two, ours or the C library's, and then make the system call
//! through the third. So ours lead to the C library's wherever no device is involved, and `syscall`
//! knows devices too.

use crate::doorbell::{self, Region};
use crate::{fail, files};
use libc::{c_int, c_long, c_void, off_t, size_t};
use std::arch::asm;
use std::sync::OnceLock;

/// Makes a system call with no hook on the way, and reports failure as the C library does.
///
/// # Safety
/// The arguments are valid for that call.
pub unsafe fn raw(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack),
        );
    }
    match c_int::try_from(result) {
        Ok(negated @ -4095..0) => fail(-negated) as isize,
        _ => result,
    }
}

/// On both architectures, variadic integers travel where fixed ones would.
#[unsafe(no_mangle)]
#[allow(clippy::cast_possible_truncation, reason = "an int travels in a whole register")]
pub unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> isize {
    // SAFETY: the arguments are the caller's.
    unsafe {
        match number {
            libc::SYS_mmap => doorbell::map(a as _, b, c as _, d as _, e as _, f as _) as isize,
            libc::SYS_munmap => doorbell::unmap(a as _, b) as isize,
            _ => raw(number, [a, b, c, d, e, f]),
        }
    }
}

type Mmap =
    unsafe extern "C-unwind" fn(*mut c_void, size_t, c_int, c_int, c_int, off_t) -> *mut c_void;
type Munmap = unsafe extern "C-unwind" fn(*mut c_void, size_t) -> c_int;

/// The C library's two. They are looked up at load, as an allocator may map before `dlsym` works.
static HIDDEN: OnceLock<(Mmap, Munmap)> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn find_hidden() {
        // SAFETY: the types are the functions' own.
        let _ = HIDDEN.set(unsafe {
            (
                next!(mmap: fn(*mut c_void, size_t, c_int, c_int, c_int, off_t) -> *mut c_void),
                next!(munmap: fn(*mut c_void, size_t) -> c_int),
            )
        });
    }
    find_hidden
};

macro_rules! mmap_hooks {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(
            address: *mut c_void,
            length: size_t,
            protection: c_int,
            flags: c_int,
            fd: c_int,
            offset: off_t,
        ) -> *mut c_void {
            // SAFETY: the arguments are the caller's.
            unsafe {
                match HIDDEN.get().filter(|_| files::device(fd).is_none()) {
                    Some((hidden, _)) => hidden(address, length, protection, flags, fd, offset),
                    None => doorbell::map(address, length, protection, flags, fd, offset),
                }
            }
        }
    )*};
}
mmap_hooks!(mmap mmap64);

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn munmap(address: *mut c_void, length: size_t) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        match HIDDEN.get().filter(|_| Region::holding(address as usize).is_none()) {
            Some((_, hidden)) => hidden(address, length),
            None => doorbell::unmap(address, length),
        }
    }
}
