//! iWARP connections, through librdmacm.
//!
//! The library is loaded on first use: it is bound to one libibverbs release, and RoCE needs none
//! of it. The QPs are named by number, so they may belong to any context of the device.

use std::{
    ffi::{c_int, c_void},
    mem,
    net::{IpAddr, SocketAddr},
    ptr::{self, NonNull, null_mut},
    sync::{Arc, LazyLock},
    time::Duration,
};

use socket2::SockAddr;

use crate::{
    Error, Link, Qp, Result,
    error::{pointer, readable, status},
    sys::*,
};

const PORT_SPACE_TCP: c_int = 0x0106;

/// A value of `rdma_cm_event_type`, and what to call the wait for it.
type Step = (c_int, &'static str);
const ADDR_RESOLVED: Step = (0, "resolving the peer's address");
const ROUTE_RESOLVED: Step = (2, "resolving the route");
const CONNECT_REQUEST: Step = (4, "waiting for the connection request");
const ESTABLISHED: Step = (9, "establishing the connection");
const DISCONNECTED: Step = (10, "disconnecting");

/// `rdma_event_channel`.
#[repr(C)]
struct RawChannel {
    fd: c_int,
}

/// The start of `rdma_cm_event`.
#[derive(Clone, Copy)]
#[repr(C)]
struct RawEvent {
    id: *mut c_void,
    listen_id: *mut c_void,
    kind: c_int,
    status: c_int,
}

/// `rdma_conn_param`.
#[repr(C)]
struct ConnParam {
    private_data: *const c_void,
    private_data_len: u8,
    responder_resources: u8,
    initiator_depth: u8,
    flow_control: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    srq: u8,
    qp_num: u32,
}

impl ConnParam {
    fn new(qp: &Qp, link: &Link) -> Self {
        Self {
            private_data: ptr::null(),
            private_data_len: 0,
            responder_resources: link.reads,
            initiator_depth: link.reads,
            flow_control: 0,
            retry_count: link.retry,
            rnr_retry_count: link.rnr_retry,
            // SAFETY: the QP is live, and this field never changes.
            srq: u8::from(!unsafe { (*qp.raw()).srq }.is_null()),
            qp_num: qp.number(),
        }
    }
}

macro_rules! library {
    ($($name:ident: fn($($arg:ty),*) $(-> $result:ty)?;)*) => {
        #[derive(Debug)]
        struct Library {
            $($name: unsafe extern "C" fn($($arg),*) $(-> $result)?,)*
        }

        // SAFETY: the signatures are those of librdmacm's stable ABI, and it is never unloaded.
        static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe {
            let handle = NonNull::new(libc::dlopen(c"librdmacm.so.1".as_ptr(), libc::RTLD_NOW))?;
            Some(Library {$(
                $name: mem::transmute::<
                    *mut c_void,
                    Option<unsafe extern "C" fn($($arg),*) $(-> $result)?>,
                >(libc::dlsym(handle.as_ptr(), concat!(stringify!($name), "\0").as_ptr().cast()))?,
            )*})
        });
    };
}

library! {
    rdma_create_event_channel: fn() -> *mut RawChannel;
    rdma_destroy_event_channel: fn(*mut RawChannel);
    rdma_get_cm_event: fn(*mut RawChannel, *mut *mut RawEvent) -> c_int;
    rdma_ack_cm_event: fn(*mut RawEvent) -> c_int;
    rdma_create_id: fn(*mut RawChannel, *mut *mut c_void, *mut c_void, c_int) -> c_int;
    rdma_destroy_id: fn(*mut c_void) -> c_int;
    rdma_bind_addr: fn(*mut c_void, *const c_void) -> c_int;
    rdma_get_src_port: fn(*mut c_void) -> u16;
    rdma_listen: fn(*mut c_void, c_int) -> c_int;
    rdma_resolve_addr: fn(*mut c_void, *const c_void, *const c_void, c_int) -> c_int;
    rdma_resolve_route: fn(*mut c_void, c_int) -> c_int;
    rdma_connect: fn(*mut c_void, *const ConnParam) -> c_int;
    rdma_accept: fn(*mut c_void, *const ConnParam) -> c_int;
    rdma_disconnect: fn(*mut c_void) -> c_int;
}

/// Calls a function on an [`Id`] that returns 0, or -1 with `errno` set.
macro_rules! rdma {
    ($id:expr, $name:ident $(, $arg:expr)*) => {{
        // SAFETY: the identifier is live, and pointer arguments come from references.
        let result = unsafe { ($id.channel.library.$name)($id.raw $(, $arg)*) };
        status(stringify!($name), result)
    }};
}

