//! iWARP's handshake.

use crate::network::{ADDRESSES, OWN_ADDRESSES};
use crate::pair::{PATIENCE, deliver_events, disconnect, join, node, small};
use crate::programs::rping;
use crate::rig::Rig;
use anyhow::{Context, Result, ensure};
use qedr_verbs::cm::{Id, Offer, sys::*};
use qedr_verbs::pair::{Node, Pair};
use qedr_verbs::{Address, Handshake, Role};

/// Has `answer` deal with a request from `a` to `b`, checks that no connection comes of it, and
/// then that the two can connect.
fn unconnected(answer: impl FnOnce(&Node, &Id, Offer<'_>) -> Result<()>) -> Result<()> {
    let (a, b) = (node(0, small())?, node(1, small())?);
    let (pair, listener, link) = (Pair::create(&a, &b)?, Id::new(RDMA_PS_TCP)?, small().link);
    let ip = ADDRESSES[1].parse()?;
    let port = listener.listen(std::net::SocketAddr::new(ip, 0))?;
    let mut active = Handshake::new(pair.a.end(), Role::Active, &link)?;
    active.start(Address::Iwarp((ip, port).into()))?;

    let event = listener.wait(RDMA_CM_EVENT_CONNECT_REQUEST, "waiting for a request", PATIENCE)?;
    let offer = Offer { qp_num: pair.b.qp.number(), on_srq: false, link: &link, data: &[] };
    answer(&b, &event.request.context("the request has no identifier")?, offer)?;
    ensure!(active.finish().is_err(), "the connection was made");
    disconnect(join(&a, &b)?)
}

/// The passive end rejects a request.
pub fn reject(_: &Rig) -> Result<()> {
    unconnected(|_, request, _| Ok(request.reject(b"no")?))
}

/// The same, but the rejected peer resets the connection.
pub fn reject_then_reset(rig: &Rig) -> Result<()> {
    rig.call("reset_on_reject")?;
    reject(rig)
}

/// The peer has gone by the time that its request is accepted, or rejected.
pub fn closed_endpoint(rig: &Rig) -> Result<()> {
    for accepts in [true, false] {
        rig.call("reset_on_request")?;
        unconnected(|node, request, offer| {
            deliver_events(&node.context)?;
            let result = if accepts { request.accept(offer) } else { request.reject(b"no") };
            let errno = result.err().map(|error| error.errno);
            ensure!(errno == accepts.then_some(libc::ECONNRESET), "the answer gave {errno:?}");
            Ok(())
        })?;
    }
    Ok(())
}

/// Both ends of `rping` on one address, of each family.
pub fn own_address(rig: &Rig) -> Result<()> {
    OWN_ADDRESSES.iter().try_for_each(|own| rping(rig, own, own))
}
