//! XRC domains.

use super::object::{self, Unfinished, head};
use super::{command, creation, destruction};
use crate::context::Protocol;
use crate::error::Errno;
use rdma_core_sys::private::{Command, Response, verbs_xrcd};
use rdma_core_sys::*;
use std::ffi::c_int;

pub unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    attr: *mut ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    let mut request = Command::<ib_uverbs_open_xrcd>::default();
    let mut response = Response::<ib_uverbs_open_xrcd_resp>::default();
    let size = size_of::<verbs_xrcd>().try_into().unwrap_or(0);
    // SAFETY: the verbs contract.
    creation("ibv_open_xrcd", || unsafe {
        Errno::UNSUPPORTED.unless(object::context(context).protocol == Protocol::Roce)?;
        let xrcd = Unfinished::<ibv_xrcd>::new()?;
        command!(ibv_cmd_open_xrcd(context, xrcd.head(), size, attr; request, response))?;
        Ok(xrcd.finish(()))
    })
}

pub unsafe extern "C" fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    // SAFETY: the verbs contract.
    unsafe { destruction("ibv_close_xrcd", xrcd, || command!(ibv_cmd_close_xrcd(head(xrcd)))) }
}
