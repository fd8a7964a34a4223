//! Reads the table in which our provider shows one context's queues.
//!
//! The other process can write anything there, and can swap the descriptor at any moment.

use super::procfs::table_name;
use anyhow::{Result, ensure};
use qedr_telemetry::{Record, kind};
use rustix::fs::{Mode, OFlags};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use zerocopy::FromBytes;

/// More than an adapter has of QPs, CQs and SRQs together.
const MAX_RECORDS: u64 = 1 << 18;
const RECORD_BYTES: u64 = size_of::<Record>() as u64;
const RECORDS_PER_READ: usize = 256;
const CQE_BYTES: u64 = 32;
/// Where a CQE has its toggle bit.
const TOGGLE_BYTE: u64 = 30;

/// One look at a table.
pub struct Table {
    /// Tells it from every other table.
    pub inode: u64,
    /// Those of the objects that exist.
    pub records: Vec<Record>,
}

impl Table {
    /// Reads the one behind the descriptor at `path`, which was seen to be called `name`.
    pub fn read(path: &Path, name: &str) -> Result<Self> {
        // Opening it at once could open a pipe or a device that has taken its number.
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let own_path = format!("/proc/self/fd/{}", handle.as_raw_fd());
        let target = fs::read_link(&own_path)?;
        let metadata = fs::metadata(&own_path)?;
        let is_the_same = table_name(&target.to_string_lossy()) == Some(name);
        ensure!(is_the_same && metadata.is_file(), "the table has just been closed");
        let size = metadata.len();
        ensure!(size / RECORD_BYTES <= MAX_RECORDS, "the table has an impossible {size} bytes");
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(own_path, flags, Mode::empty())?);

        let mut records = Vec::new();
        let mut chunk = vec![0; RECORDS_PER_READ * size_of::<Record>()];
        for offset in (0..size).step_by(chunk.len()) {
            let length = file.read_at(&mut chunk, offset)?;
            let whole = chunk[..length].chunks_exact(size_of::<Record>());
            for record in whole.flat_map(Record::read_from_bytes) {
                ensure!(is_possible(&record), "the table has been overwritten");
                records.extend(exists(&record).then_some(record));
            }
        }
        Ok(Self { inode: metadata.ino(), records })
    }
}

fn exists(record: &Record) -> bool {
    [kind::QP, kind::CQ, kind::SRQ].contains(&record.kind)
}

fn is_possible(record: &Record) -> bool {
    let small = [record.number, record.peer_qp_number, record.sq_depth, record.rq_depth];
    let has_known_kind = exists(record) || [kind::FREE, kind::HIDDEN].contains(&record.kind);
    has_known_kind && small.iter().all(|&word| word <= u32::MAX.into())
}

/// Whether a completion waits in the CQ of `record`. That takes a look at the ring in the
/// process's `memory`, which only those who may debug the process can have.
pub fn has_unpolled(record: &Record, memory: Option<&File>) -> Option<bool> {
    let cq = &record.cq;
    if cq.backlog != 0 {
        return Some(true);
    }
    let (lap, index) = (cq.consumed.checked_div(cq.entries)?, cq.consumed % cq.entries);
    let address = index.checked_mul(CQE_BYTES)?.checked_add(cq.ring)?.checked_add(TOGGLE_BYTE)?;
    let mut byte = [0];
    memory?.read_exact_at(&mut byte, address).ok()?;
    Some(u64::from(byte[0] & 1) != lap & 1)
}
