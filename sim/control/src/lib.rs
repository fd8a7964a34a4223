//! Lets a program that runs inside `qedr-sim` inspect and disturb the simulator.
//!
//! Every doorbell that was rung before a call has reached the adapter when the call is served.
#![forbid(unsafe_code)]

pub mod wire;

pub use qedr_model as model;

use model::{AdapterId, Counters, CqId, Object, Probe, QpId, Reply, SrqId};
use serde::{Deserialize, Serialize};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::{env, io};
use wire::{Answer, Question};

/// Why a control call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no simulator to talk to.
    #[error("this process is not running under qedr-sim")]
    Outside,
    /// The socket failed.
    #[error("the simulator's control socket: {0}")]
    Socket(#[from] io::Error),
    /// The two ends are of different versions.
    #[error("a control message is malformed: {0}")]
    Encoding(#[from] postcard::Error),
    /// The simulator could not do what was asked.
    #[error("the simulator answered {0:?}")]
    Refused(Box<Answer>),
}

/// What the simulated kernel holds for one process.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Live {
    pub contexts: usize,
    pub pds: usize,
    pub mrs: usize,
    pub cqs: usize,
    pub qps: usize,
    pub srqs: usize,
    pub xrcds: usize,
    /// Completion channels.
    pub channels: usize,
    /// Doorbell regions and recovery records that the process has mapped.
    pub mappings: usize,
    /// The whole pages of rings, producer pairs and memory regions.
    pub pinned_bytes: u64,
}

/// A kind of call that can be made to fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// A uverbs command.
    Command,
    /// An `mmap` of a uverbs device.
    Mmap,
}

/// A provider library that opened a device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Served {
    /// The library, with links resolved.
    pub path: PathBuf,
    /// Whether it is qedr-rs.
    pub ours: bool,
    /// How many contexts it opened.
    pub contexts: u64,
}

/// What has happened in a run. `--summary` writes it as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub providers: Vec<Served>,
    pub counters: Counters,
    /// Each reason why the run fails.
    pub violations: Vec<String>,
}

/// A connection to the simulator, on behalf of the process that made it.
#[derive(Debug)]
pub struct Control(Mutex<UnixStream>);

/// Asks a question whose answer must match a pattern.
macro_rules! ask {
    ($control:expr, $question:expr, $pattern:pat => $value:expr) => {
        match $control.exchange(&$question)? {
            $pattern => Ok($value),
            other => Err(Error::Refused(Box::new(other))),
        }
    };
}

impl Control {
    /// Connects to the simulator that this process runs in.
    pub fn connect() -> Result<Self, Error> {
        let name = env::var(wire::SOCKET_VARIABLE).map_err(|_| Error::Outside)?;
        Ok(Self(Mutex::new(UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?)))
    }

    fn exchange(&self, question: &Question) -> Result<Answer, Error> {
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        wire::send(&*socket, question)?;
        wire::receive(&*socket)
    }

    /// Passes a probe to the adapter model.
    pub fn probe(&self, probe: Probe) -> Result<Reply, Error> {
        ask!(self, Question::Probe(probe), Answer::Probe(reply) => reply)
    }

    /// The model's name for the CQ with this `handle`, in the context whose `cmd_fd` is `fd`.
    pub fn cq_id(&self, fd: i32, handle: u32) -> Result<CqId, Error> {
        ask!(self, Question::Find { fd, handle }, Answer::Found(Some(Object::Cq(id))) => id)
    }

    /// The model's name for the SRQ with this `handle`, in the context whose `cmd_fd` is `fd`.
    pub fn srq_id(&self, fd: i32, handle: u32) -> Result<SrqId, Error> {
        ask!(self, Question::Find { fd, handle }, Answer::Found(Some(Object::Srq(id))) => id)
    }

    /// Counts what the kernel holds for this process.
    pub fn live(&self) -> Result<Live, Error> {
        ask!(self, Question::Live, Answer::Live(live) => live)
    }

    /// The same for another process of the run.
    pub fn live_of(&self, pid: i32) -> Result<Live, Error> {
        ask!(self, Question::LiveOf(pid), Answer::Live(live) => live)
    }

    /// Makes this process's `nth` call of a kind from now fail with `errno`, and do nothing else.
    /// The next call is number 1.
    pub fn fail_nth(&self, call: Call, nth: u32, errno: i32) -> Result<(), Error> {
        ask!(self, Question::FailNth { call, nth, errno }, Answer::Fired(_) => ())
    }

    /// Ends [`fail_nth`](Self::fail_nth), and tells whether a call failed by it.
    pub fn disarm(&self) -> Result<bool, Error> {
        ask!(self, Question::Disarm, Answer::Fired(fired) => fired)
    }

    /// Joins two iWARP QPs, each given by adapter and number, as an accepted connection would.
    pub fn connect_iwarp(&self, a: (AdapterId, u32), b: (AdapterId, u32)) -> Result<(), Error> {
        let [a, b] = [a, b].map(|(adapter, number)| QpId { adapter, number });
        ask!(self, Question::Probe(Probe::Connect(a, b)), Answer::Probe(Reply::Done) => ())
    }

    /// The rdma_cm ports on which someone listens.
    pub fn listening_ports(&self) -> Result<Vec<u16>, Error> {
        ask!(self, Question::ListeningPorts, Answer::Ports(ports) => ports)
    }

    /// The run so far.
    pub fn summary(&self) -> Result<Summary, Error> {
        ask!(self, Question::Summary, Answer::Summary(summary) => *summary)
    }
}
