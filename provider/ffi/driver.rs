//! Registers with libibverbs when the library is loaded, or declines and leaves stock to serve.

use super::library::{self, library};
use super::object::{Live, Unfinished};
use super::verb::uninterrupted;
use super::{context, ops};
use crate::log::log;
use rdma_core_sys::private::*;
use rdma_core_sys::{RDMA_DRIVER_QEDR, ibv_device};
use std::ffi::{c_int, c_void};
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
    alloc_context: Some(alloc_context),
    import_context: None,
    alloc_device: Some(alloc_device),
    uninit_device: Some(uninit_device),
};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    // After a panic we are not registered, which is as safe as declining.
    let _ = std::panic::catch_unwind(|| match library::find() {
        // SAFETY: the ops are static, and in the layout that every known generation has.
        Ok(library) => unsafe { (library.register_driver)(&DEVICE_OPS) },
        Err(reason) => log!(Warn, "leaving the devices to another provider: {reason}"),
    });
}

extern "C" fn alloc_device(_sysfs: *mut c_void) -> *mut verbs_device {
    let device = uninterrupted("alloc_device", || Ok(Unfinished::new()?.finish(())));
    device.map_or(null_mut(), Live::raw)
}

unsafe extern "C" fn uninit_device(device: *mut verbs_device) {
    // SAFETY: it came from `alloc_device`, and libibverbs has dropped its last reference.
    _ = unsafe { Live::new(device).map(|device| device.free()) };
}

/// libibverbs has the device open by now, and would leak it if the thread were cancelled here.
unsafe extern "C" fn alloc_context(
    device: *mut ibv_device,
    fd: c_int,
    _: *mut c_void,
) -> *mut c_void {
    // SAFETY: libibverbs keeps a device, unchanged, for as long as it has a context.
    let device = unsafe { &*device };
    let open = || context::open(device, fd, ops::table(library()?.generation));
    uninterrupted("ibv_open_device", open).unwrap_or(null_mut())
}
