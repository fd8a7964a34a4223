//! Creating, opening, querying and destroying queue pairs.

use super::abi::qp_type::{DRIVER, RAW_PACKET, RC, UC, UD, XRC_RECV, XRC_SEND};
use super::abi::*;
use super::objects::{Kind, Object, lookup};
use super::{Call, command::Command};
use crate::kernel::require;
use crate::machine::{MAX_SGE, MAX_WR, PORT};
use kernel_abi::{CreateQpRequest, CreateQpResponse as DriverResponse};
use nix::errno::Errno::{EINVAL, ENOENT, ENOMEM, EOPNOTSUPP};
use qedr_model::{QpId, QpKind, QpParams, QpState, Queue, Region, register};
use std::collections::hash_map::Entry;
use zerocopy::IntoBytes;

/// What the kernel remembers of a QP.
pub struct Qp {
    pub qp_type: u8,
    pub kind: QpKind,
    serial: u64,
    handles: u32,
    /// It has been in RTS since it was created or reset.
    pub has_requester: bool,
    /// It is on an SRQ, and the driver is one that raises the last-WQE event.
    gets_last_wqe_event: bool,
    /// It has had that event since it was created or reset.
    pub had_last_wqe_event: bool,
    /// Its attributes and caps. `qp_state` is the last state asked for, which the adapter may have
    /// left since.
    pub attr: ib_uverbs_query_qp_resp,
}

impl Qp {
    /// Whether the last-WQE event is due, which it is only once.
    pub fn take_last_wqe_event(&mut self) -> bool {
        self.gets_last_wqe_event && !std::mem::replace(&mut self.had_last_wqe_event, true)
    }
}

