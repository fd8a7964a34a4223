//! Ties each C pointer to its Rust type. Nothing else casts one to the other.

use crate::context::Context;
use crate::cq::Cq;
use crate::domain::{Domain, Use, Users};
use crate::error::{Errno, Result};
use crate::qp::Qp;
use crate::queue::shared::Srq;
use rdma_core_sys::private::*;
use rdma_core_sys::*;
use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit, offset_of};
use std::ptr::NonNull;

/// A public verbs struct that we allocate.
///
/// # Safety
/// `Head` starts with `Self`, and all zeros are a valid `Head`.
pub unsafe trait Handle {
    /// All that libibverbs and the application may touch.
    type Head;
    /// Our part, which follows it. It lives until the application destroys the object.
    type Body: 'static;
}

macro_rules! handles {
    ($($handle:ty => $head:ty, $body:ty;)*) => {$(
        // SAFETY: each head is a C struct that starts with its handle.
        unsafe impl Handle for $handle {
            type Head = $head;
            type Body = $body;
        }
    )*};
}

handles! {
    ibv_pd => ibv_pd, Domain<'static>;
    ibv_td => ibv_td, Users;
    ibv_mr => verbs_mr, Use<'static>;
    ibv_xrcd => verbs_xrcd, ();
    ibv_cq => CqHead, Cq<'static>;
    ibv_srq => verbs_srq, Srq<'static>;
    ibv_qp => verbs_qp, Qp<'static>;
    verbs_device => verbs_device, ();
}

/// Every CQ has room to be an extended one.
#[repr(C)]
pub struct CqHead {
    pub public: ibv_cq_ex,
    /// The completion that an extended poll is at.
    pub current: MaybeUninit<ibv_wc>,
}

#[repr(C)]
struct Object<H: Handle> {
    head: H::Head,
    body: H::Body,
}

/// An object whose head the kernel's commands can fill in, and that has no body yet.
pub struct Unfinished<H: Handle>(NonNull<Object<H>>);

impl<H: Handle> Unfinished<H> {
    pub fn new() -> Result<Self> {
        // Aligned by hand: before 2.38, glibc never reuses a block that it aligned itself, and a
        // program that keeps replacing QPs would grow without end.
        let align = align_of::<Object<H>>().max(size_of::<usize>());
        // SAFETY: the block has room for the object after any padding, and for its own address in
        // the padding's last word.
        unsafe {
            let block = libc::calloc(1, size_of::<Object<H>>() + align);
            let block = NonNull::new(block).ok_or(Errno::NO_MEMORY)?;
            let object = block.byte_add(align - block.addr().get() % align);
            object.cast::<NonNull<c_void>>().sub(1).write(block);
            Ok(Self(object.cast()))
        }
    }

    pub fn head(&self) -> *mut H::Head {
        self.0.as_ptr().cast()
    }

    pub fn handle(&self) -> *mut H {
        self.0.as_ptr().cast()
    }

    /// Hands the object to C, until it comes back to [`free`].
    pub fn finish(self, body: H::Body) -> *mut H {
        let this = ManuallyDrop::new(self);
        // SAFETY: the allocation is ours and has room for a body.
        unsafe { (&raw mut (*this.0.as_ptr()).body).write(body) };
        this.handle()
    }
}

impl<H: Handle> Drop for Unfinished<H> {
    fn drop(&mut self) {
        // SAFETY: `new` left the block's address there.
        unsafe { libc::free(self.0.cast::<*mut c_void>().sub(1).read()) };
    }
}

/// # Safety
/// `handle` came from [`Unfinished::finish`], and is not freed while the result is in use.
#[inline(always)]
pub unsafe fn body<H: Handle>(handle: *mut H) -> &'static H::Body {
    // SAFETY: the caller's promise.
    unsafe { &(*handle.cast::<Object<H>>()).body }
}

/// As [`body`], for a pointer that a verb requires but that an application may have left null.
///
/// # Safety
/// As for [`body`], unless `handle` is null.
pub unsafe fn required<H: Handle>(handle: *mut H) -> Result<&'static H::Body> {
    Errno::INVALID.unless(!handle.is_null())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { body(handle) })
}

/// The private struct that a public one is the start of.
#[inline(always)]
pub fn head<H: Handle>(handle: *mut H) -> *mut H::Head {
    handle.cast()
}

/// The public struct that an extended one starts with.
#[inline(always)]
pub fn plain_cq(cq: *mut ibv_cq_ex) -> *mut ibv_cq {
    cq.cast()
}

#[inline(always)]
pub fn plain_qp(qp: *mut ibv_qp_ex) -> *mut ibv_qp {
    qp.cast()
}

pub fn extended_cq(cq: *mut ibv_cq) -> *mut ibv_cq_ex {
    cq.cast()
}

pub fn extended_qp(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    qp.cast()
}

/// # Safety
/// `handle` came from [`Unfinished::finish`], and nothing uses it any more.
pub unsafe fn free<H: Handle>(handle: *mut H) {
    // SAFETY: the caller's promise. Without its body, it is unfinished again.
    unsafe {
        let object = Unfinished::<H>(NonNull::new_unchecked(handle.cast()));
        (&raw mut (*object.0.as_ptr()).body).drop_in_place();
    }
}

/// A context. libibverbs allocates it, and keeps its own struct in as much of `front` as it needs.
#[repr(C)]
pub struct ContextObject {
    front: [u8; CONTEXT_FRONT_ROOM],
    pub public: ibv_context,
    /// Room for a later release to add to the public struct.
    back: [u8; 64],
    pub body: Context<'static>,
}

impl ContextObject {
    /// Where this generation's `struct verbs_context` starts.
    pub fn private_offset(generation: &Generation) -> usize {
        offset_of!(Self, public) - generation.context_offset
    }

    pub fn of(context: *mut ibv_context) -> *mut Self {
        context.wrapping_byte_sub(offset_of!(Self, public)).cast()
    }
}

/// # Safety
/// `context` is one that we opened, and is not closed while the result is in use.
pub unsafe fn context(context: *mut ibv_context) -> &'static Context<'static> {
    // SAFETY: the caller's promise.
    unsafe { &(*ContextObject::of(context)).body }
}
