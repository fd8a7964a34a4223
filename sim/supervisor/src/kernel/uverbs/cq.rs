//! Completion queues and their channels.

use super::abi::*;
use super::objects::{Kind, Object};
use super::{Call, command::Command, context::COMPLETION_VECTORS, mappings::PAGE_SIZE};
use crate::bus;
use crate::kernel::{Returned, require};
use crate::machine::{CQE_SIZE, MAX_RING_SIZE};
use kernel_abi::{CreateCqRequest, CreateCqResponse as DriverResponse};
use nix::errno::Errno::{EBADF, EINVAL, EOPNOTSUPP};
use qedr_model::{CqParams, Queue, register};
use zerocopy::IntoBytes;

impl Call<'_> {
    pub(super) fn create_channel(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_create_comp_channel { .. }, parts) = command.split()?;
        parts.respond(&ib_uverbs_create_comp_channel_resp::default())?;
        let (file, reader) = self.platform.pipes.open()?;
        self.shared.channels.insert(file, self.caller.process.pid);
        self.returned = Returned { value: parts.response, file: Some(reader) };
        Ok(())
    }

    pub(super) fn create_cq(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_create_cq { user_handle, cqe, comp_vector, comp_channel, .. }, parts) =
            command.split()?;
        let request = ib_uverbs_ex_create_cq {
            user_handle,
            cqe,
            comp_vector,
            comp_channel,
            ..Default::default()
        };
        let (core, driver) = self.make_cq(request, parts.driver_request())?;
        parts.respond_with(&core, driver.as_bytes())
    }

    pub(super) fn create_cq_extended(&mut self, command: &Command) -> nix::Result<()> {
        let (request, parts) = command.split::<ib_uverbs_ex_create_cq, _>()?;
        require(request.comp_mask == 0 && request.reserved == 0, EINVAL)?;
        let (base, driver) = self.make_cq(request, parts.driver_request())?;
        let core = ib_uverbs_ex_create_cq_resp {
            base,
            comp_mask: 0,
            response_length: parts.response_length(),
        };
        parts.respond_with(&core, driver.as_bytes())
    }

    fn make_cq(
        &mut self,
        request: ib_uverbs_ex_create_cq,
        buffer: CreateCqRequest,
    ) -> nix::Result<(ib_uverbs_create_cq_resp, DriverResponse)> {
        require(request.comp_vector < COMPLETION_VECTORS, EINVAL)?;
        let find_channel = || {
            let file = bus::open_file(self.caller.process.pid, request.comp_channel)?.inode;
            require(self.shared.channels.contains_key(&file), EBADF).map(|()| file)
        };
        let channel = (request.comp_channel >= 0).then(find_channel).transpose()?;
        require(request.flags == 0, EOPNOTSUPP)?;
        let machine = self.platform.machine;
        require(request.cqe <= machine.max_cqe(), EINVAL)?;

        let size = u64::from((request.cqe + 1) * CQE_SIZE).next_multiple_of(*PAGE_SIZE);
        let entries = u32::try_from(size).unwrap_or(u32::MAX).min(MAX_RING_SIZE) / CQE_SIZE;
        require(buffer.len >= size || !machine.is_patched(), EINVAL)?;
        let ring = self.pin_ring(buffer.addr, buffer.len).map_err(|_| EINVAL)?;
        let params = CqParams {
            user: self.context.user,
            handle: 0,
            capacity: entries - 1,
            ring: ring.clone(),
        };
        let id = self.platform.fabric.create_cq(params).map_err(|_| EINVAL)?;

        let mut cq =
            Object::new(Kind::Cq { id, channel }, request.user_handle, None).pinning([&ring]);
        let db_rec_addr = self.add_record(&mut cq, Queue::Cq(id));
        Ok((
            ib_uverbs_create_cq_resp {
                cq_handle: self.insert(cq),
                cqe: entries,
                ..Default::default()
            },
            DriverResponse {
                db_offset: register::CQ.into(),
                icid: id.icid,
                reserved: 0,
                db_rec_addr,
            },
        ))
    }
}
