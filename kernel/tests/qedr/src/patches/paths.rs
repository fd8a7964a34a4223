//! What RoCE's packets carry for the network's sake.

use crate::network::{self, BULK_PRIORITY, VLAN, VLAN_ADDRESSES};
use crate::pair::{node, small, wait_for};
use crate::programs::Running;
use crate::rig::Rig;
use anyhow::{Result, ensure};
use qedr_verbs::{Link, Qp, sys::*};

/// Assured forwarding class 3, which Linux counts as bulk traffic.
const TOS: u8 = 0x68;
/// Where a tagged frame has its tag, and its IPv4 TOS.
const TAG_AT: usize = 14;
const TOS_AT: usize = 19;

/// A new QP in RTS on the VLAN, and `field` of its responder's and requester's ramrods.
fn on_vlan(rig: &Rig, sgid_index: u8, sl: u8, field: &str) -> Result<(Qp, [u16; 2])> {
    let ((qp, _), link) = (node(0, small())?.spec().create()?, Link::default());
    let dgid = ibv_gid { raw: VLAN_ADDRESSES[1].to_ipv6_mapped().octets() };
    let grh = ibv_global_route { dgid, sgid_index, hop_limit: 64, ..Default::default() };
    let attr = ibv_qp_attr {
        qp_state: IBV_QPS_RTR,
        ah_attr: ibv_ah_attr { grh, sl, is_global: 1, port_num: 1, ..Default::default() },
        path_mtu: link.mtu,
        dest_qp_num: 0xff_0100,
        ..Default::default()
    };
    let path = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    qp.to_init(1, &link)?;
    qp.modify(attr, path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)?;
    qp.to_rts(&link)?;
    let get = |ramrod| rig.latest(ramrod)?.get(field);
    Ok((qp, [get("create_responder")?, get("create_requester")?]))
}

/// Both halves of a QP have the service level's low three bits as their priority.
pub fn vlan_priority(rig: &Rig) -> Result<()> {
    let gid = network::add_vlan()?;
    for (sl, priority) in [(0, 0), (5, 5), (15, 7)] {
        let (qp, tags) = on_vlan(rig, gid, sl, "vlan_id")?;
        ensure!(tags == [priority << 13 | VLAN; 2], "service level {sl} gave the tags {tags:x?}");
        let reported = qp.query()?.0.ah_attr.sl;
        ensure!(reported == sl, "service level {sl} is reported as {reported}");
    }
    Ok(())
}

/// Two QPs between the same addresses have ports of their own, in RoCE v2's range.
pub fn source_port(rig: &Rig) -> Result<()> {
    let gid = network::add_vlan()?;
    let [first, second] =
        [on_vlan(rig, gid, 0, "udp_src_port")?, on_vlan(rig, gid, 0, "udp_src_port")?];
    let ports = [first.1, second.1];
    let is_right =
        ports.iter().all(|&[responder, requester]| responder == requester && responder >= 0xc000);
    ensure!(is_right && ports[0] != ports[1], "the source ports are {ports:?}");
    Ok(())
}

/// The headers of the request that a client with [`TOS`] sends on the VLAN.
fn connection_request(rig: &Rig) -> Result<Vec<u8>> {
    network::add_vlan()?;
    let _client = Running::start(format!("ucmatose -t {TOS} -s {}", VLAN_ADDRESSES[1]))?;
    wait_for("the request", || Ok(rig.latest("transmit").ok()))?.bytes("frame")
}

/// The connection manager's packets have the connection's TOS.
pub fn cm_tos(rig: &Rig) -> Result<()> {
    let tos = connection_request(rig)?[TOS_AT];
    ensure!(tos == TOS, "the request's TOS is {tos:#x}");
    Ok(())
}

/// They have the priority that the VLAN gives that TOS.
pub fn cm_vlan_priority(rig: &Rig) -> Result<()> {
    let tag = u16::from_be_bytes(connection_request(rig)?[TAG_AT..][..2].try_into()?);
    ensure!(tag == BULK_PRIORITY << 13 | VLAN, "the request's tag is {tag:#x}");
    Ok(())
}
