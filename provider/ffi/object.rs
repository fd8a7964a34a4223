//! Ties each C pointer to its Rust type. Nothing else casts one to the other.

use crate::context::Context;
use crate::cq::Cq;
use crate::domain::{Domain, Registration};
use crate::error::{Errno, Result};
use crate::qp::Qp;
use crate::srq::Srq;
use crate::sync::lock::Lock;
use crate::sync::users::{Use, Users};
use crate::ud::Route;
use rdma_core_sys::private::*;
use rdma_core_sys::*;
use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit, offset_of};
use std::ptr::NonNull;

/// A public verbs struct that we allocate.
///
/// # Safety
/// `Head` starts with `Self`, and all zeros are a valid `Head`.
pub unsafe trait Object {
    /// All that libibverbs and the application may touch.
    type Head;
    /// Our part, which follows it. C shares it between threads as it likes.
    type Body: Send + Sync + 'static;
}

macro_rules! objects {
    ($($public:ty => $head:ty, $body:ty;)*) => {$(
        // SAFETY: each head is a C struct that starts with its public struct.
        unsafe impl Object for $public {
            type Head = $head;
            type Body = $body;
        }
    )*};
}

objects! {
    ibv_pd => ibv_pd, Domain<'static>;
    ibv_td => ibv_td, Users;
    ibv_mr => verbs_mr, Lock<Registration<'static>>;
    ibv_ah => ibv_ah, (Route, Use<'static>);
    ibv_xrcd => verbs_xrcd, ();
    ibv_cq => CqHead, Cq<'static>;
    ibv_cq_ex => CqHead, Cq<'static>;
    ibv_srq => verbs_srq, Srq<'static>;
    ibv_qp => verbs_qp, Qp<'static>;
    ibv_qp_ex => verbs_qp, Qp<'static>;
    verbs_device => verbs_device, ();
}

/// Every CQ has room to be an extended one.
#[repr(C)]
pub struct CqHead {
    pub public: ibv_cq_ex,
    /// The completion that an extended poll is at.
    pub current: MaybeUninit<ibv_wc>,
    pub hidden: Hidden,
}

/// The kernel's objects behind a CQ's `EventQp`, whose lock covers them.
pub struct Hidden {
    /// Its own, as the program's may go before the CQ does.
    pub pd: Option<Live<ibv_pd>>,
    pub qp: Option<Live<ibv_qp>>,
    /// The process that made them.
    pub pid: u32,
}

#[repr(C)]
struct Layout<T: Object> {
    head: T::Head,
    /// A distribution's backport may have grown the head, where no probe can see it.
    room: [u64; 8],
    body: T::Body,
}

/// An object that the provider has made, and that the application has not destroyed.
///
/// The application vouches for that by passing it, and keeps it so for as long as a verb on it
/// runs or another object depends on it.
#[repr(transparent)]
pub struct Live<T>(NonNull<T>);

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Live<T> {}

impl<T> Live<T> {
    /// Fails with EINVAL for a null pointer.
    ///
    /// # Safety
    /// Any other pointer is one that the application has passed as a live object of ours.
    pub unsafe fn new(public: *mut T) -> Result<Self> {
        NonNull::new(public).map(Self).ok_or(Errno::INVALID)
    }

    #[inline(always)]
    pub fn raw(self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T: Object> Live<T> {
    #[inline(always)]
    pub fn body(self) -> &'static T::Body {
        // SAFETY: `Unfinished::finish` put the body there, and only `free` takes it away.
        unsafe { &(*self.0.cast::<Layout<T>>().as_ptr()).body }
    }

    /// The private struct that the public one is the start of.
    #[inline(always)]
    pub fn head(self) -> *mut T::Head {
        self.raw().cast()
    }

    /// The same object, by its plain struct or by its extended one.
    #[inline(always)]
    pub fn cast<U: Object<Head = T::Head, Body = T::Body>>(self) -> Live<U> {
        Live(self.0.cast())
    }

    /// # Safety
    /// Nothing uses the object any more.
    pub unsafe fn free(self) {
        let object = Unfinished::<T>(self.0.cast());
        // SAFETY: the caller's promise. Without its body, it is unfinished again.
        unsafe { (&raw mut (*object.0.as_ptr()).body).drop_in_place() };
    }
}

macro_rules! made_in_a_context {
    ($($public:ty),*) => {$(
        impl Live<$public> {
            pub fn context(self) -> Live<ibv_context> {
                // SAFETY: the field was set when the object was made, to a context that outlives it.
                Live(unsafe { NonNull::new_unchecked((*self.raw()).context) })
            }
        }
    )*};
}

made_in_a_context!(ibv_cq, ibv_pd, ibv_td, ibv_qp);

impl Live<ibv_pd> {
    /// The kernel's name for it, which a parent domain shares with its protection domain.
    pub fn handle(self) -> u32 {
        // SAFETY: the field was set when the domain was made.
        unsafe { (*self.raw()).handle }
    }
}

/// An object whose head the kernel's commands can fill in, and that has no body yet.
pub struct Unfinished<T: Object>(NonNull<Layout<T>>);

impl<T: Object> Unfinished<T> {
    pub fn new() -> Result<Self> {
        // Aligned by hand: before 2.38, glibc never reuses a block that it aligned itself, and a
        // program that keeps replacing QPs would grow without end.
        let align = align_of::<Layout<T>>().max(size_of::<usize>());
        // SAFETY: any size may be asked for.
        let block = unsafe { libc::calloc(1, size_of::<Layout<T>>() + align) };
        let block = NonNull::new(block).ok_or(Errno::NO_MEMORY)?;
        // SAFETY: the block has room for the object after any padding, which is at least a word.
        let object = unsafe { block.byte_add(align - block.addr().get() % align) };
        // SAFETY: this is the padding's last word.
        unsafe { object.cast::<NonNull<c_void>>().sub(1).write(block) };
        Ok(Self(object.cast()))
    }

    pub fn head(&self) -> *mut T::Head {
        self.0.as_ptr().cast()
    }

    pub fn raw(&self) -> *mut T {
        self.0.as_ptr().cast()
    }

    pub fn public(&mut self) -> &mut T {
        // SAFETY: the head starts with a valid `T`, and the application does not have it yet.
        unsafe { self.0.cast().as_mut() }
    }

    /// Makes the object whole, until [`Live::free`].
    pub fn finish(self, body: T::Body) -> Live<T> {
        let this = ManuallyDrop::new(self);
        // SAFETY: the allocation is ours and has room for a body.
        unsafe { (&raw mut (*this.0.as_ptr()).body).write(body) };
        Live(this.0.cast())
    }
}

impl<T: Object> Drop for Unfinished<T> {
    fn drop(&mut self) {
        // SAFETY: `new` left the block's address there.
        unsafe { libc::free(self.0.cast::<*mut c_void>().sub(1).read()) };
    }
}

/// A context. libibverbs allocates it, and keeps its own struct in as much of `front` as it needs.
#[repr(C)]
pub struct ContextLayout {
    front: [u8; CONTEXT_FRONT_ROOM],
    pub public: ibv_context,
    /// Room for a later release to add to the public struct.
    back: [u8; 64],
    pub body: Context<'static>,
}

impl ContextLayout {
    /// Where this generation's `struct verbs_context` starts.
    pub fn private_offset(generation: &Generation) -> usize {
        offset_of!(Self, public) - generation.context_offset
    }
}

impl Live<ibv_context> {
    pub fn layout(self) -> *mut ContextLayout {
        self.raw().wrapping_byte_sub(offset_of!(ContextLayout, public)).cast()
    }

    pub fn device(self) -> &'static Context<'static> {
        fn shared<T: Send + Sync>(body: &T) -> &T {
            body
        }
        // SAFETY: opening the context put the body there, and only closing it takes it away.
        shared(unsafe { &(*self.layout()).body })
    }
}
