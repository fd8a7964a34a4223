//! Questions and commands for the model from a test that runs on top of it.

use serde::{Deserialize, Serialize};

use crate::{
    AsyncKind, Counters, CqId, CqInfo, Error, Faults, Inventory, Object, QpId, QpInfo, SrqId,
    SrqInfo, TraceEvent, Violation,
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
    /// Runs what can run, as [`Probe::Resume`] does, and then pauses again.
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
