//! The connection manager, through unmodified librdmacm.

use qedr_tests::{Pair, Setup, Sim};

use crate::rdmacm::*;

/// Runs `body` on each protocol, with two QPs on qedr0, and tells it whether that is iWARP.
fn on_both_protocols(body: impl Fn(bool, [u32; 2])) {
    for sim in Sim::protocols() {
        sim.clone().timeout(120).run(|| {
            let Pair { a, b, .. } = Setup { loopback: true, ..Setup::default() }.create();
            body(sim.iwarp, [a.qp.number(), b.qp.number()]);
        });
    }
}

/// RoCE pads private data to the size of its message's field, and iWARP keeps its length.
fn as_received(iwarp: bool, data: &[u8], roce_size: usize) -> Vec<u8> {
    let mut data = data.to_vec();
    data.resize(if iwarp { data.len() } else { roce_size }, 0);
    data
}

/// Takes a connection through every step, and returns its active and its passive end.
fn establish(iwarp: bool, [a, b]: [u32; 2], listen_on: &str, connect_to: &str) -> (Id, Id) {
    let listener = Id::listen(listen_on).unwrap();
    let active = Id::connect(connect_to, a, b"may I?").unwrap();
    let (passive, request) = listener.request();
    assert_eq!(request, as_received(iwarp, b"may I?", 56));
    passive.accept(b, b"you may").unwrap();
    let reply = active.expect(if iwarp {
        RDMA_CM_EVENT_ESTABLISHED
    } else {
        RDMA_CM_EVENT_CONNECT_RESPONSE
    });
    assert_eq!(reply.data, as_received(iwarp, b"you may", 196));
    if !iwarp {
        active.establish().unwrap();
    }
    passive.expect(RDMA_CM_EVENT_ESTABLISHED);
    (active, passive)
}

#[test]
fn private_data_passes_and_both_ends_see_a_disconnect() {
    for (listen_on, connect_to) in [
        ("127.0.0.1:7000", "127.0.0.1:7000"),
        ("0.0.0.0:7000", "127.0.0.1:7000"),
        ("[::1]:7000", "[::1]:7000"),
        ("[::]:7000", "[::1]:7000"),
        ("[::]:7000", "127.0.0.1:7000"),
    ] {
        on_both_protocols(|iwarp, qps| {
            let (active, passive) = establish(iwarp, qps, listen_on, connect_to);
            active.disconnect().unwrap();
            passive.expect(RDMA_CM_EVENT_DISCONNECTED);
            passive.disconnect().unwrap();
            active.expect(RDMA_CM_EVENT_DISCONNECTED);
        });
    }
}

#[test]
fn an_end_that_vanishes_disconnects_the_other() {
    on_both_protocols(|iwarp, qps| {
        let (active, passive) = establish(iwarp, qps, "127.0.0.1:7000", "127.0.0.1:7000");
        drop(passive);
        active.expect(RDMA_CM_EVENT_DISCONNECTED);
    });
}

#[test]
fn a_reject_carries_private_data() {
    on_both_protocols(|iwarp, [qp, _]| {
        let listener = Id::listen("[::1]:7000").unwrap();
        let active = Id::connect("[::1]:7000", qp, b"").unwrap();
        listener.request().0.reject(b"not today").unwrap();
        let Event { status, data, .. } = active.expect(RDMA_CM_EVENT_REJECTED);
        assert_eq!(status, if iwarp { -libc::ECONNREFUSED } else { 28 });
        assert_eq!(data, as_received(iwarp, b"not today", 148));
    });
}

#[test]
fn a_port_with_no_listener_refuses() {
    on_both_protocols(|iwarp, [qp, _]| {
        let _listeners = ["127.0.0.2:7000", "0.0.0.0:7001"].map(|at| Id::listen(at).unwrap());
        // Another port, another address, and another family.
        let strays = ["127.0.0.1:7002", "127.0.0.1:7000", "[::1]:7001"];
        for active in strays.map(|address| Id::connect(address, qp, b"").unwrap()) {
            assert_eq!(
                active.expect(RDMA_CM_EVENT_REJECTED).status,
                if iwarp { -libc::ECONNREFUSED } else { 8 }
            );
        }
    });
}

#[test]
fn a_listener_that_goes_takes_its_unread_requests_along() {
    on_both_protocols(|_, [qp, _]| {
        let listener = Id::listen("127.0.0.1:7000").unwrap();
        let active = Id::connect("127.0.0.1:7000", qp, b"").unwrap();
        drop(listener);
        active.expect(RDMA_CM_EVENT_REJECTED);
    });
}

#[test]
fn bad_addresses_and_oversized_data_are_refused() {
    on_both_protocols(|iwarp, [qp, _]| {
        let _listener = Id::listen("127.0.0.1:7000").unwrap();
        assert_eq!(Id::listen("127.0.0.1:7000").err(), Some(libc::EADDRINUSE));
        assert_eq!(Id::listen("127.0.0.3:7000").err(), Some(libc::ENODEV));
        assert_eq!(
            Id::resolve("127.0.0.3:7000").expect(RDMA_CM_EVENT_ADDR_ERROR).status,
            -libc::EHOSTUNREACH
        );
        let oversized = Id::connect("127.0.0.1:7000", qp, &[1; 57]);
        assert_eq!(oversized.err(), (!iwarp).then_some(libc::EINVAL));
    });
}
