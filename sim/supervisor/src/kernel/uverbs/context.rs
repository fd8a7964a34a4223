//! Opening a context, as each generation of the driver does it.

use super::abi::{ib_uverbs_get_context, ib_uverbs_get_context_resp};
use super::{Caller, command::Command, mappings::Mappings, objects::Objects};
use crate::kernel::{Platform, Returned, pipes::FileId};
use crate::machine::{Generation, MAX_SGE, MAX_WR, Machine};
use kernel_abi::{AllocContextRequest, AllocContextResponse, context_flags, dpm_flags};
use nix::errno::Errno;
use qedr_model::UserId;
use zerocopy::IntoBytes;

/// qedr has one for each CPU, within what the adapter offers.
pub const COMPLETION_VECTORS: u32 = 2;

/// A uverbs file on which a context has been opened.
pub struct Context {
    pub opener: Caller,
    pub user: UserId,
    pub async_file: FileId,
    pub mappings: Mappings,
    pub objects: Objects,
    pub keeps_records: bool,
    pub edpm_ack_always: bool,
}

impl Context {
    /// Serves GET_CONTEXT.
    pub(super) fn open(
        platform: &mut Platform,
        caller: Caller,
        command: &Command,
    ) -> nix::Result<(Self, Returned)> {
        let (ib_uverbs_get_context { .. }, parts) = command.split()?;
        let machine = platform.machine;
        let understood = match machine.generation {
            Generation::NoDpmFlag | Generation::DpmEnabled => 0,
            Generation::DpmSizes => context_flags::DB_REC | context_flags::DPM_SIZES,
            Generation::Current | Generation::Patched => u32::MAX,
        };
        let flags = parts.driver_request::<AllocContextRequest>().context_flags & understood;

        let (async_file, reader) = platform.pipes.open()?;
        let user = platform.fabric.add_user(caller.adapter).map_err(|_| Errno::EINVAL)?;
        let mappings =
            Mappings::new(&machine, caller.adapter, &mut platform.bus).inspect_err(|_| {
                let _ = platform.fabric.remove_user(user);
            })?;
        let response = describe(&machine, &mappings, flags);
        let context = Self {
            opener: caller,
            user,
            async_file,
            mappings,
            objects: Objects::default(),
            keeps_records: flags & context_flags::DB_REC != 0,
            edpm_ack_always: flags & context_flags::EDPM_MODE != 0,
        };
        let length = match machine.generation {
            Generation::NoDpmFlag => 40,
            Generation::DpmEnabled | Generation::DpmSizes => 48,
            Generation::Current | Generation::Patched => size_of_val(&response),
        };
        let core = ib_uverbs_get_context_resp {
            num_comp_vectors: COMPLETION_VECTORS,
            ..Default::default()
        };
        if let Err(errno) = parts.respond_with(&core, &response.as_bytes()[..length]) {
            context.close(platform);
            return Err(errno);
        }
        Ok((context, Returned { value: parts.response, file: Some(reader) }))
    }

    /// Gives back the doorbell region, once the objects are gone.
    pub(super) fn close(self, platform: &mut Platform) {
        let _ = platform.fabric.remove_user(self.user);
        platform.bus.detach(self.mappings.space);
    }
}

fn describe(machine: &Machine, mappings: &Mappings, flags: u32) -> AllocContextResponse {
    /// The ring elements in the largest send WQE.
    const SEND_ELEMENTS: u32 = 18;
    let mut response = AllocContextResponse {
        db_pa: mappings.doorbell_offset,
        db_size: mappings.doorbell_size.try_into().unwrap_or(u32::MAX),
        max_send_wr: MAX_WR,
        max_recv_wr: MAX_WR,
        max_srq_wr: MAX_WR,
        sges_per_send_wr: SEND_ELEMENTS,
        sges_per_recv_wr: MAX_SGE,
        sges_per_srq_wr: machine.max_srq_sge(),
        max_cqes: machine.max_cqe(),
        dpm_flags: machine.dpm_flags(),
        wids_enabled: 1,
        wid_count: machine.windows,
        ..AllocContextResponse::default()
    };
    if flags & context_flags::DPM_SIZES != 0 {
        response.dpm_flags |= dpm_flags::SIZES_SET;
        response.ldpm_limit_size = kernel_abi::LDPM_MAX_SIZE;
        response.edpm_trans_size = kernel_abi::EDPM_TRANS_SIZE;
        response.edpm_limit_size = kernel_abi::EDPM_MAX_SIZE;
    }
    response
}
