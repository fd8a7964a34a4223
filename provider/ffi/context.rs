//! Opening, closing and querying a device.

use super::driver::{context_ops, library};
use super::object::{self, ContextObject};
use super::{buffer, command, status, uninterrupted};
use crate::context::{Context, Protocol};
use crate::error::{Errno, Result};
use crate::hw::MAX_SGES;
use crate::io::memory::ForkCalls;
use crate::log::log;
use kernel_abi::{AllocContextRequest, AllocContextResponse};
use rdma_core_sys::private::{Command, GetContext, Library, Response};
use rdma_core_sys::*;
use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::ptr::{null_mut, without_provenance_mut};

pub unsafe extern "C" fn alloc_context(
    device: *mut ibv_device,
    fd: c_int,
    _private: *mut c_void,
) -> *mut c_void {
    // libibverbs has the device open by now, and would leak it if the thread were cancelled.
    let opened = uninterrupted("ibv_open_device", || {
        let library = library()?;
        let offset = ContextObject::private_offset(library.generation);
        // SAFETY: it allocates zeroed memory and sets up its own struct at `offset` in it. From
        // here on `fd` is its to close.
        let object: *mut ContextObject = unsafe {
            let (size, at) = (size_of::<ContextObject>(), without_provenance_mut(offset));
            (library.functions._verbs_init_and_alloc_context)(
                device,
                fd,
                size,
                at,
                RDMA_DRIVER_QEDR,
            )
            .cast()
        };
        Errno::NO_MEMORY.unless(!object.is_null())?;
        let private = object.wrapping_byte_add(offset).cast();
        // SAFETY: the object is set up as far as libibverbs goes, and nothing else has it yet.
        unsafe {
            let body =
                open(library, device, fd, private).inspect_err(|_| release(library, object))?;
            (&raw mut (*object).body).write(body);
            let ops = context_ops(library.generation);
            (library.functions.verbs_set_ops)(private, ops.as_ptr().cast());
        }
        Ok(private)
    });
    opened.unwrap_or(null_mut())
}

/// # Safety
/// `private` is the new `struct verbs_context` for `device`, which it keeps alive.
unsafe fn open(
    library: &Library,
    device: *mut ibv_device,
    fd: c_int,
    private: *mut c_void,
) -> Result<Context<'static>> {
    let mut request = Command::<ib_uverbs_get_context, AllocContextRequest> {
        driver: Context::REQUEST,
        ..Default::default()
    };
    let mut response = Response::<ib_uverbs_get_context_resp, AllocContextResponse>::default();
    let (sent, sent_size) = (buffer(&mut request), size_of_val(&request));
    let (answer, answer_size) = (buffer(&mut response), size_of_val(&response));
    // SAFETY: the caller's promise, and both buffers are as large as stated.
    let (name, sysfs, node_type) = unsafe {
        Errno::check(match library.get_context {
            GetContext::Plain(call) => call(private, sent, sent_size, answer, answer_size),
            GetContext::WithFds(call) => {
                call(private, sent, sent_size, null_mut(), answer, answer_size)
            }
        })?;
        let ibv_device { name, ibdev_path, node_type, .. } = &*device;
        (CStr::from_ptr(name.as_ptr()), CStr::from_ptr(ibdev_path.as_ptr()), *node_type)
    };
    let protocol = if node_type == IBV_NODE_RNIC { Protocol::Iwarp } else { Protocol::Roce };
    let fork = ForkCalls { exclude: library.dontfork_range, include: library.dofork_range };
    let name = name.to_str().unwrap_or("qedr");
    let context = Context::new(name, sysfs, protocol, fd, &response.driver, fork)?;
    log!(
        Info,
        "{name}: opened by version {} as {protocol:?}, with dpm_flags {:#x}, on rdma-core {:?}",
        env!("CARGO_PKG_VERSION"),
        response.driver.dpm_flags,
        library.generation.releases,
    );
    Ok(context)
}

/// # Safety
/// `object` came from libibverbs, has no body, and is not used again.
unsafe fn release(library: &Library, object: *mut ContextObject) {
    let offset = ContextObject::private_offset(library.generation);
    // SAFETY: the caller's promise. libibverbs allocated it with `calloc`.
    unsafe {
        (library.functions.verbs_uninit_context)(object.byte_add(offset).cast());
        libc::free(object.cast());
    }
}

pub unsafe extern "C" fn free_context(context: *mut ibv_context) {
    _ = uninterrupted("ibv_close_device", || {
        let object = ContextObject::of(context);
        // SAFETY: by the verbs contract, this is the context's last use.
        unsafe {
            (&raw mut (*object).body).drop_in_place();
            release(library()?, object);
        }
        Ok(())
    });
}

pub unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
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
        let mut size = size_of_val(&response);
        // SAFETY: the verbs contract. Once the command succeeds, `attr` holds at least `orig_attr`.
        let (attr, limits) = unsafe {
            let response = buffer(&mut response);
            command!(ibv_cmd_query_device_any(
                context, input, attr, attr_size, response, &mut size
            ))?;
            (&mut (*attr).orig_attr, object::context(context).limits)
        };
        let [.., major, minor, revision, build] = response.0.base.fw_ver.to_be_bytes();
        let mut version = [0; 64];
        write!(&mut version[..], "{major}.{minor}.{revision}.{build}")?;
        attr.fw_ver = version.map(|byte| byte as _);
        // The kernel reports no SGEs for SRQs, and one more CQ entry than works.
        attr.max_srq_sge = MAX_SGES.try_into().unwrap_or(0);
        let max_cqe = crate::cq::max_completions(limits.completions);
        attr.max_cqe = attr.max_cqe.min(max_cqe.try_into().unwrap_or(c_int::MAX));
        Ok(())
    })
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    let mut request = Command::<ib_uverbs_query_port>::default();
    // SAFETY: the verbs contract.
    status("ibv_query_port", || unsafe {
        command!(ibv_cmd_query_port(context, port, attr; request))
    })
}

pub unsafe extern "C" fn async_event(context: *mut ibv_context, event: *mut ibv_async_event) {
    // SAFETY: libibverbs has just filled the event in.
    let (name, kind) = unsafe { (object::context(context).name, (*event).event_type) };
    log!(Info, "{name}: asynchronous event {kind}");
}
