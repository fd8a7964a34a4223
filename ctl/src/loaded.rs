//! Which libraries this process has really loaded.

use crate::library::Provider;
use qedr_verbs::{Context, sys};
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, CString, OsStr, c_void};
use std::fmt::{self, Display};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The provider behind an open device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub name: Provider,
    pub library: String,
}

impl Server {
    /// The provider of `context`, unless the device is of another make.
    pub fn of(context: &Context) -> Option<Self> {
        // SAFETY: the context keeps its device alive.
        let name = unsafe { sys::private::provider_name(context.device()) };
        Some(Self {
            name: Provider::named(name.to_bytes())?,
            library: file_of(name.as_ptr().cast()),
        })
    }
}

impl Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.library)
    }
}

/// The path of libibverbs, whose last part tells its release.
pub fn libibverbs() -> String {
    // SAFETY: the call takes any value, and returns a constant string of the library.
    file_of(unsafe { sys::ibv_wc_status_str(sys::IBV_WC_SUCCESS) }.cast())
}

/// The dynamic linker's complaint about the provider library at `path`, if it has one.
pub fn load_error(path: &Path) -> Option<String> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    // SAFETY: a provider only registers itself when it is loaded, and it is never unloaded here.
    // After a failure `dlerror` has a string.
    unsafe {
        let failed = libc::dlopen(path.as_ptr(), libc::RTLD_NOW).is_null();
        failed.then(|| CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned())
    }
}

/// The real path of the library that holds `address`.
fn file_of(address: *const c_void) -> String {
    let mut info = MaybeUninit::uninit();
    // SAFETY: on success `info` is filled, with a name that lasts as long as the library.
    let name = unsafe {
        if libc::dladdr(address, info.as_mut_ptr()) == 0 {
            return "an unknown file".to_owned();
        }
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    path.canonicalize().as_deref().unwrap_or(path).display().to_string()
}
