//! Firmware and the wire: carries out requests, and moves QPs between states.

mod requester;
mod responder;
mod state;

use std::time::Duration;

use crate::dma::Lane;
use crate::format::cqe::{self, SendStatus};
use crate::{AsyncKind, CqId, Fabric, Host, QpId};

/// Why a request did not succeed.
#[derive(Clone, Copy, Debug)]
enum Setback {
    /// It never will.
    Failed(SendStatus),
    /// Nothing answered.
    Silence,
    /// The responder has no receive posted.
    NotReady {
        /// The wait that the responder asks for.
        backoff: Duration,
        /// It takes receives from an SRQ, so no doorbell will say when there is one.
        shared: bool,
    },
}

impl Fabric {
    /// Writes one of `qp`'s CQEs. If the CQ can't take it, the QP fails.
    fn complete(
        &mut self,
        host: &mut dyn Host,
        qp: QpId,
        cq: CqId,
        lane: Lane,
        bytes: [u8; cqe::SIZE],
        solicited: bool,
    ) {
        let written = self.adapters.cq(cq).is_ok_and(|cq| {
            cq.post(host, &mut self.dma, &mut self.log, lane, bytes, solicited).is_ok()
        });
        if !written {
            self.fail_with(qp, AsyncKind::QpCatastrophic);
        }
    }
}
