//! A CQ of either interface.

use std::ops::Deref;

use crate::{ALL_WC_FIELDS, Channel, Context, Cq, CqEx, Pd, Result, Wc, sys::*};

/// Which calls post sends and poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    /// `ibv_post_send` and `ibv_poll_cq`.
    Classic,
    /// `ibv_wr_*` and the extended CQ, which stock libqedr lacks.
    Extended,
}

/// A CQ, polled through the interface that it was made for.
#[derive(Clone, Debug)]
pub enum AnyCq {
    /// From `ibv_create_cq`.
    Classic(Cq),
    /// From `ibv_create_cq_ex`.
    Extended(CqEx),
}

impl Deref for AnyCq {
    type Target = Cq;

    #[inline]
    fn deref(&self) -> &Cq {
        match self {
            Self::Classic(cq) => cq,
            Self::Extended(cq) => cq,
        }
    }
}

impl AnyCq {
    /// Makes one for `interface`.
    pub fn new(
        context: &Context,
        interface: Interface,
        entries: u32,
        channel: Option<&Channel>,
    ) -> Result<Self> {
        match interface {
            Interface::Classic => context.create_cq(entries, channel).map(Self::Classic),
            Interface::Extended => context.create_cq_ex(entries, channel).map(Self::Extended),
        }
    }

    /// Makes an extended one that takes no lock, in the parent domain `domain`.
    ///
    /// # Safety
    /// Only one thread at a time may use it.
    pub unsafe fn single_threaded(
        context: &Context,
        domain: &Pd,
        entries: u32,
        channel: Option<&Channel>,
    ) -> Result<Self> {
        let attr = ibv_cq_init_attr_ex {
            cqe: entries,
            wc_flags: ALL_WC_FIELDS.into(),
            comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS,
            flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
            ..Default::default()
        };
        // SAFETY: the caller keeps it to one thread.
        unsafe { context.create_cq_ex_with(attr, channel, Some(domain)) }.map(Self::Extended)
    }

    /// One poll, for up to `most` completions.
    pub fn try_take(&self, most: usize) -> Result<Vec<Wc>> {
        match self {
            Self::Classic(cq) => cq.poll(most),
            Self::Extended(cq) => cq.poll_ex(most),
        }
    }
}
