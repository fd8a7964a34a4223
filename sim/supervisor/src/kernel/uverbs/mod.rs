//! ib_uverbs and qedr: contexts, their objects, and the commands on them.

pub(super) mod abi;
mod command;
mod context;
mod cq;
mod domains;
mod events;
mod icids;
mod mappings;
mod modify_qp;
mod objects;
mod qp;
mod query;
mod srq;

use super::numbers::Numbers;
use super::pipes::FileId;
use super::{Platform, Returned, require};
use crate::bus::Process;
use crate::machine::{ADAPTERS, MAX_RING_SIZE};
use abi::*;
use command::Command;
use context::Context;
use nix::errno::Errno::{EBUSY, EFAULT, EINVAL, EOPNOTSUPP};
use nix::unistd::Pid;
use objects::{Kind, Object};
use qedr_model::{AdapterId, QpId, Queue, Region};
use qedr_sim_control::Live;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// Who writes a command, and to which file.
#[derive(Clone, Copy)]
pub struct Caller {
    pub process: Process,
    pub file: FileId,
    pub adapter: AdapterId,
    /// Whether the memory that the command registers, if any, can be pinned.
    pub pinnable: bool,
}

/// What outlives a context, or is found without one.
#[derive(Default)]
struct Shared {
    /// Each completion channel, and who made it.
    channels: HashMap<FileId, Pid>,
    qps: HashMap<QpId, qp::Qp>,
    qps_created: u64,
    /// For each adapter, the QP numbers that qed counts as taken.
    qp_numbers: [Numbers; ADAPTERS.len()],
    xrcds: HashMap<(AdapterId, u16), domains::Xrcd>,
    /// The context and the handle that get an object's events.
    owners: HashMap<qedr_model::Object, (FileId, u32)>,
}

/// The state of both adapters' uverbs devices.
#[derive(Default)]
pub struct Uverbs {
    contexts: BTreeMap<FileId, Context>,
    shared: Shared,
}

/// All that a command on an open context can touch.
struct Call<'a> {
    platform: &'a mut Platform,
    shared: &'a mut Shared,
    context: &'a mut Context,
    caller: Caller,
    /// A descriptor for the caller, if the command makes one.
    returned: Returned,
}

impl Uverbs {
    /// Serves a command.
    pub(super) fn write(
        &mut self,
        platform: &mut Platform,
        caller: Caller,
        bytes: &[u8],
    ) -> nix::Result<Returned> {
        let command = Command::new(caller.process, bytes)?;
        if command.code() == IB_USER_VERBS_CMD_GET_CONTEXT {
            require(!self.contexts.contains_key(&caller.file), EINVAL)?;
            let (context, returned) = Context::open(platform, caller, &command)?;
            self.contexts.insert(caller.file, context);
            return Ok(returned);
        }
        let handler = Call::handler(command.code(), !platform.machine.iwarp).ok_or(EOPNOTSUPP)?;
        let context = self.contexts.get_mut(&caller.file).ok_or(EINVAL)?;
        let (shared, returned) = (&mut self.shared, Returned::default());
        let mut call = Call { platform, shared, context, caller, returned };
        handler(&mut call, &command).map(|()| call.returned)
    }

    /// Serves `mmap`.
    pub(super) fn map(
        &self,
        platform: &Platform,
        file: FileId,
        offset: u64,
        length: u64,
    ) -> nix::Result<Returned> {
        self.contexts.get(&file).ok_or(EINVAL)?.mappings.map(&platform.machine, offset, length)
    }

    /// Passes each context's trapped stores to its adapter.
    pub(super) fn deliver_stores(
        &self,
        Platform { fabric, bus, .. }: &mut Platform,
        now: Duration,
    ) {
        for context in self.contexts.values() {
            while let Some(store) = context.mappings.stores().pop() {
                let bytes = &store.value.to_le_bytes()[..usize::from(store.width).min(8)];
                fabric.store(bus, now, context.user, store.offset as u64, bytes);
            }
        }
    }

    /// Silences the contexts of a process that has ended.
    pub(super) fn halt(&self, platform: &mut Platform, process: Process) {
        for context in self.contexts.values().filter(|context| context.opener.process == process) {
            platform.fabric.halt_user(context.user);
        }
    }

