//! The extended CQ: `ibv_start_poll`, `ibv_next_poll`, `ibv_end_poll` and the field readers.

use super::cq::{Wanted, create};
use super::object::{body, extended_cq, head, plain_cq, required};
use super::{creation, only};
use crate::cq::{Cq, Reader};
use crate::error::Errno;
use crate::sync::lock::{Guard, Threads};
use crate::way::Way;
use rdma_core_sys::*;
use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit};

pub unsafe extern "C" fn create_cq_ex(
    context: *mut ibv_context,
    attr: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: the verbs contract. A field past `comp_mask` is read only if the mask has its bit.
    // The single-threaded flag is the application's promise that one thread at a time uses the CQ.
    creation("ibv_create_cq_ex", || unsafe {
        let mask = (*attr).comp_mask;
        only(mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)?;
        only((*attr).wc_flags, IBV_WC_STANDARD_FLAGS)?;
        let flags = if mask & IBV_CQ_INIT_ATTR_MASK_FLAGS == 0 { 0 } else { (*attr).flags };
        only(flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED)?;
        let has_domain = mask & IBV_CQ_INIT_ATTR_MASK_PD != 0;
        let domain = has_domain.then(|| required((*attr).parent_domain)).transpose()?;
        Errno::INVALID.unless(domain.is_none_or(|domain| domain.wraps.is_some()))?;
        let threads = match flags {
            0 => domain.map_or(Threads::MANY, |domain| domain.threads),
            _ => Threads::one(),
        };
        let vector = (*attr).comp_vector.try_into().map_err(|_| Errno::INVALID)?;
        let wanted = Wanted { cqe: (*attr).cqe, channel: (*attr).channel, vector, domain, threads };
        let cq = extended_cq(create(context, &wanted)?);
        install(&mut *cq);
        Ok(cq)
    })
}

/// The lock stays held from a start that succeeds until [`end_poll`].
unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, attr: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        if attr.as_ref().is_some_and(|attr| attr.comp_mask != 0) {
            Errno::INVALID.code()
        } else if body(plain_cq(cq)).is_idle() {
            Errno::NO_ENTRY.code()
        } else {
            start_waiting(cq)
        }
    }
}

/// Apart from [`start_poll`], so that an empty poll saves no registers.
#[inline(never)]
unsafe extern "C" fn start_waiting(cq: *mut ibv_cq_ex) -> c_int {
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn wait_and_start(cq: *mut ibv_cq_ex) -> c_int {
        // SAFETY: the verbs contract, and the lock is held for the call.
        unsafe {
            let locked = body(plain_cq(cq)).reader.lock().map(Guard::keep_locked);
            locked.map_or_else(Errno::code, |()| advance_in_full(cq, 0, true))
        }
    }
    // SAFETY: the verbs contract, and the lock is held for the call.
    unsafe {
        let Some(guard) = body(plain_cq(cq)).reader.try_lock() else { return wait_and_start(cq) };
        guard.keep_locked();
        advance(cq, true)
    }
}

unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: by the verbs contract, this thread is between a start and its end.
    unsafe { advance(cq, false) }
}

/// What a poll for one completion works on.
///
/// # Safety
/// This thread holds the CQ's lock, which also covers the current completion.
#[inline(always)]
unsafe fn parts<'a>(
    cq: *mut ibv_cq_ex,
) -> (&'a Cq<'static>, ManuallyDrop<Guard<'a, Reader>>, &'a mut [MaybeUninit<ibv_wc>]) {
    // SAFETY: the caller's promise.
    unsafe {
        let (queue, current) = (body(plain_cq(cq)), &mut (*head(plain_cq(cq))).current);
        (queue, ManuallyDrop::new(queue.reader.resume()), std::slice::from_mut(current))
    }
}

/// # Safety
/// As for [`parts`].
#[inline(always)]
unsafe fn advance(cq: *mut ibv_cq_ex, is_start: bool) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let (queue, mut reader, current) = parts(cq);
        match queue.poll(Way::Quick, &mut reader, current) {
            Ok(count) => report(cq, count, is_start),
            Err(count) => advance_in_full(cq, count, is_start),
        }
    }
}

/// # Safety
/// As for [`parts`].
#[cold]
#[inline(never)]
unsafe extern "C" fn advance_in_full(cq: *mut ibv_cq_ex, count: usize, is_start: bool) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let (queue, mut reader, current) = parts(cq);
        report(cq, queue.finish_poll(&mut reader, current, count), is_start)
    }
}

/// Shows the completion that a poll found. A start that found none is over.
///
/// # Safety
/// As for [`parts`], and `count` is what the poll returned.
#[inline(always)]
unsafe fn report(cq: *mut ibv_cq_ex, count: usize, is_start: bool) -> c_int {
    // SAFETY: the caller's promise. A poll that returns 1 has written the completion.
    unsafe {
        if count == 0 {
            if is_start {
                end_poll(cq);
            }
            return Errno::NO_ENTRY.code();
        }
        let wc = (*head(plain_cq(cq))).current.assume_init_ref();
        ((*cq).wr_id, (*cq).status) = (wc.wr_id, wc.status);
    }
    0
}

unsafe extern "C" fn end_poll(cq: *mut ibv_cq_ex) {
    // SAFETY: by the verbs contract, this thread's start succeeded and left the lock held.
    drop(unsafe { body(plain_cq(cq)).reader.resume() });
}

macro_rules! readers {
    ($($reader:ident: $type:ty = $($field:ident).+;)*) => {
        $(unsafe extern "C" fn $reader(cq: *mut ibv_cq_ex) -> $type {
            // SAFETY: by the verbs contract, this thread's poll is at a completion.
            unsafe { (*head(plain_cq(cq))).current.assume_init_ref().$($field).+.into() }
        })*

        fn install(cq: &mut ibv_cq_ex) {
            cq.start_poll = Some(start_poll);
            cq.next_poll = Some(next_poll);
            cq.end_poll = Some(end_poll);
            $(cq.$reader = Some($reader);)*
        }
    };
}

readers! {
    read_opcode: ibv_wc_opcode = opcode;
    read_vendor_err: u32 = vendor_err;
    read_byte_len: u32 = byte_len;
    read_imm_data: u32 = __bindgen_anon_1.imm_data;
    read_qp_num: u32 = qp_num;
    read_src_qp: u32 = src_qp;
    read_wc_flags: u32 = wc_flags;
    read_slid: u32 = slid;
    read_sl: u8 = sl;
    read_dlid_path_bits: u8 = dlid_path_bits;
}
