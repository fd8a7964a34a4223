//! What the kernel grants of DPM, the direct packet mode in which a request is written straight
//! to the adapter in one burst.
//!
//! The verbs API has no query for it, so this opens a context as a provider would.

use crate::adapter::Protocol;
use crate::output::Bytes;
use kernel_abi::{AllocContextRequest, AllocContextResponse, context_flags, dpm_flags};
use qedr_verbs::sys::private::{Command, Response};
use qedr_verbs::sys::*;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::Path;
use std::{fs, io, ptr, slice};

/// The DPM forms that a context may use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dpm {
    /// The longest request that may go by enhanced DPM, if any may.
    pub enhanced_limit: Option<u16>,
    /// The same for legacy DPM.
    pub legacy_limit: Option<u16>,
    /// How many bursts can be under way at once.
    pub windows: u16,
}

impl Dpm {
    /// Asks the driver behind the character device `node`.
    pub fn query(node: &Path, protocol: Protocol) -> io::Result<Self> {
        let response = get_context(node)?;
        let limit = |flag: u8, reported: u16, default: u16| {
            let is_reported = response.dpm_flags & dpm_flags::SIZES_SET != 0 && reported != 0;
            (response.dpm_flags & flag != 0).then_some(if is_reported { reported } else { default })
        };
        let (enhanced, legacy) = match protocol {
            Protocol::Roce => (dpm_flags::ROCE_ENHANCED, dpm_flags::ROCE_LEGACY),
            Protocol::Iwarp => (0, dpm_flags::IWARP_LEGACY),
        };
        Ok(Self {
            enhanced_limit: limit(enhanced, response.edpm_limit_size, kernel_abi::EDPM_MAX_SIZE),
            legacy_limit: limit(legacy, response.ldpm_limit_size, kernel_abi::LDPM_MAX_SIZE),
            windows: if response.wids_enabled == 0 { 1 } else { response.wid_count.max(1) },
        })
    }
}

impl Display for Dpm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let form =
            |name, limit: Option<u16>| Some(format!("{name} up to {}", Bytes(limit?.into())));
        let forms = [form("enhanced", self.enhanced_limit), form("legacy", self.legacy_limit)];
        let forms: Vec<_> = forms.into_iter().flatten().collect();
        match self.windows {
            _ if forms.is_empty() => f.write_str("off"),
            1 => write!(f, "{}; 1 window", forms.join(", ")),
            windows => write!(f, "{}; {windows} windows", forms.join(", ")),
        }
    }
}

/// Sends the one command that opens a context, and closes the context again.
fn get_context(node: &Path) -> io::Result<AllocContextResponse> {
    // An older kernel leaves the end of it as it is, which means no DPM.
    let mut response = Response::<ib_uverbs_get_context_resp, AllocContextResponse>::default();
    let mut command = Command::<ib_uverbs_get_context, AllocContextRequest>::default();
    let words = |bytes: usize| u16::try_from(bytes / 4).map_err(io::Error::other);
    command.header = ib_uverbs_cmd_hdr {
        command: IB_USER_VERBS_CMD_GET_CONTEXT,
        in_words: words(size_of_val(&command))?,
        out_words: words(size_of_val(&response))?,
    };
    command.core.response = (&raw mut response).expose_provenance() as u64;
    command.driver.context_flags =
        context_flags::EDPM_MODE | context_flags::DB_REC | context_flags::DPM_SIZES;
    // SAFETY: the command's three parts are 8 bytes each, so it has no padding.
    let bytes =
        unsafe { slice::from_raw_parts(ptr::from_ref(&command).cast(), size_of_val(&command)) };

    let mut device = fs::OpenOptions::new().read(true).write(true).open(node)?;
    io::Write::write_all(&mut device, bytes)?;
    let events = response.core.async_fd.try_into().map_err(io::Error::other)?;
    // SAFETY: the kernel has just opened this descriptor for us, and nothing else knows it.
    drop(unsafe { OwnedFd::from_raw_fd(events) });
    Ok(response.driver)
}
