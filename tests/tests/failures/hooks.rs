//! This program's own `malloc` and `mmap`, which every library in it calls.
//!
//! They keep a balance for each thread and can fail a chosen call. The test's own Rust allocations
//! go around them.

use std::{
    alloc::{GlobalAlloc, Layout},
    cell::Cell,
    ffi::{c_int, c_void},
    ptr::null_mut,
};

use libc::{ENOMEM, MAP_FAILED, off_t};

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut c_void;
    fn __libc_calloc(count: usize, size: usize) -> *mut c_void;
    fn __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn __libc_memalign(align: usize, size: usize) -> *mut c_void;
    fn __libc_free(block: *mut c_void);
}

/// What a thread has taken and not given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Balance {
    /// Heap blocks.
    pub blocks: isize,
    /// Mapped bytes, in units of 4 KiB.
    pub pages: isize,
}

thread_local! {
    static BLOCKS: Cell<isize> = const { Cell::new(0) };
    static PAGES: Cell<isize> = const { Cell::new(0) };
    /// How many more allocations and mappings there are up to the one that fails; 0 if none will.
    pub static COUNTDOWN: Cell<u32> = const { Cell::new(0) };
}

/// This thread's balance.
pub fn balance() -> Balance {
    Balance { blocks: BLOCKS.get(), pages: PAGES.get() }
}

fn must_fail() -> bool {
    let fails = COUNTDOWN.replace(COUNTDOWN.get().saturating_sub(1)) == 1;
    if fails {
        // SAFETY: the location is this thread's own.
        unsafe { *libc::__errno_location() = ENOMEM };
    }
    fails
}

fn allocate(real: impl FnOnce() -> *mut c_void) -> *mut c_void {
    let block = if must_fail() { null_mut() } else { real() };
    BLOCKS.set(BLOCKS.get() + isize::from(!block.is_null()));
    block
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    // SAFETY: any size may be asked for.
    allocate(|| unsafe { __libc_malloc(size) })
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    // SAFETY: any size may be asked for.
    allocate(|| unsafe { __libc_calloc(count, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: &mut *mut c_void, align: usize, size: usize) -> c_int {
    // SAFETY: the arguments are the caller's.
    *out = allocate(|| unsafe { __libc_memalign(align, size) });
    if out.is_null() { ENOMEM } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the arguments are the caller's.
    let block = allocate(|| unsafe { __libc_realloc(old, size) });
    BLOCKS.set(BLOCKS.get() - isize::from(!old.is_null() && !block.is_null()));
    block
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    BLOCKS.set(BLOCKS.get() - isize::from(!block.is_null()));
    // SAFETY: the argument is the caller's.
    unsafe { __libc_free(block) };
}

fn pages(length: usize) -> isize {
    length.div_ceil(4096) as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    type Mmap = unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, c_int, off_t) -> *mut c_void;
    if must_fail() {
        return MAP_FAILED;
    }
    // SAFETY: the next `mmap`, the simulator's, has this signature and gets the caller's arguments.
    let mapping = unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"mmap".as_ptr());
        std::mem::transmute::<*mut c_void, Mmap>(next)(at, length, protection, flags, fd, offset)
    };
    if mapping != MAP_FAILED {
        PAGES.set(PAGES.get() + pages(length));
    }
    mapping
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    at: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    // SAFETY: the arguments are the caller's.
    unsafe { mmap(at, length, protection, flags, fd, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(at: *mut c_void, length: usize) -> c_int {
    type Munmap = unsafe extern "C" fn(*mut c_void, usize) -> c_int;
    PAGES.set(PAGES.get() - pages(length));
    // SAFETY: as in `mmap`.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"munmap".as_ptr());
        std::mem::transmute::<*mut c_void, Munmap>(next)(at, length)
    }
}

struct Unhooked;

#[global_allocator]
static ALLOCATOR: Unhooked = Unhooked;

// SAFETY: the C library's allocator honours the layout.
unsafe impl GlobalAlloc for Unhooked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a layout's alignment is a power of two.
        unsafe { __libc_memalign(layout.align(), layout.size()) }.cast()
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { __libc_free(block.cast()) };
    }
}
