//! XRC domains.

use super::library::command;
use super::object::{Live, Unfinished};
use super::verb::{creation, destruction};
use crate::context::Protocol;
use crate::error::Errno;
use rdma_core_sys::private::{Command, Response, verbs_xrcd};
use rdma_core_sys::*;
use std::ffi::c_int;

pub extern "C" fn open_xrcd(
    context: Live<ibv_context>,
    attr: &mut ibv_xrcd_init_attr,
) -> Option<Live<ibv_xrcd>> {
    creation("ibv_open_xrcd", || {
        Errno::UNSUPPORTED.unless(context.device().protocol == Protocol::Roce)?;
        let xrcd = Unfinished::<ibv_xrcd>::new()?;
        let mut request = Command::<ib_uverbs_open_xrcd>::default();
        let mut response = Response::<ib_uverbs_open_xrcd_resp>::default();
        let size = size_of::<verbs_xrcd>().try_into().unwrap_or(0);
        // SAFETY: the context is live, and the head has `size` bytes to be filled in.
        unsafe {
            command!(ibv_cmd_open_xrcd(context.raw(), xrcd.head(), size, attr; request, response))
        }?;
        Ok(xrcd.finish(()))
    })
}

/// # Safety
/// The application does not use the domain again, if this succeeds.
pub unsafe extern "C" fn close_xrcd(xrcd: Live<ibv_xrcd>) -> c_int {
    // SAFETY: the caller's promise, and the domain is live until the command has returned.
    unsafe { destruction("ibv_close_xrcd", xrcd, || command!(ibv_cmd_close_xrcd(xrcd.head()))) }
}
