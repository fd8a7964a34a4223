//! Registering memory.

use crate::memory::{HUGE_PAGE, PAGE, PERIOD, Pages};
use crate::pair::{Expect, node, pair, pattern, small};
use crate::rig::Rig;
use anyhow::{Context, Result, bail, ensure};
use qedr_verbs::pair::{Node, Pair};
use qedr_verbs::{FULL_ACCESS, Op, Remote, SendWr};
use std::fs;
use std::os::fd::AsFd;

/// Checks that registering 16 pages fails with `errno`.
fn registration_fails(side: &Node, errno: i32) -> Result<()> {
    match side.pd.buffer(16 * PAGE, FULL_ACCESS) {
        Err(error) if error.errno == errno => Ok(()),
        other => bail!("the registration gave {other:?}"),
    }
}

/// Writes `len` patterned bytes from `pair.a` to `target`, and reads them back.
fn write_and_read(Pair { a, .. }: &Pair, target: Remote, len: usize) -> Result<Vec<u8>> {
    let bytes = pattern(9, len);
    a.buffer.write(0, &bytes);
    a.perform(SendWr::new(1, Op::Write(target), [a.buffer.sge(0..len)]))?;
    a.perform(SendWr::new(2, Op::Read(target), [a.buffer.sge(len..2 * len)]))?;
    ensure!(a.buffer.read(len..2 * len) == bytes, "the wrong bytes came back");
    Ok(bytes)
}

/// Pages whose list has two levels, and how many tables that takes: one above 17 of 512 entries.
const TWO_LEVELS: (usize, u32) = (8200, 18);

/// Memory runs out partway through the spare copy of a two-level list, which qedr can do without.
pub fn partial_list(rig: &Rig) -> Result<()> {
    let (count, tables) = TWO_LEVELS;
    let (pages, pair) = (Pages::repeating(count)?, pair(small())?);
    rig.fail_allocation(tables + 3)?;
    let mr = pages.register(&pair.b.pd, 0..count * PAGE, FULL_ACCESS)?;
    rig.fail_allocation(0)?;

    let offset = (count - 1) * PAGE;
    let target = Remote { addr: pages.address() + offset as u64, rkey: mr.rkey() };
    let bytes = write_and_read(&pair, target, 8)?;
    let arrived = pages.read(offset % PERIOD..offset % PERIOD + 8);
    ensure!(arrived == bytes, "the write missed the region's last page");
    Ok(())
}

/// A region has one page list. Memory that runs out partway through it fails the registration.
pub fn no_spare_list(rig: &Rig) -> Result<()> {
    let (count, tables) = TWO_LEVELS;
    let (pages, node) = (Pages::repeating(count)?, node(0, small())?);
    let register = || pages.register(&node.pd, 0..count * PAGE, FULL_ACCESS);
    let before = rig.buffers()?;
    let _region = register()?;
    let lists = (rig.buffers()? - before).div_ceil(tables.into());
    ensure!(lists == 1, "the region has {lists} page lists");
    rig.fail_allocation(3)?;
    let errno = register().err().map(|error| error.errno);
    ensure!(errno == Some(libc::ENOMEM), "with half a list, the registration gave {errno:?}");
    Ok(())
}

/// A region that starts and ends inside huge pages is listed by those, and reaches the right bytes.
pub fn huge_pages(rig: &Rig) -> Result<()> {
    let (pages, pair) = (Pages::huge(3)?, pair(small())?);
    let range = 5 * PAGE + 100..3 * HUGE_PAGE - 100;
    let mr = pages.register(&pair.b.pd, range.clone(), FULL_ACCESS)?;
    let size = PAGE << rig.latest("register_mr")?.get::<u8>("page_size_log")?;
    // Three that happen to be contiguous may count as part of a larger page still.
    ensure!(size >= HUGE_PAGE, "the firmware was told of pages of {size} bytes");
    for at in [range.start, HUGE_PAGE - 500, 2 * HUGE_PAGE - 500, range.end - 1000] {
        let target = Remote { addr: pages.address() + at as u64, rkey: mr.rkey() };
        let bytes = write_and_read(&pair, target, 1000)?;
        ensure!(pages.read(at..at + 1000) == bytes, "the write to offset {at:#x} went astray");
    }
    Ok(())
}

