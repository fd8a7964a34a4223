//! The libibverbs that has loaded the provider, and its commands to the kernel.

use crate::error::{Errno, Result};
use once_cell::sync::OnceCell;
use rdma_core_sys::private::{Library, Unsupported};
use std::ffi::c_void;

static LIBRARY: OnceCell<Library> = OnceCell::new();

pub fn find() -> Result<&'static Library, Unsupported> {
    LIBRARY.get_or_try_init(Library::find)
}

/// The libibverbs that we registered with. No callback runs before there is one.
pub fn library() -> Result<&'static Library> {
    LIBRARY.get().ok_or(Errno::IO)
}

/// A command's or a response's buffer, as libibverbs takes it.
pub fn buffer<T>(value: &mut T) -> *mut c_void {
    std::ptr::from_mut(value).cast()
}

/// Calls one of libibverbs' `ibv_cmd_*` functions. After `;` come its buffers, each of which it
/// takes as a pointer and a size. The other arguments are for the caller's `unsafe` to answer for.
macro_rules! command {
    ($function:ident($($argument:expr),* $(; $($buffer:expr),+)?)) => {
        $crate::ffi::library::library().and_then(|library| {
            $crate::error::Errno::check((library.functions.$function)(
                $($argument,)*
                $($($crate::ffi::library::buffer(&mut $buffer), size_of_val(&$buffer),)+)?
            ))
        })
    };
}
pub(super) use command;
