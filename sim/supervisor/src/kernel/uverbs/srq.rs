//! Shared receive queues.

use super::Call;
use super::abi::*;
use super::command::{Command, Parts};
use super::mappings::PAGE_SIZE;
use super::objects::{Kind, Object, lookup};
use crate::kernel::require;
use crate::machine::{MAX_SGE, MAX_WR};
use kernel_abi::{CreateSrqRequest, CreateSrqResponse as DriverResponse};
use nix::errno::Errno::{EFAULT, EINVAL, EOPNOTSUPP};
use qedr_model::SrqParams;
use zerocopy::IntoBytes;

impl Call<'_> {
    pub(super) fn create_srq(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_create_srq { user_handle, pd_handle, max_wr, max_sge, .. }, parts) =
            command.split()?;
        let request =
            ib_uverbs_create_xsrq { user_handle, pd_handle, max_wr, max_sge, ..Default::default() };
        self.make_srq(request, &parts)
    }

    pub(super) fn create_xsrq(&mut self, command: &Command) -> nix::Result<()> {
        let (request, parts) = command.split()?;
        self.make_srq(request, &parts)
    }

    /// qedr does not check `srq_limit`, and leaves `srqn` to its own response.
    fn make_srq(
        &mut self,
        request: ib_uverbs_create_xsrq,
        parts: &Parts<ib_uverbs_create_srq_resp>,
    ) -> nix::Result<()> {
        let ib_uverbs_create_xsrq {
            srq_type,
            pd_handle,
            max_wr,
            max_sge,
            xrcd_handle,
            cq_handle,
            ..
        } = request;
        let objects = &self.context.objects;
        let (mut parents, mut xrc) = (vec![pd_handle], None);
        if srq_type == IBV_SRQT_XRC {
            xrc = Some((objects.xrcd(xrcd_handle)?, objects.cq(cq_handle)?));
            parents.extend([xrcd_handle, cq_handle]);
        }
        let pd = objects.pd(pd_handle)?;
        require(matches!(srq_type, IBV_SRQT_BASIC | IBV_SRQT_XRC), EOPNOTSUPP)?;
        let is_patched = self.platform.machine.is_patched();
        require(max_wr <= MAX_WR && (max_sge <= MAX_SGE || !is_patched), EINVAL)?;

        let buffers: CreateSrqRequest = parts.driver_request();
        let ring = self.pin_ring(buffers.srq_addr, buffers.srq_len).map_err(|_| EFAULT)?;
        let producers = self.pin(buffers.prod_pair_addr, 8).map_err(|_| EFAULT)?;
        // The field has 16 bits, so that 64 KiB becomes 0.
        let page_size = if is_patched { 4096 } else { (*PAGE_SIZE & 0xffff) as u16 };
        let params = SrqParams { pd, ring, page_size, producers, xrc };
        let id = self.platform.fabric.create_srq(self.caller.adapter, params.clone());
        let id = id.map_err(|_| EFAULT)?;

        let kind = Kind::Srq { id, xrc: xrc.is_some(), max_wr, max_sge, limit: 0 };
        let srq = Object::new(kind, request.user_handle, parents);
        let srq_handle = self.insert(srq.pinning([&params.ring, &params.producers]));
        parts.respond_with(
            &ib_uverbs_create_srq_resp { srq_handle, max_wr, max_sge, ..Default::default() },
            DriverResponse { srq_id: id.id, ..Default::default() }.as_bytes(),
        )
    }

    pub(super) fn modify_srq(&mut self, command: &Command) -> nix::Result<()> {
        let (request, _) = command.split::<ib_uverbs_modify_srq, ()>()?;
        let srq = self.context.objects.get_mut(request.srq_handle)?;
        let Kind::Srq { id, max_wr, limit, .. } = &mut srq.kind else { return Err(EINVAL) };
        require(request.attr_mask & IBV_SRQ_MAX_WR == 0, EINVAL)?;
        if request.attr_mask & IBV_SRQ_LIMIT != 0 {
            require(request.srq_limit < *max_wr, EINVAL)?;
            self.platform.fabric.set_srq_limit(*id, request.srq_limit).map_err(|_| EINVAL)?;
        }
        *limit = request.srq_limit;
        Ok(())
    }

    /// Unpatched qedr answers with the device's limits, not the queue's.
    pub(super) fn query_srq(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_query_srq { srq_handle: handle, .. }, parts) = command.split()?;
        let (own, srq_limit) = lookup!(
            self.context.objects,
            handle,
            Kind::Srq { max_wr, max_sge, limit, .. } => ((max_wr, max_sge), limit)
        )?;
        let (max_wr, max_sge) =
            if self.platform.machine.is_patched() { own } else { (MAX_WR, MAX_SGE) };
        parts.respond(&ib_uverbs_query_srq_resp { max_wr, max_sge, srq_limit, reserved: 0 })
    }
}
