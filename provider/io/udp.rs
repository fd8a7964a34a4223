//! UDP sockets. No call here is a cancellation point.

use super::address::Address;
use super::descriptor::{Descriptor, outcome};
use crate::error::{Errno, Result};
use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::ptr::{from_ref, null_mut};
use zerocopy::{Immutable, IntoBytes};

/// The most datagrams in one system call.
pub const BATCH: usize = 16;

#[derive(Debug)]
pub struct Socket {
    pub file: Descriptor,
    is_ipv4: bool,
}

/// A datagram to send.
pub struct Outgoing<'a> {
    pub to: &'a Address,
    pub bytes: &'a [u8],
    pub options: &'a Options,
}

impl Socket {
    /// A socket for addresses like `ip`. A send waits half a second at most for room.
    pub fn new(ip: IpAddr) -> Result<Self> {
        let family = if ip.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        // SAFETY: the call makes a descriptor, and touches no memory.
        let file = unsafe {
            Descriptor::new(libc::socket(family, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0))
        };
        let socket = Self { file: file?, is_ipv4: ip.is_ipv4() };
        socket.set(SOL_SOCKET, libc::SO_SNDTIMEO, &[0u64, 500_000]).map(|()| socket)
    }

    fn set<T: IntoBytes + Immutable>(&self, level: c_int, name: c_int, value: &T) -> Result<()> {
        let size = size_of::<T>().try_into().map_err(|_| Errno::INVALID)?;
        // SAFETY: the kernel only reads the value, and whatever that points to.
        outcome(unsafe {
            libc::setsockopt(self.file.number(), level, name, from_ref(value).cast(), size)
        })
        .map(drop)
    }

    pub fn bind(&self, address: &Address) -> Result<()> {
        // SAFETY: the kernel only reads the address.
        outcome(unsafe { libc::bind(self.file.number(), from_ref(address).cast(), Address::SIZE) })
            .map(drop)
    }

    pub fn port(&self) -> Result<u16> {
        let (mut address, mut size) = (Address::default(), Address::SIZE);
        // SAFETY: the kernel writes at most `size` bytes, and any are an address.
        outcome(unsafe {
            libc::getsockname(self.file.number(), (&raw mut address).cast(), &mut size)
        })?;
        Ok(address.get().port())
    }

    fn get<const N: usize>(&self, name: c_int) -> Result<[u32; N]> {
        let mut words = [0u32; N];
        let mut size = size_of_val(&words).try_into().map_err(|_| Errno::INVALID)?;
        // SAFETY: the kernel writes at most `size` bytes.
        outcome(unsafe {
            libc::getsockopt(
                self.file.number(),
                SOL_SOCKET,
                name,
                words.as_mut_ptr().cast(),
                &mut size,
            )
        })?;
        Ok(words)
    }

    /// How much the kernel queues for it, by the kernel's count of each datagram's memory.
    pub fn receive_buffer(&self) -> Result<u32> {
        self.get(libc::SO_RCVBUF).map(|[bytes]| bytes)
    }

    /// How many datagrams for it the kernel has dropped.
    pub fn drops(&self) -> Result<u32> {
        const SK_MEMINFO_DROPS: usize = 8;
        self.get::<{ SK_MEMINFO_DROPS + 1 }>(libc::SO_MEMINFO).map(|info| info[SK_MEMINFO_DROPS])
    }

    /// Makes an IPv6 socket stand for IPv4 too, and either kind queue next to nothing.
    pub fn make_placeholder(&self) -> Result<()> {
        if !self.is_ipv4 {
            self.set(IPPROTO_IPV6, libc::IPV6_V6ONLY, &0)?;
        }
        self.set(SOL_SOCKET, libc::SO_RCVBUF, &0)
    }

    /// Sockets can have the same port if they all say so at the time of the last one's `bind`.
    pub fn share_port(&self, is_shared: bool) -> Result<()> {
        self.set(SOL_SOCKET, libc::SO_REUSEADDR, &c_int::from(is_shared))
    }

    /// Sends through one interface, and hears only that one and the host itself. `SO_BINDTODEVICE`
    /// would need a privilege before Linux 5.7, and could not reach the host's other interfaces.
    pub fn keep_to(&self, interface: u32) -> Result<()> {
        const LOOPBACK: u32 = 1;
        const LOAD_INTERFACE: u64 = 0x20 | 0xffff_f008 << 32;
        const RETURN: u64 = 0x06;
        let skip_if = |index: u32, count: u64| 0x15 | count << 16 | u64::from(index) << 32;
        let (drop, keep) = (RETURN, RETURN | 0xffff_ffff << 32);
        let filter = [LOAD_INTERFACE, skip_if(interface, 2), skip_if(LOOPBACK, 1), drop, keep];
        let program = [filter.len(), filter.as_ptr().expose_provenance()];
        self.set(SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)?;
        if self.is_ipv4 {
            self.set(IPPROTO_IP, libc::IP_UNICAST_IF, &interface.to_be())
        } else {
            self.set(IPPROTO_IPV6, libc::IPV6_UNICAST_IF, &interface.to_be())
        }
    }

