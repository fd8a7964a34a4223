//! Registers with libibverbs when the library is loaded, or declines and leaves stock to serve.

use super::object::{self, Unfinished};
use super::{context, cq, cq_ex, domain, mr, post, qp, srq, uninterrupted, xrcd};
use crate::error::{Errno, Result};
use crate::log::log;
use once_cell::sync::OnceCell;
use rdma_core_sys::RDMA_DRIVER_QEDR;
use rdma_core_sys::private::*;
use std::ffi::c_void;
use std::ptr::{null, null_mut};

const QLOGIC: u16 = 0x1077;
/// For kernels that are too old to tell libibverbs which driver a device has.
const PCI_DEVICES: [u16; 12] = [
    0x1629, 0x1634, 0x1636, 0x1644, 0x1654, 0x1656, 0x1664, 0x1666, 0x8070, 0x8090, 0x8170, 0x8190,
];

static MATCHES: [verbs_match_ent; PCI_DEVICES.len() + 2] = {
    let end =
        verbs_match_ent { driver_data: 0, u: 0, vendor: 0, device: 0, kind: VERBS_MATCH_SENTINEL };
    let mut table = [end; PCI_DEVICES.len() + 2];
    table[0] = verbs_match_ent { u: RDMA_DRIVER_QEDR as u64, kind: VERBS_MATCH_DRIVER_ID, ..end };
    let mut index = 0;
    while index < PCI_DEVICES.len() {
        let device = PCI_DEVICES[index];
        index += 1;
        table[index] = verbs_match_ent { vendor: QLOGIC, device, kind: VERBS_MATCH_PCI, ..end };
    }
    table
};

static DEVICE_OPS: verbs_device_ops = verbs_device_ops {
    name: c"qedr_rs".as_ptr(),
    match_min_abi_version: kernel_abi::ABI_VERSION,
    match_max_abi_version: kernel_abi::ABI_VERSION,
    match_table: MATCHES.as_ptr(),
    static_providers: null(),
    match_device: None,
    alloc_context: Some(context::alloc_context),
    import_context: None,
    alloc_device: Some(alloc_device),
    uninit_device: Some(uninit_device),
};

static LIBRARY: OnceCell<Library> = OnceCell::new();

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    // After a panic we are not registered, which is as safe as declining.
    let _ = std::panic::catch_unwind(|| match LIBRARY.get_or_try_init(Library::find) {
        // SAFETY: the ops are static, and in the layout that every known generation has.
        Ok(library) => unsafe { (library.register_driver)(&DEVICE_OPS) },
        Err(reason) => log!(Warn, "leaving the devices to another provider: {reason}"),
    });
}

/// The libibverbs that we registered with. No callback runs before there is one.
pub fn library() -> Result<&'static Library> {
    LIBRARY.get().ok_or(Errno::IO)
}

extern "C" fn alloc_device(_sysfs: *mut c_void) -> *mut verbs_device {
    uninterrupted("alloc_device", || Ok(Unfinished::new()?.finish(()))).unwrap_or(null_mut())
}

unsafe extern "C" fn uninit_device(device: *mut verbs_device) {
    // SAFETY: libibverbs has dropped its last reference.
    unsafe { object::free(device) };
}

macro_rules! ops {
    ($($module:ident::{$($op:ident),*})*) => {
        [$($((stringify!($op), $module::$op as *const c_void),)*)*]
    };
}

/// Our `struct verbs_context_ops`, in a generation's layout. Each callback has its op's name.
pub fn context_ops(generation: &Generation) -> &'static [usize; OPS_ROOM] {
    static TABLE: OnceCell<[usize; OPS_ROOM]> = OnceCell::new();
    TABLE.get_or_init(|| {
        let ops = ops! {
            context::{async_event, free_context, query_device_ex, query_port}
            cq::{cq_event, create_cq, destroy_cq, poll_cq, req_notify_cq}
            cq_ex::{create_cq_ex}
            domain::{alloc_parent_domain, alloc_pd, alloc_td, dealloc_pd, dealloc_td}
            mr::{dereg_mr, reg_dmabuf_mr, reg_mr}
            post::{post_recv, post_send, post_srq_recv}
            qp::{create_qp, create_qp_ex, destroy_qp, modify_qp, open_qp, query_qp}
            srq::{create_srq, create_srq_ex, destroy_srq, get_srq_num, modify_srq, query_srq}
            xrcd::{close_xrcd, open_xrcd}
        };
        let mut table = [0; OPS_ROOM];
        for (name, callback) in ops {
            if let Some(slot) = generation.slot(name) {
                table[slot] = callback.expose_provenance();
            }
        }
        table
    })
}
