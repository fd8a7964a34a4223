//! The private structs that are the same in every generation, and room for those that are not.
#![allow(non_camel_case_types)]

use crate::{ibv_cq, ibv_device, ibv_mr, ibv_qp, ibv_srq, ibv_xrcd};
use std::ffi::{CStr, c_char, c_int, c_void};

/// Bytes to leave before a `struct ibv_context`, for any generation's `struct verbs_context`.
pub const CONTEXT_FRONT_ROOM: usize = 512;
/// Pointers to allow for any generation's `struct verbs_context_ops`.
pub const OPS_ROOM: usize = 192;

/// Kinds of [`verbs_match_ent`].
pub const VERBS_MATCH_SENTINEL: u8 = 0;
pub const VERBS_MATCH_PCI: u8 = 1;
pub const VERBS_MATCH_DRIVER_ID: u8 = 3;
/// The bit of a `verbs_qp`'s `comp_mask` that makes `ibv_qp_to_qp_ex` succeed.
pub const VERBS_QP_EX: u32 = 1 << 1;

/// A device that a provider serves.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbs_match_ent {
    pub driver_data: usize,
    /// The union `u`, as its member `driver_id`.
    pub u: u64,
    pub vendor: u16,
    pub device: u16,
    pub kind: u8,
}

/// What a provider registers. `verbs_sysfs_dev` and `verbs_context` stay opaque.
#[repr(C)]
pub struct verbs_device_ops {
    pub name: *const c_char,
    pub match_min_abi_version: u32,
    pub match_max_abi_version: u32,
    pub match_table: *const verbs_match_ent,
    pub static_providers: *const c_void,
    pub match_device: Option<unsafe extern "C" fn(*mut c_void) -> bool>,
    pub alloc_context:
        Option<unsafe extern "C" fn(*mut ibv_device, c_int, *mut c_void) -> *mut c_void>,
    pub import_context: Option<unsafe extern "C" fn(*mut ibv_device, c_int) -> *mut c_void>,
    pub alloc_device: Option<unsafe extern "C" fn(*mut c_void) -> *mut verbs_device>,
    pub uninit_device: Option<unsafe extern "C" fn(*mut verbs_device)>,
}

// SAFETY: its pointers lead to constants, and libibverbs only reads it.
unsafe impl Sync for verbs_device_ops {}

/// What every `struct ibv_device` is the start of.
#[repr(C)]
pub struct verbs_device {
    pub device: ibv_device,
    pub ops: *const verbs_device_ops,
    pub refcount: c_int,
    pub entry: [*mut c_void; 2],
    pub sysfs: *mut c_void,
    pub core_support: u64,
}

/// What every `struct ibv_mr` is the start of.
#[repr(C)]
pub struct verbs_mr {
    pub ibv_mr: ibv_mr,
    pub mr_type: u32,
    pub access: c_int,
}

/// What every `struct ibv_xrcd` is the start of.
#[repr(C)]
pub struct verbs_xrcd {
    pub xrcd: ibv_xrcd,
    pub comp_mask: u32,
    pub handle: u32,
}

/// What every `struct ibv_srq` is the start of.
#[repr(C)]
pub struct verbs_srq {
    pub srq: ibv_srq,
    pub srq_type: u32,
    pub xrcd: *mut verbs_xrcd,
    pub cq: *mut ibv_cq,
    pub srq_num: u32,
}

/// Room for any generation's `struct verbs_qp`, which grows with `struct ibv_qp_ex`.
#[repr(C)]
pub union verbs_qp {
    pub qp: ibv_qp,
    pub room: [u64; 56],
}

/// The name under which the provider that serves `device` registered.
///
/// # Safety
/// `device` comes from `ibv_get_device_list`, and its list has not been freed.
pub unsafe fn provider_name(device: *const ibv_device) -> &'static CStr {
    // SAFETY: libibverbs sets `ops` on every device that it lists, and never unloads a provider.
    unsafe { CStr::from_ptr((*(*device.cast::<verbs_device>()).ops).name) }
}
