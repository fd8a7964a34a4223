//! How large a QP's rings are, and what they then guarantee.
//!
//! A ring holds a full queue of the largest request that the caps allow. Shallow queues get room
//! for the adapter's largest, as with stock libqedr, so that programs which never asked for their
//! inline data or SGEs still fit.

use crate::context::Context;
use crate::error::{Errno, Result};
use crate::hw::sq::{ATOMIC_ELEMENTS, HEADER_ELEMENTS, MAX_ELEMENTS};
use crate::hw::{Element, MAX_SGES, inline};
use crate::settings::Departure;
use rdma_core_sys::ibv_qp_cap;

/// The most SGEs, as caps count them. A program that asks for more is granted this many: the
/// kernel advertises none for SRQs, so programs guess, and UCX asks for 5 and reads back its caps.
#[expect(clippy::cast_possible_truncation, reason = "4")]
pub const MAX_SGES_CAP: u32 = MAX_SGES as u32;

/// This many requests of any size fit in a queue that is at least as deep.
const ROOMY_DEPTH: u16 = 64;

/// A queue's depth, and the elements that its ring needs before rounding up to pages.
#[derive(Debug, Clone, Copy)]
pub struct RingSize {
    pub depth: u16,
    pub elements: usize,
}

impl RingSize {
    /// `depth` is within the adapter's limits.
    fn new(context: &Context, depth: u32, each: usize, largest: usize) -> Self {
        let depth = u16::try_from(depth.max(1)).unwrap_or(u16::MAX);
        let roomy =
            if context.settings.allows(Departure::SmallRings) { ROOMY_DEPTH } else { depth };
        let elements = (usize::from(depth) * each).max(usize::from(depth.min(roomy)) * largest);
        Self { depth, elements }
    }

    pub fn send(context: &Context, cap: &ibv_qp_cap) -> Result<Self> {
        let (sges, inline) =
            (cap.max_send_sge.min(MAX_SGES_CAP) as usize, cap.max_inline_data as usize);
        Errno::INVALID.unless(
            cap.max_send_wr <= context.limits.sends
                && inline <= context.protocol.max_inline().into(),
        )?;
        let each = (HEADER_ELEMENTS + sges.max(inline::elements(inline))).max(ATOMIC_ELEMENTS);
        Ok(Self::new(context, cap.max_send_wr, each, MAX_ELEMENTS))
    }

    pub fn receive(context: &Context, cap: &ibv_qp_cap) -> Result<Self> {
        let sges = cap.max_recv_sge.min(MAX_SGES_CAP) as usize;
        Errno::INVALID.unless(cap.max_recv_wr <= context.limits.receives)?;
        Ok(Self::new(context, cap.max_recv_wr, sges.max(1), MAX_SGES))
    }
}

/// What rings of these real sizes guarantee at full depth.
#[expect(clippy::cast_possible_truncation, reason = "each value is within the adapter's limits")]
pub fn guaranteed(context: &Context, send: RingSize, receive: Option<RingSize>) -> ibv_qp_cap {
    let depth = |size: Option<RingSize>| size.map_or(0, |size| size.depth.into());
    let each =
        |size: Option<RingSize>| size.map_or(0, |size| size.elements / usize::from(size.depth));
    let send_data = each(Some(send)).saturating_sub(HEADER_ELEMENTS);
    let inline = send_data * size_of::<Element>();
    ibv_qp_cap {
        max_send_wr: depth(Some(send)),
        max_recv_wr: depth(receive),
        max_send_sge: send_data.min(MAX_SGES) as u32,
        max_recv_sge: each(receive).min(MAX_SGES) as u32,
        max_inline_data: inline.min(context.protocol.max_inline().into()) as u32,
    }
}
