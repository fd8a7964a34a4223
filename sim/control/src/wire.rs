//! The control socket's messages: each is a length and then a value in postcard's encoding.

use crate::{Call, Error, Live, Summary};
use qedr_model::{Object, Probe, Reply};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io::{Read, Write};

/// The environment variable that holds the name of the abstract control socket.
pub const SOCKET_VARIABLE: &str = "QEDR_SIM";

/// What [`Control`](crate::Control) asks. Each variant is one of its methods.
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Probe(Probe),
    Find { fd: i32, handle: u32 },
    Live,
    LiveOf(i32),
    FailNth { call: Call, nth: u32, errno: i32 },
    Disarm,
    ListeningPorts,
    Summary,
}

/// What the supervisor answers.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Probe(Reply),
    Found(Option<Object>),
    Live(Live),
    Fired(bool),
    Ports(Vec<u16>),
    Summary(Box<Summary>),
}

/// Sends one message.
pub fn send(mut socket: impl Write, message: &impl Serialize) -> Result<(), Error> {
    let mut frame = postcard::to_extend(message, vec![0; size_of::<usize>()])?;
    let (length, body) = frame.split_at_mut(size_of::<usize>());
    length.copy_from_slice(&body.len().to_ne_bytes());
    Ok(socket.write_all(&frame)?)
}

/// Waits for one message.
pub fn receive<T: DeserializeOwned>(mut socket: impl Read) -> Result<T, Error> {
    let mut length = [0; size_of::<u64>()];
    socket.read_exact(&mut length)?;
    let mut body = Vec::new();
    socket.take(u64::from_ne_bytes(length)).read_to_end(&mut body)?;
    Ok(postcard::from_bytes(&body)?)
}
