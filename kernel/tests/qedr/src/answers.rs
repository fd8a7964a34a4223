//! Prints how the kernel answers good and bad commands, one line each.
//!
//! The lines must be the same on the real driver and under `qedr-sim`. So they leave out what names
//! an object or an adapter: handles, descriptors, GUIDs, keys, queue numbers and mmap offsets.
//! They also leave out the number of completion vectors, which goes by the machine's CPUs.

use crate::memory::{PAGE, Pages};
use crate::uverbs::{ALL_CONTEXT_FLAGS, Basics, Device, UNMAPPED, qp_type};
use anyhow::Result;
use kernel_abi::*;
use memmap2::MmapOptions;
use qedr_verbs::sys::*;
use std::fmt::Debug;
use std::io::{self, Write};
use std::net::Ipv6Addr;
use std::{env, fs};

const NO_HANDLE: u32 = 4000;

/// Prints them all.
pub fn print() -> Result<()> {
    for list in ["class/infiniband/qedr0/patches", "module/qed/parameters/patches"] {
        show(list, read_sysfs(list));
    }
    contexts()?;
    let basics = Basics::new()?;
    attributes(&basics.device);
    regions(&basics)?;
    cqs(&basics)?;
    qps(&basics)?;
    states(&basics)?;
    srqs(&basics)?;
    xrc(&basics)?;
    destruction(&basics)
}

fn show<T: Debug>(what: &str, result: io::Result<T>) {
    match result {
        Ok(value) => println!("{what}: {value:?}"),
        Err(error) => println!("{what}: {error}"),
    }
}

fn read_sysfs(file: &str) -> io::Result<String> {
    fs::read_to_string(format!("{}/{file}", env::var("SYSFS_PATH").unwrap_or("/sys".into())))
}

fn contexts() -> Result<()> {
    let device = Device::open()?;
    show("PD before the context", device.alloc_pd().map(drop));
    show("half a header", (&device.0).write(&[0; 4]));
    show("unknown command", device.tell(200, 0u64));
    for flags in [0, context_flags::DB_REC, ALL_CONTEXT_FLAGS] {
        let (device, page) = (Device::open()?, Pages::new(1)?);
        let (_, context) = device.get_context(flags)?;
        let anonymous = AllocContextResponse { db_pa: 0, ..context };
        show(&format!("context with flags {flags}"), Ok(anonymous));
        show("  its CQ", device.create_cq(1, &page, |_, _| ()).map(cq_values));
    }

    let (device, context) = Device::with_context()?;
    show("second context", device.get_context(0).map(drop));
    let map = |offset, len| MmapOptions::new().offset(offset).len(len).map_raw(&device.0).map(drop);
    let size = context.db_size as usize;
    show("map the doorbells", map(context.db_pa, size));
    show("map more than the doorbells", map(context.db_pa, size + PAGE));
    show("map nothing", map(1 << 30, PAGE));
    let (_, cq) = device.create_cq(1, &Pages::new(1)?, |_, _| ())?;
    show("map a recovery record", map(cq.db_rec_addr, PAGE));
    Ok(())
}

fn attributes(device: &Device) {
    let anonymous = |all| ib_uverbs_query_device_resp { node_guid: 0, sys_image_guid: 0, ..all };
    show("device", device.query_device().map(anonymous));
    for port_num in 0..3 {
        let request = ib_uverbs_query_port { port_num, ..Default::default() };
        let port =
            device.ask::<_, ib_uverbs_query_port_resp>(IB_USER_VERBS_CMD_QUERY_PORT, request);
        show(&format!("port {port_num}"), port);
    }
}

fn reg_mr(
    basics: &Basics,
    change: impl FnOnce(&mut ib_uverbs_reg_mr),
) -> io::Result<ib_uverbs_reg_mr_resp> {
    let start = basics.page.address();
    let mut request = ib_uverbs_reg_mr {
        start,
        length: 100,
        hca_va: start,
        pd_handle: basics.pd,
        access_flags: IBV_ACCESS_LOCAL_WRITE,
        ..Default::default()
    };
    change(&mut request);
    basics.device.ask(IB_USER_VERBS_CMD_REG_MR, request)
}

