//! Shorthand for taking a connection through each of its steps.

use std::ffi::c_int;

use qedr_tests::PATIENCE;
use qedr_verbs::Link;
use qedr_verbs::cm::{self, Offer};
pub use qedr_verbs::cm::{Event, sys::*};

/// An identifier in the TCP port space. A call that may fail gives its `errno`.
pub struct Id(cm::Id);

/// Makes `call` with an offer of this QP and private data.
fn offer(
    qp_num: u32,
    data: &[u8],
    call: impl FnOnce(Offer<'_>) -> qedr_verbs::Result<()>,
) -> Result<(), c_int> {
    let link = &Link { reads: 1, ..Link::default() };
    call(Offer { qp_num, on_srq: false, link, data }).map_err(|error| error.errno)
}

impl Id {
    pub fn new() -> Self {
        Self(cm::Id::new(RDMA_PS_TCP).unwrap())
    }

    /// A listener on `address`.
    pub fn listen(address: &str) -> Result<Self, c_int> {
        let id = Self::new();
        id.0.listen(address.parse().unwrap()).map(|_| id).map_err(|error| error.errno)
    }

    /// One that has started to resolve `address`.
    pub fn resolve(address: &str) -> Self {
        let id = Self::new();
        id.0.resolve_addr(None, address.parse().unwrap(), PATIENCE).unwrap();
        id
    }

    /// One that has asked `address` for a connection.
    pub fn connect(address: &str, qp_num: u32, data: &[u8]) -> Result<Self, c_int> {
        let id = Self::resolve(address);
        id.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        id.0.resolve_route(PATIENCE).unwrap();
        id.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
        offer(qp_num, data, |offer| id.0.connect(offer)).map(|()| id)
    }

    /// Waits for the next event, which must be of this kind.
    #[track_caller]
    pub fn expect(&self, kind: rdma_cm_event_type) -> Event {
        let event = self.0.event(PATIENCE).unwrap().expect("an event");
        assert_eq!(event.kind, kind, "status {}", event.status);
        event
    }

    /// Waits for a request, and returns its identifier and its private data.
    pub fn request(&self) -> (Self, Vec<u8>) {
        let Event { request, data, .. } = self.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        (Self(request.unwrap()), data)
    }

    pub fn accept(&self, qp_num: u32, data: &[u8]) -> Result<(), c_int> {
        offer(qp_num, data, |offer| self.0.accept(offer))
    }
}

impl std::ops::Deref for Id {
    type Target = cm::Id;

    fn deref(&self) -> &cm::Id {
        &self.0
    }
}
