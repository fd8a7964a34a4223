//! Memory regions. Each is also in UD's table, as UD does the adapter's copying itself.

use super::library::{command, library};
use super::object::{Live, Unfinished};
use super::verb::{creation, destruction, status};
use crate::domain::Registration;
use crate::error::{Errno, Result};
use crate::io::registered::Registered;
use crate::sync::lock::Lock;
use crate::ud::Region;
use rdma_core_sys::private::{Command, Response, verbs_mr};
use rdma_core_sys::*;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

fn has(flags: c_int, bit: u32) -> bool {
    i64::from(flags) & i64::from(bit) != 0
}

/// The address by which requests name a region's first byte. The kernel's driver ignores
/// `IBV_ACCESS_ZERO_BASED`, but it takes an iova of 0 for a region that starts a page.
fn first_address(iova: u64, access: c_int) -> u64 {
    if has(access, IBV_ACCESS_ZERO_BASED) { 0 } else { iova }
}

/// Has the kernel register memory, and fill in `mr`.
fn register(
    mr: &mut Unfinished<ibv_mr>,
    pd: Live<ibv_pd>,
    (addr, length): (*mut c_void, usize),
    iova: u64,
    access: c_int,
) -> Result<Registration<'static>> {
    let start = first_address(iova, access);
    let mut request = Command::<ib_uverbs_reg_mr>::default();
    let mut response = Response::<ib_uverbs_reg_mr_resp>::default();
    // SAFETY: the domain is live, the head is there to be filled in, and the kernel checks the range.
    unsafe {
        command!(ibv_cmd_reg_mr(pd.raw(), addr, length, start, access, mr.head(); request, response))
    }?;
    // The two keys are one number, but the kernel reports no rkey without remote access. A program
    // may pass it on now and add the access later.
    mr.public().rkey = mr.public().lkey;
    // SAFETY: the application has given the adapter this memory until the listing is dropped.
    let memory = unsafe { Registered::new(addr.expose_provenance(), length) };
    let region = Region {
        pd: pd.handle(),
        iova: start,
        is_writable: has(access, IBV_ACCESS_LOCAL_WRITE),
        memory,
    };
    let listing = pd.context().device().ud.list_region(mr.public().lkey, region);
    // SAFETY: the kernel has just registered it.
    let listing = listing.inspect_err(|_| _ = unsafe { command!(ibv_cmd_dereg_mr(mr.head())) })?;
    Ok(Registration { iova, access, _listing: Some(listing), _pd: pd.body().users.add() })
}

pub extern "C" fn reg_mr(
    pd: Live<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> Option<Live<ibv_mr>> {
    creation("ibv_reg_mr", || {
        let mut mr = Unfinished::new()?;
        let registration = register(&mut mr, pd, (addr, length), iova, access)?;
        Ok(mr.finish(Lock::new(registration)))
    })
}

pub extern "C" fn reg_dmabuf_mr(
    pd: Live<ibv_pd>,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> Option<Live<ibv_mr>> {
    creation("ibv_reg_dmabuf_mr", || {
        let register = library()?.reg_dmabuf_mr.ok_or(Errno::UNSUPPORTED)?;
        let (mr, iova) = (Unfinished::<ibv_mr>::new()?, first_address(iova, access));
        // SAFETY: the domain is live, and the head is there to be filled in.
        match unsafe { register(pd.raw(), offset, length, iova, fd, access, mr.head(), null_mut()) }
        {
            // Kernels that lack the method, or the whole ioctl interface, each say so their own way.
            libc::EPROTONOSUPPORT | libc::ENOTTY => return Err(Errno::UNSUPPORTED),
            code => Errno::check(code)?,
        }
        Ok(mr.finish(Lock::new(Registration {
            iova,
            access,
            _listing: None,
            _pd: pd.body().users.add(),
        })))
    })
}

/// The kernel's driver can't change a region. So this makes a new one, and then deregisters the old.
/// If either step fails, the old one stays. libibverbs refuses a dma-buf.
///
/// # Safety
/// Nothing else uses the region meanwhile. `pd` is null or live if `flags` asks for a new domain.
pub unsafe extern "C" fn rereg_mr(
    mr: Live<ibv_mr>,
    flags: c_int,
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> c_int {
    status("ibv_rereg_mr", || {
        // SAFETY: the caller's promise.
        let (old, mut current) = (unsafe { *mr.raw() }, mr.body().lock()?);
        // SAFETY: the caller's promise, and the region keeps its own domain alive.
        let pd =
            unsafe { Live::new(if has(flags, IBV_REREG_MR_CHANGE_PD) { pd } else { old.pd }) }?;
        Errno::INVALID.unless(pd.context().raw() == old.context)?;
        let (range, iova) = match has(flags, IBV_REREG_MR_CHANGE_TRANSLATION) {
            true => ((addr, length), addr.addr() as u64),
            false => ((old.addr, old.length), current.iova),
        };
        let access = if has(flags, IBV_REREG_MR_CHANGE_ACCESS) { access } else { current.access };

        let make = || {
            let mut new = Unfinished::new()?;
            register(&mut new, pd, range, iova, access).map(|registration| (new, registration))
        };
        // SAFETY: the kernel has each region that this is given, and a deregistered one is not used.
        let deregister = |head: *mut verbs_mr| unsafe { command!(ibv_cmd_dereg_mr(head)) };
        let (mut new, registration) = make()?;
        deregister(mr.head()).inspect_err(|_| _ = deregister(new.head()))?;
        *current = registration;
        // Keys may change, but peers count on the rkey of memory that has not moved. qed gives out
        // its lowest free key, which is now the old one unless the adapter has others free.
        if let Some(Ok((mut again, registration))) = (range == (old.addr, old.length)).then(make) {
            if again.public().lkey == old.lkey {
                (new, again, *current) = (again, new, registration);
            }
            _ = deregister(again.head());
        }
        let ibv_mr { handle, lkey, rkey, .. } = *new.public();
        // SAFETY: the caller's promise. libibverbs sets the other fields.
        unsafe {
            (*mr.raw(), (*mr.head()).access) = (ibv_mr { handle, lkey, rkey, ..old }, access)
        };
        Ok(())
    })
}

/// # Safety
/// The application does not use the region again, if this succeeds.
pub unsafe extern "C" fn dereg_mr(mr: Live<ibv_mr>) -> c_int {
    // SAFETY: the caller's promise, and the region is live until the command has returned.
    unsafe { destruction("ibv_dereg_mr", mr, || command!(ibv_cmd_dereg_mr(mr.head()))) }
}
