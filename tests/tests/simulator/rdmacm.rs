//! Just enough of librdmacm to take a connection through each of its steps.

use std::{
    ffi::{c_int, c_void},
    io,
    net::SocketAddr,
    ptr::{null, null_mut},
};

use socket2::SockAddr;

/// `rdma_cm_event_type`.
pub const ADDR_RESOLVED: c_int = 0;
pub const ADDR_ERROR: c_int = 1;
pub const ROUTE_RESOLVED: c_int = 2;
pub const CONNECT_REQUEST: c_int = 4;
pub const CONNECT_RESPONSE: c_int = 5;
pub const REJECTED: c_int = 8;
pub const ESTABLISHED: c_int = 9;
pub const DISCONNECTED: c_int = 10;

type Raw = *mut c_void;

/// `rdma_conn_param`.
#[repr(C)]
struct Parameters {
    data: *const u8,
    data_len: u8,
    settings: [u8; 6],
    qp_num: u32,
}

/// The start of `rdma_cm_event`.
#[repr(C)]
struct RawEvent {
    id: Raw,
    listen_id: Raw,
    kind: c_int,
    status: c_int,
    parameters: Parameters,
}

#[link(name = "librdmacm.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn rdma_create_event_channel() -> Raw;
    fn rdma_get_cm_event(channel: Raw, event: *mut *mut RawEvent) -> c_int;
    fn rdma_ack_cm_event(event: *mut RawEvent) -> c_int;
    fn rdma_create_id(channel: Raw, id: *mut Raw, context: Raw, port_space: c_int) -> c_int;
    fn rdma_migrate_id(id: Raw, channel: Raw) -> c_int;
    fn rdma_destroy_id(id: Raw) -> c_int;
    fn rdma_bind_addr(id: Raw, address: *const c_void) -> c_int;
    fn rdma_listen(id: Raw, backlog: c_int) -> c_int;
    fn rdma_resolve_addr(id: Raw, from: *const c_void, to: *const c_void, ms: c_int) -> c_int;
    fn rdma_resolve_route(id: Raw, ms: c_int) -> c_int;
    fn rdma_connect(id: Raw, parameters: &Parameters) -> c_int;
    fn rdma_accept(id: Raw, parameters: &Parameters) -> c_int;
    fn rdma_reject(id: Raw, data: *const u8, len: u8) -> c_int;
    fn rdma_establish(id: Raw) -> c_int;
    fn rdma_disconnect(id: Raw) -> c_int;
}

/// Makes a call, and gives its `errno` if it fails.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: identifiers are live, channels are never destroyed, and other pointers are borrows.
        match unsafe { $function($($argument),*) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error().raw_os_error().unwrap()),
        }
    };
}

fn parameters(qp_num: u32, data: &[u8]) -> Parameters {
    Parameters {
        data: data.as_ptr(),
        data_len: data.len().try_into().unwrap(),
        settings: [1; 6],
        qp_num,
    }
}

fn socket_address(text: &str) -> SockAddr {
    text.parse::<SocketAddr>().unwrap().into()
}

/// What an event carried.
pub struct Event {
    id: Raw,
    pub status: c_int,
    pub data: Vec<u8>,
}

/// An identifier with an event channel of its own.
pub struct Id {
    raw: Raw,
    channel: Raw,
}

impl Id {
    /// A new one, in the TCP port space.
    pub fn new() -> Self {
        // SAFETY: the call has no preconditions.
        let (mut raw, channel) = (null_mut(), unsafe { rdma_create_event_channel() });
        call!(rdma_create_id(channel, &raw mut raw, null_mut(), 0x106)).unwrap();
        Self { raw, channel }
    }

    /// A listener on `address`.
    pub fn listen(address: &str) -> Result<Self, c_int> {
        let (id, address) = (Self::new(), socket_address(address));
        call!(rdma_bind_addr(id.raw, address.as_ptr().cast()))?;
        call!(rdma_listen(id.raw, 1)).map(|()| id)
    }

    /// One that has started to resolve `address`.
    pub fn resolve(address: &str) -> Self {
        let (id, address) = (Self::new(), socket_address(address));
        call!(rdma_resolve_addr(id.raw, null(), address.as_ptr().cast(), 1000)).unwrap();
        id
    }

    /// One that has asked `address` for a connection.
    pub fn connect(address: &str, qp_num: u32, data: &[u8]) -> Result<Self, c_int> {
        let id = Self::resolve(address);
        id.expect(ADDR_RESOLVED);
        call!(rdma_resolve_route(id.raw, 1000))?;
        id.expect(ROUTE_RESOLVED);
        call!(rdma_connect(id.raw, &parameters(qp_num, data))).map(|()| id)
    }

    /// Waits for the next event, which must be of this kind.
    #[track_caller]
    pub fn expect(&self, expected: c_int) -> Event {
        let mut raw = null_mut();
        call!(rdma_get_cm_event(self.channel, &raw mut raw)).unwrap();
        // SAFETY: the event and its data are valid until it is acknowledged.
        let (kind, event) = unsafe {
            let RawEvent {
                id, kind, status, parameters: Parameters { data, data_len, .. }, ..
            } = *raw;
            let data = (0..data_len.into()).map(|index| *data.add(index)).collect();
            (kind, Event { id, status, data })
        };
        call!(rdma_ack_cm_event(raw)).unwrap();
        assert_eq!(kind, expected, "status {}", event.status);
        event
    }

    /// Waits for a request, and returns its identifier and its private data.
    pub fn request(&self) -> (Self, Vec<u8>) {
        let Event { id, data, .. } = self.expect(CONNECT_REQUEST);
        // SAFETY: the call has no preconditions.
        let channel = unsafe { rdma_create_event_channel() };
        call!(rdma_migrate_id(id, channel)).unwrap();
        (Self { raw: id, channel }, data)
    }

    pub fn accept(&self, qp_num: u32, data: &[u8]) -> Result<(), c_int> {
        call!(rdma_accept(self.raw, &parameters(qp_num, data)))
    }

    pub fn reject(&self, data: &[u8]) {
        call!(rdma_reject(self.raw, data.as_ptr(), data.len().try_into().unwrap())).unwrap();
    }

    pub fn establish(&self) {
        call!(rdma_establish(self.raw)).unwrap();
    }

    pub fn disconnect(&self) {
        call!(rdma_disconnect(self.raw)).unwrap();
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        call!(rdma_destroy_id(self.raw)).unwrap();
    }
}
