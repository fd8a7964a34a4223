//! A test for each patch to qedr. `kernel/patches/series` says which.

pub mod events;
mod queues;
mod regions;

use crate::rig::{Body, Leak, Setup};
use anyhow::{Result, bail};
use std::io;

const ROCE: Setup = Setup::ROCE;
const IWARP: Setup = Setup::IWARP;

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
    ("xrc-srq-undone", ROCE, queues::xrc_srq_undone, "as a plain SRQ"),
    ("qp-modify-again", ROCE, queues::modify_again, "the second attempt"),
    ("qp-srq-doorbell", IWARP, queues::srq_doorbell, "at doorbell offset 0"),
    ("mr-partial-list", ROCE, regions::partial_list, "freed twice"),
    (
        "mr-no-list",
        Setup { overlooked: Some(Leak::Mappings), ..ROCE },
        regions::no_list,
        "init_mr_info",
    ),
    (
        "mr-unpinned",
        Setup { overlooked: Some(Leak::Buffers), ..ROCE },
        regions::unpinned,
        "still pinned",
    ),
    ("mr-spare-list", ROCE, regions::spare_list, "DMA buffers leaked"),
    ("reject-then-reset", IWARP, events::reject_then_reset, "qedr_iw_event_handler"),
    ("last-wqe", ROCE, events::last_wqe, "did not come"),
    ("cq-overflow", IWARP, events::cq_overflow, "did not come"),
    ("dma-buf", ROCE, regions::dma_buf, "ibv_reg_dmabuf_mr: Operation not supported"),
];

/// Checks that the kernel refused `what` with `errno`.
fn refused<T>(what: &str, errno: i32, result: io::Result<T>) -> Result<()> {
    match result {
        Err(error) if error.raw_os_error() == Some(errno) => Ok(()),
        Err(error) => bail!("{what} got the wrong error: {error}"),
        Ok(_) => bail!("{what} was accepted"),
    }
}
