//! Other ways that firmware may behave, where no source says which is the real one.

/// Each is off by default.
///
/// The four refusals stand for an adapter that works with stock libqedr and dislikes one of the
/// ways in which qedr-rs departs from it. No source says that one does. They are here to test that
/// `qedrctl check` would find it out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    /// A send with invalidate may name an ordinary memory region. InfiniBand allows only memory
    /// windows and fast-registered regions, which programs can't have on this adapter.
    pub invalidates_regions: bool,
    /// A local access error on an SRQ gets a CQE of the RQ type, as Marvell's release notes say of
    /// older firmware.
    pub srq_errors_as_rq: bool,
    /// A burst in any window but the first fails its QP.
    pub refuses_dpm_windows: bool,
    /// A CQ doorbell that gives back more than 32 entries breaks its CQ.
    pub refuses_late_cq_doorbell: bool,
    /// An RQ doorbell that announces more than one WQE fails its QP.
    pub refuses_receive_lists: bool,
    /// A QP fails when its outstanding send WQEs would not fit the ring if each were the largest.
    pub refuses_small_rings: bool,
}

/// The most entries in one doorbell under [`Quirks::refuses_late_cq_doorbell`].
pub(crate) const PROMPT_CQ_DOORBELL: u32 = 32;
