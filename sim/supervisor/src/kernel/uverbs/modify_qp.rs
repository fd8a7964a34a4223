//! Changing a queue pair's state and attributes.

use super::abi::mask::{self, *};
use super::abi::state::{ERR, INIT, RESET, RTR, RTS, SQD, SQE};
use super::abi::{
    access, ib_uverbs_ex_modify_qp, ib_uverbs_ex_modify_qp_resp, ib_uverbs_modify_qp,
    ib_uverbs_qp_dest,
};
use super::{Call, command::Command, qp::Qp};
use crate::kernel::require;
use crate::machine::{self, HOP_LIMIT};
use nix::errno::Errno::{EINVAL, EOPNOTSUPP, EPERM};
use qedr_model::{Gid, QpChanges, QpState};
use std::net::Ipv6Addr;

/// The attributes that a RoCE transition needs and those that it allows besides, from the
/// InfiniBand specification. `None` if there is no such transition.
fn transition(from: u8, to: u8) -> Option<(u32, u32)> {
    const RUNNING: u32 = CUR_STATE | ALT_PATH | ACCESS | RNR_TIMER | MIGRATION;
    const REQUESTER: u32 = TIMEOUT | RETRY | RNR_RETRY | RD_ATOMIC;
    Some(match (from, to) {
        (RESET, INIT) => (PKEY | PORT | ACCESS, 0),
        (RESET, ERR) => return None,
        (_, RESET | ERR) | (SQE, RTS) => (0, 0),
        (INIT, INIT) => (0, PKEY | PORT | ACCESS),
        (INIT, RTR) => {
            (AV | MTU | DEST_QPN | RQ_PSN | DEST_RD_ATOMIC | RNR_TIMER, ALT_PATH | ACCESS | PKEY)
        }
        (RTR, RTS) => (REQUESTER | SQ_PSN, RUNNING),
        (RTS | SQD, RTS) => (0, RUNNING),
        (RTS, SQD) => (0, SQD_NOTIFY),
        (SQD, SQD) => (0, RUNNING & !CUR_STATE | REQUESTER | PORT | AV | DEST_RD_ATOMIC | PKEY),
        _ => return None,
    })
}

fn is_allowed(qp: &Qp, to: u8, given: u32) -> bool {
    transition(qp.attr.qp_state, to).is_some_and(|(required, optional)| {
        let required = required & !mask::meaningless_for(qp.qp_type);
        given & required == required && given & !(required | optional | STATE) == 0
    })
}

/// A GID as qedr hands it to firmware, which is how a query gives it back.
fn in_firmware_order(mut gid: Gid) -> Gid {
    if let Some(ipv4) = Ipv6Addr::from(gid).to_ipv4_mapped() {
        gid = [0; 16];
        gid[..4].copy_from_slice(&ipv4.octets());
    }
    gid.chunks_mut(4).for_each(<[u8]>::reverse);
    gid
}

/// Keeps the attributes in `given` for queries.
fn remember(qp: &mut Qp, request: &ib_uverbs_modify_qp, given: u32) {
    macro_rules! keep {
        ($($bit:ident => $field:ident),*) => {$(
            if given & $bit != 0 {
                qp.attr.$field = request.$field;
            }
        )*};
    }
    keep!(
        ACCESS => qp_access_flags, PORT => port_num, MTU => path_mtu,
        RETRY => retry_cnt, RNR_RETRY => rnr_retry, RQ_PSN => rq_psn, SQ_PSN => sq_psn,
        RD_ATOMIC => max_rd_atomic, DEST_RD_ATOMIC => max_dest_rd_atomic,
        RNR_TIMER => min_rnr_timer, DEST_QPN => dest_qp_num, STATE => qp_state
    );
    if given & STATE != 0 {
        let state = request.qp_state;
        qp.has_requester = state == RTS || (qp.has_requester && state != RESET);
        qp.had_last_wqe_event &= state != RESET;
    }
    if given & AV != 0 {
        let ib_uverbs_qp_dest { dgid, flow_label, sgid_index, traffic_class, sl, .. } =
            request.dest;
        qp.attr.dest = ib_uverbs_qp_dest {
            dgid: in_firmware_order(dgid),
            flow_label,
            sgid_index,
            traffic_class,
            sl,
            hop_limit: HOP_LIMIT,
            ..Default::default()
        };
    }
}