#[derive(Debug)]
struct Channel {
    library: &'static Library,
    raw: NonNull<RawChannel>,
    patience: Duration,
}

#[derive(Debug)]
struct Id {
    raw: *mut c_void,
    channel: Arc<Channel>,
}

// SAFETY: librdmacm is thread-safe.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}
// SAFETY: as above.
unsafe impl Send for Id {}
// SAFETY: as above.
unsafe impl Sync for Id {}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: every identifier on the channel holds it, so none is left.
        unsafe { (self.library.rdma_destroy_event_channel)(self.raw.as_ptr()) };
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // Nothing can be done about a failure here.
        let _ = rdma!(self, rdma_destroy_id);
    }
}

impl Id {
    /// A new identifier on a channel of its own.
    fn new(patience: Duration) -> Result<Self> {
        let missing = Error { call: "loading librdmacm.so.1", errno: libc::ELIBACC };
        let library = LIBRARY.as_ref().ok_or(missing)?;
        // SAFETY: the call takes no argument.
        let create = || unsafe { (library.rdma_create_event_channel)() };
        let raw = pointer("rdma_create_event_channel", create)?;
        let channel = Arc::new(Channel { library, raw, patience });
        let mut id = null_mut();
        // SAFETY: the channel is live, and `id` is writable.
        status("rdma_create_id", unsafe {
            (library.rdma_create_id)(raw.as_ptr(), &mut id, null_mut(), PORT_SPACE_TCP)
        })?;
        Ok(Self { raw: id, channel })
    }

    /// Waits for the channel's next event, which must be `step`'s, and returns its identifier.
    fn expect(&self, (kind, call): Step) -> Result<*mut c_void> {
        let Channel { library, raw, patience } = *self.channel;
        // SAFETY: the channel is live.
        if !readable(unsafe { raw.as_ref() }.fd, patience)? {
            return Err(Error { call, errno: libc::ETIMEDOUT });
        }
        let mut next = null_mut();
        // SAFETY: the channel is live, and the event is copied before it is given back.
        let event = unsafe {
            status(call, (library.rdma_get_cm_event)(raw.as_ptr(), &mut next))?;
            let event = *next;
            (library.rdma_ack_cm_event)(next);
            event
        };
        match event.status {
            _ if event.kind == kind => Ok(event.id),
            status if status < 0 => Err(Error { call, errno: -status }),
            _ => Err(Error { call, errno: libc::ECONNREFUSED }),
        }
    }
}

/// Both ends of an established connection.
#[derive(Debug)]
pub(crate) struct Session {
    active: Id,
    passive: Id,
    _qps: [Qp; 2],
}

impl Session {
    /// Connects two QPs in the INIT state, each at the address beside it.
    pub(crate) fn establish(from: (&Qp, IpAddr), to: (&Qp, IpAddr), link: &Link) -> Result<Self> {
        let address = |ip, port| SockAddr::from(SocketAddr::new(ip, port));
        let timeout = link.patience.as_millis().try_into().unwrap_or(c_int::MAX);

        let listener = Id::new(link.patience)?;
        rdma!(listener, rdma_bind_addr, address(to.1, 0).as_ptr().cast())?;
        rdma!(listener, rdma_listen, 1)?;
        // SAFETY: the identifier is live.
        let port = unsafe { (listener.channel.library.rdma_get_src_port)(listener.raw) };

        let active = Id::new(link.patience)?;
        let (source, target) = (address(from.1, 0), address(to.1, u16::from_be(port)));
        rdma!(active, rdma_resolve_addr, source.as_ptr().cast(), target.as_ptr().cast(), timeout)?;
        active.expect(ADDR_RESOLVED)?;
        rdma!(active, rdma_resolve_route, timeout)?;
        active.expect(ROUTE_RESOLVED)?;
        rdma!(active, rdma_connect, &ConnParam::new(from.0, link))?;

        let raw = listener.expect(CONNECT_REQUEST)?;
        let passive = Id { raw, channel: listener.channel.clone() };
        // librdmacm makes this move for a QP that it owns.
        to.0.set_state(IBV_QPS_RTR)?;
        rdma!(passive, rdma_accept, &ConnParam::new(to.0, link))?;
        active.expect(ESTABLISHED)?;
        passive.expect(ESTABLISHED)?;
        Ok(Self { active, passive, _qps: [from.0.clone(), to.0.clone()] })
    }

    pub(crate) fn disconnect(self) -> Result<()> {
        rdma!(self.active, rdma_disconnect)?;
        self.passive.expect(DISCONNECTED)?;
        // The active end hears once the passive one has closed too, which it may have done already.
        let _ = rdma!(self.passive, rdma_disconnect);
        self.active.expect(DISCONNECTED).map(drop)
    }
}
