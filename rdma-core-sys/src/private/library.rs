//! Finds the libibverbs in this process, and tells its generation.

use super::probe::Observed;
use super::*;
use std::ffi::{CStr, c_void};
use std::fmt;
use std::io::Write;

/// A libibverbs of a known generation, and the functions that a provider needs from it.
pub struct Library {
    pub generation: &'static Generation,
    pub functions: Functions,
    pub register_driver: RegisterDriver,
    pub get_context: GetContext,
    pub reg_dmabuf_mr: Option<RegDmabufMr>,
    pub dontfork_range: ForkRange,
    pub dofork_range: ForkRange,
    pub query_gid: QueryGid,
    pub query_gid_ex: QueryGidEx,
}

/// Why a provider must decline to serve this process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unsupported {
    NotLoaded,
    NoMemory,
    UnknownAbi,
    MissingSymbol(&'static str),
    UnknownLayout { abi: u32, op_count: usize, qp_comp_mask_offset: Option<usize> },
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::NotLoaded => write!(f, "libibverbs.so.1 is not loaded"),
            Self::NoMemory => write!(f, "there is no memory to probe libibverbs with"),
            Self::UnknownAbi => write!(f, "libibverbs has an unknown provider ABI number"),
            Self::MissingSymbol(name) => write!(f, "libibverbs lacks {name}"),
            Self::UnknownLayout { abi, op_count, qp_comp_mask_offset } => write!(
                f,
                "libibverbs has an unknown layout of provider ABI {abi}: {op_count} ops, \
                 and a QP's comp_mask at offset {}",
                qp_comp_mask_offset.unwrap_or(0),
            ),
        }
    }
}

impl std::error::Error for Unsupported {}

/// A C string built without the heap.
struct Name([u8; 40]);

impl Name {
    fn new(prefix: &str, abi: u32) -> Self {
        let mut bytes = [0; 40];
        // A name too long for the buffer would be cut short, and then not be found.
        let _ = write!(&mut bytes[..39], "{prefix}{abi}");
        Self(bytes)
    }

    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

/// The loaded libibverbs. It is never closed, since its providers are never unloaded either.
struct Handle(*mut c_void);

impl Handle {
    /// By name, because a program that loads it privately, as Python does, hides it from
    /// `RTLD_DEFAULT`.
    fn open() -> Option<Self> {
        // SAFETY: with RTLD_NOLOAD, no code is loaded or run.
        let handle = unsafe {
            libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD)
        };
        (!handle.is_null()).then_some(Self(handle))
    }

    fn symbol(&self, name: &CStr, version: &CStr) -> Option<*mut c_void> {
        // SAFETY: the handle is open, and both strings are terminated.
        let address = unsafe { libc::dlvsym(self.0, name.as_ptr(), version.as_ptr()) };
        (!address.is_null()).then_some(address)
    }

    /// # Safety
    /// `F` is the function pointer type of the symbol.
    unsafe fn function<F>(&self, name: &'static CStr, version: &CStr) -> Result<F, Unsupported> {
        let missing = Unsupported::MissingSymbol(name.to_str().unwrap_or_default());
        let address = self.symbol(name, version).ok_or(missing)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}

impl Library {
    /// Identifies the libibverbs that this process has loaded. It opens no device.
    pub fn find() -> Result<Self, Unsupported> {
        let handle = Handle::open().ok_or(Unsupported::NotLoaded)?;
        let (abi, version, register_driver) = GENERATIONS
            .iter()
            .find_map(|&Generation { abi, .. }| {
                let version = Name::new("IBVERBS_PRIVATE_", abi);
                let name = Name::new("verbs_register_driver_", abi);
                let address = handle.symbol(name.as_c_str(), version.as_c_str())?;
                Some((abi, version, address))
            })
            .ok_or(Unsupported::UnknownAbi)?;
        let private = version.as_c_str();
        let functions = Functions::resolve(|name| handle.symbol(name, private))
            .map_err(Unsupported::MissingSymbol)?;

        // SAFETY: the type is that of the public header.
        let qp_to_qp_ex = unsafe { handle.function(c"ibv_qp_to_qp_ex", c"IBVERBS_1.6")? };
        let observed = Observed::new(&functions, qp_to_qp_ex).ok_or(Unsupported::NoMemory)?;
        let generation = GENERATIONS
            .iter()
            .find(|generation| generation.abi == abi && observed.fits(generation))
            .ok_or(Unsupported::UnknownLayout {
                abi,
                op_count: observed.op_count,
                qp_comp_mask_offset: observed.qp_comp_mask_offset,
            })?;

        // SAFETY: each field's type is its function's in this generation.
        unsafe {
            Ok(Self {
                generation,
                functions,
                register_driver: std::mem::transmute::<*mut c_void, RegisterDriver>(
                    register_driver,
                ),
                get_context: if generation.get_context_takes_fds {
                    GetContext::WithFds(handle.function(c"ibv_cmd_get_context", private)?)
                } else {
                    GetContext::Plain(handle.function(c"ibv_cmd_get_context", private)?)
                },
                reg_dmabuf_mr: handle.function(c"ibv_cmd_reg_dmabuf_mr", private).ok(),
                dontfork_range: handle.function(c"ibv_dontfork_range", c"IBVERBS_1.1")?,
                dofork_range: handle.function(c"ibv_dofork_range", c"IBVERBS_1.1")?,
                query_gid: handle.function(c"ibv_query_gid", c"IBVERBS_1.1")?,
                query_gid_ex: handle.function(c"_ibv_query_gid_ex", c"IBVERBS_1.11")?,
            })
        }
    }
}
