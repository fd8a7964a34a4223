//! The rules that a provider must keep, and reports of breaking them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A way to break the adapter's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rule {
    /// A store that is misaligned, or not as wide as its register.
    StoreWidth,
    /// A store to an offset with no register, or to a window that was not granted.
    NoSuchRegister,
    /// A doorbell for a queue that does not exist, or that belongs to another context.
    NoSuchQueue,
    /// A store to a window past the 256 that firmware can tell apart.
    WindowId,
    /// A recovery record that does not hold its own queue's icid, so that a replay rings another.
    RecordIcid,
    /// A doorbell with wrong flags or parameters.
    DoorbellFormat,
    /// A producer index that goes backwards, or that announces more than the ring can hold.
    ProducerIndex,
    /// A CQ consumer index that goes backwards, or past the last entry written.
    ConsumerIndex,
    /// A send announced on a RoCE QP in INIT or RTR.
    SendBeforeReady,
    /// An iWARP RQ doorbell that its second doorbell did not follow.
    MissingSecondDoorbell,
    /// A store to a DPM window in a form that the kernel did not grant.
    DpmNotGranted,
    /// A burst header with an impossible size or type.
    BurstHeader,
    /// A continuation with no open burst, or past the declared size.
    StrayContinuation,
    /// A continuation that does not follow the one before.
    BurstNotContiguous,
    /// A burst that starts while another is open in the same window.
    WindowShared,
    /// A send doorbell that arrives while the queue's own burst is still open.
    BurstIncomplete,
    /// A burst on a send queue that is not idle.
    BurstOnBusyQueue,
    /// A burst that differs from the WQE in the ring.
    BurstMismatch,
    /// A burst for a request that its form can't carry.
    BurstUnsuitable,
    /// An enhanced burst to the adapter's own GID.
    EdpmLoopback,
    /// An enhanced burst on an XRC QP.
    EdpmOnXrc,
    /// A WQE with an unknown type, wrong flags, or sizes that disagree.
    WqeFormat,
    /// Immediate data on iWARP, which has none.
    ImmOnIwarp,
    /// A WQE with more than four SGEs.
    TooManySges,
    /// More inline data than the protocol allows.
    InlineTooLong,
    /// A WQE whose `prev_wqe_size` is not the size of the one before.
    PreviousSize,
    /// More descriptors outstanding than the ring holds, so that one was overwritten.
    RingOverrun,
    /// A ring that is not whole aligned pages, or has more pages than firmware can be told.
    RingShape,
    /// An SRQ whose stated page size is not that of its page list.
    SrqPageSize,
    /// A CQ buffer whose size is not what the kernel computed.
    CqSize,
}

/// One breach of a rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// Where, and with which values.
    pub detail: String,
}

impl Violation {
    pub(crate) fn new(rule: Rule, detail: impl Into<String>) -> Self {
        Self { rule, detail: detail.into() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

/// Returns a [`Violation`] of the named rule from the function, unless the condition holds.
macro_rules! require {
    ($holds:expr, $rule:ident, $($detail:tt)+) => {
        if !$holds {
            return Err($crate::Violation::new($crate::Rule::$rule, format!($($detail)+)));
        }
    };
}
pub(crate) use require;
