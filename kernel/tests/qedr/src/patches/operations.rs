//! What an operator sees of a device, and its removal.

use crate::pair::{Expect, PATIENCE, pair, small};
use crate::rig::{Rig, execute, output};
use anyhow::{Context, Result, ensure};
use qedr_verbs::pair::Pair;
use qedr_verbs::{Op, RecvWr, sys::*};
use std::fs;

const DEVICE: &str = "/sys/class/infiniband/qedr0";

/// Counters that follow each other in firmware's RAM: the first one's address, their width in
/// bytes, and their names. The stand-in is function 1 of its engine and 3 of the chip, and has
/// statistics queue 5.
type Block = (u64, u64, &'static str);

const TRAFFIC: [Block; 2] = [
    (0x1f0_46d0 + 5 * 0x80, 8, "tx_bytes tx_packets"),
    (0x1c8_3618 + 5 * 0x10, 8, "rx_bytes rx_packets"),
];
const ROCE: [Block; 5] = [
    (
        0x1c8_d748 + 0x28,
        4,
        "silent_drops rnr_naks_sent retransmits icrc_errors implied_nak_seq_err duplicate_request \
         local_ack_timeout_err out_of_sequence packet_seq_err rnr_nak_retry_err",
    ),
    (
        0x1d9_2f18 + 0x18,
        4,
        "req_cqe_error req_remote_access_errors req_remote_invalid_request resp_cqe_error \
         resp_local_length_error",
    ),
    (0x1e8_9fe8 + 8, 4, "resp_remote_access_errors"),
    (0x1e8_9e68 + 0x18, 8, "np_ecn_marked_roce_packets rp_cnp_handled rp_cnp_ignored"),
    (0x1f1_3ea8 + 8, 8, "np_cnp_sent"),
];
const IWARP: [Block; 1] = [(0x1e0_af08 + 3 * 0x30, 8, "tcp_slow_starts tcp_fast_retransmits")];

/// Each counter is read from its place, where every word holds its own address.
pub fn counters(rig: &Rig) -> Result<()> {
    let directory = format!("{DEVICE}/ports/1/hw_counters");
    let files = fs::read_dir(&directory).context("there are no hw_counters")?.count();
    let (shown, mut count) = (output("rdma statistic show link qedr0/1")?, 0);
    let own = if rig.setup.iwarp { &IWARP[..] } else { &ROCE };
    for &(first, width, names) in TRAFFIC.iter().chain(own) {
        for (name, index) in names.split(' ').zip(0..) {
            let address = first + index * width;
            let expected = if width == 8 { (address + 4) << 32 | address } else { address };
            let found: u64 = fs::read_to_string(format!("{directory}/{name}"))?.trim().parse()?;
            ensure!(found == expected, "{name} is {found:#x}, not {expected:#x}");
            ensure!(shown.contains(&format!(" {name} {expected} ")), "no {name} in: {shown}");
            count += 1;
        }
    }
    // The other one is the core's `lifespan`.
    ensure!(files == count + 1, "there are {files} files for {count} counters");
    Ok(())
}

/// `rdma resource` has what firmware was told of a QP and its CQ.
pub fn resource_details(rig: &Rig) -> Result<()> {
    let Pair { b, .. } = &pair(small())?;
    let requester = rig.latest("create_requester")?;
    let (cq, icid): (u16, _) = (requester.get("cq_cid")?, b.qp.number() & 0xffff);
    for (kind, details) in [
        (
            "qp",
            format!("icid {icid} sq_max_wr {0} sq_cq_icid {cq} rq_max_wr {0} rq_cq_icid {cq}", 16),
        ),
        ("qp", "mtu 1024 sgid_index 0 sl 0".into()),
        ("cq", format!("icid {cq} notifications 0")),
    ] {
        let shown = output(&format!("rdma -dd resource show {kind}"))?;
        let words = shown.replace("drv_", "").split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(words.contains(&details), "rdma resource lacks \"{details}\" in: {words}");
    }
    Ok(())
}

/// qedr goes while a connection is in use. The program is told, gets errors, and lives on.
pub fn removal(rig: &Rig) -> Result<()> {
    let pair = pair(small())?;
    let Pair { a, b, .. } = &pair;
    let write = || a.request(1, Op::Write(b.buffer.remote(0)), 0..8);
    b.try_post_recv(&[RecvWr::new(2, [b.buffer.sge(0..8)])])?;
    a.perform(write())?;
    execute("rmmod qedr").context("the device is held")?;

    for side in [a, b] {
        let event = side.context.async_event(PATIENCE)?.map(|event| event.kind);
        ensure!(event == Some(IBV_EVENT_DEVICE_FATAL), "the first event is {event:?}");
        let errors = [side.context.alloc_pd().err(), side.qp.set_state(IBV_QPS_ERR).err()];
        let errors = errors.map(|error| error.map(|error| error.errno));
        ensure!(errors == [Some(libc::EIO); 2], "commands gave {errors:?}");
    }
    // The fast path can't know, and must do no harm.
    let bytes = rig.counter("bytes")?;
    a.try_post(&[write()])?;
    b.try_post_recv(&[RecvWr::new(3, [b.buffer.sge(0..8)])])?;
    a.send_cq.arm(false)?;
    ensure!(rig.counter("bytes")? == bytes, "a doorbell still reached the adapter");
    let completions = a.send_cq.try_take(1)?;
    ensure!(completions.is_empty(), "a removed device completed {completions:?}");
    drop(pair);
    rig.load_qedr()
}

fn lists(path: &str, names: [&str; 2]) -> Result<()> {
    let list = fs::read_to_string(path).context("there is no list of patches")?;
    let is_name = |line: &str| !line.is_empty() && !line.contains(' ');
    let has = |name: &&str| list.lines().any(|line| line == *name);
    ensure!(list.ends_with('\n') && list.lines().all(is_name) && names.iter().all(has), "{list}");
    Ok(())
}

/// qedr names its patches, from the first to the last. `series/form` checks those between.
pub fn qedr_names(_: &Rig) -> Result<()> {
    lists(&format!("{DEVICE}/patches"), ["qp-late-failure", "resource-details"])
}

/// So does qed.
pub fn qed_names(_: &Rig) -> Result<()> {
    lists("/sys/module/qed/parameters/patches", ["fpdu-start", "counters"])
}
