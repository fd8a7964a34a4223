//! Creating, querying and modifying QPs, CQs and SRQs.

use super::refused;
use crate::memory::{PAGE, Pages};
use crate::pair::{node, small};
use crate::rig::Rig;
use crate::uverbs::{Basics, Device, UNMAPPED};
use anyhow::{Result, ensure};

const CQES_PER_PAGE: usize = PAGE / 32;

/// A failure after the firmware has made the QP, at each of its two recovery records.
pub fn late_failure(rig: &Rig) -> Result<()> {
    let basics = Basics::new()?;
    for record in 0..2 {
        rig.fail("add_record", record)?;
        refused("a QP with no recovery record", libc::EIO, basics.create_qp(|_, _| ()))?;
    }
    Ok(())
}

/// The kernel warns when the context closes, if the SQ's record was left behind.
pub fn bad_rq(_: &Rig) -> Result<()> {
    let result = Basics::new()?.create_qp(|_, rings| rings.rq_addr = UNMAPPED);
    refused("an unmapped RQ", libc::EFAULT, result)
}

/// A CQ and a QP each get no recovery record. The rig checks that nothing leaks.
pub fn no_record(rig: &Rig) -> Result<()> {
    let basics = Basics::new()?;
    rig.fail_mmap_entry(1)?;
    refused("a CQ", libc::EINVAL, basics.device.create_cq(1, &basics.page, |_, _| ()))?;
    rig.fail_mmap_entry(1)?;
    refused("a QP", libc::ENOMEM, basics.create_qp(|_, _| ()))
}

/// A CQ of the advertised size, with the ring that providers give it.
pub fn largest_cq(rig: &Rig) -> Result<()> {
    let (device, context) = Device::with_context()?;
    let largest = device.query_device()?.max_cqe;
    ensure!(context.max_cqes == largest, "the limits are {largest} and {}", context.max_cqes);
    let ring = Pages::repeating((largest as usize + 1).div_ceil(CQES_PER_PAGE))?;
    let result = device.create_cq(largest, &ring, |_, _| ());
    let entries = cq_fits_its_pages(rig)?;
    result?;
    ensure!(entries >= largest as usize, "the firmware's CQ holds only {entries} entries");
    refused("a larger CQ", libc::EINVAL, device.create_cq(largest + 1, &ring, |_, _| ()))
}

/// Checks the latest CQ that the firmware was asked for, and returns its number of entries.
fn cq_fits_its_pages(rig: &Rig) -> Result<usize> {
    let call = rig.latest("create_cq")?;
    let (entries, pages): (usize, usize) = (call.get("max_cqes")?, call.get("pbl_num_pages")?);
    let fits = entries < pages * CQES_PER_PAGE;
    ensure!(fits, "the firmware was told of {entries} entries in {pages} pages");
    Ok(entries)
}

/// Each kind of ring, with a page count that narrows to 1.
pub fn long_ring(_: &Rig) -> Result<()> {
    let (basics, ring) = (Basics::new()?, Pages::repeating(65537)?);
    let (what, long) = ("a ring of 65537 pages", (ring.address(), ring.size()));
    refused(what, libc::EINVAL, basics.create_qp(|_, qp| (qp.sq_addr, qp.sq_len) = long))?;
    refused(what, libc::EINVAL, basics.create_qp(|_, qp| (qp.rq_addr, qp.rq_len) = long))?;
    refused(what, libc::EINVAL, basics.device.create_cq(16, &ring, |_, _| ()))?;
    // qedr gives this for every failure of an SRQ's memory.
    refused(what, libc::EFAULT, basics.create_srq(|_, srq| (srq.srq_addr, srq.srq_len) = long))?;

    let straddling = (ring.address() + 8, 65535 * PAGE as u64);
    let result = basics.create_qp(|_, qp| (qp.sq_addr, qp.sq_len) = straddling);
    refused("a ring that touches 65536 pages", libc::EINVAL, result)
}

