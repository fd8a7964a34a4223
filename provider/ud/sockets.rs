//! A UD QP's port, and its sockets: one at each GID, and one in each multicast group.

use super::address::{Gid, qp_number};
use super::receive::Reader;
use super::{Engine, service, settings};
use crate::error::{Errno, Result};
use crate::io::address::Address;
use crate::io::udp::Socket;
use crate::log::log;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use triomphe::Arc;

pub(super) struct Sockets {
    port: u16,
    /// Holds the port on every address until a GID's socket does. Nobody reads it.
    placeholder: Option<Socket>,
    readers: Vec<Arc<Reader>>,
}

impl Sockets {
    /// Takes a port that nothing else in the network namespace has.
    pub fn new() -> Result<Self> {
        let open = |any: IpAddr| Socket::new(any).map(|socket| (socket, any));
        // A kernel may have no IPv6.
        let (socket, any) =
            open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()))?;
        socket.make_placeholder()?;
        let bind = |port| socket.bind(&Address::new(any, port, 0));
        match settings::ports()? {
            None => bind(0)?,
            Some(ports) => {
                // In turn, so that a new QP doesn't get an old one's datagrams. The lowest port is
                // multicast's, and so comes last.
                static NEXT: AtomicU32 = AtomicU32::new(0);
                let (lowest, others) = (*ports.start(), ports.skip(1));
                let count = others.len();
                let first = NEXT.fetch_add(1, Relaxed) as usize % count.max(1);
                let in_turn = others.cycle().skip(first).take(count);
                if !in_turn.chain([lowest]).any(|port| bind(port).is_ok()) {
                    log!(Error, "no port of QEDR_RS_UD_PORTS is free for another UD QP");
                    return Err(Errno::ADDRESS_IN_USE);
                }
            }
        }
        Ok(Self { port: socket.port()?, placeholder: Some(socket), readers: Vec::new() })
    }

    pub fn qp_num(&self) -> u32 {
        qp_number(self.port)
    }

    pub fn reader(&self, index: usize) -> &Reader {
        &self.readers[index]
    }

    /// The index of the socket at `gid`, which is opened if there is none. Fails with EADDRNOTAVAIL
    /// if the GID is no address of its interface.
    #[inline]
    pub fn at(&mut self, engine: &Arc<Engine>, gid: Gid) -> Result<usize> {
        let found = self.readers.iter().position(|reader| reader.local == gid);
        found.map_or_else(|| self.open(engine, gid), Ok)
    }

    #[cold]
    fn open(&mut self, engine: &Arc<Engine>, gid: Gid) -> Result<usize> {
        self.readers.try_reserve(1)?;
        let socket = Socket::new(gid.ip)?;
        socket.keep_to(gid.interface)?;
        // For this instant only, so that the port is never free and never another's.
        let share = |on| {
            [&socket].into_iter().chain(&self.placeholder).try_for_each(|it| it.share_port(on))
        };
        let bound =
            share(true).and_then(|()| socket.bind(&Address::new(gid.ip, self.port, gid.interface)));
        share(false).and(bound)?;
        let reader = Reader::new(socket, self.qp_num(), gid)?;
        service::watch(engine, &reader)?;
        self.placeholder = None;
        self.readers.push(reader);
        Ok(self.readers.len() - 1)
    }

    /// Joins a group on the interfaces of `gids`. Joining twice is as joining once.
    pub fn join(&self, engine: &Arc<Engine>, group: IpAddr, gids: &[Gid]) -> Result<()> {
        let (qp_num, port) = (self.qp_num(), settings::multicast_port()?);
        let mut gids = gids.iter().filter(|gid| gid.ip.is_ipv4() == group.is_ipv4()).peekable();
        Errno::ADDRESS_UNAVAILABLE.unless(gids.peek().is_some())?;
        gids.try_for_each(|&Gid { interface, .. }| {
            let local = Gid { ip: group, interface };
            let is_it = |reader: &Arc<Reader>| (reader.qp_num, reader.local) == (qp_num, local);
            if engine.control()?.readers.values().any(is_it) {
                return Ok(());
            }
            let socket = Socket::new(group)?;
            socket.keep_to(interface)?;
            socket.share_port(true)?;
            socket.bind(&Address::new(group, port, interface))?;
            socket.join(group, interface)?;
            service::watch(engine, &Reader::new(socket, qp_num, local)?)
        })
    }
}
