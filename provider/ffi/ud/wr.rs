//! `ibv_wr_*` on a UD QP.

use super::post::{set_inline, set_target};
use crate::error::{Errno, Result};
use crate::ffi::object::Live;
use crate::ffi::verb::{array, only};
use crate::ffi::wr::{InlineBuffer, extend};
use crate::log;
use crate::sync::lock::{Guard, Lock};
use crate::ud::Sender;
use rdma_core_sys::*;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

/// Makes a new UD QP an extended one, if `operations` are sends.
///
/// # Safety
/// The application does not have the QP yet.
pub unsafe fn install(qp: Live<ibv_qp>, operations: u64) -> Result<()> {
    only(operations, IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)?;
    // SAFETY: the caller's promise. `unsupported` takes only the QP, which every builder is given.
    let public = unsafe { extend(qp, unsupported) }?;
    macro_rules! set {
        ($($callback:ident)*) => { $(public.$callback = Some($callback);)* };
    }
    set! {
        wr_start wr_complete wr_abort wr_send wr_send_imm wr_set_ud_addr wr_set_sge wr_set_sge_list
        wr_set_inline_data wr_set_inline_data_list
    }
    Ok(())
}

/// # Safety
/// `qp` is live, and [`install`] has given it these callbacks.
unsafe fn sender(qp: *mut ibv_qp_ex) -> &'static Lock<Sender> {
    // SAFETY: the caller's promise, by which it is a UD QP.
    unsafe { &Live::new(qp).unwrap_unchecked().body().ud().unwrap_unchecked().sender }
}

/// The guard that `ibv_wr_start` took.
///
/// # Safety
/// As for [`sender`], and this thread is inside a batch. Each guard is gone before the next is made.
unsafe fn resume(qp: *mut ibv_qp_ex) -> Guard<'static, Sender> {
    // SAFETY: the caller's promise.
    unsafe { sender(qp).resume() }
}

unsafe extern "C" fn wr_start(qp: *mut ibv_qp_ex) {
    let nested = |_| log::abort("ibv_wr_start was called inside another post to its QP");
    // SAFETY: the application passes the QP in which it found this callback.
    let mut sender = unsafe { sender(qp) }.lock().unwrap_or_else(nested);
    sender.start();
    sender.keep_locked();
}

unsafe extern "C" fn wr_complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: `ibv_wr_complete` ends a batch that this thread has started.
    unsafe { resume(qp) }.submit().map_or_else(Errno::code, |()| 0)
}

unsafe extern "C" fn wr_abort(qp: *mut ibv_qp_ex) {
    // SAFETY: `ibv_wr_abort` ends a batch that this thread has started.
    unsafe { resume(qp) }.retract_to(0);
}

/// Defines callbacks that an application may call only inside a batch. An error dooms the batch.
macro_rules! in_batch {
    ($($name:ident($qp:ident, $sender:ident $(, $argument:ident: $type:ty)*) => $body:expr;)*) => {$(
        unsafe extern "C" fn $name($qp: *mut ibv_qp_ex $(, $argument: $type)*) {
            // SAFETY: this thread is inside a batch, and the lock stays held.
            let $sender = &mut **ManuallyDrop::new(unsafe { resume($qp) });
            if $sender.error.is_none() {
                let result: Result<()> = $body;
                $sender.error = result.err();
            }
        }
    )*};
}

in_batch! {
    unsupported(qp, sender) => Err(Errno::UNSUPPORTED);
    // SAFETY: the application sets these two fields before each builder.
    wr_send(qp, sender) => unsafe { sender.add((*qp).wr_id, (*qp).wr_flags, None) };
    // SAFETY: as above.
    wr_send_imm(qp, sender, imm: u32) => unsafe { sender.add((*qp).wr_id, (*qp).wr_flags, Some(imm)) };
    wr_set_ud_addr(qp, sender, ah: *mut ibv_ah, qp_num: u32, qkey: u32) =>
        // SAFETY: the application passes one of its handles.
        unsafe { set_target(sender, ah, qp_num, qkey) };
    wr_set_sge(qp, sender, lkey: u32, addr: u64, length: u32) =>
        sender.set_sges(&[ibv_sge { addr, length, lkey }]);
    wr_set_sge_list(qp, sender, count: usize, sges: *const ibv_sge) =>
        // SAFETY: the application's list has `count` entries.
        sender.set_sges(unsafe { array(sges, count) });
    wr_set_inline_data(qp, sender, addr: *mut c_void, length: usize) =>
        set_inline(sender, &[InlineBuffer(ibv_data_buf { addr, length })]);
    wr_set_inline_data_list(qp, sender, count: usize, buffers: *const ibv_data_buf) =>
        // SAFETY: the application's list has `count` entries, each of which is inline data.
        set_inline(sender, unsafe { array(buffers.cast::<InlineBuffer>(), count) });
}
