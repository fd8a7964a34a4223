//! RoCE's QPs. Firmware has a responder from RTR on and a requester from RTS on, each with a cid of
//! its own, where the model has one QP.

use super::{Call, Firmware, address};
use anyhow::{Context, Result, bail, ensure};
use qedr_model::{AdapterId, Protocol, QpChanges, QpId, QpKind, QpParams, QpState, register};
use std::collections::HashMap;

/// Of `roce_async_events_type`.
const DESTROY_QP_DONE: u8 = 12;

/// The responders and requesters.
#[derive(Default)]
pub struct Contexts {
    /// The first PSN of each, by its cid. The model numbers no packets, so a query gives that.
    live: HashMap<(AdapterId, u16), u32>,
    /// Those that are destroyed but not yet clean, and how many more polls that takes.
    cleaning: HashMap<(AdapterId, u16), u32>,
}

impl Contexts {
    /// Whether a store can do anything. A doorbell for a cid with no context is lost.
    pub fn hears(&self, adapter: AdapterId, offset: u64, bytes: &[u8]) -> bool {
        let is_for_qp = [register::SQ, register::ROCE_RQ]
            .iter()
            .any(|&at| offset % u64::from(register::WINDOW_SIZE) == at.into());
        match *bytes {
            [low, high, _, _] if is_for_qp => {
                self.live.contains_key(&(adapter, u16::from_le_bytes([low, high])))
            }
            _ => true,
        }
    }
}

impl Firmware {
    pub(super) fn roce_ramrod(&mut self, call: Call<'_>) -> Result<()> {
        let (adapter, message, cid) = (call.adapter, call.message, call.cid()?);
        let id = QpId { adapter, number: Protocol::Roce.qp_number(cid & !1) };
        if message.head().starts_with("create") {
            ensure!(!self.roce.live.contains_key(&(adapter, cid)), "cid {cid} is another QP's");
            ensure!(!self.roce.cleaning.contains_key(&(adapter, cid)), "cid {cid} is not clean");
            self.create(call, id)?;
            self.roce.live.insert((adapter, cid), message.get("initial_psn")?);
            return Ok(());
        }
        let psn = *self.roce.live.get(&(adapter, cid)).context("the cid has no context")?;
        match message.head() {
            "modify_responder" | "modify_requester" => {
                Ok(self.fabric.modify_qp(id, modification(call)?)?)
            }
            "query_qp" => {
                // Once one half is destroyed, the model has no QP.
                let failed = self.fabric.qp_state(id).map_or(true, |state| state == QpState::Error);
                let output = u64::from(failed) << 32 | u64::from(psn);
                call.write("output_params_addr", &output.to_le_bytes())
            }
            "destroy_qp" => {
                if self.fabric.qp_state(id).is_ok() {
                    self.fabric.destroy_qp(id)?;
                }
                self.roce.live.remove(&(adapter, cid));
                match self.upsets.slow_cleanup {
                    0 => self.events(adapter).raise(DESTROY_QP_DONE, 0, cid.into()),
                    polls => drop(self.roce.cleaning.insert((adapter, cid), polls)),
                }
                Ok(())
            }
            other => bail!("{other} is not RoCE's"),
        }
    }

    /// Takes the clean-up of an adapter's destroyed contexts one poll further.
    pub(super) fn go_on_cleaning(&mut self, adapter: AdapterId) {
        let events = &mut self.events[usize::from(adapter)];
        self.roce.cleaning.retain(|&(owner, cid), polls| {
            *polls -= u32::from(owner == adapter);
            if *polls == 0 {
                events.raise(DESTROY_QP_DONE, 0, cid.into());
            }
            *polls > 0
        });
    }

    fn create(&mut self, call: Call<'_>, id: QpId) -> Result<()> {
        let message = call.message;
        let (is_responder, is_xrc) = (call.cid()? == id.icid(), message.flag("xrc_flag")?);
        let mut params = QpParams {
            user: call.user()?,
            kind: QpKind::Rc,
            pd: message.get("pd")?,
            handle: message.get("qp_handle_for_cqe")?,
            async_handle: message.get("qp_handle_for_async")?,
            edpm_ack_always: false,
            sq: None,
            rq: None,
            srq: None,
            recv_cq: None,
        };
        match (is_responder, is_xrc) {
            (true, true) => params.kind = QpKind::XrcRecv(message.get("xrc_domain")?),
            (true, false) if message.flag("srq_flg")? => params.srq = Some(call.srq()?),
            (true, false) => params.rq = Some(call.ring("rq_pbl_addr", "rq_num_pages")?),
            (false, true) => params.kind = QpKind::XrcSend,
            (false, false) => {}
        }
        params.recv_cq = (!is_xrc).then_some(call.cq("cq_cid")?);
        if is_responder || is_xrc {
            self.fabric.create_qp_at(id.icid(), params)?;
        }
        if !is_responder {
            let ring = call.ring("sq_pbl_addr", "sq_num_pages")?;
            self.fabric.add_requester(id, ring, call.cq("cq_cid")?, message.flag("edpm_mode")?)?;
        }
        let state = Some(if is_responder { QpState::Rtr } else { QpState::Rts });
        let changes = QpChanges { state, ..attributes(call, |_| Ok(true))? };
        Ok(self.fabric.modify_qp(id, changes)?)
    }
}

fn modification(call: Call<'_>) -> Result<QpChanges> {
    let message = call.message;
    let state = if message.flag("move_to_err_flg")? {
        Some(QpState::Error)
    } else if message.flag("move_to_sqd_flg")? {
        Some(QpState::Sqd)
    } else {
        // qed sends this for SQD to SQD as for SQD to RTS, and the latter must resume.
        (message.head() == "modify_requester").then_some(QpState::Rts)
    };
    let notify_drained = message.flag("en_sqd_async_notify")?;
    Ok(QpChanges { state, notify_drained, ..attributes(call, |flag| message.flag(flag))? })
}

/// The attributes that a ramrod has, of those whose flag `is_valid`.
fn attributes(call: Call<'_>, is_valid: impl Fn(&str) -> Result<bool>) -> Result<QpChanges> {
    let message = call.message;
    let small = |flag, field| if is_valid(flag)? { message.optional(field) } else { Ok(None) };
    let has_access = message.optional::<u8>("rdma_rd_en")?.is_some();
    let has_path = is_valid("address_vector_flg")?;
    let has_timeout = is_valid("ack_timeout_flg")?;
    Ok(QpChanges {
        access: (has_access && is_valid("rdma_ops_en_flg")?).then_some(call.access()?),
        path: has_path.then_some((address(message, "src_gid")?, address(message, "dst_gid")?)),
        mtu: has_path.then_some(message.get("mtu")?),
        dest_qp: message.optional("dst_qp_id")?,
        ack_timeout_ms: message.optional("ack_timeout_val")?.filter(|_| has_timeout),
        retry_count: small("err_retry_cnt_flg", "err_retry_cnt")?,
        rnr_retry: small("rnr_nak_cnt_flg", "rnr_nak_cnt")?,
        min_rnr_timer: small("min_rnr_nak_timer_flg", "min_rnr_nak_timer")?,
        ..QpChanges::default()
    })
}
