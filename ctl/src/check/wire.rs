//! What the requester's side and the responder's say to each other: lines of JSON on a socket.
//!
//! The test data never passes here. Both sides draw it from the same seed, and each checks its own
//! memory. The other side may be any program at all, so nothing that it sends is trusted.

use super::datagrams::{Heard, Target};
use super::end::End;
use super::plan::{Case, Group};
use super::route::Terms;
use super::supervisor::Cast;
use super::trial::Stall;
use crate::loaded::Server;
use anyhow::{Context, Result, anyhow, bail, ensure};
use qedr_verbs::Address;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use socket2::Socket;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

const LONGEST_LINE: usize = 8192;

/// From the requester's side. Each gets one [`Reply`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Opens a session between two hosts, which must have the same [`edition`].
    Hello(String),
    /// Starts a responder, in place of the one before.
    Begin(Cast),
    /// Makes a QP, beside those that there are or else on new queues and memory.
    Open { group: Group, terms: Terms, is_sibling: bool },
    /// Connects that QP.
    Start(Address),
    /// Fills the buffer for one round of a case, and posts its receives.
    Prepare { case: Case, seed: u64 },
    /// Checks that round's completions and bytes.
    Verify,
    /// Makes a UD QP.
    OpenUd,
    /// Sends datagrams from that, and says which it has received.
    SendUd(Target),
    /// Ends the session, with the check's result.
    End { passed: bool },
}

/// From the responder's side.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Welcome(End),
    Began(Server),
    Opened {
        address: Address,
        buffer: u64,
        rkey: u32,
        srqn: Option<u32>,
    },
    /// With the key of a region that the round may invalidate.
    Prepared {
        doomed_key: u32,
    },
    /// With the QP's number, unless UD is turned off.
    OpenedUd(Option<u32>),
    Heard(Heard),
    Done,
    /// A receive completed with this status, as it may.
    Refused(String),
    Failed {
        reason: String,
        is_stall: bool,
    },
}

impl From<anyhow::Error> for Reply {
    fn from(error: anyhow::Error) -> Self {
        let reason = format!("{error:#}").chars().take(LONGEST_LINE / 8).collect();
        Self::Failed { reason, is_stall: error.is::<Stall>() }
    }
}

/// What two qedrctls must share to understand each other: their version, and their random numbers.
pub fn edition() -> String {
    format!("qedrctl {} ({:x})", env!("CARGO_PKG_VERSION"), fastrand::Rng::with_seed(0).u16(..))
}

/// Gives an order whose reply must match a pattern.
macro_rules! ask {
    ($wire:expr, $order:expr, $pattern:pat => $value:expr) => {
        $wire.ask(&$order).and_then(|reply| match reply {
            $pattern => Ok($value),
            other => Err(anyhow::anyhow!("the responder answered {other:?}")),
        })
    };
}
pub(super) use ask;

/// One end of the socket.
pub struct Wire(BufReader<Socket>);

impl Wire {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self(BufReader::new(Socket::from(socket.into())))
    }

    /// The socket that a worker has for its standard input.
    pub fn inherited() -> Result<Self> {
        Ok(Self::new(std::io::stdin().as_fd().try_clone_to_owned()?))
    }

    /// The socket, for a worker to inherit.
    pub fn share(&self) -> Result<OwnedFd> {
        Ok(self.0.get_ref().try_clone()?.into())
    }

    /// Sends a message. A reply has the `id` of its order.
    pub fn send(&mut self, id: u64, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(&(id, message))? + "\n";
        let socket = self.0.get_mut();
        socket.set_write_timeout(Some(super::PATIENCE))?;
        socket.write_all(line.as_bytes()).context("the other side has gone")
    }

    /// Waits for a message, for `patience` in all however slowly its bytes come.
    pub fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> Result<(u64, T)> {
        let line = self.line(Instant::now() + patience)?;
        let parse = || serde_json::from_value(defused(serde_json::from_slice(&line).ok()?)).ok();
        parse().context("the other side does not speak qedrctl's protocol")
    }

    fn line(&mut self, deadline: Instant) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            let left = deadline.saturating_duration_since(Instant::now());
            ensure!(
                left > Duration::from_millis(1),
                Stall("the other side does not answer".into())
            );
            ensure!(line.len() < LONGEST_LINE, "the other side does not speak qedrctl's protocol");
            self.0.get_ref().set_read_timeout(Some(left))?;
            let bytes = match self.0.fill_buf() {
                Ok([]) => bail!("the other side has gone"),
                Ok(bytes) => bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or(bytes),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    &[]
                }
                Err(error) => return Err(anyhow!(error).context("the other side has gone")),
            };
            line.extend_from_slice(bytes);
            let taken = bytes.len();
            self.0.consume(taken);
        }
        Ok(line)
    }

    /// Gives an order, and waits for its reply. A failure there is an error here.
    pub fn ask(&mut self, order: &Order) -> Result<Reply> {
        let id = fastrand::u64(..);
        self.send(id, order)?;
        let deadline = Instant::now() + 3 * super::PATIENCE;
        loop {
            // A worker that died may have left the reply to its last order behind.
            match self.receive(deadline.saturating_duration_since(Instant::now()))? {
                (other, _) if other != id => {}
                (_, Reply::Failed { reason, is_stall: true }) => bail!(Stall(reason)),
                (_, Reply::Failed { reason, .. }) => bail!(reason),
                (_, reply) => return Ok(reply),
            }
        }
    }
}

/// `value` with no control character in any string, since those may reach a terminal.
fn defused(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace(char::is_control, " ").into(),
        Value::Array(items) => items.into_iter().map(defused).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, it)| (key, defused(it))).collect(),
        other => other,
    }
}