fn regions(basics: &Basics) -> Result<()> {
    let try_mr = |what: &str, change: &dyn Fn(&mut ib_uverbs_reg_mr)| {
        let keys = |mr: ib_uverbs_reg_mr_resp| (mr.lkey & 0xff, mr.rkey == mr.lkey, mr.rkey == 0);
        show(&format!("MR {what}"), reg_mr(basics, change).map(keys));
    };
    let optional = IBV_ACCESS_RELAXED_ORDERING;
    for access in (0..16).chain([IBV_ACCESS_MW_BIND, IBV_ACCESS_ON_DEMAND, 1 << 15, optional]) {
        try_mr(&format!("with access {access:#x}"), &|mr| mr.access_flags = access);
    }
    try_mr("of no bytes", &|mr| mr.length = 0);
    try_mr("past the end of memory", &|mr| mr.length = u64::MAX);
    try_mr("unmapped", &|mr| (mr.start, mr.hca_va) = (UNMAPPED, UNMAPPED));
    try_mr("at another address", &|mr| mr.hca_va = 0x7000_0000);
    try_mr("at another offset in its page", &|mr| mr.hca_va += 8);
    try_mr("in no PD", &|mr| mr.pd_handle = NO_HANDLE);
    try_mr("with a CQ for a PD", &|mr| mr.pd_handle = basics.cq);

    let read_only = MmapOptions::new().len(PAGE).map_anon()?.make_read_only()?;
    let start = read_only.as_ptr().addr() as u64;
    for access in [0, IBV_ACCESS_LOCAL_WRITE] {
        try_mr(&format!("read-only, with access {access}"), &|mr| {
            (mr.start, mr.hca_va, mr.access_flags) = (start, start, access);
        });
    }
    let window = ib_uverbs_alloc_mw { pd_handle: basics.pd, mw_type: 1, ..Default::default() };
    let window =
        basics.device.ask::<_, ib_uverbs_alloc_mw_resp>(IB_USER_VERBS_CMD_ALLOC_MW, window);
    show("memory window", window.map(drop));
    Ok(())
}

fn cq_values((core, driver): (ib_uverbs_create_cq_resp, CreateCqResponse)) -> impl Debug {
    (core.cqe, driver.db_offset, driver.db_rec_addr != 0)
}

fn cqs(Basics { device, page, .. }: &Basics) -> Result<()> {
    for (cqe, pages) in [(0, 1), (1, 1), (127, 1), (128, 2), (1000, 8), (1 << 23, 1)] {
        let result = device.create_cq(cqe, &Pages::new(pages)?, |_, _| ());
        show(&format!("CQ of {cqe}"), result.map(cq_values));
    }
    let try_cq = |what, change: fn(&mut ib_uverbs_create_cq, &mut CreateCqRequest)| {
        show(&format!("CQ {what}"), device.create_cq(1, page, change).map(cq_values));
    };
    try_cq("with no ring", |_, ring| ring.len = 0);
    try_cq("unmapped", |_, ring| ring.addr = UNMAPPED);
    try_cq("on no vector", |cq, _| cq.comp_vector = 1000);
    try_cq("on no channel", |cq, _| cq.comp_channel = 900);
    try_cq("on a file that is no channel", |cq, _| cq.comp_channel = 1);
    Ok(())
}

fn qp_values((core, driver): (ib_uverbs_create_qp_resp, CreateQpResponse)) -> impl Debug {
    let caps = [core.max_send_wr, core.max_recv_wr, core.max_send_sge, core.max_recv_sge];
    let doorbells = [driver.sq_db_offset, driver.rq_db_offset, driver.rq_db2_offset];
    let records = [driver.sq_db_rec_addr != 0, driver.rq_db_rec_addr != 0];
    // Each icid by its distance from the QP's number, where the queue exists.
    let icids = [(driver.sq_icid, doorbells[0]), (driver.rq_icid, doorbells[1])]
        .map(|(icid, doorbell)| (doorbell != 0).then(|| u32::from(icid) - (core.qpn & 0xffff)));
    let number = (core.qpn >> 16, driver.qp_id == core.qpn);
    (caps, core.max_inline_data, driver.atomic_supported, doorbells, records, icids, number)
}

