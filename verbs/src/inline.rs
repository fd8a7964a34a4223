//! The calls that `verbs.h` defines inline, and so libibverbs does not export.
//!
//! Each has the name, arguments and results of its C counterpart. `ibv_wr_*` is on
//! [`Batch`](crate::Batch), and the extended CQ's calls are on [`Poll`](crate::Poll).
//!
//! # Safety
//! Every pointer must be valid as the call's manual page requires.

#![allow(clippy::missing_safety_doc, reason = "the module states one contract for all")]

use std::{
    ffi::c_int,
    mem::offset_of,
    ptr::{self, null_mut},
};

use crate::{error::set_errno, sys::*};

/// Defines calls that go through `ibv_context_ops`.
macro_rules! data_path {
    ($($name:ident = $op:ident($object:ident: $type:ty $(, $arg:ident: $arg_type:ty)*);)*) => {$(
        #[doc = concat!("`", stringify!($name), "`.")]
        #[inline(always)]
        pub unsafe fn $name($object: *mut $type $(, $arg: $arg_type)*) -> c_int {
            // SAFETY: the caller's promise; libibverbs fills every one of these slots.
            unsafe { (*(*$object).context).ops.$op.unwrap_unchecked()($object $(, $arg)*) }
        }
    )*};
}

data_path! {
    ibv_post_send = post_send(qp: ibv_qp, wr: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr);
    ibv_post_recv = post_recv(qp: ibv_qp, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr);
    ibv_post_srq_recv =
        post_srq_recv(srq: ibv_srq, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr);
    ibv_poll_cq = poll_cq(cq: ibv_cq, count: c_int, wc: *mut ibv_wc);
    ibv_req_notify_cq = req_notify_cq(cq: ibv_cq, solicited_only: c_int);
}

/// Reads the slot `offset` bytes into `verbs_context`, if this libibverbs has it.
///
/// That struct grows at its front, so an older library allocates only the end of ours.
unsafe fn extended_slot<F>(context: *mut ibv_context, offset: usize) -> Option<F> {
    let start = context.wrapping_byte_sub(offset_of!(verbs_context, context));
    // SAFETY: an extended context is preceded by `sz`, which says how much more precedes it.
    unsafe {
        let extended = (*context).abi_compat.addr() == usize::MAX;
        let size = start.wrapping_byte_add(offset_of!(verbs_context, sz)).cast::<usize>();
        (extended && *size >= size_of::<verbs_context>() - offset)
            .then(|| start.wrapping_byte_add(offset).cast::<Option<F>>().read())?
    }
}

/// What a call returns when the library lacks it.
trait Unsupported {
    fn unsupported() -> Self;
}

impl Unsupported for c_int {
    fn unsupported() -> Self {
        libc::EOPNOTSUPP
    }
}

impl<T> Unsupported for *mut T {
    fn unsupported() -> Self {
        set_errno(libc::EOPNOTSUPP);
        null_mut()
    }
}

/// Defines calls that go through `verbs_context`.
macro_rules! extended {
    ($($vis:vis $name:ident = $op:ident($($arg:ident: $type:ty),*) -> $result:ty,
       in $context:expr;)*) => {$(
        #[doc = concat!("`", stringify!($name), "`.")]
        $vis unsafe fn $name($($arg: $type),*) -> $result {
            type Slot = unsafe extern "C" fn($($type),*) -> $result;
            const _: fn(&verbs_context) -> Option<Slot> = |context| context.$op;
            let offset = offset_of!(verbs_context, $op);
            // SAFETY: the caller's promise; the constant above checks the slot's type.
            unsafe { extended_slot::<Slot>($context, offset).map(|op| op($($arg),*)) }
                .unwrap_or_else(Unsupported::unsupported)
        }
    )*};
}

