//! The way to the programs' memory, for the kernel's copies and for the adapters' DMA.
//!
//! A [`Space`] is never reused, unlike a process id, so no write can reach a stranger.

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use qedr_model::{Event, Host, Space, Unreachable};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::rc::Rc;

/// A running program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    /// Its memory, until it exits or runs another program.
    pub space: Space,
}

fn remote(address: u64, len: usize) -> RemoteIoVec {
    RemoteIoVec { base: usize::try_from(address).unwrap_or(usize::MAX), len }
}

fn whole(copied: nix::Result<usize>, wanted: usize) -> nix::Result<()> {
    if copied? == wanted { Ok(()) } else { Err(Errno::EFAULT) }
}

fn read(pid: Pid, address: u64, buffer: &mut [u8]) -> nix::Result<()> {
    let length = buffer.len();
    whole(process_vm_readv(pid, &mut [IoSliceMut::new(buffer)], &[remote(address, length)]), length)
}

/// Reads by way of `bounce`, at the same offset in its pages as `address`.
///
/// Linux copies with `rep movsb`. On AMD's processors that is eight times slower when the target's
/// offset is just past the source's, as for a buffer from `malloc` and a page-aligned message.
fn read_in_step(
    pid: Pid,
    address: u64,
    buffer: &mut [u8],
    bounce: &mut Vec<u8>,
) -> nix::Result<()> {
    const PAGE: usize = 4096;
    /// Short enough that the C library does not use the same instruction.
    const PART: usize = 1024;
    if buffer.len() < PAGE {
        return read(pid, address, buffer);
    }
    bounce.resize(bounce.len().max(buffer.len() + PAGE), 0);
    let lead = remote(address, 0).base.wrapping_sub(bounce.as_ptr().addr()) % PAGE;
    let in_step = &mut bounce[lead..lead + buffer.len()];
    read(pid, address, in_step)?;
    for (to, from) in buffer.chunks_mut(PART).zip(in_step.chunks(PART)) {
        to.copy_from_slice(from);
    }
    Ok(())
}

impl Process {
    /// As `copy_from_user`.
    pub fn read(self, address: u64, buffer: &mut [u8]) -> nix::Result<()> {
        read(self.pid, address, buffer)
    }

    /// As `copy_to_user`.
    pub fn write(self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let place = [remote(address, bytes.len())];
        whole(process_vm_writev(self.pid, &[IoSlice::new(bytes)], &place), bytes.len())
    }

    /// The C string at `address`, if there is one.
    pub fn read_string(self, address: u64) -> Option<OsString> {
        // A copy that runs into unmapped memory stops short.
        let mut bytes = vec![0; 4096];
        let place = [remote(address, bytes.len())];
        let copied = process_vm_readv(self.pid, &mut [IoSliceMut::new(&mut bytes)], &place).ok()?;
        bytes.truncate(bytes[..copied].iter().position(|&byte| byte == 0)?);
        Some(OsString::from_vec(bytes))
    }
}

/// A file that a process has open.
pub struct OpenFile {
    pub device: u64,
    pub inode: u64,
    /// Keeps the inode's number from being reused.
    _path: File,
}

/// What process `pid` has open as `fd`.
pub fn open_file(pid: Pid, fd: i32) -> nix::Result<OpenFile> {
    let path =
        File::options().read(true).custom_flags(libc::O_PATH).open(format!("/proc/{pid}/fd/{fd}"));
    let path = path.map_err(|_| Errno::EBADF)?;
    let status = nix::sys::stat::fstat(&path)?;
    Ok(OpenFile { device: status.st_dev, inode: status.st_ino, _path: path })
}

/// What lies behind a [`Space`].
pub enum Memory {
    Process(Pid),
    /// The pages that a context's recovery records are on.
    Kernel(Rc<File>),
}

/// The model's host.
#[derive(Default)]
pub struct Bus {
    spaces: HashMap<Space, Memory>,
    last_space: Space,
    /// See [`read_in_step`].
    bounce: Vec<u8>,
    /// Those that the kernel has yet to act on.
    pub events: Vec<Event>,
}

impl Bus {
    /// Lets the adapters reach `memory`.
    pub fn attach(&mut self, memory: Memory) -> Space {
        self.last_space += 1;
        self.spaces.insert(self.last_space, memory);
        self.last_space
    }

    /// Ends that.
    pub fn detach(&mut self, space: Space) {
        self.spaces.remove(&space);
    }
}

impl Host for Bus {
    fn read(&mut self, space: Space, address: u64, buffer: &mut [u8]) -> Result<(), Unreachable> {
        match self.spaces.get(&space).ok_or(Unreachable)? {
            Memory::Process(pid) => {
                read_in_step(*pid, address, buffer, &mut self.bounce).map_err(|_| Unreachable)
            }
            Memory::Kernel(file) => file.read_exact_at(buffer, address).map_err(|_| Unreachable),
        }
    }

    fn write(&mut self, space: Space, mut pieces: &[(u64, &[u8])]) {
        let Some(&Memory::Process(pid)) = self.spaces.get(&space) else { return };
        // Linux copies one piece after another, and stops at the first that fails.
        while !pieces.is_empty() {
            let local: Vec<_> = pieces.iter().map(|(_, bytes)| IoSlice::new(bytes)).collect();
            let places: Vec<_> =
                pieces.iter().map(|&(at, bytes)| remote(at, bytes.len())).collect();
            let mut written = process_vm_writev(pid, &local, &places).unwrap_or(0);
            let failed = pieces.iter().position(|(_, bytes)| {
                written.checked_sub(bytes.len()).map(|rest| written = rest).is_none()
            });
            pieces = failed.map_or(&[], |failed| &pieces[failed + 1..]);
        }
    }

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }
}