impl Call<'_> {
    /// What is remembered of a QP, unless a new QP has been given its number.
    pub(super) fn qp(&self, id: QpId, serial: u64) -> Option<&Qp> {
        self.shared.qps.get(&id).filter(|qp| qp.serial == serial)
    }

    pub(super) fn create_qp(&mut self, command: &Command) -> nix::Result<()> {
        let (request, parts) = command.split::<ib_uverbs_create_qp, _>()?;
        // The extended request is the same without the response's address, and with more after it.
        let request = ib_uverbs_ex_create_qp::from_bytes(&request.bytes()[size_of::<u64>()..]);
        let (core, driver) = self.make_qp(request, parts.driver_request())?;
        parts.respond_with(&core, driver.as_slice().as_bytes())
    }

    pub(super) fn create_qp_extended(&mut self, command: &Command) -> nix::Result<()> {
        let (request, parts) = command.split::<ib_uverbs_ex_create_qp, _>()?;
        require(request.comp_mask <= 1 && request.reserved == 0, EINVAL)?;
        // The one optional part names an indirection table, and there can be none.
        require(request.comp_mask == 0, ENOENT)?;
        let (base, driver) = self.make_qp(request, parts.driver_request())?;
        let core = ib_uverbs_ex_create_qp_resp {
            base,
            comp_mask: 0,
            response_length: parts.response_length(),
        };
        parts.respond_with(&core, driver.as_slice().as_bytes())
    }

    /// Checks a request as ib_uverbs and then qedr do, and pins its rings. Returns what firmware
    /// is told, and the handles that the QP depends on.
    fn check_qp(
        &self,
        request: &ib_uverbs_ex_create_qp,
        rings: CreateQpRequest,
    ) -> nix::Result<(QpParams, Vec<u32>)> {
        const KNOWN_FLAGS: u32 = 0b1111_0001_1110;
        let ib_uverbs_ex_create_qp {
            pd_handle,
            send_cq_handle,
            recv_cq_handle,
            srq_handle,
            create_flags: flags,
            ..
        } = *request;
        let (objects, machine) = (&self.context.objects, &self.platform.machine);
        let qp_type = request.qp_type;
        require(
            matches!(qp_type, RC | UC | UD | RAW_PACKET | XRC_SEND | XRC_RECV | DRIVER),
            EINVAL,
        )?;

        let (mut parents, mut srq, mut recv_cq) = (vec![pd_handle], None, None);
        if !matches!(qp_type, XRC_SEND | XRC_RECV) {
            if request.is_srq != 0 {
                srq = Some(lookup!(objects, srq_handle, Kind::Srq { id, xrc: false, .. } => id)?);
                parents.push(srq_handle);
            }
            recv_cq = Some(objects.cq(recv_cq_handle)?);
            parents.push(recv_cq_handle);
        }
        let (kind, send_cq, pd) = if qp_type == XRC_RECV {
            (QpKind::XrcRecv(objects.xrcd(pd_handle)?), None, 0)
        } else {
            parents.push(send_cq_handle);
            let kind = if qp_type == XRC_SEND { QpKind::XrcSend } else { QpKind::Rc };
            (kind, Some(objects.cq(send_cq_handle)?), objects.pd(pd_handle)?)
        };
        require(flags & !KNOWN_FLAGS == 0, EINVAL)?;
        require(flags == 0 && matches!(qp_type, RC | XRC_SEND | XRC_RECV), EOPNOTSUPP)?;
        // qedr does not check `max_recv_wr`.
        require(
            request.max_send_wr <= MAX_WR && request.max_inline_data <= machine.max_inline(),
            EINVAL,
        )?;
        require(request.max_send_sge <= MAX_SGE && request.max_recv_sge <= MAX_SGE, EINVAL)?;

        let sq =
            send_cq.map(|cq| Ok((self.pin_ring(rings.sq_addr, rings.sq_len)?, cq))).transpose()?;
        let has_rq = recv_cq.is_some() && srq.is_none();
        let params = QpParams {
            user: self.context.user,
            kind,
            pd,
            handle: u64::from(rings.qp_handle_hi) << 32 | u64::from(rings.qp_handle_lo),
            async_handle: 0,
            edpm_ack_always: self.context.edpm_ack_always,
            sq,
            rq: has_rq.then(|| self.pin_ring(rings.rq_addr, rings.rq_len)).transpose()?,
            srq,
            recv_cq,
        };
        Ok((params, parents))
    }

    fn make_qp(
        &mut self,
        mut request: ib_uverbs_ex_create_qp,
        rings: CreateQpRequest,
    ) -> nix::Result<(ib_uverbs_create_qp_resp, Option<DriverResponse>)> {
        if request.qp_type == XRC_SEND {
            (request.max_recv_wr, request.max_recv_sge) = (0, 0);
        }
        let (mut params, parents) = self.check_qp(&request, rings)?;
        let machine = self.platform.machine;
        if machine.iwarp {
            // qed refuses rings whose page lists outgrow its shared queue page.
            let fits = |ring: &Region, pages: u64| ring.len <= pages * 4096;
            require(params.sq.as_ref().is_none_or(|(ring, _)| fits(ring, 1536)), ENOMEM)?;
            require(params.rq.as_ref().is_none_or(|ring| fits(ring, 512)), ENOMEM)?;
        }
        let id = self.take_qp_number()?;
        if request.qp_type == XRC_RECV {
            // qedr means this to be the QP's number, but copies that before it is assigned.
            params.handle = if machine.is_patched() { id.number.into() } else { 0 };
        }
        if self.platform.fabric.create_qp_at(id.icid(), params.clone()).is_err() {
            self.free_qp_number(id);
            return Err(ENOMEM);
        }
        self.shared.qps_created += 1;
        let serial = self.shared.qps_created;

        let rings = params.sq.iter().map(|(ring, _)| ring).chain(&params.rq);
        let object =
            Object::new(Kind::Qp { id, serial, opened: false }, request.user_handle, parents);
        let mut object = object.pinning(rings);
        let mut attr =
            ib_uverbs_query_qp_resp { max_inline_data: machine.max_inline(), ..Default::default() };
        let mut driver = DriverResponse {
            qp_id: id.number,
            atomic_supported: machine.atomics.into(),
            ..Default::default()
        };
        if params.sq.is_some() {
            (attr.max_send_wr, attr.max_send_sge) = (request.max_send_wr, request.max_send_sge);
            driver.sq_db_offset = register::SQ.into();
            driver.sq_icid = id.icid() + machine.by_protocol(1, 0);
            driver.sq_db_rec_addr = self.add_record(&mut object, Queue::Sq(id));
        }
        if params.rq.is_some() {
            (attr.max_recv_wr, attr.max_recv_sge) = (request.max_recv_wr, request.max_recv_sge);
            driver.rq_db_offset = machine.by_protocol(register::ROCE_RQ, register::IWARP_RQ).into();
            driver.rq_db2_offset = machine.by_protocol(0, register::IWARP_RQ_FLAGS).into();
            driver.rq_icid = id.icid();
            driver.rq_db_rec_addr = self.add_record(&mut object, Queue::Rq(id));
        }
        let qp = Qp {
            qp_type: request.qp_type,
            kind: params.kind,
            serial,
            handles: 1,
            has_requester: false,
            gets_last_wqe_event: params.srq.is_some() && machine.is_patched(),
            had_last_wqe_event: false,
            attr,
        };
        self.shared.qps.insert(id, qp);
        let qp_handle = self.insert(object);
        // ib_core creates an XRC receive QP as its own, so the driver has nobody to answer.
        let driver = (request.qp_type != XRC_RECV).then_some(driver);
        let core = ib_uverbs_create_qp_resp {
            qp_handle,
            qpn: id.number,
            max_send_wr: request.max_send_wr,
            max_recv_wr: request.max_recv_wr,
            max_send_sge: request.max_send_sge,
            max_recv_sge: request.max_recv_sge,
            max_inline_data: request.max_inline_data,
            ..Default::default()
        };
        Ok((core, driver))
    }

    pub(super) fn open_qp(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_open_qp { user_handle, pd_handle: xrcd_handle, qpn, qp_type, .. }, parts) =
            command.split()?;
        let kind = QpKind::XrcRecv(self.context.objects.xrcd(xrcd_handle)?);
        let id = QpId { adapter: self.caller.adapter, number: qpn };
        let qp = self.shared.qps.get_mut(&id).filter(|qp| qp.kind == kind && qp_type == XRC_RECV);
        let qp = qp.ok_or(EINVAL)?;
        qp.handles += 1;
        let kind = Kind::Qp { id, serial: qp.serial, opened: true };
        let object = Object::new(kind, user_handle, [xrcd_handle]);
        parts.respond(&ib_uverbs_create_qp_resp {
            qp_handle: self.insert(object),
            qpn,
            ..Default::default()
        })
    }

    /// Drops one handle to a QP, and with the last one the QP.
    pub(super) fn put_qp(&mut self, id: QpId, serial: u64) -> Result<(), qedr_model::Error> {
        let Entry::Occupied(mut entry) = self.shared.qps.entry(id) else { return Ok(()) };
        match entry.get_mut() {
            qp if qp.serial != serial => {}
            qp if qp.handles > 1 => qp.handles -= 1,
            _ => {
                let qp = entry.remove();
                self.free_number_at_destroy(id, &qp);
                self.platform.fabric.destroy_qp(id)?;
            }
        }
        Ok(())
    }

    pub(super) fn query_qp(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_query_qp { qp_handle: handle, .. }, parts) = command.split()?;
        let (id, serial) = self.context.objects.qp(handle)?;
        let qp = self.qp(id, serial).ok_or(EINVAL)?;
        // qed takes a requester without a responder for a fault of its own.
        require(qp.kind != QpKind::XrcSend || !qp.has_requester, EINVAL)?;
        let state = match self.platform.fabric.qp_state(id).map_err(|_| EINVAL)? {
            QpState::Reset | QpState::Init | QpState::Rtr if self.platform.machine.iwarp => {
                state::INIT
            }
            QpState::Reset => state::RESET,
            QpState::Init => state::INIT,
            QpState::Rtr => state::RTR,
            QpState::Rts => state::RTS,
            QpState::Sqd => state::SQD,
            QpState::Sqe => state::SQE,
            QpState::Error => state::ERR,
        };
        parts.respond(&ib_uverbs_query_qp_resp {
            qp_state: state,
            cur_qp_state: state,
            sq_draining: (state == state::SQD).into(),
            qp_access_flags: qp.attr.qp_access_flags & access::REMOTE | access::LOCAL_WRITE,
            path_mtu: qp.attr.path_mtu.max(1),
            port_num: PORT,
            dest: ib_uverbs_qp_dest { is_global: 1, port_num: PORT, ..qp.attr.dest },
            // qedr leaves this at IB_SIGNAL_ALL_WR, whatever was asked for.
            sq_sig_all: 1,
            driver_data: Default::default(),
            ..qp.attr
        })
    }
}
