//! The faults that Marvell's release notes say were fixed after the firmware that Linux loads.

use crate::sysfs;

/// How many SRQs may be in use on firmware that [`fails_with_many_srqs`].
pub const SAFE_SRQS: usize = 32;

/// Whether `adapter` can stop traffic or crash the machine with more than [`SAFE_SRQS`].
pub fn fails_with_many_srqs(adapter: &str) -> bool {
    version(adapter).is_some_and(|version| version < [8, 70, 1, 0])
}

/// Whether `adapter`, on RoCE, can crash the machine as it answers many reads under load.
pub fn fails_under_reads(adapter: &str) -> bool {
    version(adapter).is_some_and(|version| ([8, 40, 0, 0]..[8, 70, 3, 0]).contains(&version))
}

fn version(adapter: &str) -> Option<[u32; 4]> {
    let text = sysfs::read(&sysfs::device(adapter).join("fw_ver"))?;
    let parts = text.split('.').map(|part| part.trim().parse().ok());
    parts.collect::<Option<Vec<_>>>()?.try_into().ok()
}
