//! Socket addresses as the kernel has them, and the host's own.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A `sockaddr_in6`, or a `sockaddr_in` with its address in `ipv4`.
#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    family: u16,
    port: [u8; 2],
    ipv4: [u8; 4],
    ipv6: [u8; 16],
    scope: u32,
}

const INET: u16 = 2;
const INET6: u16 = 10;

impl Address {
    pub const SIZE: u32 = 28;

    /// The kernel looks at `interface` only if `ip` is of a link's scope.
    pub fn new(ip: IpAddr, port: u16, interface: u32) -> Self {
        let base = Self { port: port.to_be_bytes(), ..Self::default() };
        match ip {
            IpAddr::V4(ip) => Self { family: INET, ipv4: ip.octets(), ..base },
            IpAddr::V6(ip) => Self { family: INET6, ipv6: ip.octets(), scope: interface, ..base },
        }
    }

    pub fn get(&self) -> SocketAddr {
        let ip = if self.family == INET {
            Ipv4Addr::from(self.ipv4).into()
        } else {
            IpAddr::from(self.ipv6)
        };
        SocketAddr::new(ip, u16::from_be_bytes(self.port))
    }
}

/// The index of the interface that has `ip`, if the host has it at all.
pub fn interface_of(ip: IpAddr) -> Option<u32> {
    let mut list = std::ptr::null_mut();
    // SAFETY: it writes only `list`.
    (unsafe { libc::getifaddrs(&mut list) } == 0).then_some(())?;
    // SAFETY: the entries, their names and their addresses last until the list is freed. An address
    // is null, or of the type that its family says.
    unsafe {
        let has_it =
            |entry: &&libc::ifaddrs| match (entry.ifa_addr.as_ref().map(|it| it.sa_family), ip) {
                (Some(INET), IpAddr::V4(ip)) => {
                    (*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes()
                        == ip.octets()
                }
                (Some(INET6), IpAddr::V6(ip)) => {
                    (*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr == ip.octets()
                }
                _ => false,
            };
        let mut entries = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
        let found = entries.find(has_it).map(|entry| libc::if_nametoindex(entry.ifa_name));
        libc::freeifaddrs(list);
        found
    }
}
