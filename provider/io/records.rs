//! The memory behind telemetry: pieces of a memfd, and the records in them.

use crate::error::{Errno, Result};
use memmap2::{MmapOptions, MmapRaw};
use qedr_telemetry::{Queue, kind};
use std::ffi::CStr;
use std::fs::File;
use std::ops::Deref;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use triomphe::Arc;

pub type Fields = qedr_telemetry::Record<AtomicU64>;

/// A memfd that nobody can shrink, which would make the data path fault.
pub fn create_file(name: &CStr) -> Option<Arc<File>> {
    // SAFETY: the name is terminated.
    let fd =
        unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING) };
    // SAFETY: the descriptor is new.
    let file = (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })?;
    // SAFETY: it takes no pointer.
    unsafe { libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) };
    Arc::try_new(file).ok()
}

/// Whether a file may grow to `size`. Trying it would raise SIGXFSZ.
fn may_grow_to(size: u64) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes only the struct.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    size <= limit.rlim_cur
}

/// A run of records that never moves.
pub struct Chunk {
    mapping: MmapRaw,
    /// Where it is in its file, if it has one.
    place: Option<(Arc<File>, u64)>,
    taken: AtomicUsize,
}

impl Chunk {
    /// Records `start..start + count` of `file`, which both fill whole pages. Where the file can't
    /// have them, they are ordinary memory that no reader sees.
    pub fn new(file: Option<&Arc<File>>, start: usize, count: usize) -> Result<Arc<Self>> {
        let (offset, len) = ((start * size_of::<Fields>()) as u64, count * size_of::<Fields>());
        let end = offset + len as u64;
        let file = file.filter(|file| may_grow_to(end) && file.set_len(end).is_ok());
        let mapping = match file {
            Some(file) => MmapOptions::new().offset(offset).len(len).map_raw(&**file)?,
            None => MmapOptions::new().len(len).map_anon()?.into(),
        };
        let place = file.map(|file| (file.clone(), offset));
        Arc::try_new(Self { mapping, place, taken: 0.into() }).map_err(|_| Errno::NO_MEMORY)
    }

    fn records(&self) -> &[Fields] {
        let count = self.mapping.len() / size_of::<Fields>();
        // SAFETY: the mapping is aligned and this long, and any bytes are atomics.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast(), count) }
    }

    pub fn len(&self) -> usize {
        self.records().len()
    }

    /// How many of its records are in use.
    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    /// Takes a record if it is free, and clears it. One thread at a time may call this.
    pub fn take(chunk: &Arc<Self>, index: usize) -> Option<Result<Record>> {
        let fields = &chunk.records()[index];
        (fields.kind.load(Acquire) == kind::FREE).then_some(())?;
        // SAFETY: a record is nothing but such words.
        let words: &[AtomicU64; size_of::<Fields>() / 8] = unsafe { std::mem::transmute(fields) };
        words.iter().for_each(|word| word.store(0, Relaxed));
        fields.kind.store(kind::HIDDEN, Relaxed);
        chunk.taken.fetch_add(1, Relaxed);
        Some(
            Arc::try_new(Owner { chunk: chunk.clone(), index })
                .map(Record)
                .map_err(|_| Errno::NO_MEMORY),
        )
    }

    /// In a forked child, keeps this process's stores from reaching its parent's counts.
    pub fn make_private(&self) {
        let Some((file, offset)) = &self.place else { return };
        let (start, len) = (self.mapping.as_mut_ptr().cast(), self.mapping.len());
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_FIXED);
        // SAFETY: it replaces our own mapping with one of the same bytes.
        unsafe { libc::mmap(start, len, access, flags, file.as_raw_fd(), *offset as libc::off_t) };
    }
}

struct Owner {
    chunk: Arc<Chunk>,
    index: usize,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.chunk.records()[self.index].kind.store(kind::FREE, Release);
        self.chunk.taken.fetch_sub(1, Relaxed);
    }
}

/// One object's record, which is free again when its last clone has gone.
#[derive(Clone)]
pub struct Record(Arc<Owner>);

impl Deref for Record {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0.chunk.records()[self.0.index]
    }
}

impl Record {
    /// One part of it, with its address at hand.
    pub fn part<T>(&self, pick: fn(&Fields) -> &T) -> Part<T> {
        Part { part: pick(self).into(), record: self.clone() }
    }
}

pub struct Part<T> {
    part: NonNull<T>,
    pub record: Record,
}

/// The counts of one of an object's queues.
pub type Counts = Part<Queue<AtomicU64>>;

// SAFETY: it is a shared reference that keeps its record alive.
unsafe impl<T: Sync> Send for Part<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Part<T> {}

impl<T> Clone for Part<T> {
    fn clone(&self) -> Self {
        Self { part: self.part, record: self.record.clone() }
    }
}

impl<T> Deref for Part<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it was borrowed from the record, whose chunk never moves.
        unsafe { self.part.as_ref() }
    }
}
