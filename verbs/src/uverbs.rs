//! Commands written straight to a uverbs character device, with no libibverbs in between.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::{FromRawFd, OwnedFd},
    path::Path,
    ptr, slice,
};

use kernel_abi::{AllocContextRequest, context_flags};
use zerocopy::{FromBytes, IntoBytes};

use crate::sys::*;

/// Every flag of a context that the qedr driver knows.
pub const ALL_CONTEXT_FLAGS: u32 =
    context_flags::EDPM_MODE | context_flags::DB_REC | context_flags::DPM_SIZES;

/// Opens a character device such as `/dev/infiniband/uverbs0`.
pub fn open(node: impl AsRef<Path>) -> io::Result<File> {
    File::options().read(true).write(true).open(node)
}

/// # Safety
/// `T` has no padding.
unsafe fn bytes_of<T>(value: &T) -> &[u8] {
    // SAFETY: without padding, every byte is initialised.
    unsafe { slice::from_raw_parts(ptr::from_ref(value).cast(), size_of::<T>()) }
}

/// Writes one command, and returns its response. Each has the core's part and then the driver's.
///
/// The response starts as `blank`, which shows wherever the kernel writes nothing. Unless it is
/// empty, the request must begin with its address, which is filled in here.
///
/// # Safety
/// The four types must be the kernel's: integers only, and no padding. The adapter may read and
/// write any memory that the request names.
pub unsafe fn command<CoreRequest, DriverRequest, Core, Driver>(
    device: &File,
    command: u32,
    request: (CoreRequest, DriverRequest),
    blank: (Core, Driver),
) -> io::Result<(Core, Driver)> {
    // SAFETY: the caller promises that neither has padding.
    let mut response = unsafe { [bytes_of(&blank.0), bytes_of(&blank.1)].concat() };
    // SAFETY: the caller's promises, and the response is ours to overwrite.
    unsafe { send(device, command, request, response.as_mut_slice()) }?;
    let (core, driver) = response.split_at(size_of::<Core>());
    // SAFETY: the parts have the types' sizes, and any bytes are valid integers.
    Ok(unsafe {
        (ptr::read_unaligned(core.as_ptr().cast()), ptr::read_unaligned(driver.as_ptr().cast()))
    })
}

/// Writes one command whose response goes to `response`, which need not all be mapped.
///
/// # Safety
/// As for [`command`]. The kernel may overwrite whatever is mapped at `response`.
pub unsafe fn send<Core, Driver>(
    mut device: &File,
    command: u32,
    request: (Core, Driver),
    response: *mut [u8],
) -> io::Result<()> {
    // SAFETY: the caller promises that neither has padding.
    let mut body = unsafe { [bytes_of(&request.0), bytes_of(&request.1)].concat() };
    if !response.is_empty() {
        body[..8].copy_from_slice((response.expose_provenance() as u64).as_bytes());
    }
    let words = |bytes: usize| u16::try_from(bytes / 4).map_err(io::Error::other);
    let lengths = [words(size_of::<ib_uverbs_cmd_hdr>() + body.len())?, words(response.len())?];
    device.write_all(&[command.as_bytes(), lengths.as_bytes(), &body].concat())
}

/// Opens a context on `node` as a provider would, and closes it again. Returns the driver's part
/// of the response, written over `blank`.
pub fn query_context<Driver: FromBytes + IntoBytes>(
    node: impl AsRef<Path>,
    blank: Driver,
) -> io::Result<Driver> {
    let flags = AllocContextRequest { context_flags: ALL_CONTEXT_FLAGS, reserved: 0 };
    let request = (ib_uverbs_get_context::default(), flags);
    let (device, blank) = (open(node)?, (ib_uverbs_get_context_resp::default(), blank));
    // SAFETY: `Driver`'s bounds say that it is plain, as the others are. No memory is named.
    let (core, driver) =
        unsafe { command(&device, IB_USER_VERBS_CMD_GET_CONTEXT, request, blank) }?;
    let events = core.async_fd.try_into().map_err(io::Error::other)?;
    // SAFETY: the kernel has just opened this descriptor for us, and nothing else knows it.
    drop(unsafe { OwnedFd::from_raw_fd(events) });
    Ok(driver)
}
