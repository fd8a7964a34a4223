//! The settings that UCX needs on FastLinQ adapters, and its configuration file.

pub mod edit;
pub mod syntax;

use crate::files::File;
use crate::site::Site;
use anyhow::Result;
use std::env;

/// One of UCX's variables, and the value that it needs.
#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    pub value: &'static str,
    /// The variables that set the same thing for more transports, and which this one overrides.
    broader: &'static [&'static str],
    /// Those that override this one.
    narrower: &'static [&'static str],
}

/// From about 90 endpoints UCX would move messages from RC to UD, which here is software. The
/// first two keep them on RC. Without the third, recent releases fence with a read under an
/// invalid rkey, which hangs. Without the fourth, UCX stops UD's resend timer on an interface that
/// it takes for idle, so that a lost handshake is never sent again.
pub const SETTINGS: [Setting; 4] = [
    Setting {
        name: "UCX_RC_MAX_NUM_EPS",
        value: "inf",
        broader: &["UCX_MAX_NUM_EPS", "UCX_IB_MAX_NUM_EPS"],
        narrower: &["UCX_RC_VERBS_MAX_NUM_EPS"],
    },
    Setting {
        name: "UCX_UD_VERBS_MAX_NUM_EPS",
        value: "1",
        broader: &["UCX_MAX_NUM_EPS", "UCX_IB_MAX_NUM_EPS", "UCX_UD_MAX_NUM_EPS"],
        narrower: &[],
    },
    Setting { name: "UCX_FENCE_MODE", value: "weak", broader: &[], narrower: &[] },
    Setting { name: "UCX_ADAPTIVE_PROGRESS", value: "n", broader: &[], narrower: &[] },
];

impl Setting {
    /// Whether the configuration file `text` has a value for it.
    pub fn is_in_file(&self, text: &[u8]) -> bool {
        syntax::assignments(text).any(|found| {
            let is = |name: &&str| name.as_bytes() == found.name;
            // A line for certain CPUs only beats ours where it applies, unless it is broader.
            let beats_ours = is(&self.name) || self.narrower.iter().any(is);
            self.broader.iter().any(is) || (beats_ours && !found.is_conditional)
        })
    }

    /// Whether this process's environment has a value for it.
    pub fn is_in_environment(&self) -> bool {
        let mut names = [&[self.name], self.broader, self.narrower].concat().into_iter();
        names.any(|name| env::var_os(name).is_some())
    }
}

/// Reads the configuration file of `site`'s UCX.
pub fn read(site: &Site) -> Result<File> {
    File::read(&site.tree, &site.ucx_directory().join("ucx.conf"))
}

/// Why the settings are not for every job, on a machine with the `other` RDMA devices.
pub fn left_to_jobs(others: &[String]) -> String {
    format!(
        "UCX's settings for FastLinQ would harm {}, so they are not the default; run \
         eval \"$(qedrctl env)\" in each UCX job that uses a FastLinQ",
        others.join(", ")
    )
}
