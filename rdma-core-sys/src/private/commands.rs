//! The private functions that a provider calls, and the buffers that they send to the kernel.

use super::{verbs_device_ops, verbs_mr, verbs_qp, verbs_srq, verbs_xrcd};
use crate::*;
use std::ffi::{CStr, c_int, c_void};

/// A command: libibverbs fills the header and the core part, and the driver's part follows.
#[repr(C)]
#[derive(Default)]
pub struct Command<Core, Driver = ()> {
    pub header: ib_uverbs_cmd_hdr,
    pub core: Core,
    pub driver: Driver,
}

/// The kernel's answer: the core part, and then the driver's.
#[repr(C)]
#[derive(Default)]
pub struct Response<Core, Driver = ()> {
    pub core: Core,
    pub driver: Driver,
}

/// A [`Command`] or [`Response`], which the next argument gives the size of.
type Buffer = *mut c_void;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The private functions whose signatures are the same in every generation.
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            /// Looks each one up, or names the first that is missing.
            pub(super) fn resolve(
                find: impl Fn(&CStr) -> Option<*mut c_void>,
            ) -> Result<Self, &'static str> {
                Ok(Self {$($name: {
                    let name = concat!(stringify!($name), "\0");
                    let address = CStr::from_bytes_with_nul(name.as_bytes()).ok().and_then(&find);
                    let address = address.ok_or(stringify!($name))?;
                    // SAFETY: the symbol is a C function of this signature, which the tests
                    // compare with each generation's header.
                    unsafe {
                        std::mem::transmute::<
                            *mut c_void,
                            unsafe extern "C" fn($($argument),*) $(-> $result)?,
                        >(address)
                    }
                },)*})
            }
        }
    };
}

functions! {
    _verbs_init_and_alloc_context(*mut ibv_device, c_int, usize, *mut c_void, u32) -> *mut c_void;
    verbs_uninit_context(*mut c_void);
    verbs_set_ops(*mut c_void, *const c_void);
    ibv_cmd_query_device_any(
        *mut ibv_context, *const ibv_query_device_ex_input, *mut ibv_device_attr_ex, usize,
        Buffer, *mut usize
    ) -> c_int;
    ibv_cmd_query_port(*mut ibv_context, u8, *mut ibv_port_attr, Buffer, usize) -> c_int;
    ibv_cmd_alloc_pd(*mut ibv_context, *mut ibv_pd, Buffer, usize, Buffer, usize) -> c_int;
    ibv_cmd_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_cmd_reg_mr(
        *mut ibv_pd, *mut c_void, usize, u64, c_int, *mut verbs_mr, Buffer, usize, Buffer, usize
    ) -> c_int;
    ibv_cmd_dereg_mr(*mut verbs_mr) -> c_int;
    ibv_cmd_open_xrcd(
        *mut ibv_context, *mut verbs_xrcd, c_int, *mut ibv_xrcd_init_attr,
        Buffer, usize, Buffer, usize
    ) -> c_int;
    ibv_cmd_close_xrcd(*mut verbs_xrcd) -> c_int;
    ibv_cmd_create_cq(
        *mut ibv_context, c_int, *mut ibv_comp_channel, c_int, *mut ibv_cq,
        Buffer, usize, Buffer, usize
    ) -> c_int;
    ibv_cmd_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_cmd_create_srq_ex(
        *mut ibv_context, *mut verbs_srq, *mut ibv_srq_init_attr_ex, Buffer, usize, Buffer, usize
    ) -> c_int;
    ibv_cmd_create_srq(
        *mut ibv_pd, *mut ibv_srq, *mut ibv_srq_init_attr, Buffer, usize, Buffer, usize
    ) -> c_int;
    ibv_cmd_modify_srq(*mut ibv_srq, *mut ibv_srq_attr, c_int, Buffer, usize) -> c_int;
    ibv_cmd_query_srq(*mut ibv_srq, *mut ibv_srq_attr, Buffer, usize) -> c_int;
    ibv_cmd_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_cmd_create_qp_ex(
        *mut ibv_context, *mut verbs_qp, *mut ibv_qp_init_attr_ex, Buffer, usize, Buffer, usize
    ) -> c_int;
    ibv_cmd_open_qp(
        *mut ibv_context, *mut verbs_qp, c_int, *mut ibv_qp_open_attr, Buffer, usize, Buffer, usize
    ) -> c_int;
    ibv_cmd_query_qp(
        *mut ibv_qp, *mut ibv_qp_attr, c_int, *mut ibv_qp_init_attr, Buffer, usize
    ) -> c_int;
    ibv_cmd_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int, Buffer, usize) -> c_int;
    ibv_cmd_destroy_qp(*mut ibv_qp) -> c_int;
}

/// `verbs_register_driver_NN`.
pub type RegisterDriver = unsafe extern "C" fn(*const verbs_device_ops);

/// `ibv_cmd_get_context`, in the form that the generation has.
#[derive(Clone, Copy)]
pub enum GetContext {
    Plain(unsafe extern "C" fn(*mut c_void, Buffer, usize, Buffer, usize) -> c_int),
    WithFds(unsafe extern "C" fn(*mut c_void, Buffer, usize, *mut c_void, Buffer, usize) -> c_int),
}

/// `ibv_cmd_reg_dmabuf_mr`, from rdma-core 34 on.
///
/// Release 54 added the last argument, with no change that a probe could see. Earlier releases
/// ignore it: on x86-64 and aarch64 the caller places and removes every argument.
pub type RegDmabufMr = unsafe extern "C" fn(
    *mut ibv_pd,
    u64,
    usize,
    u64,
    c_int,
    c_int,
    *mut verbs_mr,
    *mut c_void,
) -> c_int;

/// `ibv_dontfork_range` and `ibv_dofork_range`.
pub type ForkRange = unsafe extern "C" fn(*mut c_void, usize) -> c_int;

/// `ibv_query_gid`.
pub type QueryGid = unsafe extern "C" fn(*mut ibv_context, u8, c_int, *mut ibv_gid) -> c_int;

/// `_ibv_query_gid_ex`.
pub type QueryGidEx =
    unsafe extern "C" fn(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;

/// `ibv_qp_to_qp_ex`.
pub(super) type QpToQpEx = unsafe extern "C" fn(*mut ibv_qp) -> *mut ibv_qp_ex;
