//! Shared ownership of a verbs object.

use std::{
    any::Any,
    ffi::c_int,
    fmt,
    ptr::{self, NonNull},
    sync::Arc,
};

use crate::{
    Error, Result,
    error::{code, pointer},
    inline,
    sys::*,
};

/// A C type that libibverbs creates and destroys.
pub trait Resource: 'static {
    /// The name of the call that destroys it.
    const DESTROY: &'static str;

    /// Destroys it, and returns the call's result.
    ///
    /// # Safety
    /// `raw` is live, and is not used again if this returns 0.
    unsafe fn destroy(raw: *mut Self) -> c_int;
}

macro_rules! resources {
    ($($type:ty: $destroy:ident),* $(,)?) => {$(
        impl Resource for $type {
            const DESTROY: &'static str = stringify!($destroy);

            unsafe fn destroy(raw: *mut Self) -> c_int {
                // SAFETY: the caller's promise.
                unsafe { $destroy(raw) }
            }
        }
    )*};
}

use inline::{ibv_close_xrcd, ibv_dealloc_td};

resources! {
    ibv_ah: ibv_destroy_ah,
    ibv_context: ibv_close_device,
    ibv_comp_channel: ibv_destroy_comp_channel,
    ibv_cq: ibv_destroy_cq,
    ibv_mr: ibv_dereg_mr,
    ibv_pd: ibv_dealloc_pd,
    ibv_qp: ibv_destroy_qp,
    ibv_srq: ibv_destroy_srq,
    ibv_td: ibv_dealloc_td,
    ibv_xrcd: ibv_close_xrcd,
}

/// Something that must outlive an object.
pub(crate) type Parent = Arc<dyn Any + Send + Sync>;

/// A verbs object, destroyed when its last clone and everything made from it are gone.
pub struct Object<T: Resource> {
    /// A copy of the owner's pointer, which spares the data path a load.
    raw: NonNull<T>,
    owner: Arc<Owner<T>>,
}

struct Owner<T: Resource> {
    /// Null once destroyed.
    raw: *mut T,
    _parents: Vec<Parent>,
}

// SAFETY: verbs calls are thread-safe. The objects that opt out of that (thread domains and
// single-threaded CQs) can only be made through `unsafe` constructors.
unsafe impl<T: Resource> Send for Owner<T> {}
// SAFETY: as above.
unsafe impl<T: Resource> Sync for Owner<T> {}
// SAFETY: as for its owner.
unsafe impl<T: Resource> Send for Object<T> {}
// SAFETY: as for its owner.
unsafe impl<T: Resource> Sync for Object<T> {}

impl<T: Resource> Object<T> {
    /// Owns what `create` returns, which must be null or a new object.
    pub(crate) fn create(
        call: &'static str,
        parents: impl IntoIterator<Item = Parent>,
        create: impl FnOnce() -> *mut T,
    ) -> Result<Self> {
        let raw = pointer(call, create)?;
        let owner = Owner { raw: raw.as_ptr(), _parents: parents.into_iter().collect() };
        Ok(Self { raw, owner: Arc::new(owner) })
    }

    pub(crate) fn as_parent(&self) -> Parent {
        self.owner.clone()
    }

    /// The C pointer, valid while `self` lives.
    #[inline]
    pub fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// The C pointer of an optional object, or null.
    pub(crate) fn raw_or_null(object: Option<&Self>) -> *mut T {
        object.map_or(ptr::null_mut(), Self::raw)
    }

    /// Destroys the object now, where dropping it would ignore a failure.
    ///
    /// On failure the object comes back, still usable. While it has a clone or a child the error
    /// is EBUSY.
    pub fn destroy(mut self) -> std::result::Result<(), (Self, Error)> {
        let Some(owner) = Arc::get_mut(&mut self.owner) else {
            return Err((self, Error { call: T::DESTROY, errno: libc::EBUSY }));
        };
        // SAFETY: nothing else refers to the object, and on success its pointer is forgotten.
        match code(T::DESTROY, unsafe { T::destroy(owner.raw) }) {
            Ok(()) => {
                owner.raw = ptr::null_mut();
                Ok(())
            }
            Err(error) => Err((self, error)),
        }
    }
}

impl<T: Resource> Clone for Object<T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw, owner: self.owner.clone() }
    }
}

impl<T: Resource> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:p}", std::any::type_name::<T>(), self.raw)
    }
}

impl<T: Resource> Drop for Owner<T> {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: this is the last reference, and the parents are dropped after it.
            unsafe { T::destroy(self.raw) };
        }
    }
}
