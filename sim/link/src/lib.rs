//! What `qedr-sim` and its preloaded library say to each other.
//!
//! Each process has one socket to the supervisor, on which a [`Request`] stands for a system call
//! and is answered by one [`Reply`]. As a kernel would, the supervisor reads arguments from the
//! caller's memory and writes results into it. Doorbell stores travel in a [`StoreQueue`].
#![no_std]
#![forbid(unsafe_code)]

mod busy_poll;

pub use busy_poll::BusyPoll;

use core::ffi::CStr;
use core::sync::atomic::{AtomicU64, Ordering};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The environment variable that holds the name of the supervisor's abstract socket.
pub const SOCKET_VARIABLE: &CStr = c"QEDR_SIM_KERNEL";

/// The environment variable that is set when the adapters' interfaces really exist.
pub const REAL_INTERFACES_VARIABLE: &CStr = c"QEDR_SIM_REAL_INTERFACES";

/// The exit status of a run, or of a process, that the simulator itself failed.
pub const FAILURE_STATUS: u8 = 125;

/// A network interface, and with it an adapter, of the simulated machine.
pub struct Interface {
    pub name: &'static CStr,
    pub ipv4: [u8; 4],
    /// There is only one IPv6 loopback address, so only one interface can have it.
    pub has_ipv6: bool,
}

/// The interfaces of `qedr0` and `qedr1`, with their addresses on the loopback network.
pub static INTERFACES: [Interface; 2] = [
    Interface { name: c"qede0", ipv4: [127, 0, 0, 1], has_ipv6: true },
    Interface { name: c"qede1", ipv4: [127, 0, 0, 2], has_ipv6: false },
];

/// A character device of the simulated machine.
pub struct Node {
    pub path: &'static CStr,
    pub major: u32,
    pub minor: u32,
}

/// Each adapter's uverbs node, then the connection manager's.
pub const NODES: [Node; 3] = [
    Node { path: c"/dev/infiniband/uverbs0", major: 231, minor: 192 },
    Node { path: c"/dev/infiniband/uverbs1", major: 231, minor: 193 },
    Node { path: c"/dev/infiniband/rdma_cm", major: 10, minor: 121 },
];

/// The connection manager's index in [`NODES`].
pub const CM_NODE: usize = 2;

/// Values of [`Request::call`].
pub mod call {
    /// Opens the node whose index is in `file`. The reply carries the descriptor.
    pub const OPEN: u64 = 0;
    /// Writes the command of `length` bytes at `address`. If the reply carries a descriptor, the
    /// caller stores its number at the address in `value`.
    pub const WRITE: u64 = 1;
    /// Maps `length` bytes from the offset in `address`. The reply carries a file, and in `value`
    /// the offset in it to map, or [`TRAPPED`](super::TRAPPED).
    pub const MAP: u64 = 2;
    /// Waits until the adapters have acted on every queued store.
    pub const SYNC: u64 = 3;
    /// The instruction at `address` touched a doorbell region, and is no plain store.
    pub const BAD_STORE: u64 = 4;
}

/// In the reply to [`call::MAP`]: trap the stores, and put them in the [`StoreQueue`] with which
/// the file begins.
pub const TRAPPED: u64 = 0;

/// Where the doorbell region lies in that file: past the queue, for any page size.
pub const DOORBELL_PLACE: u64 = 1 << 20;

/// One system call.
#[derive(Debug, Default, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Request {
    pub call: u64,
    /// The inode of the pipe that stands for an open device.
    pub file: u64,
    pub address: u64,
    pub length: u64,
    /// Opening a context: the address of the calling library's path.
    pub provider: u64,
    /// Opening a context: the address of `RDMAV_DRIVERS`' value, or 0.
    pub drivers: u64,
    /// Registering memory: nonzero if its pages cannot be pinned with the access asked for.
    pub unpinnable: u64,
}

/// The result of a [`Request`].
#[derive(Debug, Default, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Reply {
    pub errno: i32,
    pub reserved: u32,
    pub value: u64,
}

/// One store to a doorbell region.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Store {
    pub offset: usize,
    /// In bytes.
    pub width: u8,
    pub value: u64,
}

const QUEUE_SLOTS: usize = 1023;

/// Stores on their way from one context to the supervisor, in memory that both map.
///
/// Like posted writes on PCIe, stores that start no work wait here and cost no round trip. The
/// supervisor empties every queue before it does anything else, so nothing can overtake them.
#[repr(C)]
pub struct StoreQueue {
    pushed: AtomicU64,
    popped: AtomicU64,
    slots: [[AtomicU64; 2]; QUEUE_SLOTS],
}

#[allow(clippy::cast_possible_truncation, reason = "fields are unpacked from a word")]
impl StoreQueue {
    fn slot(&self, index: u64) -> &[AtomicU64; 2] {
        &self.slots[index as usize % QUEUE_SLOTS]
    }

    /// Adds a store unless the queue is full. Callers take turns.
    pub fn push(&self, store: Store) -> bool {
        let index = self.pushed.load(Ordering::Relaxed);
        if index - self.popped.load(Ordering::Acquire) >= QUEUE_SLOTS as u64 {
            return false;
        }
        let [place, value] = self.slot(index);
        place.store((store.offset as u64) << 8 | u64::from(store.width), Ordering::Relaxed);
        value.store(store.value, Ordering::Relaxed);
        self.pushed.store(index + 1, Ordering::Release);
        true
    }

    /// Takes the oldest store.
    pub fn pop(&self) -> Option<Store> {
        let index = self.popped.load(Ordering::Relaxed);
        if index >= self.pushed.load(Ordering::Acquire) {
            return None;
        }
        let [place, value] = self.slot(index).each_ref().map(|word| word.load(Ordering::Relaxed));
        self.popped.store(index + 1, Ordering::Release);
        Some(Store { offset: (place >> 8) as usize, width: place as u8, value })
    }
}