fn qps(basics: &Basics) -> Result<()> {
    let try_qp = |what: &str, change: &dyn Fn(&mut ib_uverbs_create_qp, &mut CreateQpRequest)| {
        show(&format!("QP {what}"), basics.create_qp(change).map(qp_values));
    };
    for kind in [IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_RAW_PACKET, 77] {
        try_qp(&format!("of type {kind}"), &|qp, _| qp.qp_type = qp_type(kind));
    }
    for depth in [0, 32767, 32768] {
        try_qp(&format!("for {depth} sends"), &|qp, _| qp.max_send_wr = depth);
        try_qp(&format!("for {depth} receives"), &|qp, _| qp.max_recv_wr = depth);
    }
    for sges in [0, 4, 5] {
        try_qp(&format!("for sends of {sges} SGEs"), &|qp, _| qp.max_send_sge = sges);
        try_qp(&format!("for receives of {sges} SGEs"), &|qp, _| qp.max_recv_sge = sges);
    }
    for bytes in [128, 129, 256, 257] {
        try_qp(&format!("for {bytes} bytes inline"), &|qp, _| qp.max_inline_data = bytes);
    }
    let long = Pages::repeating(1537)?;
    let ring = |pages: u64| (long.address(), pages * PAGE as u64);
    for pages in [0, 1536, 1537] {
        try_qp(&format!("with {pages} SQ pages"), &|_, qp| (qp.sq_addr, qp.sq_len) = ring(pages));
    }
    // An RQ that can't be pinned is left out: it makes the unpatched kernel warn.
    for pages in [512, 513] {
        try_qp(&format!("with {pages} RQ pages"), &|_, qp| (qp.rq_addr, qp.rq_len) = ring(pages));
    }
    try_qp("with an unmapped SQ", &|_, qp| qp.sq_addr = UNMAPPED);
    try_qp("in no PD", &|qp, _| qp.pd_handle = NO_HANDLE);
    try_qp("with no send CQ", &|qp, _| qp.send_cq_handle = NO_HANDLE);
    try_qp("with no receive CQ", &|qp, _| qp.recv_cq_handle = NO_HANDLE);
    try_qp("on no SRQ", &|qp, _| (qp.is_srq, qp.srq_handle) = (1, NO_HANDLE));
    Ok(())
}

/// Takes one QP through its states, with wrong turns on the way, and queries it after each step.
fn states(basics: &Basics) -> Result<()> {
    let qp = basics.create_qp(|_, _| ())?.0;
    let gid = read_sysfs("class/infiniband/qedr0/ports/1/gids/0")?;
    let dgid = gid.trim().parse::<Ipv6Addr>()?.octets();
    let step = |state: u32, attr_mask, what: &str, change: fn(&mut ib_uverbs_modify_qp)| {
        let dest = ib_uverbs_qp_dest {
            dgid,
            hop_limit: 64,
            sl: 5,
            is_global: 1,
            port_num: 1,
            ..Default::default()
        };
        let mut request = ib_uverbs_modify_qp {
            dest,
            qp_handle: qp.qp_handle,
            attr_mask: attr_mask | IBV_QP_STATE,
            rq_psn: 11,
            sq_psn: 12,
            dest_qp_num: 0xff_1234,
            qp_access_flags: IBV_ACCESS_REMOTE_WRITE,
            qp_state: state.try_into().expect("states are small"),
            path_mtu: 3,
            max_rd_atomic: 4,
            max_dest_rd_atomic: 8,
            min_rnr_timer: 13,
            port_num: 1,
            timeout: 14,
            retry_cnt: 6,
            rnr_retry: 5,
            ..Default::default()
        };
        change(&mut request);
        let result = basics.device.tell(IB_USER_VERBS_CMD_MODIFY_QP, request);
        show(&format!("to state {state}{what}"), result);
        show("  then", query_qp(&basics.device, qp.qp_handle));
    };
    let init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    let rtr = path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    let rts = retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
    step(IBV_QPS_RTR, rtr, ", too soon", |_| ());
    step(IBV_QPS_INIT, 0, ", with no attributes", |_| ());
    step(IBV_QPS_INIT, init, ", on port 2", |qp| qp.port_num = 2);
    step(IBV_QPS_INIT, init, ", with key 1", |qp| qp.pkey_index = 1);
    step(IBV_QPS_INIT, init | 1 << 30, ", with an unknown attribute", |_| ());
    step(IBV_QPS_INIT, init, "", |_| ());
    step(IBV_QPS_RTR, rtr, ", with no GRH", |qp| qp.dest.is_global = 0);
    step(IBV_QPS_RTR, rtr, ", from no GID", |qp| qp.dest.sgid_index = 100);
    step(IBV_QPS_RTR, rtr, ", with no MTU", |qp| qp.path_mtu = 6);
    step(IBV_QPS_RTR, rtr, ", with too many reads", |qp| qp.max_dest_rd_atomic = 65);
    step(IBV_QPS_RTR, rtr, "", |_| ());
    step(IBV_QPS_RTS, rts, ", with too many reads", |qp| qp.max_rd_atomic = 52);
    step(IBV_QPS_RTS, rts, "", |_| ());
    step(9, 0, ", which is none", |_| ());
    step(IBV_QPS_ERR, 0, "", |_| ());
    step(IBV_QPS_RTS, 0, ", from the error state", |_| ());
    step(IBV_QPS_RESET, 0, "", |_| ());
    // On RoCE the number comes free by an event, which any ramrod's completion follows.
    basics.device.create_cq(1, &basics.page, |_, _| ())?;
    let next = basics.create_qp(|_, _| ())?.0;
    show("the next QP has the number of one that was reset", Ok(next.qpn == qp.qpn));
    show("query no QP", query_qp(&basics.device, NO_HANDLE));
    Ok(())
}

