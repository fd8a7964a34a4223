//! Opening, closing and querying a device.

use super::library::{buffer, command, library};
use super::object::{ContextLayout, Live};
use super::verb::{status, uninterrupted};
use crate::context::{Context, Protocol};
use crate::error::{Errno, Result};
use crate::hw::MAX_SGES;
use crate::io::memory::ForkCalls;
use crate::log::log;
use crate::settings::Settings;
use kernel_abi::{AllocContextRequest, AllocContextResponse};
use rdma_core_sys::private::{Command, GetContext, Library, OPS_ROOM, Response};
use rdma_core_sys::*;
use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::ptr::{from_ref, null_mut, without_provenance_mut};

/// Returns the new `struct verbs_context`, which keeps `device` alive and closes `fd`.
pub fn open(
    device: &'static ibv_device,
    fd: c_int,
    ops: &[usize; OPS_ROOM],
) -> Result<*mut c_void> {
    let library = library()?;
    let offset = ContextLayout::private_offset(library.generation);
    let (size, at) = (size_of::<ContextLayout>(), without_provenance_mut(offset));
    let allocate = library.functions._verbs_init_and_alloc_context;
    // SAFETY: it allocates `size` zeroed bytes, and its own struct fits at `offset` in them.
    let layout: *mut ContextLayout =
        unsafe { allocate(from_ref(device).cast_mut(), fd, size, at, RDMA_DRIVER_QEDR) }.cast();
    Errno::NO_MEMORY.unless(!layout.is_null())?;
    let private = layout.wrapping_byte_add(offset).cast();
    // SAFETY: libibverbs has just set `private` up.
    let body =
        unsafe { get_context(library, private) }.and_then(|it| body(library, device, fd, &it));
    // SAFETY: it has no body, and nothing else has it yet.
    let body = body.inspect_err(|_| unsafe { release(library, layout) })?;
    // SAFETY: the allocation is a whole layout.
    unsafe { (&raw mut (*layout).body).write(body) };
    // SAFETY: the table is in this generation's layout.
    unsafe { (library.functions.verbs_set_ops)(private, ops.as_ptr().cast()) };
    Ok(private)
}

/// # Safety
/// `private` is a new `struct verbs_context`.
unsafe fn get_context(library: &Library, private: *mut c_void) -> Result<AllocContextResponse> {
    let mut request = Command::<ib_uverbs_get_context, AllocContextRequest> {
        driver: Context::REQUEST,
        ..Default::default()
    };
    let mut response = Response::<ib_uverbs_get_context_resp, AllocContextResponse>::default();
    let (sent, sent_size) = (buffer(&mut request), size_of_val(&request));
    let (answer, answer_size) = (buffer(&mut response), size_of_val(&response));
    // SAFETY: the caller's promise, and both buffers are as large as stated.
    Errno::check(unsafe {
        match library.get_context {
            GetContext::Plain(call) => call(private, sent, sent_size, answer, answer_size),
            GetContext::WithFds(call) => {
                call(private, sent, sent_size, null_mut(), answer, answer_size)
            }
        }
    })?;
    Ok(response.driver)
}

fn body(
    library: &Library,
    device: &'static ibv_device,
    fd: c_int,
    response: &AllocContextResponse,
) -> Result<Context<'static>> {
    let text = |field: &'static [_]| {
        CStr::from_bytes_until_nul(zerocopy::IntoBytes::as_bytes(field)).unwrap_or_default()
    };
    let (name, sysfs) = (text(&device.name).to_str().unwrap_or("qedr"), text(&device.ibdev_path));
    let protocol = if device.node_type == IBV_NODE_RNIC { Protocol::Iwarp } else { Protocol::Roce };
    // SAFETY: the library found the two by those names.
    let fork = unsafe { ForkCalls::new(library.dontfork_range, library.dofork_range) };
    let context =
        Context::new(name, sysfs, protocol, fd, response, fork, Settings::from_environment())?;
    log!(
        Info,
        "{name}: opened by version {} as {protocol:?}, with dpm_flags {:#x}, on rdma-core {:?}",
        env!("CARGO_PKG_VERSION"),
        response.dpm_flags,
        library.generation.releases,
    );
    Ok(context)
}

