//! Completion queues, and the classic poll.

use super::library::command;
use super::object::{Live, Unfinished};
use super::verb::{creation, destruction};
use crate::cq::{Cq, Glance};
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::hw::doorbell::Arm;
use crate::path::Path;
use crate::sync::lock::Threads;
use kernel_abi::{CreateCqRequest, CreateCqResponse};
use rdma_core_sys::private::{Command, Response};
use rdma_core_sys::*;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

/// What both ways of creating a CQ come down to.
pub struct Wanted {
    pub cqe: u32,
    pub channel: Option<Live<ibv_comp_channel>>,
    pub vector: c_int,
    pub domain: Option<&'static Domain<'static>>,
    pub threads: Threads,
}

/// Uses the plain command, whose signature no release has changed. The kernel takes no flags.
/// `prepare` sees the public struct before the application does.
pub fn create(
    context: Live<ibv_context>,
    wanted: &Wanted,
    prepare: impl FnOnce(&mut ibv_cq_ex),
) -> Result<Live<ibv_cq_ex>> {
    let &Wanted { cqe, channel, vector, domain, threads } = wanted;
    let mut object = Unfinished::<ibv_cq_ex>::new()?;
    let (public, channel) = (object.head().cast(), channel.map_or(null_mut(), Live::raw));
    let create = |cqe: u32, driver| {
        let cqe = cqe.try_into().map_err(|_| Errno::INVALID)?;
        let mut request =
            Command::<ib_uverbs_create_cq, CreateCqRequest> { driver, ..Default::default() };
        let mut response = Response::<ib_uverbs_create_cq_resp, CreateCqResponse>::default();
        // SAFETY: the context and any channel are live, and the head is there to be filled in.
        unsafe {
            command!(ibv_cmd_create_cq(context.raw(), cqe, channel, vector, public; request, response))
        }?;
        Ok(response.driver)
    };
    // SAFETY: the kernel has just created it. Its mutex is all zeros, which is an unlocked one.
    let undo = || _ = unsafe { command!(ibv_cmd_destroy_cq(public)) };
    let cq = Cq::new(context.device(), cqe, domain, threads, create, undo)?;
    object.public().cqe = cq.capacity().try_into().unwrap_or(c_int::MAX);
    prepare(object.public());
    Ok(object.finish(cq))
}

pub extern "C" fn create_cq(
    context: Live<ibv_context>,
    cqe: c_int,
    channel: Option<Live<ibv_comp_channel>>,
    vector: c_int,
) -> Option<Live<ibv_cq>> {
    creation("ibv_create_cq", || {
        let cqe = cqe.try_into().map_err(|_| Errno::INVALID)?;
        let wanted = Wanted { cqe, channel, vector, domain: None, threads: Threads::all() };
        create(context, &wanted, |_| ()).map(Live::cast)
    })
}

/// # Safety
/// The application does not use the CQ again, if this succeeds.
pub unsafe extern "C" fn destroy_cq(cq: Live<ibv_cq>) -> c_int {
    let command = || {
        Errno::BUSY.unless(cq.body().users.are_gone())?;
        super::ud::events::release(cq)?;
        // SAFETY: the CQ is live.
        unsafe { command!(ibv_cmd_destroy_cq(cq.raw())) }
    };
    // SAFETY: the caller's promise, and the command has checked that no queue is attached.
    unsafe { destruction("ibv_destroy_cq", cq, command) }
}

/// # Safety
/// `out` has room for `room` completions.
pub unsafe extern "C" fn poll_cq(cq: Live<ibv_cq>, room: c_int, out: *mut ibv_wc) -> c_int {
    #[inline(never)]
    unsafe extern "C" fn attend(cq: Live<ibv_cq>, room: c_int, out: *mut ibv_wc) -> c_int {
        // SAFETY: these are the verb's own arguments.
        if cq.body().attend() { unsafe { poll_waiting(cq, room, out) } } else { 0 }
    }
    match cq.body().glance() {
        Glance::Nothing => 0,
        // SAFETY: the caller's promise.
        Glance::Ring => unsafe { poll_waiting(cq, room, out) },
        // SAFETY: the caller's promise.
        Glance::Attention => unsafe { attend(cq, room, out) },
    }
}

/// Apart from [`poll_cq`], so that an empty poll saves no registers.
///
/// # Safety
/// As for [`poll_cq`].
#[inline(never)]
#[expect(clippy::cast_possible_truncation, reason = "the count is at most `room`")]
unsafe extern "C" fn poll_waiting(cq: Live<ibv_cq>, room: c_int, out: *mut ibv_wc) -> c_int {
    #[cold]
    #[inline(never)]
    #[expect(improper_ctypes_definitions, reason = "C's ABI only says that it never unwinds")]
    extern "C" fn slowly(cq: &Cq, out: &mut [MaybeUninit<ibv_wc>], count: usize) -> c_int {
        match cq.poller.lock() {
            Ok(mut poller) => cq.finish_poll(&mut poller, out, count) as c_int,
            Err(error) => -error.code(),
        }
    }
    let (cq, Ok(room @ 1..)) = (cq.body(), usize::try_from(room)) else { return 0 };
    // SAFETY: the caller's promise. The completions need not be initialised.
    let out = unsafe { std::slice::from_raw_parts_mut(out.cast(), room) };
    let Some(mut poller) = cq.poller.try_lock() else { return slowly(cq, out, 0) };
    let polled = cq.poll(Path::Fast, &mut poller, out);
    drop(poller);
    polled.map_or_else(|count| slowly(cq, out, count), |count| count as c_int)
}

pub extern "C" fn req_notify_cq(cq: Live<ibv_cq>, solicited_only: c_int) -> c_int {
    let arm = if solicited_only == 0 { Arm::Any } else { Arm::Solicited };
    cq.body().arm(arm).map_or_else(Errno::code, |()| 0)
}

pub extern "C" fn cq_event(cq: Live<ibv_cq>) {
    cq.body().disarmed();
}
