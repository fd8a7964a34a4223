//! Completion queues, and the classic poll.

use super::object::{self, Unfinished, body};
use super::{command, creation, destruction};
use crate::cq::Cq;
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::hw::doorbell::Arm;
use crate::sync::lock::Threads;
use crate::way::Way;
use kernel_abi::{CreateCqRequest, CreateCqResponse};
use rdma_core_sys::private::{Command, Response};
use rdma_core_sys::*;
use std::ffi::c_int;

/// What both ways of creating a CQ come down to.
pub struct Wanted {
    pub cqe: u32,
    pub channel: *mut ibv_comp_channel,
    pub vector: c_int,
    pub domain: Option<&'static Domain<'static>>,
    pub threads: Threads,
}

/// Uses the plain command, whose signature no release has changed. The kernel takes no flags.
///
/// # Safety
/// The verbs contract holds for `context` and the channel.
pub unsafe fn create(context: *mut ibv_context, wanted: &Wanted) -> Result<*mut ibv_cq> {
    let &Wanted { cqe, channel, vector, domain, threads } = wanted;
    let object = Unfinished::<ibv_cq>::new()?;
    let public = object.handle();
    let create = |cqe: u32, driver| {
        let cqe = cqe.try_into().map_err(|_| Errno::INVALID)?;
        let mut request =
            Command::<ib_uverbs_create_cq, CreateCqRequest> { driver, ..Default::default() };
        let mut response = Response::<ib_uverbs_create_cq_resp, CreateCqResponse>::default();
        // SAFETY: the caller's promise, and the new head is ours alone.
        unsafe {
            command!(ibv_cmd_create_cq(context, cqe, channel, vector, public; request, response))?;
        }
        Ok(response.driver)
    };
    // SAFETY: the kernel has just created it. Its mutex is all zeros, which is an unlocked one.
    let undo = || _ = unsafe { command!(ibv_cmd_destroy_cq(public)) };
    // SAFETY: the caller's promise, and the new head is ours alone.
    unsafe {
        let cq = Cq::new(object::context(context), cqe, domain, threads, create, undo)?;
        (*public).cqe = cq.capacity().try_into().unwrap_or(c_int::MAX);
        Ok(object.finish(cq))
    }
}

pub unsafe extern "C" fn create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    creation("ibv_create_cq", || {
        let cqe = cqe.try_into().map_err(|_| Errno::INVALID)?;
        let wanted = Wanted { cqe, channel, vector, domain: None, threads: Threads::MANY };
        // SAFETY: the verbs contract.
        unsafe { create(context, &wanted) }
    })
}

pub unsafe extern "C" fn destroy_cq(cq: *mut ibv_cq) -> c_int {
    // SAFETY: the verbs contract, and no queue is attached.
    unsafe {
        destruction("ibv_destroy_cq", cq, || {
            body(cq).users.ensure_none().and_then(|()| command!(ibv_cmd_destroy_cq(cq)))
        })
    }
}

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, out: *mut ibv_wc) -> c_int {
    // SAFETY: the verbs contract.
    unsafe { if body(cq).is_idle() { 0 } else { poll_waiting(cq, room, out) } }
}

/// Apart from [`poll_cq`], so that an empty poll saves no registers.
#[inline(never)]
#[expect(clippy::cast_possible_truncation, reason = "the count is at most `room`")]
unsafe extern "C" fn poll_waiting(cq: *mut ibv_cq, room: c_int, out: *mut ibv_wc) -> c_int {
    #[cold]
    #[inline(never)]
    extern "C" fn in_full(cq: &Cq, room: usize, out: *mut ibv_wc, count: usize) -> c_int {
        // SAFETY: the verbs contract.
        let out = unsafe { std::slice::from_raw_parts_mut(out.cast(), room) };
        match cq.reader.lock() {
            Ok(mut reader) => cq.finish_poll(&mut reader, out, count) as c_int,
            Err(error) => -error.code(),
        }
    }
    let Ok(room @ 1..) = usize::try_from(room) else { return 0 };
    // SAFETY: the verbs contract.
    let (cq, slots) = unsafe { (body(cq), std::slice::from_raw_parts_mut(out.cast(), room)) };
    let Some(mut reader) = cq.reader.try_lock() else { return in_full(cq, room, out, 0) };
    let polled = cq.poll(Way::Quick, &mut reader, slots);
    drop(reader);
    polled.map_or_else(|count| in_full(cq, room, out, count), |count| count as c_int)
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: the verbs contract.
    let cq = unsafe { body(cq) };
    let arm = if solicited_only == 0 { Arm::Any } else { Arm::Solicited };
    cq.arm(arm).map_or_else(Errno::code, |()| 0)
}

pub unsafe extern "C" fn cq_event(cq: *mut ibv_cq) {
    // SAFETY: the verbs contract.
    unsafe { body(cq) }.disarmed();
}
