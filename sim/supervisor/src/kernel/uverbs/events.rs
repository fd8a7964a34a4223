//! Completion events and asynchronous events, from the adapter to a program's event files.

use super::abi::*;
use super::objects::{Kind, Object};
use super::{Call, Uverbs, qp::Qp};
use crate::kernel::{Platform, pipes::FileId};
use crate::machine::Machine;
use qedr_model::{AsyncKind, CqId, QpId};
use zerocopy::IntoBytes;

/// The `ib_event_type` that qedr makes of firmware's event, if it passes that on.
fn event_type(kind: AsyncKind, machine: &Machine) -> Option<u32> {
    let iwarp = machine.iwarp;
    match kind {
        AsyncKind::CommunicationEstablished | AsyncKind::LastWqeReached => None,
        AsyncKind::SqDrained if iwarp => None,
        // qed names the SRQ by an offset from the first, and qedr looks for its whole number.
        AsyncKind::SrqLimit | AsyncKind::SrqEmpty if iwarp && !machine.is_patched() => None,
        AsyncKind::CqOverflow if iwarp && !machine.is_patched() => None,
        AsyncKind::InvalidRequest if iwarp => Some(IBV_EVENT_QP_FATAL),
        AsyncKind::CqOverflow => Some(IBV_EVENT_CQ_ERR),
        AsyncKind::SqDrained => Some(IBV_EVENT_SQ_DRAINED),
        AsyncKind::InvalidRequest => Some(IBV_EVENT_QP_REQ_ERR),
        AsyncKind::QpCatastrophic => Some(IBV_EVENT_QP_FATAL),
        AsyncKind::AccessError | AsyncKind::XrcDomainError | AsyncKind::InvalidXrcSrq => {
            Some(IBV_EVENT_QP_ACCESS_ERR)
        }
        AsyncKind::SrqLimit => Some(IBV_EVENT_SRQ_LIMIT_REACHED),
        AsyncKind::SrqEmpty => Some(IBV_EVENT_SRQ_ERR),
    }
}

impl Uverbs {
    /// The kernel's object for one of the model's, and its context's async file.
    fn owner(&mut self, object: qedr_model::Object) -> Option<(&mut Object, FileId)> {
        let (file, handle) = self.shared.owners.get(&object)?;
        let context = self.contexts.get_mut(file)?;
        Some((context.objects.get_mut(*handle).ok()?, context.async_file))
    }

    /// An armed CQ has fired.
    pub(in crate::kernel) fn completion(&mut self, platform: &mut Platform, cq: CqId) {
        let Some((cq, _)) = self.owner(qedr_model::Object::Cq(cq)) else { return };
        if let Kind::Cq { channel: Some(channel), .. } = cq.kind {
            cq.completion_events = cq.completion_events.wrapping_add(1);
            platform.pipes.push(channel, cq.user_handle.as_bytes());
        }
    }

    /// Firmware has raised an asynchronous event.
    pub(in crate::kernel) fn async_event(
        &mut self,
        platform: &mut Platform,
        kind: AsyncKind,
        object: qedr_model::Object,
    ) {
        let event_type = event_type(kind, &platform.machine);
        if let (Some(event_type), Some((object, file))) = (event_type, self.owner(object)) {
            object.raise(platform, file, event_type);
        }
    }

    /// A QP's iWARP connection has closed, so it will take no more from its SRQ.
    pub(in crate::kernel) fn connection_closed(&mut self, platform: &mut Platform, id: QpId) {
        let is_due = self.shared.qps.get_mut(&id).is_some_and(Qp::take_last_wqe_event);
        if let Some((qp, file)) = self.owner(qedr_model::Object::Qp(id)).filter(|_| is_due) {
            qp.raise(platform, file, IBV_EVENT_QP_LAST_WQE_REACHED);
        }
    }
}

impl Object {
    fn raise(&mut self, platform: &mut Platform, file: FileId, event_type: u32) {
        self.async_events = self.async_events.wrapping_add(1);
        let event =
            ib_uverbs_async_event_desc { element: self.user_handle, event_type, reserved: 0 };
        platform.pipes.push(file, event.bytes());
    }
}

impl Call<'_> {
    /// A program has moved a QP to the error state, so it will take no more from its SRQ.
    pub(super) fn moved_to_error(&mut self, id: QpId, handle: u32) -> nix::Result<()> {
        if self.shared.qps.get_mut(&id).is_some_and(Qp::take_last_wqe_event) {
            let qp = self.context.objects.get_mut(handle)?;
            qp.raise(self.platform, self.context.async_file, IBV_EVENT_QP_LAST_WQE_REACHED);
        }
        Ok(())
    }

    /// Takes back a destroyed object's unread events, which point to memory that is about to be
    /// freed. libibverbs then waits until the program has acknowledged the others.
    pub(super) fn withdraw_events(&mut self, object: &mut Object) {
        let element = object.user_handle.to_ne_bytes();
        let mut withdraw = |file, size, count: &mut u32| {
            if *count != 0 {
                let unread =
                    self.platform.pipes.withdraw(file, size, |it| it.starts_with(&element));
                *count = count.wrapping_sub(unread);
            }
        };
        withdraw(
            self.context.async_file,
            size_of::<ib_uverbs_async_event_desc>(),
            &mut object.async_events,
        );
        if let Kind::Cq { channel: Some(channel), .. } = object.kind {
            withdraw(channel, element.len(), &mut object.completion_events);
        }
    }
}
