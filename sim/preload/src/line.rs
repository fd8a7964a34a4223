//! The process's socket to the supervisor.
//!
//! This runs inside the fault handler, so it allocates nothing. It uses raw system calls, which
//! are not cancellation points: a thread cannot vanish while it holds the line.

use crate::{errno, fail, files};
use libc::c_int;
use qedr_sim_link::{BusyPoll, FAILURE_STATUS, Reply, Request, SOCKET_VARIABLE};
use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::mem::zeroed;
use std::sync::Once;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use zerocopy::IntoBytes;

struct Lock(UnsafeCell<libc::pthread_mutex_t>);
// SAFETY: only the pthread calls touch the mutex.
unsafe impl Sync for Lock {}

static LOCK: Lock = Lock(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER));
static BUSY_POLL: BusyPoll = BusyPoll::new();
static SOCKET: AtomicI32 = AtomicI32::new(-1);
/// Tells the socket from another file, should the program close it and reuse its number.
static SOCKET_INODE: AtomicU64 = AtomicU64::new(0);

fn lock() {
    // SAFETY: the mutex is initialised and never moves.
    unsafe { libc::pthread_mutex_lock(LOCK.0.get()) };
}

fn unlock() {
    // SAFETY: as in `lock`, which this thread has called.
    unsafe { libc::pthread_mutex_unlock(LOCK.0.get()) };
}

/// Sets the thread's signal mask, with the C library's own signals, and returns the old one.
fn swap_mask(mask: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: the kernel's signal set is one word.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, &mut old, 8u64) };
    old
}

/// The mask of the thread that holds the line while it forks.
static FORKER_MASK: AtomicU64 = AtomicU64::new(0);

extern "C" fn before_fork() {
    let mask = swap_mask(u64::MAX);
    lock();
    FORKER_MASK.store(mask, Relaxed);
}

extern "C" fn after_fork() {
    let mask = FORKER_MASK.load(Relaxed);
    unlock();
    swap_mask(mask);
}

/// The supervisor knows a process by its socket, so a child needs its own.
extern "C" fn after_fork_in_child() {
    drop(connected_socket().map(Descriptor));
    SOCKET.store(-1, Relaxed);
    after_fork();
}

fn connected_socket() -> Option<c_int> {
    let socket = SOCKET.load(Relaxed);
    (files::inode(socket)? == SOCKET_INODE.load(Relaxed)).then_some(socket)
}

/// Ends a process that has lost its kernel and its adapter.
pub fn die(message: &str) -> ! {
    // SAFETY: the buffer is valid for its length.
    unsafe {
        libc::syscall(libc::SYS_write, 2, message.as_ptr(), message.len());
        libc::_exit(FAILURE_STATUS.into())
    }
}

fn connect() -> Result<c_int, c_int> {
    // SAFETY: `getenv` returns null or a C string, and the address is valid for the length given.
    unsafe {
        let name = libc::getenv(SOCKET_VARIABLE.as_ptr());
        if name.is_null() {
            return Err(libc::ENOENT);
        }
        let mut address: libc::sockaddr_un = zeroed();
        address.sun_family = libc::AF_UNIX.try_into().unwrap_or_default();
        let name = CStr::from_ptr(name).to_bytes();
        let name = &name[..name.len().min(address.sun_path.len() - 1)];
        address.sun_path[1..=name.len()].as_mut_bytes().copy_from_slice(name);
        let length = size_of::<libc::sa_family_t>() + 1 + name.len();

        let socket = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0);
        if socket < 0 {
            return Err(errno());
        }
        if libc::syscall(libc::SYS_connect, socket, &raw const address, length) != 0 {
            libc::syscall(libc::SYS_close, socket);
            return Err(libc::ENODEV);
        }
        SOCKET.store(socket, Relaxed);
        SOCKET_INODE.store(files::inode(socket).unwrap_or(0), Relaxed);
        Ok(socket)
    }
}

/// A descriptor from the supervisor. Unlike an `OwnedFd`, dropping it is no cancellation point.
pub struct Descriptor(pub c_int);

impl Descriptor {
    /// Leaves it open, for the program.
    pub fn release(self) -> c_int {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::syscall(libc::SYS_close, self.0) };
    }
}

/// A successful reply's value, and the descriptor that came with it.
pub type Answer = (u64, Option<Descriptor>);

/// This thread's turn on the line.
pub struct Line(());

impl Line {
    /// Waits for the line. Signals must be blocked, as a handler might want it too.
    pub fn take() -> Self {
        static FORK_HANDLERS: Once = Once::new();
        FORK_HANDLERS.call_once(|| {
            // SAFETY: the handlers live as long as the process.
            unsafe {
                libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork_in_child))
            };
        });
        lock();
        Self(())
    }

    /// Sends a request and waits for its reply, changing `errno` on the way.
    pub fn call(&self, request: &Request) -> Result<Answer, c_int> {
        let socket = connected_socket().map_or_else(connect, Ok)?;
        let mut reply = Reply::default();
        let mut part =
            libc::iovec { iov_base: (&raw mut reply).cast(), iov_len: size_of::<Reply>() };
        let mut control = [0u64; 4];
        // SAFETY: every buffer outlives the calls, and the kernel lays out the control message.
        unsafe {
            let mut message: libc::msghdr = zeroed();
            message.msg_iov = &raw mut part;
            message.msg_iovlen = 1;
            message.msg_control = control.as_mut_ptr().cast();
            message.msg_controllen = size_of_val(&control);
            let (bytes, flags) = (request.as_bytes(), libc::MSG_NOSIGNAL);
            libc::syscall(libc::SYS_sendto, socket, bytes.as_ptr(), bytes.len(), flags, 0i64, 0i64);
            let mut receive = |flags: c_int| {
                let flags = flags | libc::MSG_CMSG_CLOEXEC;
                let received = libc::syscall(libc::SYS_recvmsg, socket, &raw mut message, flags);
                (received >= 0 || ![libc::EINTR, libc::EAGAIN].contains(&errno()))
                    .then_some(received)
            };
            let received = BUSY_POLL.run(|| receive(libc::MSG_DONTWAIT)).unwrap_or_else(|| {
                loop {
                    if let Some(received) = receive(0) {
                        break received;
                    }
                }
            });
            if received.try_into() != Ok(size_of::<Reply>()) {
                die("qedr-sim: the simulator has ended, so this process ends too\n");
            }
            let descriptor = libc::CMSG_FIRSTHDR(&message)
                .as_ref()
                .map(|header| Descriptor(libc::CMSG_DATA(header).cast::<c_int>().read_unaligned()));
            match reply.errno {
                0 if message.msg_flags & libc::MSG_CTRUNC != 0 => Err(libc::EMFILE),
                0 => Ok((reply.value, descriptor)),
                errno => Err(errno),
            }
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        unlock();
    }
}

/// Makes one call from ordinary code. Like a quick system call, it is not interrupted. It leaves
/// `errno` as it was.
pub fn call(request: &Request) -> Result<Answer, c_int> {
    let program_errno = errno();
    let mask = swap_mask(u64::MAX);
    let answer = Line::take().call(request);
    swap_mask(mask);
    fail(program_errno);
    answer
}
