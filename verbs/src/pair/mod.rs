//! Connected QPs, with everything that they need.
//!
//! A [`Node`] is an open device with its domain, CQs and buffer. A [`Side`] is a QP on a node, and
//! a [`Pair`] is two sides in one process. A side whose peer is on another host connects through
//! [`Handshake`](crate::Handshake).

mod node;
mod setup;
mod side;

pub use node::{Node, Port};
pub use setup::{Setup, Transport, cap};
pub use side::Side;

use crate::{Connection, Result, connect};

/// Two QPs that face each other.
#[derive(Debug)]
pub struct Pair {
    /// The connection, once there is one.
    pub connection: Option<Connection>,
    /// The side that connects. On XRC it only sends.
    pub a: Side,
    /// The side that listens. On XRC it only receives.
    pub b: Side,
}

impl Pair {
    /// A new QP on each node, in the RESET state.
    pub fn create(a: &Node, b: &Node) -> Result<Self> {
        let a = Side { peer_srqn: b.xrc_srq_number()?, ..Side::new(a, a.spec())? };
        Ok(Self { connection: None, a, b: Side::new(b, b.peer_spec())? })
    }

    /// Connects the QPs, which must be in the RESET or INIT state.
    pub fn connect(mut self) -> Result<Self> {
        self.connection = Some(connect(self.a.end(), self.b.end(), &self.a.setup.link)?);
        Ok(self)
    }
}
