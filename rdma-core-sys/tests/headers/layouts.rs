//! Sizes, offsets, op slots and constants, each as an assertion for the C compiler.

use crate::{Release, releases};
use rdma_core_sys::private::*;
use rdma_core_sys::*;
use std::mem::offset_of;

const WORD: usize = size_of::<usize>();

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// The size of each struct, and the place and size of each field that is named.
macro_rules! same_layout {
    ($($name:ident { $($field:ident)* })*) => {
        vec![$(
            format!("sizeof(struct {}) == {}", stringify!($name), size_of::<$name>()),
            $(format!(
                "offsetof(struct {0}, {1}) == {2} && sizeof(((struct {0} *)0)->{1}) == {3}",
                stringify!($name),
                stringify!($field),
                offset_of!($name, $field),
                size_of_field(|whole: &$name| &whole.$field),
            ),)*
        )*]
    };
}

/// That libibverbs' buffer for each command is a [`Command`] of the kernel's struct.
macro_rules! same_commands {
    ($($buffer:ident = $core:ident)*) => {
        [$(format!(
            "sizeof(struct {0}) == {1} && offsetof(struct {0}, core_payload) == {2} && \
             __builtin_types_compatible_p(typeof(((struct {0} *)0)->core_payload), struct {3})",
            stringify!($buffer),
            size_of::<Command<$core>>(),
            offset_of!(Command<$core>, core),
            stringify!($core),
        ),)*]
    };
}

/// What we take to be true of every release.
fn constant_claims() -> Vec<String> {
    let mut claims = same_layout! {
        verbs_match_ent { driver_data u vendor device kind }
        verbs_device_ops {
            name match_min_abi_version match_max_abi_version match_table static_providers
            match_device alloc_context import_context alloc_device uninit_device
        }
        verbs_device { device ops refcount entry sysfs core_support }
        verbs_mr { ibv_mr mr_type access }
        verbs_xrcd { xrcd comp_mask handle }
        verbs_srq { srq srq_type xrcd cq srq_num }

        // Public structs that the provider allocates, at the size of the release it is built on.
        ibv_pd {} ibv_td {} ibv_cq {} ibv_cq_ex {} ibv_qp {} ibv_wc {}

        ib_uverbs_get_context_resp {} ib_uverbs_alloc_pd_resp {} ib_uverbs_reg_mr_resp {}
        ib_uverbs_open_xrcd_resp {} ib_uverbs_create_cq_resp {} ib_uverbs_create_srq_resp {}
        ib_uverbs_create_qp_resp {}
    };
    claims.extend(same_commands! {
        ibv_get_context = ib_uverbs_get_context
        ibv_query_port = ib_uverbs_query_port
        ibv_alloc_pd = ib_uverbs_alloc_pd
        ibv_reg_mr = ib_uverbs_reg_mr
        ibv_open_xrcd = ib_uverbs_open_xrcd
        ibv_create_cq = ib_uverbs_create_cq
        ibv_create_srq = ib_uverbs_create_srq
        ibv_create_xsrq = ib_uverbs_create_xsrq
        ibv_modify_srq = ib_uverbs_modify_srq
        ibv_query_srq = ib_uverbs_query_srq
        ibv_create_qp = ib_uverbs_create_qp
        ibv_open_qp = ib_uverbs_open_qp
        ibv_query_qp = ib_uverbs_query_qp
        ibv_modify_qp = ib_uverbs_modify_qp
    });
    claims.extend([
        format!("VERBS_MATCH_SENTINEL == {VERBS_MATCH_SENTINEL}"),
        format!("VERBS_MATCH_PCI == {VERBS_MATCH_PCI}"),
        format!("VERBS_MATCH_DRIVER_ID == {VERBS_MATCH_DRIVER_ID}"),
        format!("VERBS_QP_EX == {VERBS_QP_EX}"),
        format!("RDMA_DRIVER_QEDR == {RDMA_DRIVER_QEDR}"),
        format!("sizeof(struct verbs_qp) <= {}", size_of::<verbs_qp>()),
        format!("sizeof(struct verbs_context_ops) <= {}", OPS_ROOM * WORD),
        format!("offsetof(struct verbs_context, context) <= {CONTEXT_FRONT_ROOM}"),
        format!("sizeof(struct ibv_context) == {}", size_of::<ibv_context>()),
    ]);
    claims
}

/// What the row `generation` says.
fn row_claims(generation: &Generation) -> Vec<String> {
    let builders = Generation::LATER_BUILDERS_OFFSET + generation.later_builders * WORD;
    let mut claims = vec![
        format!("IBVERBS_PABI_VERSION == {}", generation.abi),
        format!("offsetof(struct verbs_context, context) == {}", generation.context_offset),
        format!("offsetof(struct verbs_qp, comp_mask) == {}", generation.qp_comp_mask_offset()),
        format!("sizeof(struct ibv_qp_ex) == {builders}"),
        format!("sizeof(struct verbs_context_ops) == {}", generation.ops().count() * WORD),
    ];
    claims.extend(generation.ops().map(|op| {
        let offset = generation.slot(op).unwrap() * WORD;
        format!("offsetof(struct verbs_context_ops, {op}) == {offset}")
    }));
    claims
}

/// The compiler's complaints about `claims`.
fn refuted(release: &Release, claims: &[String]) -> String {
    qedr_cc::refuted(&release.headers, "infiniband/driver.h", claims)
}

#[test]
#[ignore = "needs the headers that cargo xtask test generations fetches"]
fn every_size_offset_and_slot_matches() {
    for release in releases() {
        let claims = [constant_claims(), row_claims(release.generation)].concat();
        let complaints = refuted(&release, &claims);
        assert!(complaints.is_empty(), "rdma-core {}:\n{complaints}", release.number);
    }
}

#[test]
#[ignore = "needs the headers that cargo xtask test generations fetches"]
fn every_other_row_is_refuted() {
    for release in releases() {
        for row in GENERATIONS.iter().filter(|&row| row != release.generation) {
            let complaints = refuted(&release, &row_claims(row));
            assert!(complaints.contains("assertion failed"), "{} as {row:?}", release.number);
        }
    }
}
