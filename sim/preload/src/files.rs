//! Device nodes and sysfs: opening them, and what `stat` says of them.

use crate::{fail, line};
use libc::{c_char, c_int, c_uint};
use qedr_sim_link::{NODES, Request, call};
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// For each descriptor that was opened as a device, its pipe's inode times 4 plus its node.
static DEVICES: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; 1 << 16];
/// Where the used part of [`DEVICES`] ends.
static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// An open device.
#[derive(Clone, Copy)]
pub struct Device {
    /// The supervisor's name for it.
    pub file: u64,
    /// Its index in [`NODES`].
    pub node: usize,
}

impl Device {
    fn load(entry: &AtomicU64) -> Option<Self> {
        let entry = entry.load(Relaxed);
        (entry != 0).then_some(Self { file: entry >> 2, node: (entry & 3) as usize })
    }

    /// Fails if the descriptor's number is too high.
    fn remember(self, fd: c_int) -> Option<()> {
        let index = usize::try_from(fd).ok()?;
        DEVICES.get(index)?.store(self.file << 2 | self.node as u64, Relaxed);
        IN_USE.fetch_max(index + 1, Relaxed);
        Some(())
    }
}

/// The device that `fd` stands for. Comparing inodes spares us a hook on each way to close one.
pub fn device(fd: c_int) -> Option<Device> {
    let device = Device::load(DEVICES.get(usize::try_from(fd).ok()?)?)?;
    (inode(fd) == Some(device.file)).then_some(device)
}

/// The inode of a pipe or a socket.
pub fn inode(fd: c_int) -> Option<u64> {
    // SAFETY: zeros are a valid `stat`, and the kernel writes no more than one.
    let (result, status) = unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::syscall(libc::SYS_fstat, fd, &raw mut status), status)
    };
    let kind = status.st_mode & libc::S_IFMT;
    (result == 0 && [libc::S_IFIFO, libc::S_IFSOCK].contains(&kind)).then_some(status.st_ino)
}

unsafe fn node_at(path: *const c_char) -> Option<usize> {
    // SAFETY: the caller passes null or a C string.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    NODES.iter().position(|node| node.path == path)
}

fn open_node(node: usize) -> c_int {
    let request = Request { call: call::OPEN, file: node as u64, ..Request::default() };
    let pipe = match line::call(&request) {
        Ok((_, Some(pipe))) => pipe,
        failure => return fail(failure.err().unwrap_or(libc::EIO)),
    };
    match inode(pipe.0).and_then(|file| Device { file, node }.remember(pipe.0)) {
        Some(()) => pipe.release(),
        None => fail(libc::EMFILE),
    }
}

/// Calls `action` with `path`, or with its place in the simulated sysfs. libibverbs goes there by
/// itself, but some programs look under `/sys` directly.
unsafe fn redirected<T>(path: *const c_char, action: impl FnOnce(*const c_char) -> T) -> T {
    const SIMULATED: [&[u8]; 2] = [b"/sys/class/infiniband", b"/sys/class/net/qede"];
    // SAFETY: the caller passes null or a C string, and `getenv` returns one or the other.
    unsafe {
        let bytes = if path.is_null() { &[] } else { CStr::from_ptr(path).to_bytes() };
        if !SIMULATED.iter().any(|prefix| bytes.starts_with(prefix)) {
            return action(path);
        }
        let root = libc::getenv(c"SYSFS_PATH".as_ptr());
        if root.is_null() {
            return action(path);
        }
        let moved = [CStr::from_ptr(root).to_bytes(), &bytes["/sys".len()..], b"\0"].concat();
        action(moved.as_ptr().cast())
    }
}

macro_rules! open_hooks {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(
            path: *const c_char,
            flags: c_int,
            mode: c_uint,
        ) -> c_int {
            // SAFETY: the arguments are the caller's. On both architectures a variadic `mode`
            // travels in the same register as a fixed one.
            unsafe {
                let open = next!($name: fn(*const c_char, c_int, c_uint) -> c_int);
                node_at(path)
                    .map_or_else(|| redirected(path, |path| open(path, flags, mode)), open_node)
            }
        }
    )*};
}
open_hooks!(open open64 __open_2 __open64_2);

macro_rules! path_hooks {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(path: *const c_char, $($argument: $type),*) -> $result {
            // SAFETY: the arguments are the caller's.
            unsafe {
                let hidden = next!($name: fn(*const c_char $(, $type)*) -> $result);
                redirected(path, |path| hidden(path, $($argument),*))
            }
        }
    )*};
}
path_hooks! {
    fopen(mode: *const c_char) -> *mut libc::FILE;
    fopen64(mode: *const c_char) -> *mut libc::FILE;
    opendir() -> *mut libc::DIR;
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        match node_at(path) {
            Some(_) if mode & libc::X_OK != 0 => fail(libc::EACCES),
            Some(_) => 0,
            None => redirected(path, |path| {
                next!(access: fn(*const c_char, c_int) -> c_int)(path, mode)
            }),
        }
    }
}

/// `ls` and other newer programs use this. The C library may be too old to have it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn statx(
    directory: c_int,
    path: *const c_char,
    flags: c_int,
    mask: c_uint,
    status: *mut libc::c_void,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    let result = unsafe {
        redirected(path, |path| {
            libc::syscall(libc::SYS_statx, directory, path, flags, mask, status)
        })
    };
    if result == 0 { 0 } else { -1 }
}

unsafe fn describe(node: usize, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller's `stat` is writable, and zeros are a valid one.
    unsafe {
        status.write(std::mem::zeroed());
        (*status).st_mode = libc::S_IFCHR | 0o666;
        (*status).st_nlink = 1;
        (*status).st_rdev = libc::makedev(NODES[node].major, NODES[node].minor);
    }
    0
}

/// Also learns of copies made by `dup`, as libibverbs looks at one before it imports it.
unsafe fn describe_descriptor(fd: c_int, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller's `stat` is writable, and the kernel has filled it before it is read.
    unsafe {
        if libc::syscall(libc::SYS_fstat, fd, status) != 0 {
            return -1;
        }
        let (file, is_pipe) = ((*status).st_ino, (*status).st_mode & libc::S_IFMT == libc::S_IFIFO);
        let known = DEVICES[..IN_USE.load(Relaxed)].iter().take_while(|_| is_pipe);
        match known.filter_map(Device::load).find(|device| device.file == file) {
            Some(device) => {
                device.remember(fd);
                describe(device.node, status)
            }
            None => 0,
        }
    }
}

// Which of these forms the C library defines depends on its age, so they go straight to the
// kernel. The `__x` forms, which older binaries call, take a version first.
macro_rules! stat_hooks {
    ($($by_path:ident $by_fd:ident $($version:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $by_path(
            $($version: c_int,)?
            path: *const c_char,
            status: *mut libc::stat,
        ) -> c_int {
            // SAFETY: the arguments are the caller's.
            unsafe {
                if let Some(node) = node_at(path) {
                    return describe(node, status);
                }
                let ask = |path: *const c_char| libc::syscall(libc::SYS_newfstatat, libc::AT_FDCWD, path, status, 0);
                if redirected(path, ask) == 0 { 0 } else { -1 }
            }
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $by_fd(
            $($version: c_int,)?
            fd: c_int,
            status: *mut libc::stat,
        ) -> c_int {
            // SAFETY: the arguments are the caller's.
            unsafe { describe_descriptor(fd, status) }
        }
    )*};
}
stat_hooks! {
    stat fstat;
    stat64 fstat64;
    __xstat __fxstat _version;
    __xstat64 __fxstat64 _version;
}
