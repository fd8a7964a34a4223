//! Connection identifiers and their events, through librdmacm.
//!
//! The library is loaded on first use: it is bound to one libibverbs release, and RoCE needs none
//! of it. QPs are named by number, so they may belong to any context of the device.

use std::{
    ffi::c_int,
    net::SocketAddr,
    ptr::{NonNull, null_mut},
    slice,
    sync::LazyLock,
    time::Duration,
};

use socket2::SockAddr;

use crate::{
    Error, Link, Result,
    error::{pointer, readable, status},
};

/// `rdma/rdma_cma.h`. `build.rs` lists the functions that are loaded.
#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
pub mod sys {
    use crate::sys::*;
    include!(concat!(env!("OUT_DIR"), "/rdmacm.rs"));
}

use sys::*;

/// librdmacm, which is never unloaded.
pub fn library() -> Result<&'static Rdmacm> {
    // SAFETY: librdmacm's constructors are harmless, and the signatures come from its header.
    static LIBRARY: LazyLock<Option<Rdmacm>> =
        LazyLock::new(|| unsafe { Rdmacm::new("librdmacm.so.1") }.ok());
    LIBRARY.as_ref().ok_or(Error { call: "loading librdmacm.so.1", errno: libc::ELIBACC })
}

/// Calls a function that takes an [`Id`] first, and returns 0, or -1 with `errno` set.
macro_rules! rdma {
    ($id:expr, $name:ident $(, $arg:expr)*) => {{
        // SAFETY: the identifier is live, and pointer arguments are borrowed for the call.
        let result = unsafe { $id.channel.library.$name($id.raw $(, $arg)*) };
        status(stringify!($name), result)
    }};
}

struct Channel {
    library: &'static Rdmacm,
    raw: NonNull<rdma_event_channel>,
}

impl Channel {
    fn new() -> Result<Self> {
        let library = library()?;
        // SAFETY: the call takes no argument.
        let create = || unsafe { library.rdma_create_event_channel() };
        Ok(Self { library, raw: pointer("rdma_create_event_channel", create)? })
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the channel's one identifier is destroyed before it.
        unsafe { self.library.rdma_destroy_event_channel(self.raw.as_ptr()) };
    }
}

/// An `rdma_cm_id`, with an event channel of its own.
pub struct Id {
    raw: *mut rdma_cm_id,
    channel: Channel,
}

// SAFETY: librdmacm's calls may be made from any thread.
unsafe impl Send for Id {}
// SAFETY: librdmacm locks an identifier and its channel itself.
unsafe impl Sync for Id {}

impl std::fmt::Debug for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rdma_cm_id at {:p}", self.raw)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // Nothing can be done about a failure here.
        let _ = rdma!(self, rdma_destroy_id);
    }
}

/// An event, already acknowledged.
#[derive(Debug)]
pub struct Event {
    /// One of `RDMA_CM_EVENT_*`.
    pub kind: rdma_cm_event_type,
    /// A negative error code, or the transport's reason for a rejection.
    pub status: c_int,
    /// The peer's private data.
    pub data: Vec<u8>,
    /// The new identifier that a connection request brings.
    pub request: Option<Id>,
}

/// What one end offers when it connects or accepts.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    /// Its QP.
    pub qp_num: u32,
    /// Whether that takes its receives from an SRQ.
    pub on_srq: bool,
    /// The read depth and the retry counts.
    pub link: &'a Link,
    /// Private data for the peer.
    pub data: &'a [u8],
}

fn data_length(data: &[u8]) -> Result<u8> {
    data.len().try_into().map_err(|_| Error { call: "sending private data", errno: libc::EINVAL })
}

impl Offer<'_> {
    fn raw(&self) -> Result<rdma_conn_param> {
        Ok(rdma_conn_param {
            private_data: self.data.as_ptr().cast(),
            private_data_len: data_length(self.data)?,
            responder_resources: self.link.reads,
            initiator_depth: self.link.reads,
            flow_control: 0,
            retry_count: self.link.retry,
            rnr_retry_count: self.link.rnr_retry,
            srq: self.on_srq.into(),
            qp_num: self.qp_num,
        })
    }
}

fn milliseconds(time: Duration) -> c_int {
    time.as_millis().try_into().unwrap_or(c_int::MAX)
}

fn raw_address(address: &SockAddr) -> *mut sockaddr {
    address.as_ptr().cast_mut().cast()
}

