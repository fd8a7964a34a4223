//! What a context offers to `mmap`: its doorbell region, and a page for each recovery record.
//!
//! One memory file backs them all. It begins with the queue of trapped doorbell stores.

use crate::bus::{Bus, Memory};
use crate::kernel::{Returned, numbers::Numbers};
use crate::machine::{Generation, Machine};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Pid, SysconfVar, ftruncate, sysconf};
use qedr_model::{AdapterId, Region, Space, register::WINDOW_SIZE};
use qedr_sim_link::{DOORBELL_PLACE, StoreQueue, TRAPPED};
use std::collections::HashMap;
use std::fs::{self, File};
use std::rc::Rc;
use std::sync::LazyLock;

const FILE_NAME: &str = "qedr-sim-device";
/// The file is sparse, so this costs nothing.
const FILE_SIZE: i64 = 1 << 56;

/// The size of the machine's pages.
pub static PAGE_SIZE: LazyLock<u64> =
    LazyLock::new(|| sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, i64::unsigned_abs));

/// A recovery record.
#[derive(Clone, Copy)]
pub struct Record(u32);

/// One context's mappable memory.
pub struct Mappings {
    file: Rc<File>,
    /// The file, as the adapter reaches it.
    pub space: Space,
    queue: MmapRaw,
    /// The mmap offset of the doorbell region.
    pub doorbell_offset: u64,
    pub doorbell_size: u64,
    numbers: Numbers,
    /// Each record's place in the file. Places are never reused, as a stale mapping may remain.
    places: HashMap<u32, u64>,
    last_place: u64,
}

impl Mappings {
    /// The memory of a new context. `qedrctl ps` reads the adapter from the file's name.
    pub fn new(machine: &Machine, adapter: AdapterId, bus: &mut Bus) -> nix::Result<Self> {
        let name = format!("{FILE_NAME} qedr{adapter}");
        let file = Rc::new(File::from(memfd_create(name.as_str(), MFdFlags::MFD_CLOEXEC)?));
        ftruncate(&file, FILE_SIZE)?;
        let queue = MmapOptions::new().len(size_of::<StoreQueue>()).map_raw(&*file);
        let windows = u64::from(machine.windows.next_power_of_two()) * u64::from(WINDOW_SIZE);
        let doorbell_size = windows.next_multiple_of(*PAGE_SIZE);
        Ok(Self {
            queue: queue.map_err(|_| Errno::ENOMEM)?,
            space: bus.attach(Memory::Kernel(file.clone())),
            file,
            // Kernels from before recovery records used the region's bus address.
            doorbell_offset: if machine.generation < Generation::DpmSizes {
                0xfe00_0000
            } else {
                0
            },
            doorbell_size,
            numbers: Numbers::default(),
            places: HashMap::new(),
            last_place: DOORBELL_PLACE + doorbell_size,
        })
    }

    /// The trapped stores.
    pub fn stores(&self) -> &StoreQueue {
        // SAFETY: the mapping is aligned and large enough, lives as long as `self`, and the queue
        // is all atomics, for which any bytes are valid.
        unsafe { &*self.queue.as_ptr().cast() }
    }

    /// Adds a zeroed record, and returns it with its mmap offset and its memory.
    pub fn add_record(&mut self) -> (Record, u64, Region) {
        let number = self.numbers.take();
        // The gap keeps Linux from merging two mappings, so that they can be counted.
        self.last_place += 2 * *PAGE_SIZE;
        self.places.insert(number, self.last_place);
        let offset = self.doorbell_size + u64::from(number) * *PAGE_SIZE;
        (Record(number), offset, Region::contiguous(self.space, self.last_place, 8))
    }

    /// Frees a record's page.
    pub fn remove_record(&mut self, Record(number): Record) {
        self.numbers.free(number);
        if let Some(place) = self.places.remove(&number) {
            let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let _ = fallocate(&self.file, hole, place as i64, *PAGE_SIZE as i64);
        }
    }

    /// Serves `mmap`, which must ask for exactly one entry.
    pub fn map(&self, machine: &Machine, offset: u64, length: u64) -> nix::Result<Returned> {
        let length = length.checked_next_multiple_of(*PAGE_SIZE).ok_or(Errno::ENOMEM)?;
        let record = || {
            let whole_page = length == *PAGE_SIZE && offset % *PAGE_SIZE == 0;
            let number =
                offset.checked_sub(self.doorbell_size).filter(|_| whole_page)? / *PAGE_SIZE;
            self.places.get(&number.try_into().ok()?).copied()
        };
        let value = match (offset, length) == (self.doorbell_offset, self.doorbell_size) {
            true if machine.plain_doorbells => DOORBELL_PLACE,
            true => TRAPPED,
            false => record().ok_or(Errno::EINVAL)?,
        };
        Ok(Returned { value, file: Some(self.file.try_clone().map_err(|_| Errno::EMFILE)?.into()) })
    }
}

/// How many doorbell regions and records a process has mapped.
pub fn count_in(pid: Pid) -> usize {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let is_queue = |line: &str| line.split(' ').nth(2) == Some("00000000");
    let maps = String::from_utf8_lossy(&maps);
    maps.lines().filter(|line| line.contains(FILE_NAME) && !is_queue(line)).count()
}
