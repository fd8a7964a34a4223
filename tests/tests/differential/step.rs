//! What one call to a provider did, as the adapter and the program saw it.

use qedr_sim_control::model::TraceEvent;
use qedr_verbs::Wc;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// A list or batch of this many sends.
    Send(usize),
    /// A list of this many receives.
    Receive(usize),
    /// One poll. A send with invalidate would have named this key.
    Poll {
        doomed_key: u32,
    },
    Arm,
    /// Changes of state.
    Modify,
    /// The adapter was allowed to work.
    Run,
    /// The CQs raised this many events.
    Events(usize),
    /// The hash of all registered memory at the end of a session.
    Memory(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub call: Call,
    pub xrc: bool,
    pub completions: Vec<Completion>,
    pub trace: Vec<TraceEvent>,
}

/// A work completion without `vendor_err`, which stock libqedr never writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completion {
    pub id: u64,
    pub status: u32,
    pub qp_num: u32,
    pub opcode: u32,
    pub byte_len: u32,
    pub flags: u32,
    pub imm: Option<u32>,
    pub invalidated: Option<u32>,
}

impl From<Wc> for Completion {
    fn from(wc: Wc) -> Self {
        let Wc { id, status, qp_num, opcode, byte_len, flags, imm, invalidated, .. } = wc;
        Self { id, status, qp_num, opcode, byte_len, flags, imm, invalidated }
    }
}