impl Id {
    /// `rdma_create_id`, in one of `RDMA_PS_*`.
    pub fn new(port_space: rdma_port_space) -> Result<Self> {
        let (channel, mut raw) = (Channel::new()?, null_mut());
        // SAFETY: the channel is live, and `raw` is writable.
        status("rdma_create_id", unsafe {
            channel.library.rdma_create_id(channel.raw.as_ptr(), &mut raw, null_mut(), port_space)
        })?;
        Ok(Self { raw, channel })
    }

    /// The C pointer, valid while `self` lives.
    pub fn raw(&self) -> *mut rdma_cm_id {
        self.raw
    }

    /// Binds to `address` and listens. Returns the port, which is a free one if 0 was given.
    pub fn listen(&self, address: SocketAddr) -> Result<u16> {
        rdma!(self, rdma_bind_addr, raw_address(&address.into()))?;
        rdma!(self, rdma_listen, 1)?;
        // SAFETY: the identifier is live.
        Ok(u16::from_be(unsafe { self.channel.library.rdma_get_src_port(self.raw) }))
    }

    /// `rdma_resolve_addr`.
    pub fn resolve_addr(
        &self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        let (from, to) = (from.map(SockAddr::from), SockAddr::from(to));
        let source = from.as_ref().map_or(null_mut(), raw_address);
        rdma!(self, rdma_resolve_addr, source, raw_address(&to), milliseconds(timeout))
    }

    /// `rdma_resolve_route`.
    pub fn resolve_route(&self, timeout: Duration) -> Result<()> {
        rdma!(self, rdma_resolve_route, milliseconds(timeout))
    }

    /// `rdma_connect`.
    pub fn connect(&self, offer: Offer<'_>) -> Result<()> {
        rdma!(self, rdma_connect, &mut offer.raw()?)
    }

    /// `rdma_accept`.
    pub fn accept(&self, offer: Offer<'_>) -> Result<()> {
        rdma!(self, rdma_accept, &mut offer.raw()?)
    }

    /// `rdma_reject`.
    pub fn reject(&self, data: &[u8]) -> Result<()> {
        rdma!(self, rdma_reject, data.as_ptr().cast(), data_length(data)?)
    }

    /// `rdma_establish`.
    pub fn establish(&self) -> Result<()> {
        rdma!(self, rdma_establish)
    }

    /// `rdma_disconnect`.
    pub fn disconnect(&self) -> Result<()> {
        rdma!(self, rdma_disconnect)
    }

    /// Takes and acknowledges the next event, if one comes within `timeout`.
    pub fn event(&self, timeout: Duration) -> Result<Option<Event>> {
        let Channel { library, raw: channel } = self.channel;
        // SAFETY: the channel is live, and this field never changes.
        if !readable(unsafe { channel.as_ref() }.fd, timeout)? {
            return Ok(None);
        }
        let mut raw = null_mut();
        // SAFETY: the channel is live, and `raw` is writable.
        let result = unsafe { library.rdma_get_cm_event(channel.as_ptr(), &mut raw) };
        status("rdma_get_cm_event", result)?;
        // SAFETY: the event and its data are valid until it is acknowledged, which comes last.
        // Both forms of `param` begin with the private data.
        let (event, data) = unsafe {
            let (event, param) = (*raw, (*raw).param.conn);
            let data = NonNull::new(param.private_data.cast_mut()).map(|start| {
                slice::from_raw_parts(start.as_ptr().cast(), param.private_data_len.into()).to_vec()
            });
            library.rdma_ack_cm_event(raw);
            (event, data.unwrap_or_default())
        };
        let is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
        let request = is_request.then(|| Self::adopt(event.id)).transpose()?;
        Ok(Some(Event { kind: event.event, status: event.status, data, request }))
    }

    /// Owns a request's identifier, and moves it off the listener's channel.
    fn adopt(raw: *mut rdma_cm_id) -> Result<Self> {
        let id = Self { raw, channel: Channel::new()? };
        rdma!(id, rdma_migrate_id, id.channel.raw.as_ptr())?;
        Ok(id)
    }

    /// Waits for the next event, which must be of this kind. An error is reported as `step`'s.
    pub fn wait(
        &self,
        kind: rdma_cm_event_type,
        step: &'static str,
        timeout: Duration,
    ) -> Result<Event> {
        let errno = match self.event(timeout)? {
            Some(event) if event.kind == kind => return Ok(event),
            Some(event) if event.status < 0 => -event.status,
            Some(_) => libc::ECONNREFUSED,
            None => libc::ETIMEDOUT,
        };
        Err(Error { call: step, errno })
    }
}