/// # Safety
/// `layout` came from libibverbs, has no body, and is not used again.
unsafe fn release(library: &Library, layout: *mut ContextLayout) {
    let private = layout.wrapping_byte_add(ContextLayout::private_offset(library.generation));
    // SAFETY: the caller's promise.
    unsafe { (library.functions.verbs_uninit_context)(private.cast()) };
    // SAFETY: libibverbs allocated it with `calloc`.
    unsafe { libc::free(layout.cast()) };
}

/// # Safety
/// Neither the context nor anything made in it is used again.
pub unsafe extern "C" fn free_context(context: Live<ibv_context>) {
    _ = uninterrupted("ibv_close_device", || {
        context.device().ud.shut_down();
        // SAFETY: the caller's promise.
        unsafe { (&raw mut (*context.layout()).body).drop_in_place() };
        // SAFETY: its body has just gone.
        library().map(|library| unsafe { release(library, context.layout()) })
    });
}

/// # Safety
/// `input` is null or whole, and `attr` has `attr_size` bytes.
pub unsafe extern "C" fn query_device_ex(
    context: Live<ibv_context>,
    input: *const ibv_query_device_ex_input,
    attr: *mut ibv_device_attr_ex,
    attr_size: usize,
) -> c_int {
    status("ibv_query_device", || {
        /// A later release's response may be longer than the one that we were built with.
        #[derive(Default)]
        #[repr(C)]
        struct Roomy(ib_uverbs_ex_query_device_resp, [u64; 32]);

        let mut response = Roomy::default();
        let (mut size, answer, raw) =
            (size_of_val(&response), buffer(&mut response), context.raw());
        // SAFETY: the caller's promise, and `size` is the response's.
        unsafe {
            command!(ibv_cmd_query_device_any(raw, input, attr, attr_size, answer, &mut size))
        }?;
        // SAFETY: the command refuses a struct that is too short for `orig_attr`.
        let attr = unsafe { &mut (*attr).orig_attr };
        let [.., major, minor, revision, build] = response.0.base.fw_ver.to_be_bytes();
        let mut version = [0; 64];
        write!(&mut version[..], "{major}.{minor}.{revision}.{build}")?;
        attr.fw_ver = version.map(|byte| byte as _);
        // The kernel reports no SGEs for SRQs, and one more CQ entry than works.
        attr.max_srq_sge = MAX_SGES.try_into().unwrap_or(0);
        let max_cqe = crate::cq::max_completions(context.device().limits.completions);
        attr.max_cqe = attr.max_cqe.min(max_cqe.try_into().unwrap_or(c_int::MAX));
        if super::ud::ensure_available(context.device()).is_ok() {
            // Each membership is a socket, so the true limit is the process's on open files.
            const GROUPS: c_int = 1024;
            (attr.max_mcast_grp, attr.max_mcast_qp_attach) = (GROUPS, GROUPS);
            attr.max_total_mcast_qp_attach = GROUPS;
        }
        Ok(())
    })
}

/// # Safety
/// `attr` is the struct of the libibverbs in this process, which may be longer than ours.
pub unsafe extern "C" fn query_port(
    context: Live<ibv_context>,
    port: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    let mut request = Command::<ib_uverbs_query_port>::default();
    // SAFETY: the caller's promise.
    let query = || unsafe { command!(ibv_cmd_query_port(context.raw(), port, attr; request)) };
    status("ibv_query_port", query)
}

pub extern "C" fn async_event(context: Live<ibv_context>, event: &ibv_async_event) {
    log!(Info, "{}: asynchronous event {}", context.device().name, event.event_type);
}
