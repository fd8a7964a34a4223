//! Binding, listening, and resolving addresses and routes.

use super::abi::{Address, Bind, Order, Parameters, Path, Question, Resolve, Route, event};
use super::{Caller, ConnectionManager, Id, State};
use crate::kernel::{Platform, require};
use crate::machine::{self, HOP_LIMIT, PORT};
use crate::network::Network;
use nix::errno::Errno::{EADDRINUSE, EADDRNOTAVAIL, EHOSTUNREACH, EINVAL, ENODEV};
use qedr_model::AdapterId;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;
/// Also what a backlog of 0 means.
const MAX_BACKLOG: u32 = 1024;

impl Id {
    /// Whether it keeps to its own address family. One on IPv6 by default takes IPv4 too.
    fn is_one_family(&self, address: SocketAddr) -> bool {
        self.one_family.unwrap_or(address.is_ipv4())
    }

    /// Whether it is a listener that takes connections to `wanted`.
    pub(super) fn listens_on(&self, port_space: u16, wanted: SocketAddr) -> bool {
        let Some(own) = self.source.filter(|own| own.port() == wanted.port()) else { return false };
        let family_fits = own.is_ipv4() == wanted.is_ipv4() || !self.is_one_family(own);
        let address_fits = own.ip() == wanted.ip() || (own.ip().is_unspecified() && family_fits);
        matches!(self.state, State::Listening(_)) && self.port_space == port_space && address_fits
    }

    /// Whether `adapter` is on its host.
    pub(super) fn may_use(&self, adapter: Option<AdapterId>) -> bool {
        self.host.is_none() || adapter == self.host
    }

    /// A path's packet lifetime, as an exponent.
    pub(super) fn packet_life_time(&self) -> u8 {
        self.ack_timeout.and_then(|timeout| timeout.checked_sub(1)).unwrap_or(16)
    }
}

impl ConnectionManager {
    /// The port of each listener.
    pub fn listening_ports(&self) -> Vec<u16> {
        let listeners = self.ids.values().filter(|id| matches!(id.state, State::Listening(_)));
        listeners.filter_map(|id| Some(id.source?.port())).collect()
    }

    /// Whether identifier `number` may have `address`.
    fn check_port(&self, number: u32, address: SocketAddr, reuse: bool) -> nix::Result<()> {
        let id = &self.ids[&number];
        for (_, other) in self.ids.iter().filter(|&(&other, _)| other != number) {
            let Some(taken) = other.source.filter(|taken| taken.port() == address.port()) else {
                continue;
            };
            let apart = taken.is_ipv4() != address.is_ipv4()
                && id.is_one_family(address)
                && other.is_one_family(taken);
            // An accepted connection has its listener's port without holding it.
            let accepted = other.connection.as_ref().is_some_and(|it| it.passive);
            if (other.port_space, other.host) != (id.port_space, id.host)
                || apart
                || accepted
                || (reuse && other.reuse_address)
            {
                continue;
            }
            require(!address.ip().is_unspecified() && !taken.ip().is_unspecified(), EADDRNOTAVAIL)?;
            require(address.ip() != taken.ip(), EADDRINUSE)?;
        }
        Ok(())
    }

    fn free_port(&mut self) -> nix::Result<u16> {
        for _ in EPHEMERAL_PORTS {
            let next = Some(self.last_port + 1).filter(|next| EPHEMERAL_PORTS.contains(next));
            self.last_port = next.unwrap_or(*EPHEMERAL_PORTS.start());
            let port = Some(self.last_port);
            if !self.ids.values().any(|id| id.source.map(|source| source.port()) == port) {
                return Ok(self.last_port);
            }
        }
        Err(EADDRNOTAVAIL)
    }

    fn bind_to(
        &mut self,
        caller: &Caller,
        number: u32,
        mut address: SocketAddr,
    ) -> nix::Result<()> {
        let (ip, adapter) = (address.ip(), self.network.adapter_at(address.ip()));
        let id = self.id(caller, number)?;
        require(id.state == State::Idle, EINVAL)?;
        let (is_own, reuse) = (adapter.is_some() && id.may_use(adapter), id.reuse_address);
        // Unless it is an adapter's here, a loopback address binds to no device.
        let is_deviceless = ip.is_loopback() && self.network != Network::Loopback;
        require(is_own || ip.is_unspecified() || is_deviceless, ENODEV)?;
        match address.port() {
            0 => address.set_port(self.free_port()?),
            _ => self.check_port(number, address, reuse)?,
        }
        let id = self.id(caller, number)?;
        (id.state, id.source, id.adapter) = (State::Bound, Some(address), adapter);
        Ok(())
    }

    pub(super) fn bind(&mut self, caller: &Caller, request: Bind) -> nix::Result<()> {
        self.bind_to(caller, request.id, request.address.parse()?.ok_or(EINVAL)?)
    }