extended! {
    pub ibv_create_cq_ex = create_cq_ex(context: *mut ibv_context, attr: *mut ibv_cq_init_attr_ex)
        -> *mut ibv_cq_ex, in context;
    pub ibv_open_qp = open_qp(context: *mut ibv_context, attr: *mut ibv_qp_open_attr)
        -> *mut ibv_qp, in context;
    pub ibv_open_xrcd = open_xrcd(context: *mut ibv_context, attr: *mut ibv_xrcd_init_attr)
        -> *mut ibv_xrcd, in context;
    pub ibv_close_xrcd = close_xrcd(xrcd: *mut ibv_xrcd) -> c_int, in (*xrcd).context;
    pub ibv_get_srq_num = get_srq_num(srq: *mut ibv_srq, number: *mut u32)
        -> c_int, in (*srq).context;
    pub ibv_alloc_td = alloc_td(context: *mut ibv_context, attr: *mut ibv_td_init_attr)
        -> *mut ibv_td, in context;
    pub ibv_dealloc_td = dealloc_td(td: *mut ibv_td) -> c_int, in (*td).context;
    pub ibv_alloc_parent_domain = alloc_parent_domain(
        context: *mut ibv_context, attr: *mut ibv_parent_domain_init_attr
    ) -> *mut ibv_pd, in context;
    create_qp_ex = create_qp_ex(context: *mut ibv_context, attr: *mut ibv_qp_init_attr_ex)
        -> *mut ibv_qp, in context;
    create_srq_ex = create_srq_ex(context: *mut ibv_context, attr: *mut ibv_srq_init_attr_ex)
        -> *mut ibv_srq, in context;
    query_port = query_port(
        context: *mut ibv_context, port: u8, attr: *mut ibv_port_attr, size: usize
    ) -> c_int, in context;
    query_device_ex = query_device_ex(
        context: *mut ibv_context,
        input: *const ibv_query_device_ex_input,
        attr: *mut ibv_device_attr_ex,
        size: usize
    ) -> c_int, in context;
}

/// `ibv_create_qp_ex`, which is `ibv_create_qp` when only a PD is given.
pub unsafe fn ibv_create_qp_ex(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: the caller's promise; the extended attributes begin with the classic ones.
    unsafe {
        match (*attr).comp_mask {
            IBV_QP_INIT_ATTR_PD => ibv_create_qp((*attr).pd, attr.cast()),
            _ => create_qp_ex(context, attr),
        }
    }
}

/// `ibv_create_srq_ex`, which is `ibv_create_srq` for a basic SRQ.
pub unsafe fn ibv_create_srq_ex(
    context: *mut ibv_context,
    attr: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    const TYPED: u32 = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE;
    // SAFETY: the caller's promise; the extended attributes begin with the classic ones.
    unsafe {
        match ((*attr).comp_mask, (*attr).srq_type) {
            (IBV_SRQ_INIT_ATTR_PD, _) | (TYPED, IBV_SRQT_BASIC) => {
                ibv_create_srq((*attr).pd, attr.cast())
            }
            _ => create_srq_ex(context, attr),
        }
    }
}

/// `ibv_query_port`, as the header's macro calls it.
pub unsafe fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { query_port(context, port, attr, size_of::<ibv_port_attr>()) }
}

/// `ibv_query_device_ex`, with no input.
pub unsafe fn ibv_query_device_ex(
    context: *mut ibv_context,
    attr: *mut ibv_device_attr_ex,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        match query_device_ex(context, ptr::null(), attr, size_of::<ibv_device_attr_ex>()) {
            libc::EOPNOTSUPP | libc::ENOSYS => {
                attr.write_bytes(0, 1);
                ibv_query_device(context, &raw mut (*attr).orig_attr)
            }
            result => result,
        }
    }
}

/// `ibv_reg_dmabuf_mr`, looked up when called because rdma-core 33 lacks it.
pub unsafe fn ibv_reg_dmabuf_mr(
    pd: *mut ibv_pd,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> *mut ibv_mr {
    type Register = unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    // SAFETY: the caller's promise; the symbol has had this signature since it appeared.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"ibv_reg_dmabuf_mr".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<Register>>(symbol)
            .map(|register| register(pd, offset, length, iova, fd, access))
    }
    .unwrap_or_else(Unsupported::unsupported)
}
