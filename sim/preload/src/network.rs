//! The simulated machine's network interfaces, and its lack of RDMA netlink.

use crate::fail;
use libc::{c_char, c_int, c_uint, ifaddrs, sockaddr_in};
use qedr_sim_link::{INTERFACES, REAL_INTERFACES_VARIABLE};
use std::ffi::CStr;
use std::mem::zeroed;

/// libibverbs reads sysfs only when it cannot ask the kernel, which might know of real adapters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    if (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA) {
        return fail(libc::EPROTONOSUPPORT);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { next!(socket: fn(c_int, c_int, c_int) -> c_int)(domain, kind, protocol) }
}

/// In a private network namespace there is nothing to make up.
fn interfaces_are_real() -> bool {
    // SAFETY: the name is a C string.
    !unsafe { libc::getenv(REAL_INTERFACES_VARIABLE.as_ptr()) }.is_null()
}

/// The adapters' addresses are loopback's, so their interfaces have its index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn if_nametoindex(name: *const c_char) -> c_uint {
    // SAFETY: the caller passes a C string.
    unsafe {
        let simulated = INTERFACES.iter().any(|interface| interface.name == CStr::from_ptr(name));
        let name = if simulated && !interfaces_are_real() { c"lo".as_ptr() } else { name };
        next!(if_nametoindex: fn(*const c_char) -> c_uint)(name)
    }
}

/// The entries that we put before the machine's own, in one allocation that begins with the first.
#[repr(C)]
struct Added {
    entries: [ifaddrs; 2],
    addresses: [sockaddr_in; 2],
    netmask: sockaddr_in,
    machines: *mut ifaddrs,
}

fn ipv4(octets: [u8; 4]) -> sockaddr_in {
    sockaddr_in {
        sin_family: libc::AF_INET.try_into().unwrap_or_default(),
        sin_port: 0,
        sin_addr: libc::in_addr { s_addr: u32::from_ne_bytes(octets) },
        sin_zero: [0; 8],
    }
}

/// libfabric looks for adapters among the interfaces, and passes over `lo`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getifaddrs(list: *mut *mut ifaddrs) -> c_int {
    // SAFETY: `list` is the caller's to write, zeros are a valid `Added`, and its pointers lead
    // into itself, to statics or to the machine's list, which is freed with it.
    unsafe {
        if next!(getifaddrs: fn(*mut *mut ifaddrs) -> c_int)(list) != 0 {
            return -1;
        }
        if interfaces_are_real() {
            return 0;
        }
        let added: &mut Added = Box::leak(Box::new(zeroed()));
        added.machines = *list;
        added.netmask = ipv4([255, 0, 0, 0]);
        for (index, interface) in INTERFACES.iter().enumerate().rev() {
            added.addresses[index] = ipv4(interface.ipv4);
            let entry = &mut added.entries[index];
            entry.ifa_next = *list;
            entry.ifa_name = interface.name.as_ptr().cast_mut();
            entry.ifa_flags = (libc::IFF_UP | libc::IFF_RUNNING).unsigned_abs();
            entry.ifa_addr = (&raw mut added.addresses[index]).cast();
            entry.ifa_netmask = (&raw mut added.netmask).cast();
            *list = entry;
        }
        0
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn freeifaddrs(mut list: *mut ifaddrs) {
    // SAFETY: the list is null or came from a `getifaddrs`; ours begins with our own name.
    unsafe {
        if !list.is_null() && (*list).ifa_name.cast_const() == INTERFACES[0].name.as_ptr() {
            list = Box::from_raw(list.cast::<Added>()).machines;
        }
        next!(freeifaddrs: fn(*mut ifaddrs) -> ())(list);
    }
}
