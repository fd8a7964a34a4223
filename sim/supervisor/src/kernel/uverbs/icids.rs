//! qed's bitmap of the icids that QPs have, with the faults of its RoCE code.
//!
//! Unpatched, qed gives a RoCE QP's icids back when it destroys firmware's context, and not when
//! it destroys the QP. So a reset frees the number of a QP that lives on, and the next QP gets it.
//! And a QP that is destroyed in RESET without ever having been there by a reset keeps its number
//! for good.

use super::{Call, abi::state::RESET, qp::Qp};
use nix::errno::Errno::ENOMEM;
use qedr_model::{QpId, QpKind};

impl Qp {
    /// Whether qed frees the icids when it destroys what firmware has of this QP. It does so along
    /// with the responder, and for an XRC send QP, which has none, along with the requester.
    fn frees_icids(&self) -> bool {
        self.kind != QpKind::XrcSend || self.has_requester
    }
}

impl Call<'_> {
    /// Takes the lowest free number for a new QP. A QP that still has it loses it.
    pub(super) fn take_qp_number(&mut self) -> nix::Result<QpId> {
        let (machine, adapter) = (self.platform.machine, self.caller.adapter);
        let numbers = &mut self.shared.qp_numbers[usize::from(adapter)];
        let index = numbers.take();
        let Some(index) = u16::try_from(index).ok().filter(|&index| index < machine.max_qps())
        else {
            numbers.free(index);
            return Err(ENOMEM);
        };
        let protocol = machine.protocol();
        let icid = protocol.first_icid() + index * protocol.icids_per_qp();
        let id = QpId { adapter, number: protocol.qp_number(icid) };
        if let Some(holder) = self.shared.qps.remove(&id) {
            let _ = self.platform.fabric.destroy_qp(id);
            if holder.attr.qp_state != RESET {
                self.report_shared_number(id);
            }
        }
        Ok(id)
    }

    /// Gives a number back to the bitmap.
    pub(super) fn free_qp_number(&mut self, id: QpId) {
        let protocol = self.platform.machine.protocol();
        let index = (id.icid() - protocol.first_icid()) / protocol.icids_per_qp();
        self.shared.qp_numbers[usize::from(id.adapter)].free(index.into());
    }

    /// Does to the bitmap what a move to RESET does.
    pub(super) fn free_number_at_reset(&mut self, id: QpId) {
        if self.has_icid_faults() && self.shared.qps[&id].frees_icids() {
            self.free_qp_number(id);
        }
    }

    /// Does to the bitmap what destroying `qp` does.
    pub(super) fn free_number_at_destroy(&mut self, id: QpId, qp: &Qp) {
        if !self.has_icid_faults() || (qp.attr.qp_state != RESET && qp.frees_icids()) {
            self.free_qp_number(id);
        }
    }

    fn has_icid_faults(&self) -> bool {
        !self.platform.machine.iwarp && !self.platform.machine.is_patched()
    }

    /// Fails the run: no source says what firmware does with two QPs on one context.
    pub(super) fn report_shared_number(&mut self, QpId { adapter, number }: QpId) {
        self.platform.violations.push(format!(
            "SharedQpNumber: qedr{adapter} QP {number:#x} was used after a reset, at which \
             unpatched qed gave its number to a new QP"
        ));
    }
}