/// Firmware says that a region is in use: once, twice, and then for longer than qed tries.
pub fn busy(rig: &Rig) -> Result<()> {
    let (node, pages) = (node(0, small())?, Pages::new(1)?);
    let before = (rig.counter("objects")?, pinned_kib()?);
    for (times, drains) in [(1, 0), (2, 1), (3, 2)] {
        let region = pages.register(&node.pd, 0..PAGE, FULL_ACCESS)?;
        let tid = region.lkey() >> 8;
        rig.call(&format!("busy_region times={times}"))?;
        let kept = region.destroy().err();
        let named: u32 = rig.latest("deregister_mr")?.get("itid")?;
        ensure!(named == tid, "for TID {tid}, the firmware was told to deregister TID {named}");
        let errno = kept.as_ref().map(|(_, error)| error.errno);
        ensure!(errno == (times == 3).then_some(libc::EBUSY), "{times} refusals gave {errno:?}");
        ensure!(rig.counter("drains")? == drains, "{times} refusals took the wrong drains");
        ensure!(kept.is_none() || pinned_kib()? > before.1, "a region in use was unpinned");
        drop(kept);
        ensure!((rig.counter("objects")?, pinned_kib()?) == before, "the region is still there");
    }
    Ok(())
}

/// There is no memory for the page list.
pub fn no_list(rig: &Rig) -> Result<()> {
    let side = node(0, small())?;
    rig.fail_allocation(1)?;
    registration_fails(&side, libc::ENOMEM)
}

fn firmware_refuses(rig: &Rig, side: &Node) -> Result<()> {
    rig.fail("register_mr", 0)?;
    registration_fails(side, libc::EIO)
}

fn pinned_kib() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|&word| word != "VmPin:");
    Ok(words.nth(1).context("the kernel doesn't report VmPin")?.parse()?)
}

/// No failure leaves a page pinned.
pub fn unpinned(rig: &Rig) -> Result<()> {
    let side = node(0, small())?;
    let before = pinned_kib()?;
    firmware_refuses(rig, &side)?;
    let left = pinned_kib()? - before;
    ensure!(left == 0, "{left} KiB are still pinned");
    rig.fail_allocation(1)?;
    registration_fails(&side, libc::ENOMEM)
}

/// No failure leaks a page list, which the rig checks at the end.
pub fn spare_list(rig: &Rig) -> Result<()> {
    firmware_refuses(rig, &node(0, small())?)
}

/// A peer writes and reads part of a dma-buf, which starts and ends inside a page.
pub fn dma_buf(rig: &Rig) -> Result<()> {
    let (pair, (buffer, pages)) = (pair(small())?, Pages::dma_buf(8)?);
    let (offset, len, iova) = (2 * PAGE + 100, 2 * PAGE, 0x7000_0000 + 100);
    let register =
        |len| pair.b.pd.reg_dmabuf_mr(buffer.as_fd(), offset as u64, len, iova, FULL_ACCESS);

    let mr = register(len)?;
    let bytes = write_and_read(&pair, Remote { addr: iova, rkey: mr.rkey() }, len)?;
    let mut expected = vec![0; 8 * PAGE];
    expected[offset..offset + len].copy_from_slice(&bytes);
    ensure!(pages.read(0..8 * PAGE) == expected, "the bytes are not where the region is");

    let errno = |len| register(len).err().map(|error| error.errno);
    ensure!(errno(8 * PAGE) == Some(libc::EINVAL), "a region may go past the buffer's end");
    rig.fail("register_mr", 0)?;
    ensure!(errno(len) == Some(libc::EIO), "the firmware's refusal was lost");
    Ok(())
}