    pub(super) fn listen(&mut self, caller: &Caller, request: Order) -> nix::Result<()> {
        if self.id(caller, request.id)?.state == State::Idle {
            self.bind_to(caller, request.id, (Ipv4Addr::UNSPECIFIED, 0).into())?;
        }
        let id = self.id(caller, request.id)?;
        let source = id.source.filter(|_| id.state == State::Bound).ok_or(EINVAL)?;
        self.check_port(request.id, source, false)?;
        let backlog = Some(request.argument).filter(|backlog| (1..MAX_BACKLOG).contains(backlog));
        let id = self.id(caller, request.id)?;
        (id.state, id.reuse_address) = (State::Listening(backlog.unwrap_or(MAX_BACKLOG)), false);
        Ok(())
    }

    /// With no source address, a connection leaves from the adapter that it goes to, as on any
    /// machine that has the destination's address itself; on two hosts, from the program's own.
    pub(super) fn resolve_address(
        &mut self,
        platform: &mut Platform,
        caller: &Caller,
        request: Resolve,
    ) -> nix::Result<()> {
        let mut destination = request.destination.parse()?.ok_or(EINVAL)?;
        let (network, host) = (self.network, self.id(caller, request.id)?.host);
        let is_ipv4 = destination.is_ipv4();
        let hosts_own = network.addresses(host.unwrap_or(0)).find(|own| own.is_ipv4() == is_ipv4);
        let hosts_own = hosts_own.ok_or(ENODEV)?;
        let is_deviceless = destination.ip().is_loopback() && network != Network::Loopback;
        if destination.ip().is_unspecified() || is_deviceless {
            destination.set_ip(hosts_own);
        }
        let is_adapters = network.adapter_at(destination.ip()).is_some();
        let reachable = is_adapters || destination.ip().is_multicast();
        if self.id(caller, request.id)?.state == State::Idle {
            let any = if destination.is_ipv4() { [0u8; 4].into() } else { IpAddr::from([0u8; 16]) };
            self.bind_to(caller, request.id, request.source.parse()?.unwrap_or((any, 0).into()))?;
        }
        let id = self.id(caller, request.id)?;
        let source = id.source.as_mut().filter(|source| source.is_ipv4() == destination.is_ipv4());
        let source = source.filter(|_| id.state == State::Bound).ok_or(EINVAL)?;
        let mut outcome = (event::ADDR_ERROR, -(EHOSTUNREACH as i32));
        if reachable {
            if network.adapter_at(source.ip()).is_none() {
                source.set_ip(if is_adapters && host.is_none() {
                    destination.ip()
                } else {
                    hosts_own
                });
            }
            id.adapter = network.adapter_at(source.ip());
            (id.state, id.destination) = (State::AddressResolved, Some(destination));
            outcome = (event::ADDR_RESOLVED, 0);
        }
        self.report(platform, request.id, outcome, Parameters::default());
        Ok(())
    }

    pub(super) fn resolve_route(
        &mut self,
        platform: &mut Platform,
        caller: &Caller,
        request: Order,
    ) -> nix::Result<()> {
        let id = self.id(caller, request.id)?;
        require(id.state == State::AddressResolved && request.argument != 0, EINVAL)?;
        id.state = State::RouteResolved;
        self.report(platform, request.id, (event::ROUTE_RESOLVED, 0), Parameters::default());
        Ok(())
    }

    pub(super) fn query_route(
        &mut self,
        platform: &Platform,
        caller: &Caller,
        request: Question,
    ) -> nix::Result<()> {
        const EXACTLY: u8 = 2;
        let id = self.id(caller, request.id)?;
        let mut route = Route {
            source: id.source.map(Address::from).unwrap_or_default(),
            destination: id.destination.map(Address::from).unwrap_or_default(),
            // Without netlink, libibverbs knows no index, and librdmacm goes by the GUID.
            ibdev_index: u32::MAX,
            ..Route::default()
        };
        let Some(adapter) = id.adapter else { return caller.respond(request.response, &route) };
        (route.node_guid, route.port_num) = (machine::guid(adapter), PORT);
        if platform.machine.iwarp {
            route.paths[0].sgid = platform.machine.gids(adapter)[0];
            return caller.respond(request.response, &route);
        }
        let [sgid, dgid] = [id.source, id.destination]
            .map(|address| address.map(|it| machine::gid_of(it.ip())).unwrap_or_default());
        route.paths[0] = Path { sgid, dgid, pkey: 0xffff, ..Path::default() };
        if matches!(id.state, State::RouteResolved | State::Connecting) {
            route.num_paths = 1;
            route.paths[0] = Path {
                reversible: 1,
                mtu: platform.machine.path_mtu().into(),
                hop_limit: HOP_LIMIT,
                traffic_class: id.type_of_service,
                mtu_selector: EXACTLY,
                rate_selector: EXACTLY,
                packet_life_time_selector: EXACTLY,
                packet_life_time: id.packet_life_time(),
                ..route.paths[0]
            };
        }
        caller.respond(request.response, &route)
    }
}
