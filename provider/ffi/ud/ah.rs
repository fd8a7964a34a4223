//! Address handles.

use super::{ensure_available, port};
use crate::error::Errno;
use crate::ffi::object::{Live, Unfinished};
use crate::ffi::verb::{creation, destruction};
use crate::ud::{Flow, PORT, Route, ip_of};
use rdma_core_sys::*;
use std::ffi::c_int;

pub extern "C" fn create_ah(pd: Live<ibv_pd>, attr: &ibv_ah_attr) -> Option<Live<ibv_ah>> {
    creation("ibv_create_ah", || {
        ensure_available(pd.context().device())?;
        Errno::INVALID.unless(attr.is_global != 0 && attr.port_num == PORT)?;
        let ibv_global_route { dgid, sgid_index, hop_limit, traffic_class, flow_label } = attr.grh;
        let flow = Flow { traffic_class, hop_limit, label: flow_label };
        let route =
            Route::new(port::gid(pd.context(), sgid_index)?.0, ip_of(port::bytes(&dgid)), flow)?;
        Ok(Unfinished::new()?.finish((route, pd.body().users.add())))
    })
}

/// # Safety
/// The application does not use the handle again. Each send has its own copy of the route.
pub unsafe extern "C" fn destroy_ah(ah: Live<ibv_ah>) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { destruction("ibv_destroy_ah", ah, || Ok(())) }
}
