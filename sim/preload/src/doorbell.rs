//! Device mappings. A doorbell region is mapped read-only, so that each store to it faults.

use crate::line::{self, Line};
use crate::{errno, fail, files, signals, syscall};
use libc::{c_int, c_void, off_t, size_t};
use qedr_sim_link::{DOORBELL_PLACE, Request, Store, StoreQueue, TRAPPED, call};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

/// A trapped doorbell region, or a free place for one.
pub struct Region {
    queue: AtomicPtr<StoreQueue>,
    start: AtomicUsize,
    /// Zero until the other fields are set.
    length: AtomicUsize,
    /// The offset at which the latest burst's last store is due.
    burst_end: AtomicUsize,
}

static REGIONS: [Region; 1024] = [const {
    Region {
        queue: AtomicPtr::new(null_mut()),
        start: AtomicUsize::new(0),
        length: AtomicUsize::new(0),
        burst_end: AtomicUsize::new(0),
    }
}; 1024];
/// How many of [`REGIONS`] have ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);

impl Region {
    /// The region that holds `address`, and the offset in it.
    pub fn holding(address: usize) -> Option<(&'static Self, usize)> {
        REGIONS[..USED.load(SeqCst)].iter().find_map(|region| {
            let length = region.length.load(SeqCst);
            let offset = address.wrapping_sub(region.start.load(SeqCst));
            (offset < length).then_some((region, offset))
        })
    }

    /// Hands a store to the adapter. If it starts work, waits for that work: a program that goes on
    /// to spin on its CQ might otherwise keep the supervisor off the CPU.
    pub fn store(&self, line: &Line, store: Store) {
        let sync = || line.call(&Request { call: call::SYNC, ..Request::default() });
        // SAFETY: the queue stays mapped as long as the region, which the program is using.
        let queue = unsafe { &*self.queue.load(SeqCst) };
        let queued = queue.push(store) || (sync().is_ok() && queue.push(store));
        if (!queued || self.starts_work(store)) && sync().is_err() {
            line::die(
                "qedr-sim: a doorbell was rung by a process that cannot reach the simulator\n",
            );
        }
    }

    /// False for the early parts of a burst, and for a CQ doorbell that does not arm.
    fn starts_work(&self, Store { offset, width, value }: Store) -> bool {
        const WINDOW: usize = 1024;
        const CQ_DOORBELL: usize = 0x260;
        let [_, _, arm_flags, _, burst_size, ..] = value.to_le_bytes();
        match (width, offset % WINDOW) {
            (8, CQ_DOORBELL) => arm_flags != 0,
            (8, 0) => {
                let words = usize::from(burst_size & 0x3f);
                self.burst_end.store(offset + words.saturating_sub(1) * 8, SeqCst);
                words <= 1
            }
            (8, _) => {
                let end = self.burst_end.load(SeqCst);
                offset >= end || offset / WINDOW != end / WINDOW
            }
            _ => true,
        }
    }
}

/// `mmap` without the C library, which an allocator may need before `dlsym` can work.
#[allow(clippy::cast_sign_loss, clippy::cast_possible_truncation, reason = "each fills a register")]
unsafe fn raw_mmap(
    address: *mut c_void,
    length: size_t,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    let arguments = [address as _, length, protection as _, flags as _, fd as _, offset as _];
    // SAFETY: the caller answers for the mapping.
    unsafe { syscall::raw(libc::SYS_mmap, arguments) as _ }
}

unsafe fn raw_munmap(address: *mut c_void, length: size_t) -> c_int {
    // SAFETY: the caller answers for the mapping.
    if unsafe { syscall::raw(libc::SYS_munmap, [address as _, length, 0, 0, 0, 0]) } == 0 {
        0
    } else {
        -1
    }
}

/// Starts to trap the stores to a new mapping. `file` begins with their queue.
fn trap(start: *mut c_void, length: usize, file: c_int) -> Result<(), c_int> {
    let (size, access) = (size_of::<StoreQueue>(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the mapping is new, at an address that the kernel picks.
    let queue = unsafe { raw_mmap(null_mut(), size, access, libc::MAP_SHARED, file, 0) };
    if queue == libc::MAP_FAILED {
        return Err(errno());
    }
    signals::catch_faults();
    for (index, region) in REGIONS.iter().enumerate() {
        if region.queue.compare_exchange(null_mut(), queue.cast(), SeqCst, SeqCst).is_ok() {
            region.start.store(start as usize, SeqCst);
            region.length.store(length, SeqCst);
            USED.fetch_max(index + 1, SeqCst);
            return Ok(());
        }
    }
    // SAFETY: nobody else has seen the mapping.
    unsafe { raw_munmap(queue, size) };
    Err(libc::ENOMEM)
}

/// The `mmap` system call, as the simulated kernel has it.
#[inline(never)]
pub unsafe fn map(
    address: *mut c_void,
    length: size_t,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    // SAFETY: where and how to map is the caller's choice.
    let map = |protection, fd, offset| unsafe {
        raw_mmap(address, length, protection, flags, fd, offset)
    };
    let Some(device) = files::device(fd).filter(|_| flags & libc::MAP_ANONYMOUS == 0) else {
        return map(protection, fd, offset);
    };
    let map_device = || {
        let address = u64::try_from(offset).ok().filter(|_| flags & libc::MAP_SHARED != 0);
        let (place, file) = line::call(&Request {
            call: call::MAP,
            file: device.file,
            address: address.ok_or(libc::EINVAL)?,
            length: length as u64,
            ..Request::default()
        })?;
        let file = file.ok_or(libc::EIO)?;
        let mapping = match place {
            TRAPPED => map(libc::PROT_READ, file.0, DOORBELL_PLACE as off_t),
            place => map(protection, file.0, place as off_t),
        };
        if mapping == libc::MAP_FAILED {
            return Err(errno());
        }
        if place == TRAPPED {
            trap(mapping, length, file.0).inspect_err(|_| {
                // SAFETY: nobody else has seen the mapping.
                unsafe { raw_munmap(mapping, length) };
            })?;
        }
        Ok(mapping)
    };
    map_device().unwrap_or_else(|errno| {
        fail(errno);
        libc::MAP_FAILED
    })
}

/// The `munmap` system call, likewise.
#[inline(never)]
pub unsafe fn unmap(address: *mut c_void, length: size_t) -> c_int {
    // SAFETY: the caller gives up the mapping, and only a region's stores use its queue.
    unsafe {
        if let Some((region, 0)) = Region::holding(address as usize) {
            region.length.store(0, SeqCst);
            raw_munmap(region.queue.swap(null_mut(), SeqCst).cast(), size_of::<StoreQueue>());
        }
        raw_munmap(address, length)
    }
}
