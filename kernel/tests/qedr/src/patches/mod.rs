//! A test for each patch. `kernel/patches/series` says which.

pub mod connections;
mod events;
mod identity;
mod operations;
mod paths;
mod queues;
mod regions;

use crate::rig::{Body, Leak, Setup};
use anyhow::{Result, bail};
use std::io;

const ROCE: Setup = Setup::ROCE;
const IWARP: Setup = Setup::IWARP;
const LEAKING_MAPPINGS: Setup = Setup { overlooked: Some(Leak::Mappings), ..ROCE };
const LEAKING_BUFFERS: Setup = Setup { overlooked: Some(Leak::Buffers), ..ROCE };

/// Each test's name, setup and body, and words that its failure has on a driver without the patch.
pub const TESTS: &[(&str, Setup, Body, &str)] = &[
    ("qp-late-failure", ROCE, queues::late_failure, "qedr_destroy_qp"),
    ("qp-bad-rq", ROCE, queues::bad_rq, "uverbs_destroy_ufile_hw"),
    ("ring-no-record", ROCE, queues::no_record, "DMA buffers leaked"),
    ("cq-largest", ROCE, queues::largest_cq, "in 0 pages"),
    ("ring-too-long", ROCE, queues::long_ring, "a ring of 65537 pages was accepted"),
    ("cq-ring-too-short", ROCE, queues::short_cq, "the firmware was told of 1023 entries"),
    ("srq-sge-limit", ROCE, queues::srq_sge_limit, "the limit is 0"),
    ("srq-too-many-sges", ROCE, queues::srq_too_many_sges, "5 SGEs was accepted"),
    ("srq-query", ROCE, queues::srq_query, "32767 requests"),
    ("srq-page-size", ROCE, queues::srq_page_size, "pages of 16384 bytes"),
    ("xrc-srq-undone", ROCE, queues::xrc_srq_undone, "was lost"),
    ("qp-srq-doorbell", IWARP, queues::srq_doorbell, "at doorbell offset 0"),
    ("kernel-srq-doorbell", IWARP, queues::kernel_srq_doorbell, "recovery records leaked"),
    ("qed-modify-failure", ROCE, identity::failed_transition, "left the QP in state"),
    ("qp-modify-again", ROCE, identity::modify_again, "the second attempt"),
    ("qp-number-across-reset", ROCE, identity::number_across_reset, "the same number"),
    ("qp-number-freed", ROCE, identity::number_freed, "was lost"),
    ("xrc-qp-number", ROCE, identity::xrc_number, "names QP 0x0"),
    ("mr-partial-list", ROCE, regions::partial_list, "freed twice"),
    ("mr-no-list", LEAKING_MAPPINGS, regions::no_list, "init_mr_info"),
    ("mr-unpinned", LEAKING_BUFFERS, regions::unpinned, "still pinned"),
    ("mr-spare-list", ROCE, regions::spare_list, "DMA buffers leaked"),
    ("busy-region", ROCE, regions::busy, "was told to deregister TID 0"),
    ("no-spare-list", ROCE, regions::no_spare_list, "has 2 page lists"),
    ("huge-pages", ROCE, regions::huge_pages, "pages of 4096 bytes"),
    ("dma-buf", ROCE, regions::dma_buf, "ibv_reg_dmabuf_mr: Operation not supported"),
    ("reject-then-reset", IWARP, connections::reject_then_reset, "qedr_iw_event_handler"),
    ("closed-endpoint", IWARP, connections::closed_endpoint, "qedr_iw_event_handler"),
    ("own-address", IWARP, connections::own_address, "RDMA_CM_EVENT_CONNECT_ERROR"),
    ("last-wqe-roce", ROCE, events::last_wqe, "0 last-WQE events"),
    ("last-wqe-iwarp", IWARP, events::last_wqe, "0 last-WQE events"),
    ("ucx-endpoints", ROCE, events::ucx_endpoints, "2 QPs outlive their endpoints"),
    ("cq-overflow", IWARP, events::cq_overflow, "did not come"),
    ("iwarp-srq-event", IWARP, events::srq_event, "did not come"),
    ("srq-event-handle", ROCE, events::srq_event_handle, "qedr_affiliated_event"),
    ("vlan-priority", ROCE, paths::vlan_priority, "gave the tags [5, 5]"),
    ("udp-source-port", ROCE, paths::source_port, "[[0, 0], [0, 0]]"),
    ("cm-tos", ROCE, paths::cm_tos, "TOS is 0x0"),
    ("cm-vlan-priority", ROCE, paths::cm_vlan_priority, "tag is 0x5"),
    ("counters-roce", ROCE, operations::counters, "no hw_counters"),
    ("counters-iwarp", IWARP, operations::counters, "no hw_counters"),
    ("resource-details", ROCE, operations::resource_details, "rdma resource lacks"),
    ("removal-roce", ROCE, operations::removal, "the device is held"),
    ("removal-iwarp", IWARP, operations::removal, "the device is held"),
    ("qedr-names", ROCE, operations::qedr_names, "no list of patches"),
    ("qed-names", ROCE, operations::qed_names, "no list of patches"),
];

/// Checks that the kernel refused `what` with `errno`.
fn refused<T>(what: &str, errno: i32, result: io::Result<T>) -> Result<()> {
    match result {
        Err(error) if error.raw_os_error() == Some(errno) => Ok(()),
        Err(error) => bail!("{what} got the wrong error: {error}"),
        Ok(_) => bail!("{what} was accepted"),
    }
}
