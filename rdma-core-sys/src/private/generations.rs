//! The layouts of the provider ABI, one row for each run of rdma-core releases that share one.

use crate::ibv_qp_ex;
use std::mem::offset_of;
use std::ops::RangeInclusive;

/// One layout of the provider ABI.
#[derive(Debug, PartialEq, Eq)]
pub struct Generation {
    /// The rdma-core releases that have it.
    pub releases: RangeInclusive<u32>,
    /// The `NN` of `-rdmavNN.so` and of the private symbols' version. Layouts share numbers.
    pub abi: u32,
    /// The offset of `context` in `struct verbs_context`.
    pub context_offset: usize,
    /// How many callbacks follow `wr_abort` in `struct ibv_qp_ex`.
    pub later_builders: usize,
    /// Whether `ibv_cmd_get_context` takes an array of descriptors as its fourth argument.
    pub get_context_takes_fds: bool,
    /// The members that `struct verbs_context_ops` gained since the row above.
    pub new_ops: &'static [&'static str],
}

/// Every layout that we know, oldest first.
pub static GENERATIONS: &[Generation] = &[
    Generation {
        releases: 33..=33,
        abi: 33,
        context_offset: 320,
        later_builders: 0,
        get_context_takes_fds: false,
        new_ops: FIRST_OPS,
    },
    Generation {
        releases: 34..=34,
        abi: 34,
        context_offset: 320,
        later_builders: 0,
        get_context_takes_fds: false,
        new_ops: &["reg_dmabuf_mr"],
    },
    Generation {
        releases: 35..=35,
        abi: 34,
        context_offset: 320,
        later_builders: 0,
        get_context_takes_fds: false,
        new_ops: &["import_dm", "unimport_dm"],
    },
    Generation {
        releases: 36..=43,
        abi: 34,
        context_offset: 320,
        later_builders: 0,
        get_context_takes_fds: false,
        new_ops: &["query_qp_data_in_order"],
    },
    Generation {
        releases: 44..=44,
        abi: 34,
        context_offset: 320,
        later_builders: 1,
        get_context_takes_fds: false,
        new_ops: &[],
    },
    Generation {
        releases: 45..=56,
        abi: 34,
        context_offset: 320,
        later_builders: 2,
        get_context_takes_fds: false,
        new_ops: &[],
    },
    Generation {
        releases: 57..=58,
        abi: 57,
        context_offset: 320,
        later_builders: 2,
        get_context_takes_fds: true,
        new_ops: &[],
    },
    Generation {
        releases: 59..=61,
        abi: 59,
        context_offset: 344,
        later_builders: 2,
        get_context_takes_fds: true,
        new_ops: &["alloc_dmah", "dealloc_dmah", "reg_mr_ex"],
    },
    Generation {
        releases: 62..=63,
        abi: 59,
        context_offset: 352,
        later_builders: 2,
        get_context_takes_fds: true,
        new_ops: &["dm_export_dmabuf_fd", "query_port_speed"],
    },
    Generation {
        releases: 64..=64,
        abi: 64,
        context_offset: 368,
        later_builders: 2,
        get_context_takes_fds: true,
        new_ops: &["alloc_buf", "free_buf"],
    },
    Generation {
        releases: 65..=65,
        abi: 65,
        context_offset: 368,
        later_builders: 2,
        get_context_takes_fds: true,
        new_ops: &[
            "create_comp_cntr",
            "destroy_comp_cntr",
            "inc_comp_cntr",
            "inc_err_comp_cntr",
            "qp_attach_comp_cntr",
            "query_comp_cntr_caps",
            "read_comp_cntr",
            "read_err_comp_cntr",
            "set_comp_cntr",
            "set_err_comp_cntr",
        ],
    },
];

#[rustfmt::skip]
const FIRST_OPS: &[&str] = &[
    "advise_mr", "alloc_dm", "alloc_mw", "alloc_null_mr", "alloc_parent_domain", "alloc_pd",
    "alloc_td", "async_event", "attach_counters_point_flow", "attach_mcast", "bind_mw",
    "close_xrcd", "cq_event", "create_ah", "create_counters", "create_cq", "create_cq_ex",
    "create_flow", "create_flow_action_esp", "create_qp", "create_qp_ex",
    "create_rwq_ind_table", "create_srq", "create_srq_ex", "create_wq", "dealloc_mw",
    "dealloc_pd", "dealloc_td", "dereg_mr", "destroy_ah", "destroy_counters", "destroy_cq",
    "destroy_flow", "destroy_flow_action", "destroy_qp", "destroy_rwq_ind_table", "destroy_srq",
    "destroy_wq", "detach_mcast", "free_context", "free_dm", "get_srq_num", "import_mr",
    "import_pd", "modify_cq", "modify_flow_action_esp", "modify_qp", "modify_qp_rate_limit",
    "modify_srq", "modify_wq", "open_qp", "open_xrcd", "poll_cq", "post_recv", "post_send",
    "post_srq_ops", "post_srq_recv", "query_device_ex", "query_ece", "query_port", "query_qp",
    "query_rt_values", "query_srq", "read_counters", "reg_dm_mr", "reg_mr", "req_notify_cq",
    "rereg_mr", "resize_cq", "set_ece", "unimport_mr", "unimport_pd",
];

/// Whether any generation has an op of this name.
pub const fn is_op(name: &str) -> bool {
    const fn is_among(name: &str, names: &[&str]) -> bool {
        let [first, rest @ ..] = names else { return false };
        is_same(first.as_bytes(), name.as_bytes()) || is_among(name, rest)
    }
    const fn is_same(a: &[u8], b: &[u8]) -> bool {
        match (a, b) {
            ([a, a_rest @ ..], [b, b_rest @ ..]) => *a == *b && is_same(a_rest, b_rest),
            _ => a.is_empty() && b.is_empty(),
        }
    }
    let mut row = 0;
    while row < GENERATIONS.len() && !is_among(name, GENERATIONS[row].new_ops) {
        row += 1;
    }
    row < GENERATIONS.len()
}

impl Generation {
    /// Where the callbacks that follow `wr_abort` start in `struct ibv_qp_ex`.
    pub const LATER_BUILDERS_OFFSET: usize = offset_of!(ibv_qp_ex, wr_abort) + size_of::<usize>();

    /// The members of `struct verbs_context_ops`, in no particular order.
    pub fn ops(&self) -> impl Iterator<Item = &'static str> {
        let last = *self.releases.end();
        let rows = GENERATIONS.iter().take_while(move |row| *row.releases.start() <= last);
        rows.flat_map(|row| row.new_ops).copied()
    }

    /// The index of a member of `struct verbs_context_ops`, which rdma-core keeps sorted by name.
    pub fn slot(&self, op: &str) -> Option<usize> {
        self.ops().any(|name| name == op).then(|| self.ops().filter(|&name| name < op).count())
    }

    /// The offset of `comp_mask` in `struct verbs_qp`.
    pub fn qp_comp_mask_offset(&self) -> usize {
        Self::LATER_BUILDERS_OFFSET + self.later_builders * size_of::<usize>()
    }
}