    pub fn join(&self, group: IpAddr, interface: u32) -> Result<()> {
        match group {
            IpAddr::V4(group) => {
                let request = [group.octets(), [0; 4], interface.to_ne_bytes()];
                self.set(IPPROTO_IP, libc::IP_ADD_MEMBERSHIP, &request)
            }
            IpAddr::V6(group) => {
                let mut request = [0u8; 20];
                request[..16].copy_from_slice(&group.octets());
                request[16..].copy_from_slice(&interface.to_ne_bytes());
                self.set(IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP, &request)
            }
        }
    }

    /// Takes a datagram if one waits. Its length may be more than `buffer` had room for.
    pub fn receive(&self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        let (mut from, mut size) = (Address::default(), Address::SIZE);
        let (fd, flags) = (self.file.number(), libc::MSG_DONTWAIT | libc::MSG_TRUNC);
        // SAFETY: the kernel keeps to the buffer's length and the address's size.
        let length = outcome(unsafe {
            libc::syscall(
                libc::SYS_recvfrom,
                fd,
                buffer.as_mut_ptr(),
                buffer.len(),
                flags,
                &mut from,
                &mut size,
            )
        });
        length.ok().map(|length| (length, from.get()))
    }

    /// Sends one datagram with no options, which is quicker.
    pub fn send_plain(&self, to: &Address, bytes: &[u8]) -> Result<usize> {
        let (fd, flags) = (self.file.number(), 0);
        // SAFETY: the kernel only reads the bytes and the address.
        outcome(unsafe {
            libc::syscall(
                libc::SYS_sendto,
                fd,
                bytes.as_ptr(),
                bytes.len(),
                flags,
                to,
                Address::SIZE,
            )
        })
    }

    /// Sends up to [`BATCH`] datagrams, and says how many went. An error is the first one's.
    /// Unless it may `wait`, a lack of room is one.
    pub fn send<'a>(
        &self,
        datagrams: impl Iterator<Item = Outgoing<'a>>,
        wait: bool,
    ) -> Result<usize> {
        let mut parts = [const { MaybeUninit::<libc::iovec>::uninit() }; BATCH];
        let mut headers = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; BATCH];
        let mut count = 0usize;
        for ((part, header), Outgoing { to, bytes, options }) in
            parts.iter_mut().zip(&mut headers).zip(datagrams)
        {
            let msg_hdr = libc::msghdr {
                msg_name: from_ref(to).cast_mut().cast(),
                msg_namelen: Address::SIZE,
                msg_iov: part.write(libc::iovec {
                    iov_base: bytes.as_ptr().cast_mut().cast(),
                    iov_len: bytes.len(),
                }),
                msg_iovlen: 1,
                msg_control: if options.is_empty() {
                    null_mut()
                } else {
                    options.words.as_ptr().cast_mut().cast()
                },
                msg_controllen: options.used * size_of::<u64>(),
                msg_flags: 0,
            };
            header.write(libc::mmsghdr { msg_hdr, msg_len: 0 });
            count += 1;
        }
        let flags = if wait { 0 } else { libc::MSG_DONTWAIT };
        // SAFETY: `count` headers are filled in. The kernel writes only their `msg_len`.
        outcome(unsafe {
            libc::syscall(
                libc::SYS_sendmmsg,
                self.file.number(),
                headers.as_mut_ptr(),
                count,
                flags,
            )
        })
    }
}

/// What a datagram has that its socket doesn't say: control messages.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    words: [u64; 11],
    used: usize,
}

impl Options {
    pub fn new(
        source: IpAddr,
        interface: Option<u32>,
        traffic_class: u8,
        hops: Option<u8>,
    ) -> Self {
        let (level, info, class, limit) = match source {
            IpAddr::V4(_) => (IPPROTO_IP, libc::IP_PKTINFO, libc::IP_TOS, libc::IP_TTL),
            IpAddr::V6(_) => {
                (IPPROTO_IPV6, libc::IPV6_PKTINFO, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT)
            }
        };
        let mut options = Self::default();
        let mut add = |kind: c_int, parts: &[&[u8]]| {
            let length =
                size_of::<libc::cmsghdr>() + parts.iter().map(|part| part.len()).sum::<usize>();
            let header = [length.as_bytes(), level.as_bytes(), kind.as_bytes()];
            let bytes = header.iter().chain(parts).copied().flatten();
            let room = options.words[options.used..].as_mut_bytes();
            room.iter_mut().zip(bytes).for_each(|(place, &byte)| *place = byte);
            options.used += length.div_ceil(size_of::<u64>());
        };
        match (source, interface) {
            (IpAddr::V4(ip), Some(index)) => add(info, &[index.as_bytes(), &ip.octets(), &[0; 4]]),
            (IpAddr::V6(ip), Some(index)) => add(info, &[&ip.octets(), index.as_bytes()]),
            (_, None) => {}
        }
        for (kind, value) in
            [(class, Some(traffic_class).filter(|&class| class != 0)), (limit, hops)]
        {
            value.into_iter().for_each(|value| add(kind, &[c_int::from(value).as_bytes()]));
        }
        options
    }

    pub fn is_empty(&self) -> bool {
        self.used == 0
    }
}