    /// Destroys all that a closed file held.
    pub(super) fn release(&mut self, platform: &mut Platform, file: FileId) {
        self.shared.channels.remove(&file);
        let Some(mut context) = self.contexts.remove(&file) else { return };
        let caller = context.opener;
        let (shared, returned) = (&mut self.shared, Returned::default());
        let mut call = Call { platform, shared, context: &mut context, caller, returned };
        loop {
            let objects = call.context.objects.iter().filter(|(_, object)| !object.is_busy());
            let free: Vec<_> = objects.map(|(handle, _)| handle).collect();
            if free.is_empty() {
                break;
            }
            for handle in free {
                let _ = call.destroy(handle, |_| true);
            }
        }
        context.close(platform);
    }

    /// The model's name for the object with this handle.
    pub(super) fn find(&self, file: FileId, handle: u32) -> Option<qedr_model::Object> {
        self.contexts.get(&file)?.objects.get(handle).ok()?.kind.in_model()
    }

    /// Counts what process `pid` holds.
    pub(super) fn live(&self, pid: Pid) -> Live {
        let channels = self.shared.channels.values().filter(|&&maker| maker == pid).count();
        let mut live = Live { channels, mappings: mappings::count_in(pid), ..Live::default() };
        for context in self.contexts.values().filter(|it| it.opener.process.pid == pid) {
            live.contexts += 1;
            for (_, object) in context.objects.iter() {
                live.pinned_bytes += object.pinned_bytes;
                *match object.kind {
                    Kind::Pd(_) => &mut live.pds,
                    Kind::Xrcd(_) => &mut live.xrcds,
                    Kind::Mr { .. } => &mut live.mrs,
                    Kind::Cq { .. } => &mut live.cqs,
                    Kind::Srq { .. } => &mut live.srqs,
                    Kind::Qp { .. } => &mut live.qps,
                } += 1;
            }
        }
        live
    }
}

