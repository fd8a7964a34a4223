//! Watches two harmless functions of libibverbs work on scratch memory, to see its layouts.

use super::{Functions, Generation, OPS_ROOM, QpToQpEx, VERBS_QP_EX};
use crate::{ibv_context_ops, verbs_context};
use std::mem::offset_of;

const WORD: usize = size_of::<usize>();
/// Scratch words for each probed struct: several times what any generation needs.
const SCRATCH: usize = 512;

macro_rules! places {
    (ops: $($op:ident)*; compat: $($name:literal $compat:ident)*; extended: $($extended:ident)*) => {{
        let ops = offset_of!(verbs_context, context.ops);
        [
            $((stringify!($op), ops + offset_of!(ibv_context_ops, $op)),)*
            $(($name, ops + offset_of!(ibv_context_ops, $compat)),)*
            $((stringify!($extended), offset_of!(verbs_context, $extended)),)*
        ]
    }};
}

/// Where `verbs_set_ops` publishes an op, as an offset in this build's `struct verbs_context`.
/// That struct grows at its front, so the distances to `context` hold in every generation.
const PUBLISHED: &[(&str, usize)] = &places! {
    ops: alloc_mw bind_mw dealloc_mw poll_cq post_recv post_send post_srq_recv req_notify_cq;
    compat:
        "alloc_pd" _compat_alloc_pd
        "async_event" _compat_async_event
        "cq_event" _compat_cq_event
        "create_cq" _compat_create_cq
        "create_qp" _compat_create_qp
        "create_srq" _compat_create_srq
        "dealloc_pd" _compat_dealloc_pd
        "dereg_mr" _compat_dereg_mr
        "destroy_cq" _compat_destroy_cq
        "destroy_qp" _compat_destroy_qp
        "destroy_srq" _compat_destroy_srq
        "detach_mcast" _compat_detach_mcast
        "modify_qp" _compat_modify_qp
        "modify_srq" _compat_modify_srq
        "query_qp" _compat_query_qp
        "query_srq" _compat_query_srq
        "reg_mr" _compat_reg_mr
        "resize_cq" _compat_resize_cq;
    extended:
        advise_mr alloc_parent_domain alloc_td close_xrcd create_flow_action_esp create_qp_ex
        create_srq_ex dealloc_td free_dm get_srq_num open_qp open_xrcd query_device_ex reg_dm_mr
};

/// What the loaded libibverbs shows of its layouts.
pub(super) struct Observed {
    /// A `struct verbs_context` whose every op is its own slot number, plus one.
    context: Vec<usize>,
    pub op_count: usize,
    pub qp_comp_mask_offset: Option<usize>,
}

fn words(count: usize, word: impl Fn(usize) -> usize) -> Option<Vec<usize>> {
    let mut words = Vec::new();
    words.try_reserve_exact(count).ok()?;
    words.extend((0..count).map(word));
    Some(words)
}

impl Observed {
    /// `None` if there is no memory. The stack won't do: this runs deep inside `dlopen`, on
    /// whichever thread first lists the devices.
    pub fn new(functions: &Functions, qp_to_qp_ex: QpToQpEx) -> Option<Self> {
        let markers = words(OPS_ROOM, |slot| slot + 1)?;
        let mut private = words(SCRATCH, |_| 0)?;
        // Wherever the context keeps the pointer to its private part, it finds one.
        let address = private.as_mut_ptr().expose_provenance();
        let mut context = words(SCRATCH, |_| address)?;
        // SAFETY: it only copies pointers from the markers into the context and its private part.
        unsafe { (functions.verbs_set_ops)(context.as_mut_ptr().cast(), markers.as_ptr().cast()) };

        let mut qp = words(SCRATCH, |_| 0)?;
        let comp_mask = (0..SCRATCH).find(|&word| {
            qp[word] = VERBS_QP_EX as usize;
            // SAFETY: it only tests one bit of the QP.
            !unsafe { qp_to_qp_ex(qp.as_mut_ptr().cast()) }.is_null()
        });
        Some(Self {
            context,
            op_count: private.into_iter().max().unwrap_or(0),
            qp_comp_mask_offset: comp_mask.map(|word| word * WORD),
        })
    }

    /// Whether everything seen is as `generation` says.
    pub fn fits(&self, generation: &Generation) -> bool {
        let is_in_place = |&(op, offset): &(&str, usize)| {
            let offset = offset + generation.context_offset - offset_of!(verbs_context, context);
            generation.slot(op).is_some_and(|slot| self.context[offset / WORD] == slot + 1)
        };
        self.op_count == generation.ops().count()
            && self.qp_comp_mask_offset == Some(generation.qp_comp_mask_offset())
            && PUBLISHED.iter().all(is_in_place)
    }
}
