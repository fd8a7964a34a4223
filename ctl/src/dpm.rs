//! What the kernel grants of DPM, the direct packet mode in which a request is written straight
//! to the adapter in one burst.
//!
//! The verbs API has no query for it, so this opens a context as a provider would.

use crate::adapter::Protocol;
use crate::output::Bytes;
use kernel_abi::{AllocContextResponse, dpm_flags};
use qedr_verbs::uverbs;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::io;
use std::path::Path;

/// The DPM forms that a context may use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dpm {
    /// The longest request that may go by enhanced DPM, if any may.
    pub enhanced_limit: Option<u16>,
    /// The same for legacy DPM.
    pub legacy_limit: Option<u16>,
    /// How many bursts can be under way at once.
    pub windows: u16,
    /// Whether the kernel is recent enough to grant every form.
    #[serde(skip)]
    pub knows_all_forms: bool,
}

impl Dpm {
    /// Asks the driver behind the character device `node`.
    pub fn query(node: &Path, protocol: Protocol) -> io::Result<Self> {
        // An older kernel leaves the end of the response as it is, which means no DPM.
        let response = uverbs::query_context(node, AllocContextResponse::default())?;
        let reports_sizes = response.dpm_flags & dpm_flags::SIZES_SET != 0;
        let limit = |flag: u8, reported: u16, default: u16| {
            let is_reported = reports_sizes && reported != 0;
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
            knows_all_forms: reports_sizes,
        })
    }

    /// Whether any form is granted.
    pub fn is_on(self) -> bool {
        self.enhanced_limit.is_some() || self.legacy_limit.is_some()
    }

    /// Why none is, with the cure. A recent kernel has only the one reason to say no.
    pub fn why_off(self) -> Option<&'static str> {
        (!self.is_on()).then_some(if self.knows_all_forms {
            "the doorbell BAR is too small for a window for each CPU; enlarge it in the \
             adapter's NVRAM"
        } else {
            "the kernel's qedr is too old to grant it, or the doorbell BAR is too small; upgrade \
             the kernel first"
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