impl Call<'_> {
    /// What serves a command. qedr has no address handles for programs.
    fn handler(code: u32, roce: bool) -> Option<fn(&mut Self, &Command) -> nix::Result<()>> {
        if code & IB_USER_VERBS_CMD_FLAG_EXTENDED != 0 {
            return Some(match code & IB_USER_VERBS_CMD_COMMAND_MASK {
                IB_USER_VERBS_EX_CMD_QUERY_DEVICE => Self::query_device_extended,
                IB_USER_VERBS_EX_CMD_CREATE_CQ => Self::create_cq_extended,
                IB_USER_VERBS_EX_CMD_CREATE_QP => Self::create_qp_extended,
                IB_USER_VERBS_EX_CMD_MODIFY_QP => Self::modify_qp_extended,
                _ => return None,
            });
        }
        // These commands are a bare handle, and have no response.
        macro_rules! destroying {
            ($kind:ident) => {
                |call, command| {
                    let handle = command.split::<u32, ()>()?.0;
                    call.destroy(handle, |kind| matches!(kind, Kind::$kind { .. })).map(drop)
                }
            };
        }
        Some(match code {
            IB_USER_VERBS_CMD_QUERY_DEVICE => Self::query_device,
            IB_USER_VERBS_CMD_QUERY_PORT => Self::query_port,
            IB_USER_VERBS_CMD_ALLOC_PD => Self::alloc_pd,
            IB_USER_VERBS_CMD_DEALLOC_PD => destroying!(Pd),
            IB_USER_VERBS_CMD_REG_MR => Self::register_mr,
            IB_USER_VERBS_CMD_DEREG_MR => destroying!(Mr),
            IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL => Self::create_channel,
            IB_USER_VERBS_CMD_CREATE_CQ => Self::create_cq,
            IB_USER_VERBS_CMD_DESTROY_CQ => Self::destroy_cq,
            IB_USER_VERBS_CMD_CREATE_QP => Self::create_qp,
            IB_USER_VERBS_CMD_QUERY_QP => Self::query_qp,
            IB_USER_VERBS_CMD_MODIFY_QP => Self::modify_qp,
            IB_USER_VERBS_CMD_DESTROY_QP => Self::destroy_qp,
            IB_USER_VERBS_CMD_CREATE_SRQ => Self::create_srq,
            IB_USER_VERBS_CMD_MODIFY_SRQ => Self::modify_srq,
            IB_USER_VERBS_CMD_QUERY_SRQ => Self::query_srq,
            IB_USER_VERBS_CMD_DESTROY_SRQ => Self::destroy_srq,
            IB_USER_VERBS_CMD_OPEN_XRCD if roce => Self::open_xrcd,
            IB_USER_VERBS_CMD_CLOSE_XRCD if roce => destroying!(Xrcd),
            IB_USER_VERBS_CMD_CREATE_XSRQ => Self::create_xsrq,
            IB_USER_VERBS_CMD_OPEN_QP if roce => Self::open_qp,
            _ => return None,
        })
    }

    /// Pins a ring. Only patched qedr checks that firmware can be told of all its pages.
    fn pin_ring(&self, address: u64, length: u64) -> nix::Result<Region> {
        let fits = length <= u64::from(MAX_RING_SIZE) - address % 4096;
        require(fits || !self.platform.machine.is_patched(), EINVAL)?;
        self.pin(address, length)
    }

    /// Stands for pinning memory. Its pages stay where they are, so only their presence is checked.
    fn pin(&self, address: u64, length: u64) -> nix::Result<Region> {
        let last =
            length.checked_sub(1).and_then(|last| address.checked_add(last)).ok_or(EINVAL)?;
        for address in [address, last] {
            self.caller.process.read(address, &mut [0]).map_err(|_| EFAULT)?;
        }
        Ok(Region::contiguous(self.caller.process.space, address, length))
    }

    /// Gives `queue` a recovery record if the context keeps them, and returns its mmap offset.
    fn add_record(&mut self, object: &mut Object, queue: Queue) -> u64 {
        if !self.context.keeps_records {
            return 0;
        }
        let (record, offset, memory) = self.context.mappings.add_record();
        object.records.push(record);
        self.platform.fabric.set_record(queue, memory).expect("a queue that was just created");
        offset
    }

    fn insert(&mut self, object: Object) -> u32 {
        let in_model = object.kind.in_model();
        let handle = self.context.objects.insert(object);
        self.shared.owners.extend(in_model.map(|object| (object, (self.caller.file, handle))));
        handle
    }

    /// Destroys an object of the expected kind. Its event counts are then those that were read.
    fn destroy(&mut self, handle: u32, expected: fn(Kind) -> bool) -> nix::Result<Object> {
        let object = self.context.objects.get(handle)?;
        require(expected(object.kind), EINVAL)?;
        require(!object.is_busy(), EBUSY)?;
        let mut object = self.context.objects.remove(handle)?;
        let (fabric, adapter) = (&mut self.platform.fabric, self.caller.adapter);
        // qedr ignores what firmware says to these.
        let _ = match object.kind {
            Kind::Pd(id) => fabric.dealloc_pd(adapter, id),
            Kind::Xrcd(id) => self.put_xrcd(id),
            Kind::Mr { tid } => fabric.free_tid(adapter, tid),
            Kind::Cq { id, .. } => fabric.destroy_cq(id).map(drop),
            Kind::Srq { id, .. } => fabric.destroy_srq(id),
            Kind::Qp { id, serial, .. } => self.put_qp(id, serial),
        };
        for &record in &object.records {
            self.context.mappings.remove_record(record);
        }
        let owners = &mut self.shared.owners;
        let is_own = |in_model: &_| owners.get(in_model) == Some(&(self.caller.file, handle));
        if let Some(in_model) = object.kind.in_model().filter(is_own) {
            owners.remove(&in_model);
        }
        self.withdraw_events(&mut object);
        Ok(object)
    }

    fn destroy_qp(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_destroy_qp { qp_handle, .. }, parts) = command.split()?;
        let qp = self.destroy(qp_handle, |kind| matches!(kind, Kind::Qp { .. }))?;
        parts.respond(&ib_uverbs_destroy_qp_resp { events_reported: qp.async_events })
    }

    fn destroy_srq(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_destroy_srq { srq_handle, .. }, parts) = command.split()?;
        let srq = self.destroy(srq_handle, |kind| matches!(kind, Kind::Srq { .. }))?;
        parts.respond(&ib_uverbs_destroy_srq_resp { events_reported: srq.async_events })
    }

    fn destroy_cq(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_destroy_cq { cq_handle, .. }, parts) = command.split()?;
        let cq = self.destroy(cq_handle, |kind| matches!(kind, Kind::Cq { .. }))?;
        parts.respond(&ib_uverbs_destroy_cq_resp {
            comp_events_reported: cq.completion_events,
            async_events_reported: cq.async_events,
        })
    }
}
