//! The attributes with which librdmacm moves a QP to each state.

use super::abi::{AddressHandle, QpAttributes, Question};
use super::connection::Stage;
use super::datagrams::DEFAULT_QKEY;
use super::{Caller, ConnectionManager, Id};
use crate::kernel::Platform;
use crate::kernel::uverbs::abi::mask::{self, *};
use crate::kernel::uverbs::abi::{access, qp_type, state};
use crate::machine;
use nix::errno::Errno::EINVAL;

/// Sequence numbers are not modelled, so every connection may start with the same.
const FIRST_PSN: u32 = 0x12_3456;

impl ConnectionManager {
    pub(super) fn qp_attributes(
        &mut self,
        platform: &Platform,
        caller: &Caller,
        request: Question,
    ) -> nix::Result<()> {
        let id = self.id(caller, request.id)?;
        let wanted = request.argument.try_into().ok().filter(|&wanted| wanted <= state::ERR);
        let wanted = wanted.filter(|_| id.adapter.is_some()).ok_or(EINVAL)?;
        let attributes = if platform.machine.iwarp {
            for_iwarp(id, wanted)
        } else if id.qp_type == qp_type::UD {
            let qkey = *id.qkey.get_or_insert(DEFAULT_QKEY);
            Some(QpAttributes { mask: STATE | PKEY | PORT | QKEY, qkey, ..Default::default() })
        } else {
            let id = &self.ids[&request.id];
            for_roce(id, wanted, id.destination.and_then(|to| self.address_vector(id, to.ip())))
        };
        let attributes = attributes.ok_or(EINVAL)?;
        let (qp_state, port_num) = (request.argument, machine::PORT);
        let path_mtu =
            if attributes.mask & MTU == 0 { 0 } else { platform.machine.path_mtu().into() };
        caller
            .respond(request.response, &QpAttributes { qp_state, port_num, path_mtu, ..attributes })
    }
}

fn for_iwarp(id: &Id, wanted: u8) -> Option<QpAttributes> {
    let (mask, qp_access_flags) = match (&id.connection, wanted) {
        (None, _) => (STATE | ACCESS, 0),
        (_, state::INIT | state::RTR) => {
            (STATE | ACCESS, access::REMOTE_WRITE | access::REMOTE_READ)
        }
        (_, state::RTS) => (0, 0),
        _ => return None,
    };
    Some(QpAttributes { mask: mask | PORT, qp_access_flags, ..QpAttributes::default() })
}

fn for_roce(id: &Id, wanted: u8, to_peer: Option<AddressHandle>) -> Option<QpAttributes> {
    let mut attributes = QpAttributes { mask: STATE | ACCESS | PKEY | PORT, ..Default::default() };
    let Some(connection) = &id.connection else { return Some(attributes) };
    let terms = &connection.terms;
    let knows_peer = connection.passive || connection.stage != Stage::Requested;
    match wanted {
        _ if connection.stage == Stage::Closed => return None,
        state::INIT if terms.responder_resources == 0 => {
            attributes.qp_access_flags = access::REMOTE_WRITE;
        }
        state::INIT => attributes.qp_access_flags = access::REMOTE,
        state::RTR if knows_peer => {
            attributes.mask = STATE | AV | MTU | DEST_QPN | RQ_PSN | DEST_RD_ATOMIC | RNR_TIMER;
            attributes.ah_attr = to_peer?;
            attributes.dest_qp_num = terms.qp_num;
            attributes.rq_psn = FIRST_PSN;
            attributes.max_dest_rd_atomic = terms.responder_resources;
        }
        state::RTS if knows_peer => {
            attributes.mask = STATE | SQ_PSN | TIMEOUT | RETRY | RNR_RETRY | RD_ATOMIC;
            attributes.sq_psn = FIRST_PSN;
            attributes.timeout = id.ack_timeout.unwrap_or(id.packet_life_time() + 1);
            attributes.retry_cnt = terms.retry_count;
            attributes.rnr_retry = terms.rnr_retry_count;
            attributes.max_rd_atomic = terms.initiator_depth;
        }
        _ => return None,
    }
    attributes.mask &= !mask::meaningless_for(id.qp_type);
    Some(attributes)
}
