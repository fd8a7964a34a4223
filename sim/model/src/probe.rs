//! Questions and commands for the model from a test that runs on top of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::dma::Lane;
use crate::{
    AsyncKind, Counters, CqId, CqInfo, Error, Fabric, Faults, Host, Inventory, Object, QpId,
    QpInfo, SrqId, SrqInfo, TraceEvent, Violation,
};

/// A request to [`Fabric::probe`](crate::Fabric::probe). Those that name no reply get
/// [`Reply::Done`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Probe {
    /// Starts or stops keeping trace events for [`Probe::TakeTrace`].
    KeepTrace(bool),
    /// Takes the events kept so far, followed by the recovery record of each queue that has been
    /// rung since the last time: [`Reply::Trace`].
    TakeTrace,
    /// Reads the counters: [`Reply::Counters`].
    Counters,
    /// Takes the violations, so that they no longer fail the run: [`Reply::Violations`].
    TakeViolations,
    /// Holds all execution and flushing. Doorbells are still heard and WQEs fetched.
    Pause,
    /// Ends a pause, and tries every waiting request again before it replies.
    Resume,
    /// Runs what can run, as [`Probe::Resume`] does, and then pauses again. QPs take their turns by
    /// number, so that the outcome does not depend on the order of their doorbells.
    Step,
    /// Writes any 32 bytes as a CQ's next entry. Only the toggle bit is set by the model.
    WriteCqe(CqId, [u8; 32]),
    /// Lists what exists: [`Reply::Inventory`].
    Inventory,
    /// Describes a CQ: [`Reply::Cq`].
    DescribeCq(CqId),
    /// Describes a QP: [`Reply::Qp`].
    DescribeQp(QpId),
    /// Describes an SRQ, after a fresh look at its producer pair: [`Reply::Srq`].
    DescribeSrq(SrqId),
    /// Raises an asynchronous event, and changes nothing else.
    Raise(AsyncKind, Object),
    /// Replaces the seeded faults.
    SetFaults(Faults),
    /// Drops every doorbell and burst from now until [`Probe::Recover`].
    DropDoorbells,
    /// Replays every recovery record, as the kernel does after an overflow.
    Recover,
    /// Puts a QP in the error state behind its owner's back. A RoCE peer is not told.
    Kill(QpId),
    /// Connects two iWARP QPs with no connection manager.
    Connect(QpId, QpId),
}

/// The answer to a [`Probe`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// It was done.
    Done,
    /// It could not be done.
    Failed(Error),
    /// Trace events, oldest first.
    Trace(Vec<TraceEvent>),
    /// The counters.
    Counters(Box<Counters>),
    /// Violations, oldest first.
    Violations(Vec<Violation>),
    /// What exists.
    Inventory(Inventory),
    /// A CQ.
    Cq(CqInfo),
    /// A QP.
    Qp(Box<QpInfo>),
    /// An SRQ.
    Srq(SrqInfo),
}

impl Fabric {
    /// Answers a probe. Call [`Fabric::run`] afterwards, as after any other call.
    pub fn probe(&mut self, host: &mut dyn Host, now: Duration, probe: Probe) -> Reply {
        self.now = now;
        let reply = self.answer(host, probe).unwrap_or_else(Reply::Failed);
        self.run(host, now);
        reply
    }

    fn answer(&mut self, host: &mut dyn Host, probe: Probe) -> Result<Reply, Error> {
        match probe {
            Probe::KeepTrace(keep) => self.log.keep_trace(keep),
            Probe::TakeTrace => {
                self.trace_records(host);
                return Ok(Reply::Trace(self.log.take_trace()));
            }
            Probe::Counters => return Ok(Reply::Counters(Box::new(self.log.counters))),
            Probe::TakeViolations => {
                return Ok(Reply::Violations(std::mem::take(&mut self.log.violations)));
            }
            Probe::Pause => self.paused = true,
            Probe::Resume | Probe::Step => {
                self.paused = false;
                self.wake_waiting();
                if probe == Probe::Step {
                    self.ready.make_contiguous().sort_unstable();
                }
                self.run(host, self.now);
                self.paused = probe == Probe::Step;
            }
            Probe::WriteCqe(cq, bytes) => {
                let cq = self.adapters.cq(cq)?;
                cq.post(host, &mut self.dma, &mut self.log, Lane::Late, bytes, false)
                    .map_err(|_| Error::Invalid(format!("CQ {} has overflowed", cq.id.icid)))?;
            }
            Probe::Inventory => return Ok(Reply::Inventory(self.inventory())),
            Probe::DescribeCq(cq) => return self.describe_cq(host, cq).map(Reply::Cq),
            Probe::DescribeQp(qp) => return Ok(Reply::Qp(Box::new(self.describe_qp(host, qp)?))),
            Probe::DescribeSrq(srq) => return self.describe_srq(host, srq).map(Reply::Srq),
            Probe::Raise(kind, object) => {
                let handle = match object {
                    Object::Cq(cq) => self.adapters.cq(cq)?.handle,
                    Object::Qp(qp) => self.adapters.qp(qp)?.async_handle,
                    Object::Srq(srq) => self.adapters.srq(srq)?.id.id.into(),
                };
                self.log.raise(kind, object, handle);
            }
            Probe::SetFaults(faults) => self.set_faults(faults),
            Probe::DropDoorbells => self.drop_doorbells(),
            Probe::Recover => self.recover(host),
            Probe::Kill(qp) => {
                self.adapters.qp(qp)?;
                self.fail(qp);
            }
            Probe::Connect(a, b) => self.connect(a, b)?,
        }
        Ok(Reply::Done)
    }
}
