//! The two ends of a check, and what both of them can do.

use super::end::End;
use crate::adapter::Protocol;
use crate::dpm::Dpm;
use anyhow::{Result, ensure};
use qedr_verbs::{Link, sys::*};
use serde::{Deserialize, Serialize};

/// From the adapter that posts the requests to the one that answers them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Route {
    pub requester: End,
    pub responder: End,
    /// The requester's.
    pub dpm: Dpm,
    pub terms: Terms,
}

/// What both ends of a connection must agree on.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Terms {
    pub mtu: ibv_mtu,
    reads: u8,
}

impl Terms {
    /// The settings for a connection.
    pub fn link(self) -> Link {
        Link { mtu: self.mtu, reads: self.reads, patience: super::PATIENCE, ..Link::default() }
    }
}

impl Route {
    /// The route between two ends, which may be one adapter twice.
    pub fn new(requester: End, responder: End, dpm: Dpm) -> Result<Self> {
        ensure!(
            requester.protocol == responder.protocol,
            "{} is set to {} and {} to {}, so they can't talk",
            requester.adapter,
            requester.protocol,
            responder.adapter,
            responder.protocol
        );
        let terms = Terms {
            mtu: requester.mtu.min(responder.mtu).clamp(IBV_MTU_256, IBV_MTU_4096),
            reads: requester.reads.min(responder.reads).min(Link::default().reads),
        };
        Ok(Self { requester, responder, dpm, terms })
    }

    /// That of both ends.
    pub fn protocol(&self) -> Protocol {
        self.requester.protocol
    }

    /// Whether both ends have what `has` asks about.
    pub fn both(&self, has: impl Fn(&End) -> bool) -> bool {
        has(&self.requester) && has(&self.responder)
    }

    /// Whether both ends have one address.
    pub fn is_loopback(&self) -> bool {
        self.requester.address == self.responder.address
    }
}

/// The most bytes that a request can carry inline.
pub fn inline_limit(protocol: Protocol) -> usize {
    match protocol {
        Protocol::Roce => 256,
        Protocol::Iwarp => 128,
    }
}

/// The payload of a full packet.
pub fn mtu_bytes(mtu: ibv_mtu) -> usize {
    128 << mtu.clamp(IBV_MTU_256, IBV_MTU_4096)
}
