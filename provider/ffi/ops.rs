//! The verbs that the provider has, as `struct verbs_context_ops`.

use super::{context, cq, cq_ex, domain, mr, post, qp, srq, ud, xrcd};
use once_cell::sync::OnceCell;
use rdma_core_sys::private::{Generation, OPS_ROOM, is_op};
use std::ffi::c_void;

/// Each callback has its op's name. One that no rdma-core release has does not compile.
macro_rules! ops {
    ($($module:ident::{$($op:ident),*})*) => {
        [$($({
            const { assert!(is_op(stringify!($op)), concat!("no op is named ", stringify!($op))) };
            (stringify!($op), $module::$op as *const c_void)
        },)*)*]
    };
}

/// The table in a generation's layout, without the ops that the generation lacks.
pub fn table(generation: &Generation) -> &'static [usize; OPS_ROOM] {
    static TABLE: OnceCell<[usize; OPS_ROOM]> = OnceCell::new();
    TABLE.get_or_init(|| {
        let ops = ops! {
            context::{async_event, free_context, query_device_ex, query_port}
            cq::{cq_event, create_cq, destroy_cq, poll_cq, req_notify_cq}
            cq_ex::{create_cq_ex}
            domain::{alloc_parent_domain, alloc_pd, alloc_td, dealloc_pd, dealloc_td}
            mr::{dereg_mr, reg_dmabuf_mr, reg_mr, rereg_mr}
            post::{post_recv, post_send, post_srq_recv}
            qp::{create_qp, create_qp_ex, destroy_qp, modify_qp, open_qp, query_qp}
            srq::{create_srq, create_srq_ex, destroy_srq, get_srq_num, modify_srq, query_srq}
            ud::{attach_mcast, create_ah, destroy_ah, detach_mcast}
            xrcd::{close_xrcd, open_xrcd}
        };
        let mut table = [0; OPS_ROOM];
        for (name, callback) in ops {
            if let Some(slot) = generation.slot(name) {
                table[slot] = callback.expose_provenance();
            }
        }
        table
    })
}
