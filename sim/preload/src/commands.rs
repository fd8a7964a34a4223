//! Commands, which libibverbs and librdmacm send by `write`.
//!
//! `ioctl` needs no hook: a device is a pipe, a pipe answers ENOTTY, and libibverbs then writes.

use crate::files::{self, Device};
use crate::{errno, fail, line};
use libc::{c_char, c_int, c_void, size_t, ssize_t};
use qedr_sim_link::{CM_NODE, Request, call};
use std::ffi::CStr;
use zerocopy::FromBytes;

const UVERBS_GET_CONTEXT: u32 = 0;
const UVERBS_REG_MR: u32 = 9;
const CM_GET_EVENT: u32 = 12;

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn write(fd: c_int, buffer: *const c_void, length: size_t) -> ssize_t {
    let Some(device) = files::device(fd) else {
        // SAFETY: the arguments are the caller's.
        return unsafe {
            next!(write: fn(c_int, *const c_void, size_t) -> ssize_t)(fd, buffer, length)
        };
    };
    if buffer.is_null() {
        return fail(libc::EFAULT) as ssize_t;
    }
    // SAFETY: the caller's buffer is valid for its length.
    match submit(fd, device, unsafe { std::slice::from_raw_parts(buffer.cast(), length) }) {
        Ok(()) => length as ssize_t,
        Err(errno) => fail(errno) as ssize_t,
    }
}

fn submit(fd: c_int, device: Device, command: &[u8]) -> Result<(), c_int> {
    let mut request = Request {
        call: call::WRITE,
        file: device.file,
        address: command.as_ptr() as u64,
        length: command.len() as u64,
        ..Request::default()
    };
    let (code, _) = u32::read_from_prefix(command).map_err(|_| libc::EINVAL)?;
    match (device.node == CM_NODE, code) {
        (true, CM_GET_EVENT) => return get_event(fd, &request),
        (false, UVERBS_GET_CONTEXT) => {
            request.provider = calling_library() as u64;
            // SAFETY: the name is a C string.
            request.drivers = unsafe { libc::getenv(c"RDMAV_DRIVERS".as_ptr()) } as u64;
        }
        (false, UVERBS_REG_MR) => request.unpinnable = (!fault_in(command)).into(),
        _ => {}
    }
    if let (place, Some(descriptor)) = line::call(&request)? {
        // SAFETY: the supervisor has just written the command's response there.
        unsafe { (place as *mut c_int).write_unaligned(descriptor.release()) };
    }
    Ok(())
}

/// The pipe holds a byte for each event. Reading it blocks, restarts, honours `O_NONBLOCK` and
/// can be cancelled just as the real command.
fn get_event(fd: c_int, request: &Request) -> Result<(), c_int> {
    unsafe extern "C-unwind" {
        fn read(fd: c_int, buffer: *mut c_void, length: size_t) -> ssize_t;
        fn pause() -> c_int;
    }
    // SAFETY: the call only reads the descriptor's flags.
    let blocks = unsafe { libc::fcntl(fd, libc::F_GETFL) } & libc::O_NONBLOCK == 0;
    loop {
        let mut token = 0u8;
        // SAFETY: the buffer is one byte long.
        if unsafe { read(fd, (&raw mut token).cast(), 1) } < 0 {
            return Err(errno());
        }
        match line::call(request) {
            // The event went with its identifier, or with the whole channel.
            Err(libc::EAGAIN | libc::EBADF) if blocks => {}
            result => return result.map(drop),
        }
        if files::device(fd).is_none_or(|device| device.file != request.file) {
            // Another thread has closed the channel. A real call holds it open, and sleeps on.
            // SAFETY: the call has no preconditions.
            unsafe { pause() };
            return Err(libc::EINTR);
        }
    }
}

/// Faults in the memory that `command` registers, as pinning would, and tells whether that worked.
/// Only the process itself can do so without writing to it.
#[allow(clippy::cast_possible_truncation, reason = "addresses are 64 bits wide")]
fn fault_in(command: &[u8]) -> bool {
    /// Local write, remote write, atomics and window binding.
    const WRITING_ACCESS: u64 = 0b1_1011;
    let Ok(([_header, _response, start, length, _iova, pd_and_access], _)) =
        <[u64; 6]>::read_from_prefix(command)
    else {
        return true;
    };
    let advice = match pd_and_access >> 32 & WRITING_ACCESS {
        0 => libc::MADV_POPULATE_READ,
        _ => libc::MADV_POPULATE_WRITE,
    };
    // SAFETY: populating changes no memory's contents.
    unsafe {
        let lead = start % libc::sysconf(libc::_SC_PAGESIZE).unsigned_abs();
        let populate = |length| libc::madvise((start - lead) as _, length as usize, advice) == 0;
        // Before Linux 5.14 the advice is unknown, and refused even for no bytes.
        populate(length.saturating_add(lead)) || !populate(0)
    }
}

/// The path of the library that called libibverbs, which is the provider. Null if the program
/// wrote the command itself.
fn calling_library() -> *const c_char {
    struct Search {
        through_libibverbs: bool,
        found: *const c_char,
    }
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            search: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> *const c_void;
    }
    extern "C" fn visit(frame: *mut c_void, search: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 4;
        // SAFETY: the frame and the search are live, and a library's path lasts while it is loaded.
        let (path, search) = unsafe {
            let mut library: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(_Unwind_GetIP(frame), &raw mut library) == 0 {
                return GO_ON;
            }
            (CStr::from_ptr(library.dli_fname), &mut *search.cast::<Search>())
        };
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if name.starts_with(b"libibverbs.so") {
            search.through_libibverbs = true;
        } else if search.through_libibverbs {
            search.found = path.as_ptr();
            return STOP;
        }
        GO_ON
    }
    let mut search = Search { through_libibverbs: false, found: std::ptr::null() };
    // SAFETY: `visit` takes the argument that it is given here.
    unsafe { _Unwind_Backtrace(visit, (&raw mut search).cast()) };
    search.found
}
