//! Hands out the records through which `qedrctl ps` sees a context's queues.
//!
//! [`qedr_telemetry`] has their layout. Where the system refuses a memfd they are ordinary memory:
//! the verbs work, and `ps` sees nothing.

use crate::error::{Errno, Result};
use crate::io::process;
use crate::io::records::{self, Chunk, Fields, Record};
use crate::settings::Settings;
use crate::sync::lock::Lock;
use qedr_telemetry::{Label, kind};
use std::ffi::CStr;
use std::fs::File;
use std::io::Write;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use triomphe::Arc;

/// Every open context's chunks, for a forked child to find.
static SHARED_CHUNKS: Lock<Vec<Arc<Chunk>>> = Lock::new(Vec::new());
/// A child waits for ever for a lock that another of its parent's threads held.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Telemetry<'a> {
    device: &'a str,
    settings: Settings,
    file: Lock<Records>,
}

/// One process's file.
struct Records {
    process: u32,
    file: Option<Arc<File>>,
    /// Each is as large as all before it.
    chunks: Vec<Arc<Chunk>>,
    /// The chunk and the index at which the search for a free record goes on.
    next: (usize, usize),
    last_id: u64,
}

impl<'a> Telemetry<'a> {
    pub fn new(device: &'a str, settings: Settings) -> Self {
        Self { device, settings, file: Lock::new(Records::new(device, settings)) }
    }

    /// A new object's record, with only its `id` filled in.
    pub fn record(&self) -> Result<Listing> {
        let mut records = self.file.lock()?;
        if records.process != std::process::id() {
            // A child may make queues in a context that it has inherited.
            *records = Records::new(self.device, self.settings);
        }
        let record = records.take()?;
        records.last_id += 1;
        record.id.store(records.last_id, Relaxed);
        Ok(Listing(record))
    }
}

impl Records {
    fn new(device: &str, settings: Settings) -> Self {
        let (Settings { coalesces, like_stock, .. }, pid) = (settings, std::process::id());
        let label =
            Label { version: env!("CARGO_PKG_VERSION"), pid, coalesces, like_stock, device };
        let mut name = [0; 160];
        // A device's name has at most 64 bytes, so it fits.
        _ = write!(&mut name[..159], "{label}");
        let file = CStr::from_bytes_until_nul(&name).ok().and_then(records::create_file);
        Self { process: pid, file, chunks: Vec::new(), next: (0, 0), last_id: 0 }
    }

    /// An eighth of the records stay free, so the search is short on average.
    fn take(&mut self) -> Result<Record> {
        let sum =
            |count: fn(&Chunk) -> usize| self.chunks.iter().map(|it| count(it)).sum::<usize>();
        let (total, taken) = (sum(Chunk::len), sum(Chunk::taken));
        if taken >= total - total / 8 {
            self.grow(total)?;
        }
        loop {
            let (chunk, index) = self.next;
            let is_last = index + 1 == self.chunks[chunk].len();
            self.next =
                if is_last { ((chunk + 1) % self.chunks.len(), 0) } else { (chunk, index + 1) };
            if let Some(record) = Chunk::take(&self.chunks[chunk], index) {
                return record;
            }
        }
    }

    fn grow(&mut self, total: usize) -> Result<()> {
        static HAS_FORK_HANDLER: AtomicBool = AtomicBool::new(false);
        extern "C" fn in_child() {
            if let Some(chunks) = SHARED_CHUNKS.try_lock() {
                chunks.iter().for_each(|chunk| chunk.make_private());
            }
        }
        if !HAS_FORK_HANDLER.swap(true, Relaxed) {
            process::after_fork(in_child)
                .inspect_err(|_| HAS_FORK_HANDLER.store(false, Relaxed))?;
        }

        // The fewest records that fill whole pages.
        let first = process::page_size() >> size_of::<Fields>().trailing_zeros();
        self.chunks.try_reserve(1).map_err(|_| Errno::NO_MEMORY)?;
        let chunk = Chunk::new(self.file.as_ref(), total, total.max(first))?;
        if let Ok(mut all) = SHARED_CHUNKS.lock_within(PATIENCE) {
            all.try_reserve(1).map_err(|_| Errno::NO_MEMORY)?;
            all.push(chunk.clone());
        }
        self.next = (self.chunks.len(), 0);
        self.chunks.push(chunk);
        Ok(())
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        let patience = if self.process == std::process::id() { PATIENCE } else { Duration::ZERO };
        if let Ok(mut all) = SHARED_CHUNKS.lock_within(patience) {
            all.retain(|chunk| !self.chunks.iter().any(|own| Arc::ptr_eq(own, chunk)));
            if all.is_empty() {
                *all = Vec::new();
            }
        }
    }
}

/// An object's own hold on its record. A CQ may keep the counts for longer, but they are not shown.
pub struct Listing(Record);

impl Listing {
    /// Lets readers see it, as one of [`kind`]'s.
    pub fn show(&self, kind: u64) {
        self.kind.store(kind, Release);
    }

    pub fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }
}

impl Deref for Listing {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.0
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.show(kind::HIDDEN);
    }
}

/// Fills in a field of a record.
#[inline(always)]
pub fn set(field: &AtomicU64, value: impl Into<u64>) {
    field.store(value.into(), Relaxed);
}

/// Adds one to a field that only the holder of one lock writes.
#[inline(always)]
pub fn increment(field: &AtomicU64) {
    set(field, field.load(Relaxed).wrapping_add(1));
}
