//! Open files. Each device and each event channel is a pipe, whose reading end the program holds.
//!
//! So `read`, `poll`, `fcntl`, `dup` and `close` work on them with no hook, and we learn that the
//! last copy is closed just when a kernel would.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::stat::fstat;
use nix::unistd::pipe2;
use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

/// An open file: its pipe's inode.
pub type FileId = u64;

struct Pipe {
    writer: File,
    /// Events that the pipe had no room for.
    backlog: VecDeque<Vec<u8>>,
}

impl Pipe {
    fn flush(&mut self) {
        // A write this small goes whole or not at all.
        while self.backlog.front().is_some_and(|event| self.writer.write(event).is_ok()) {
            self.backlog.pop_front();
        }
    }
}

/// Every open file.
pub struct Pipes {
    pipes: HashMap<FileId, Pipe>,
    epoll: Epoll,
}

impl Pipes {
    /// None yet.
    pub fn new() -> nix::Result<Self> {
        Ok(Self { pipes: HashMap::new(), epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)? })
    }

    /// Readable when [`tend`](Self::tend) has work.
    pub fn readiness(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    /// Makes a file, and returns the program's end of it.
    pub fn open(&mut self) -> nix::Result<(FileId, OwnedFd)> {
        let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
        fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let file = fstat(&writer)?.st_ino;
        self.epoll
            .add(&writer, EpollEvent::new(EpollFlags::EPOLLOUT | EpollFlags::EPOLLET, file))?;
        self.pipes.insert(file, Pipe { writer: writer.into(), backlog: VecDeque::new() });
        Ok((file, reader))
    }

    /// Queues an event, unless the file has been closed.
    pub fn push(&mut self, file: FileId, event: &[u8]) {
        if let Some(pipe) = self.pipes.get_mut(&file) {
            pipe.backlog.push_back(event.to_vec());
            pipe.flush();
        }
    }

    /// Takes back the unread events of `size` bytes that `unwanted` picks, and counts them.
    pub fn withdraw(
        &mut self,
        file: FileId,
        size: usize,
        mut unwanted: impl FnMut(&[u8]) -> bool,
    ) -> u32 {
        let Some(pipe) = self.pipes.get_mut(&file) else { return 0 };
        let path = format!("/proc/self/fd/{}", pipe.writer.as_raw_fd());
        let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let mut unread = Vec::new();
        // This ends with an error, once the pipe is empty.
        let _ = reader.and_then(|mut reader| reader.read_to_end(&mut unread));
        let queued = unread.chunks(size).map(<[u8]>::to_vec).chain(pipe.backlog.drain(..));
        let (withdrawn, kept): (VecDeque<_>, _) = queued.partition(|event| unwanted(event));
        pipe.backlog = kept;
        pipe.flush();
        withdrawn.len().try_into().unwrap_or(u32::MAX)
    }

    /// Refills the pipes that have room again, and returns the files that have been closed.
    pub fn tend(&mut self) -> nix::Result<Vec<FileId>> {
        let (mut closed, mut ready) = (Vec::new(), [EpollEvent::empty(); 64]);
        loop {
            let count = self.epoll.wait(&mut ready, EpollTimeout::ZERO)?;
            for event in &ready[..count] {
                if event.events().contains(EpollFlags::EPOLLERR) {
                    closed.extend(self.pipes.remove(&event.data()).map(|_| event.data()));
                } else if let Some(pipe) = self.pipes.get_mut(&event.data()) {
                    pipe.flush();
                }
            }
            if count < ready.len() {
                return Ok(closed);
            }
        }
    }
}
