//! An open device: what the kernel says of the adapter, and its doorbell region.

use crate::coalesce::Timer;
use crate::error::Result;
use crate::hw::dpm::WORDS_PER_FLUSH;
use crate::io::doorbell::Region;
use crate::io::memory::{Allocator, ForkCalls, Memory};
use crate::patches;
use crate::settings::{Departure, Settings};
use crate::telemetry::Telemetry;
use crate::ud;
use crate::windows::Windows;
use kernel_abi::{AllocContextRequest, AllocContextResponse, context_flags, dpm_flags};
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use triomphe::Arc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Roce,
    Iwarp,
}

impl Protocol {
    /// The most inline data in one request.
    pub fn max_inline(self) -> u16 {
        match self {
            Self::Roce => 256,
            Self::Iwarp => 128,
        }
    }
}

/// Which requests may go by DPM: those shorter than a bound, which is 0 for a form that is off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dpm {
    pub enhanced_below: u32,
    pub legacy_below: u32,
    /// Whether an enhanced burst asks for an ack even when it asks for no completion.
    pub always_ack: bool,
}

impl Dpm {
    fn new(protocol: Protocol, response: &AllocContextResponse) -> Self {
        let has = |flag| response.dpm_flags & flag != 0;
        let limit = |reported: u16, default| match reported {
            1.. if has(dpm_flags::SIZES_SET) => reported,
            _ => default,
        };
        let below = |allowed, limit: u16| if allowed { u32::from(limit) + 1 } else { 0 };

        // Bursts flush every 64 bytes, which is all that any kernel has asked for. One that wants
        // flushes in other places gets ordinary doorbells.
        let flush = limit(response.edpm_trans_size.into(), kernel_abi::EDPM_TRANS_SIZE.into());
        if usize::from(flush) % (WORDS_PER_FLUSH * size_of::<u64>()) != 0 {
            return Self::default();
        }
        let (enhanced, legacy) = match protocol {
            Protocol::Roce => (has(dpm_flags::ROCE_ENHANCED), has(dpm_flags::ROCE_LEGACY)),
            Protocol::Iwarp => (false, has(dpm_flags::IWARP_LEGACY)),
        };
        let enhanced_limit = limit(response.edpm_limit_size, kernel_abi::EDPM_MAX_SIZE);
        let legacy_limit = limit(response.ldpm_limit_size, kernel_abi::LDPM_MAX_SIZE);
        Self {
            enhanced_below: below(enhanced, enhanced_limit),
            legacy_below: below(legacy, legacy_limit),
            always_ack: enhanced && has(dpm_flags::ROCE_EDPM_MODE),
        }
    }
}

/// The largest queues that the kernel takes.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub sends: u32,
    pub receives: u32,
    pub shared_receives: u32,
    pub completions: u32,
}

pub struct Context<'a> {
    /// The device's name, for the log.
    pub name: &'a str,
    /// The device's directory in sysfs.
    sysfs: &'a CStr,
    pub protocol: Protocol,
    pub limits: Limits,
    pub dpm: Dpm,
    pub doorbells: Region,
    pub windows: Windows,
    pub ud: Arc<ud::Engine>,
    pub settings: Settings,
    pub telemetry: Telemetry<'a>,
    /// Only with coalescing, and `None` if its thread could not be started.
    pub timer: Option<Timer>,
    fork: ForkCalls,
    serials: AtomicU32,
}

impl<'a> Context<'a> {
    /// What we tell the kernel that we understand.
    pub const REQUEST: AllocContextRequest = AllocContextRequest {
        context_flags: context_flags::EDPM_MODE | context_flags::DB_REC | context_flags::DPM_SIZES,
        reserved: 0,
    };

    /// `response` was zeroed first, so what an older kernel left out reads as "none".
    pub fn new(
        name: &'a str,
        sysfs: &'a CStr,
        protocol: Protocol,
        fd: c_int,
        response: &AllocContextResponse,
        fork: ForkCalls,
        settings: Settings,
    ) -> Result<Self> {
        // With more, a 16-bit index could not tell a full queue from a finished one.
        const MAX_DEPTH: u32 = 0x7fff;
        // Firmware's window id has 8 bits, so a later window would be mistaken for an earlier one.
        const MAX_WINDOWS: u16 = 256;
        let has_windows = response.wids_enabled != 0 && settings.allows(Departure::DpmWindows);
        let windows = if has_windows { response.wid_count.min(MAX_WINDOWS) } else { 1 };
        let doorbells = Region::map(fd, response.db_pa, response.db_size as usize)?;
        Ok(Self {
            name,
            sysfs,
            protocol,
            limits: Limits {
                sends: response.max_send_wr.min(MAX_DEPTH),
                receives: response.max_recv_wr.min(MAX_DEPTH),
                shared_receives: response.max_srq_wr.min(MAX_DEPTH),
                completions: response.max_cqes,
            },
            dpm: Dpm::new(protocol, response),
            windows: Windows::new(&doorbells, windows.into())?,
            doorbells,
            ud: ud::Engine::new(name)?,
            settings,
            telemetry: Telemetry::new(name, settings),
            timer: settings.coalesces.then(Timer::start).and_then(Result::ok),
            fork,
            serials: AtomicU32::new(1),
        })
    }

    pub fn memory(&self, allocator: Option<Allocator>) -> Memory {
        Memory { fork: self.fork, allocator }
    }

    /// Whether the kernel's driver says that it has one of our patches.
    pub fn has_patch(&self, name: &str) -> bool {
        patches::is_listed(self.sysfs, name)
    }

    /// A number that tells a new QP from those that had its place before it.
    pub fn next_serial(&self) -> u32 {
        self.serials.fetch_add(1, Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dpm(protocol: Protocol, dpm_flags: u8) -> (u32, u32, bool) {
        let dpm = Dpm::new(protocol, &AllocContextResponse { dpm_flags, ..Default::default() });
        (dpm.enhanced_below, dpm.legacy_below, dpm.always_ack)
    }

    #[test]
    fn each_kernel_generation_gets_the_forms_that_it_grants() {
        assert_eq!(dpm(Protocol::Roce, 0), (0, 0, false));
        assert_eq!(dpm(Protocol::Roce, 1), (257, 0, false));
        assert_eq!(dpm(Protocol::Roce, 0x10), (0, 0, false));
        assert_eq!(dpm(Protocol::Roce, 0x13), (257, 8193, false));
        assert_eq!(dpm(Protocol::Roce, 0x1b), (257, 8193, true));
        assert_eq!(dpm(Protocol::Iwarp, 1), (0, 0, false));
        assert_eq!(dpm(Protocol::Iwarp, 0x10), (0, 0, false));
        assert_eq!(dpm(Protocol::Iwarp, 0x14), (0, 8193, false));
    }

    #[test]
    fn reported_sizes_are_obeyed() {
        let response = AllocContextResponse {
            dpm_flags: 0x13,
            edpm_limit_size: 100,
            ldpm_limit_size: 1000,
            ..Default::default()
        };
        let expected = Dpm { enhanced_below: 101, legacy_below: 1001, always_ack: false };
        assert_eq!(Dpm::new(Protocol::Roce, &response), expected);
        let odd_flushes = AllocContextResponse { edpm_trans_size: 32, ..response };
        assert_eq!(Dpm::new(Protocol::Roce, &odd_flushes), Dpm::default());
    }
}