fn query_qp(device: &Device, qp_handle: u32) -> io::Result<impl Debug> {
    let request = ib_uverbs_query_qp { qp_handle, attr_mask: 0x1f_ffff, ..Default::default() };
    let mut all: ib_uverbs_query_qp_resp = device.ask(IB_USER_VERBS_CMD_QUERY_QP, request)?;
    all.dest.dgid = [0; 16];
    Ok(all)
}

fn srqs(basics: &Basics) -> Result<()> {
    let try_srq = |what, change: fn(&mut ib_uverbs_create_srq, &mut CreateSrqRequest)| {
        let size = |(srq, _): (ib_uverbs_create_srq_resp, _)| (srq.max_wr, srq.max_sge, srq.srqn);
        show(&format!("SRQ {what}"), basics.create_srq(change).map(size));
    };
    try_srq("of 16", |_, _| ());
    try_srq("of 0", |srq, _| srq.max_wr = 0);
    try_srq("of 32767", |srq, _| srq.max_wr = 32767);
    try_srq("of 32768", |srq, _| srq.max_wr = 32768);
    try_srq("with 5 SGEs", |srq, _| srq.max_sge = 5);
    try_srq("in no PD", |srq, _| srq.pd_handle = NO_HANDLE);
    try_srq("with no ring", |_, memory| memory.srq_len = 0);
    try_srq("with an unmapped ring", |_, memory| memory.srq_addr = UNMAPPED);
    try_srq("with unmapped producers", |_, memory| memory.prod_pair_addr = UNMAPPED);

    let srq_handle = basics.create_srq(|_, _| ())?.0.srq_handle;
    for (attr_mask, srq_limit) in
        [(IBV_SRQ_LIMIT, 0), (IBV_SRQ_LIMIT, 16), (IBV_SRQ_MAX_WR, 0), (0, 3)]
    {
        let request = ib_uverbs_modify_srq {
            srq_handle,
            attr_mask,
            srq_limit,
            max_wr: 32,
            ..Default::default()
        };
        let result = basics.device.tell(IB_USER_VERBS_CMD_MODIFY_SRQ, request);
        show(&format!("modify SRQ, mask {attr_mask}, limit {srq_limit}"), result);
        show("  then", basics.query_srq(srq_handle));
    }
    let qp = basics.create_qp(|qp, _| (qp.is_srq, qp.srq_handle) = (1, srq_handle))?;
    show("query a QP on an SRQ", query_qp(&basics.device, qp.0.qp_handle));
    show("QP on an SRQ", Ok(qp_values(qp)));
    let request = ib_uverbs_destroy_srq { srq_handle, ..Default::default() };
    let result = basics.device.ask(IB_USER_VERBS_CMD_DESTROY_SRQ, request);
    show::<ib_uverbs_destroy_srq_resp>("destroy an SRQ in use", result);
    Ok(())
}

