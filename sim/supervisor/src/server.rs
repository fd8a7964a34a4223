//! The supervisor's event loop: system calls from the preloaded library, control calls, signals
//! and the model's timers.

use crate::bus::Process;
use crate::kernel::{Kernel, Returned};
use crate::lifecycle::Child;
use crate::network;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt::PeerCredentials};
use nix::unistd::{Pid, geteuid};
use qedr_sim_control::{Summary, wire};
use qedr_sim_link::{BusyPoll, Reply, Request};
use std::collections::HashMap;
use std::io::{IoSlice, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::process::{self, Command};
use std::time::Duration;
use zerocopy::IntoBytes;

/// How often stores that start no work are collected when nothing else happens.
const IDLE_TICK: Duration = Duration::from_millis(100);

/// Tokens for epoll. Those above are peers.
const SIGNALS: u64 = 0;
const FILES: u64 = 1;
/// Each host has a listener for lines, and then one for control calls.
const FIRST_LISTENER: u64 = 2;
const LAST_LISTENER: u64 = 5;

enum Peer {
    /// The preloaded library in a process.
    Line(Process),
    Control(Pid),
}

/// The kernel, and the sockets through which it is reached.
pub struct Server {
    kernel: Kernel,
    epoll: Epoll,
    listeners: Vec<UnixListener>,
    peers: HashMap<u64, (UnixStream, Peer)>,
    last_token: u64,
}

fn watch(epoll: &Epoll, fd: impl AsFd, token: u64) -> nix::Result<()> {
    epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, token))
}

impl Server {
    /// Opens sockets that are named after `directory`, and tells `command` of them.
    pub fn listen(
        kernel: Kernel,
        directory: &Path,
        second_host: Option<&network::Peer>,
        command: &mut Command,
    ) -> Result<Self> {
        let run = directory.file_name().unwrap_or_default().to_string_lossy();
        let names = ["lines", "control"].map(|kind| format!("{run}.{}.{kind}", process::id()));
        command.env(qedr_sim_link::SOCKET_VARIABLE.to_str()?, &names[0]);
        command.env(wire::SOCKET_VARIABLE, &names[1]);
        // An abstract socket is known only in its own network namespace.
        let bind = |name| Ok(UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?);
        let bind_both = || names.iter().map(bind).collect::<Result<Vec<_>>>();
        let mut listeners = bind_both()?;
        if let Some(host) = second_host {
            listeners.extend(host.within(bind_both)?);
        }
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        watch(&epoll, kernel.files(), FILES)?;
        for (listener, token) in listeners.iter().zip(FIRST_LISTENER..) {
            watch(&epoll, listener, token)?;
        }
        Ok(Self { kernel, epoll, listeners, peers: HashMap::new(), last_token: LAST_LISTENER })
    }

    /// Serves until `child` ends, and returns its exit status.
    pub fn serve(&mut self, mut child: Child) -> Result<u8> {
        watch(&self.epoll, child.signals(), SIGNALS)?;
        raise_descriptor_limit()?;
        let mut ready = [EpollEvent::empty(); 256];
        let busy_poll = BusyPoll::new();
        loop {
            let wait = self.kernel.time_to_deadline().map_or(IDLE_TICK, |wait| wait.min(IDLE_TICK));
            let timeout = EpollTimeout::try_from(wait.as_micros().div_ceil(1000))?;
            let mut wait = |timeout| match self.epoll.wait(&mut ready, timeout) {
                Ok(0) | Err(Errno::EINTR) => None,
                count => Some(count),
            };
            let count = busy_poll.run(|| wait(EpollTimeout::ZERO)).or_else(|| wait(timeout));
            let count = count.transpose()?.unwrap_or(0);
            // Whatever happened before a request was sent comes before it: closes, then stores.
            let ready = &ready[..count];
            if ready.iter().any(|event| event.data() == FILES) {
                self.kernel.tend_files()?;
            }
            self.kernel.run_adapters();
            for event in ready {
                match event.data() {
                    SIGNALS => {
                        if let Some(status) = child.take_signal()? {
                            return Ok(status);
                        }
                    }
                    FILES => {}
                    token @ FIRST_LISTENER..=LAST_LISTENER => {
                        self.accept((token - FIRST_LISTENER).try_into()?)?;
                    }
                    token => self.answer(token),
                }
            }
            child.enforce_grace();
        }
    }

    /// The run so far.
    pub fn summary(&self) -> Summary {
        self.kernel.summary()
    }

    fn accept(&mut self, listener: usize) -> Result<()> {
        let (socket, _) = self.listeners[listener].accept().context("accepting a process")?;
        // An abstract socket has no permissions of its own.
        let credentials = getsockopt(&socket, PeerCredentials)?;
        if credentials.uid() != geteuid().as_raw() {
            return Ok(());
        }
        let pid = Pid::from_raw(credentials.pid());
        let peer = match listener % 2 {
            0 => Peer::Line(self.kernel.process_started(pid)),
            _ => Peer::Control(pid),
        };
        self.last_token += 1;
        watch(&self.epoll, &socket, self.last_token)?;
        self.peers.insert(self.last_token, (socket, peer));
        Ok(())
    }

    /// Serves one message, or forgets a peer that has gone.
    fn answer(&mut self, token: u64) {
        let Some((socket, peer)) = self.peers.get(&token) else { return };
        let served = match *peer {
            Peer::Line(process) => system_call(&mut self.kernel, socket, process),
            Peer::Control(pid) => control_call(&mut self.kernel, socket, pid),
        };
        if served.is_err() {
            if let Some((_, Peer::Line(process))) = self.peers.remove(&token) {
                self.kernel.process_ended(process);
            }
        }
    }
}

/// The supervisor holds a descriptor for each one that any program holds.
fn raise_descriptor_limit() -> nix::Result<()> {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let (_, hard) = getrlimit(RLIMIT_NOFILE)?;
    setrlimit(RLIMIT_NOFILE, hard, hard)
}

fn system_call(kernel: &mut Kernel, mut socket: &UnixStream, process: Process) -> Result<()> {
    let mut request = Request::default();
    socket.read_exact(request.as_mut_bytes())?;
    let (errno, Returned { value, file }) = match kernel.system_call(process, &request) {
        Ok(returned) => (0, returned),
        Err(errno) => (errno as i32, Returned::default()),
    };
    let reply = Reply { errno, reserved: 0, value };
    let fd = file.as_ref().map(|file| [file.as_raw_fd()]);
    let rights = fd.as_ref().map(|fd| ControlMessage::ScmRights(fd));
    let bytes = [IoSlice::new(reply.as_bytes())];
    sendmsg::<()>(socket.as_raw_fd(), &bytes, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

fn control_call(kernel: &mut Kernel, socket: &UnixStream, pid: Pid) -> Result<()> {
    let answer = kernel.control_call(pid, wire::receive(socket)?);
    Ok(wire::send(socket, &answer)?)
}