impl Call<'_> {
    pub(super) fn modify_qp(&mut self, command: &Command) -> nix::Result<()> {
        self.change_qp(command.split::<_, ()>()?.0)
    }

    pub(super) fn modify_qp_extended(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_ex_modify_qp { base, .. }, parts) = command.split()?;
        self.change_qp(base)?;
        parts.respond(&ib_uverbs_ex_modify_qp_resp {
            comp_mask: 0,
            response_length: parts.response_length(),
        })
    }

    /// The checks of ib_uverbs and ib_core, which come before the driver's. Returns the mask that
    /// the driver sees, and the path.
    fn check_in_core(
        &self,
        qp: &Qp,
        request: &ib_uverbs_modify_qp,
    ) -> nix::Result<(u32, Option<(Gid, Gid)>)> {
        let ib_uverbs_modify_qp { dest, attr_mask: mut given, .. } = *request;
        let has = |bit| request.attr_mask & bit != 0;
        require(!has(PORT) || request.port_num == machine::PORT, EINVAL)?;
        if has(AV) {
            require(dest.port_num == machine::PORT, EINVAL)?;
            if has(STATE) && request.qp_state == RTR {
                require(qp.attr.port_num == machine::PORT, EINVAL)?;
            } else {
                given |= PORT;
            }
        }
        require(!has(CUR_STATE) || request.cur_qp_state <= ERR, EINVAL)?;
        require(!has(STATE) || request.qp_state <= ERR, EINVAL)?;
        require(!has(QKEY) || request.qkey >> 31 == 0, EPERM)?;
        let path = (has(AV) && !self.platform.machine.iwarp)
            .then(|| Ok((self.source_gid(dest.is_global, dest.sgid_index, dest.dgid)?, dest.dgid)));
        let path = path.transpose()?;
        require(!has(ALT_PATH), EINVAL)?;
        Ok((given & !mask::meaningless_for(qp.qp_type), path))
    }

    fn change_qp(&mut self, mut request: ib_uverbs_modify_qp) -> nix::Result<()> {
        require(request.attr_mask & !STANDARD == 0, EOPNOTSUPP)?;
        let (id, serial) = self.context.objects.qp(request.qp_handle)?;
        let machine = self.platform.machine;
        let Some(qp) = self.qp(id, serial) else {
            self.report_shared_number(id);
            return Err(EINVAL);
        };
        let (given, path) = self.check_in_core(qp, &request)?;

        let has = |bit| given & bit != 0;
        let to = if has(STATE) { request.qp_state } else { qp.attr.qp_state };
        require(machine.by_protocol(is_allowed(qp, to, given), !has(AV | MTU)), EINVAL)?;
        require(!has(PKEY) || request.pkey_index == 0, EINVAL)?;
        require(!has(MTU) || (1..=5).contains(&request.path_mtu), EINVAL)?;
        require(path.is_none_or(|(_, dgid)| dgid != [0; 16]), EINVAL)?;
        if has(TIMEOUT) {
            // qedr keeps this before it has finished checking.
            self.shared.qps.entry(id).and_modify(|qp| qp.attr.timeout = request.timeout);
        }
        require(!has(RD_ATOMIC) || request.max_rd_atomic <= machine.by_protocol(51, 32), EINVAL)?;
        let responder_limit = machine.by_protocol(64, 32);
        require(!has(DEST_RD_ATOMIC) || request.max_dest_rd_atomic <= responder_limit, EINVAL)?;

        request.path_mtu = request.path_mtu.min(machine.active_mtu(id.adapter));
        if !machine.is_patched() {
            request.dest.sl = 0;
        }
        if has(STATE) && to == RESET {
            self.free_number_at_reset(id);
        }
        let changes = QpChanges {
            state: has(STATE).then_some(match to {
                RESET => QpState::Reset,
                INIT => QpState::Init,
                RTR => QpState::Rtr,
                RTS => QpState::Rts,
                SQD => QpState::Sqd,
                _ => QpState::Error,
            }),
            notify_drained: has(SQD_NOTIFY),
            access: (has(ACCESS) && !machine.iwarp)
                .then(|| access::rights(request.qp_access_flags)),
            path,
            mtu: has(MTU).then(|| 128 << request.path_mtu),
            dest_qp: has(DEST_QPN).then_some(request.dest_qp_num),
            ack_timeout_ms: has(TIMEOUT).then(|| match request.timeout {
                0 => 0,
                exponent => 1u32.wrapping_shl(exponent.saturating_sub(8).into()),
            }),
            retry_count: has(RETRY).then_some(request.retry_cnt),
            rnr_retry: has(RNR_RETRY).then_some(request.rnr_retry),
            min_rnr_timer: has(RNR_TIMER).then_some(request.min_rnr_timer),
        };
        // An iWARP query reports no sequence numbers.
        let psn_mask = machine.by_protocol(0xff_ffff, 0);
        request.rq_psn &= psn_mask;
        request.sq_psn &= psn_mask;
        request.port_num = machine::PORT;
        request.qp_state = if to == SQE { ERR } else { to };
        let outcome = self.platform.fabric.modify_qp(id, changes);
        // Unpatched, the state advances even if qed refuses.
        let kept = if outcome.is_err() && machine.is_patched() { given & !STATE } else { given };
        self.shared.qps.entry(id).and_modify(|qp| remember(qp, &request, kept));
        outcome.map_err(|_| EINVAL)?;
        if has(STATE) && matches!(to, ERR | SQE) {
            self.moved_to_error(id, request.qp_handle)?;
        }
        Ok(())
    }
}
