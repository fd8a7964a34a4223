//! qed's calls that make and change objects, turned into the model's.

use crate::memory::{self, PAGE, PHYSICAL};
use anyhow::{Context, Result, bail};
use qedr_guest::Message;
use qedr_model::register::WINDOW_SIZE;
use qedr_model::{
    Access, AdapterId, CqId, CqParams, Fabric, MrParams, QpChanges, QpId, QpKind, QpParams,
    QpState, Region, SrqId, SrqParams, UserId,
};
use std::net::Ipv6Addr;

/// The DPM windows of each user.
pub const WINDOWS: u16 = 4;
/// The size of each user's part of the doorbell BAR.
pub const DOORBELL_REGION: u64 = WINDOWS as u64 * WINDOW_SIZE as u64;

/// In the order of qed's `qed_roce_qp_state`.
const STATES: [QpState; 7] = {
    use QpState::{Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
    [Reset, Init, Rtr, Rts, Sqd, Error, Sqe]
};

/// A call to one adapter.
pub struct Call<'a> {
    /// The adapter.
    pub adapter: AdapterId,
    /// The call.
    pub message: &'a Message,
}

impl Call<'_> {
    /// Carries it out, and returns the fields of its reply.
    pub fn run(&self, fabric: &mut Fabric, ram_size: u64) -> Result<String> {
        let Self { adapter, message } = *self;
        let done = |()| String::new();
        Ok(match message.head() {
            "add_user" => {
                let dpi = fabric.add_user(adapter)?.dpi;
                format!("dpi={dpi} size={DOORBELL_REGION} windows={WINDOWS}")
            }
            "remove_user" => done(fabric.remove_user(self.user()?)?),
            "alloc_pd" => format!("id={}", fabric.alloc_pd(adapter)?),
            "free_pd" => done(fabric.dealloc_pd(adapter, message.get("id")?)?),
            "alloc_xrcd" => format!("id={}", fabric.alloc_xrcd(adapter)?),
            "free_xrcd" => done(fabric.dealloc_xrcd(adapter, message.get("id")?)?),
            "alloc_tid" => format!("id={}", fabric.alloc_tid(adapter)?),
            "free_tid" => done(fabric.free_tid(adapter, message.get("id")?)?),
            "register_tid" => {
                done(fabric.register_tid(adapter, message.get("id")?, self.new_mr(ram_size)?)?)
            }
            "deregister_tid" => done(fabric.deregister_tid(adapter, message.get("id")?)?),
            "create_cq" => format!("id={}", fabric.create_cq(self.new_cq()?)?.icid),
            "destroy_cq" => format!("notifications={}", fabric.destroy_cq(self.cq("id")?)?),
            "create_srq" => format!("id={}", fabric.create_srq(adapter, self.new_srq()?)?.id),
            "modify_srq" => done(fabric.set_srq_limit(self.srq("id")?, message.get("limit")?)?),
            "destroy_srq" => done(fabric.destroy_srq(self.srq("id")?)?),
            "create_qp" => format!("qp={}", fabric.create_qp(self.new_qp()?)?.number),
            "modify_qp" => done(fabric.modify_qp(self.qp()?, self.qp_changes()?)?),
            "query_qp" => format!("state={}", fabric.qp_state(self.qp()?)? as u8),
            "destroy_qp" => done(fabric.destroy_qp(self.qp()?)?),
            other => bail!("there is no call {other}"),
        })
    }

    /// The QP that it names.
    pub fn qp(&self) -> Result<QpId> {
        Ok(QpId { adapter: self.adapter, number: self.message.get("qp")? })
    }

    /// The ring whose fields begin with `prefix`.
    pub fn ring(&self, prefix: &str) -> Result<Region> {
        let list = self.message.get(&format!("{prefix}list"))?;
        Ok(memory::ring(list, self.message.get(&format!("{prefix}pages"))?))
    }

    fn user(&self) -> Result<UserId> {
        Ok(UserId { adapter: self.adapter, dpi: self.message.get("dpi")? })
    }

    fn cq(&self, key: &str) -> Result<CqId> {
        Ok(CqId { adapter: self.adapter, icid: self.message.get(key)? })
    }

    fn srq(&self, key: &str) -> Result<SrqId> {
        Ok(SrqId { adapter: self.adapter, id: self.message.get(key)? })
    }

    fn access(&self) -> Result<Access> {
        Ok(Access {
            local_write: self.message.flag("local_write")?,
            remote_read: self.message.flag("read")?,
            remote_write: self.message.flag("write")?,
            remote_atomic: self.message.flag("atomic")?,
        })
    }

    fn new_mr(&self, ram_size: u64) -> Result<MrParams> {
        let message = self.message;
        let iova: u64 = message.get("address")?;
        let memory = if message.flag("dma")? {
            Region::contiguous(PHYSICAL, 0, ram_size)
        } else {
            let table_log = message.flag("two_level")?.then_some(message.get("list_page_log")?);
            let space = memory::page_list(message.get("list")?, table_log);
            Region::contiguous(space, iova % PAGE, message.get("length")?)
        };
        let (key, pd) = (message.get("key")?, message.get("pd")?);
        Ok(MrParams { key, pd, access: self.access()?, iova, memory })
    }

    fn new_cq(&self) -> Result<CqParams> {
        let (handle, capacity) = (self.message.get("handle")?, self.message.get("entries")?);
        Ok(CqParams { user: self.user()?, handle, capacity, ring: self.ring("")? })
    }

    fn new_srq(&self) -> Result<SrqParams> {
        let message = self.message;
        Ok(SrqParams {
            pd: message.get("pd")?,
            ring: self.ring("")?,
            page_size: 4096,
            producers: Region::contiguous(PHYSICAL, message.get("producers")?, 8),
            xrc: message.flag("xrc")?.then_some((message.get("xrcd")?, self.cq("cq")?)),
        })
    }

    fn new_qp(&self) -> Result<QpParams> {
        let message = self.message;
        let kind = match message.get::<u16>("type")? {
            0 => QpKind::Rc,
            1 => QpKind::XrcSend,
            _ => QpKind::XrcRecv(message.get("xrcd")?),
        };
        let (sends, receives) = (!matches!(kind, QpKind::XrcRecv(_)), kind == QpKind::Rc);
        let shares = message.flag("use_srq")?;
        Ok(QpParams {
            user: self.user()?,
            kind,
            pd: message.get("pd")?,
            handle: message.get("handle")?,
            async_handle: message.get("async_handle")?,
            edpm_ack_always: message.flag("edpm_mode")?,
            sq: sends.then_some((self.ring("sq_")?, self.cq("sq_cq")?)),
            rq: (receives && !shares).then_some(self.ring("rq_")?),
            srq: (receives && shares).then_some(self.srq("srq")?),
            recv_cq: receives.then_some(self.cq("rq_cq")?),
        })
    }

    fn qp_changes(&self) -> Result<QpChanges> {
        let message = self.message;
        let state = message.optional("state")?.map(|index: usize| STATES.get(index).copied());
        let gid = |key| anyhow::Ok(message.optional(key)?.map(|gid: Ipv6Addr| gid.octets()));
        Ok(QpChanges {
            state: state.map(|state| state.context("no such state")).transpose()?,
            notify_drained: message.flag("sqd_async")?,
            access: message.optional::<u8>("read")?.and(Some(self.access()?)),
            path: gid("sgid")?.zip(gid("dgid")?),
            mtu: None,
            dest_qp: message.optional("dest_qp")?,
            ack_timeout_ms: message.optional("timeout")?,
            retry_count: message.optional("retry")?,
            rnr_retry: message.optional("rnr_retry")?,
            min_rnr_timer: message.optional("rnr_timer")?,
        })
    }
}
