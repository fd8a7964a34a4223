//! `QEDR_RS_UD` and `QEDR_RS_UD_PORTS`.

use crate::error::{Errno, Result};
use crate::io::process;
use crate::log::log;
use std::ops::RangeInclusive;

/// The port of every multicast group: the one after RoCE v2's own.
const MULTICAST_PORT: u16 = 4792;

/// A setting's text, unless it is unset or blank.
fn setting(name: &std::ffi::CStr) -> Option<&str> {
    let text = process::variable(name)?.to_str().unwrap_or("?").trim();
    (!text.is_empty()).then_some(text)
}

/// Fails with EOPNOTSUPP if UD is turned off.
pub fn ensure_on() -> Result<()> {
    let text = setting(c"QEDR_RS_UD").unwrap_or("on");
    let is_among = |words: [&str; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_among(["on", "1", "yes", "true"]) {
        return Ok(());
    }
    if !is_among(["off", "0", "no", "false"]) {
        log!(Error, "UD stays off: QEDR_RS_UD is {text:?}, and should be on or off");
    }
    Err(Errno::UNSUPPORTED)
}

/// The ports to keep to, if the user has named them.
pub fn ports() -> Result<Option<RangeInclusive<u16>>> {
    let Some(text) = setting(c"QEDR_RS_UD_PORTS") else { return Ok(None) };
    let ends = text.split_once('-').map(|(low, high)| (low.trim().parse(), high.trim().parse()));
    let Some((Ok(low @ 1..), Ok(high))) =
        ends.filter(|ends| matches!(ends, (Ok(low), Ok(high)) if low <= high))
    else {
        log!(Error, "QEDR_RS_UD_PORTS is {text:?}, and should be LOW-HIGH, from 1 to 65535");
        return Err(Errno::INVALID);
    };
    Ok(Some(low..=high))
}

pub fn multicast_port() -> Result<u16> {
    Ok(ports()?.map_or(MULTICAST_PORT, |ports| *ports.start()))
}