/// A CQ whose entries need eight pages, in seven.
pub fn short_cq(rig: &Rig) -> Result<()> {
    let (device, _) = Device::with_context()?;
    device.create_cq(1000, &Pages::new(8)?, |_, _| ())?;
    let result = device.create_cq(1000, &Pages::new(7)?, |_, _| ());
    cq_fits_its_pages(rig)?;
    refused("a short ring", libc::EINVAL, result)
}

/// Both places that report how many SGEs an SRQ's request may have.
pub fn srq_sge_limit(_: &Rig) -> Result<()> {
    let (device, context) = Device::with_context()?;
    for limit in [device.query_device()?.max_srq_sge, context.sges_per_srq_wr] {
        ensure!(limit == 4, "the limit is {limit}");
    }
    Ok(())
}

/// The limit, and one more.
pub fn srq_too_many_sges(_: &Rig) -> Result<()> {
    let basics = Basics::new()?;
    basics.create_srq(|srq, _| srq.max_sge = 4)?;
    refused("an SRQ with 5 SGEs", libc::EINVAL, basics.create_srq(|srq, _| srq.max_sge = 5))
}

/// A query gives what the SRQ was created with.
pub fn srq_query(_: &Rig) -> Result<()> {
    let basics = Basics::new()?;
    let size = basics.query_srq(basics.create_srq(|_, _| ())?.0.srq_handle)?;
    let (depth, sges) = (size.max_wr, size.max_sge);
    ensure!((depth, sges) == (16, 2), "an SRQ of 16 x 2 has {depth} requests of {sges} SGEs");
    Ok(())
}

/// With pages of 16 KiB, firmware is told of the 4 KiB that each entry of the list stands for.
pub fn srq_page_size(rig: &Rig) -> Result<()> {
    let basics = Basics::new()?;
    rig.with_consumer("large_pages", || basics.create_srq(|_, _| ()))??;
    let ramrod = rig.latest("create_srq")?;
    let (pages, size): (u64, u64) = (ramrod.get("pages_in_srq_pbl")?, ramrod.get("page_size")?);
    ensure!(pages * size == basics.page.size(), "the firmware was told of pages of {size} bytes");
    Ok(())
}

/// An XRC SRQ whose number can't be written to the response gives that number back.
pub fn xrc_srq_undone(rig: &Rig) -> Result<()> {
    let basics = Basics::new()?;
    let xrcd = basics.device.open_xrcd()?;
    let result = basics.create_xrc_srq_unanswerably(xrcd);
    refused("an SRQ with no response", libc::EFAULT, result)?;
    let number: u16 = rig.latest("destroy_srq")?.get("srq_idx")?;
    let (_, next) = basics.create_xrc_srq(xrcd, basics.cq)?;
    ensure!(next.srq_id == number, "the number {number} was lost");
    Ok(())
}

/// A kernel consumer's iWARP QP on an SRQ leaves no recovery record, which the rig checks.
pub fn kernel_srq_doorbell(rig: &Rig) -> Result<()> {
    rig.with_consumer("qp_on_srq", || ())?;
    ensure!(rig.latest("create_qp")?.flag("srq_flg")?, "the QP had no SRQ");
    Ok(())
}

/// An iWARP QP on an SRQ has one recovery record, its SQ's.
pub fn srq_doorbell(rig: &Rig) -> Result<()> {
    let side = node(0, small())?;
    let ((srq, _), before) = (side.pd.create_srq(8, 1)?, rig.counter("records")?);
    let _qp = qedr_verbs::QpSpec { srq: Some(&srq), ..side.spec() }.create()?;
    let added = rig.counter("records")? - before;
    let offset = rig.latest("add_record")?.get::<usize>("doorbell")? % PAGE;
    ensure!(added == 1, "the QP has {added} records, the last at doorbell offset {offset}");
    Ok(())
}