fn xrc(basics @ Basics { device, .. }: &Basics) -> Result<()> {
    let xrcd_handle = match device.open_xrcd() {
        Ok(handle) => handle,
        Err(error) => {
            show::<()>("XRC domain", Err(error));
            return Ok(());
        }
    };
    let sender = basics.create_qp(|qp, _| qp.qp_type = qp_type(IBV_QPT_XRC_SEND));
    show("XRC send QP", sender.map(qp_values));
    let qp_type = qp_type(IBV_QPT_XRC_RECV);
    let target = basics.create_qp(|qp, _| (qp.qp_type, qp.pd_handle) = (qp_type, xrcd_handle))?;
    for (what, qpn) in [("it", target.0.qpn), ("no QP", 0xff_fffe)] {
        let request =
            ib_uverbs_open_qp { pd_handle: xrcd_handle, qpn, qp_type, ..Default::default() };
        let opened = device.ask::<_, ib_uverbs_create_qp_resp>(IB_USER_VERBS_CMD_OPEN_QP, request);
        show(&format!("open {what} in the XRC domain"), opened.map(|qp| qp.qpn == qpn));
    }
    show("XRC receive QP", Ok(qp_values(target)));

    for (what, cq_handle) in [("XRC SRQ", basics.cq), ("XRC SRQ with no CQ", NO_HANDLE)] {
        let srq = basics.create_xrc_srq(xrcd_handle, cq_handle);
        show(what, srq.map(|(srq, _)| (srq.max_wr, srq.max_sge, srq.srqn)));
    }
    show("close an XRC domain in use", device.tell(IB_USER_VERBS_CMD_CLOSE_XRCD, xrcd_handle));
    Ok(())
}

/// Objects that are in use, gone already, or of another kind.
fn destruction(basics @ Basics { device, pd, cq, .. }: &Basics) -> Result<()> {
    let destroy_cq = |cq_handle| -> io::Result<ib_uverbs_destroy_cq_resp> {
        let request = ib_uverbs_destroy_cq { cq_handle, ..Default::default() };
        device.ask(IB_USER_VERBS_CMD_DESTROY_CQ, request)
    };
    show("free a PD in use", device.tell(IB_USER_VERBS_CMD_DEALLOC_PD, *pd));
    show("destroy a CQ in use", destroy_cq(*cq));
    show("destroy a PD as a CQ", destroy_cq(*pd));
    let request = ib_uverbs_resize_cq { cq_handle: *cq, cqe: 64, ..Default::default() };
    show::<ib_uverbs_resize_cq_resp>(
        "resize a CQ",
        device.ask(IB_USER_VERBS_CMD_RESIZE_CQ, request),
    );

    let (pd, mr) = (device.alloc_pd()?, reg_mr(basics, |_| ())?.mr_handle);
    let cq = device.create_cq(1, &basics.page, |_, _| ())?.0.cq_handle;
    let ib_uverbs_create_qp_resp { qp_handle, qpn, .. } = basics.create_qp(|_, _| ())?.0;
    for time in ["once", "twice"] {
        show(&format!("free a PD {time}"), device.tell(IB_USER_VERBS_CMD_DEALLOC_PD, pd));
        show(&format!("deregister an MR {time}"), device.tell(IB_USER_VERBS_CMD_DEREG_MR, mr));
        show(&format!("destroy a CQ {time}"), destroy_cq(cq));
        let request = ib_uverbs_destroy_qp { qp_handle, ..Default::default() };
        let result = device.ask(IB_USER_VERBS_CMD_DESTROY_QP, request);
        show::<ib_uverbs_destroy_qp_resp>(&format!("destroy a QP {time}"), result);
    }
    device.create_cq(1, &basics.page, |_, _| ())?;
    let next = basics.create_qp(|_, _| ())?.0;
    show("the next QP has the number of one that was never used", Ok(next.qpn == qpn));
    Ok(())
}
