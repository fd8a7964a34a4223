//! The lines of `ucx.conf`, read as UCX reads them.
//!
//! It is an INI file in which the last value of a name wins. An indented line continues the
//! assignment before it, and a section can be limited to certain machines.

use crate::files::marked::split_mark;

/// The names that limit the rest of their section to the machines that match.
const FILTERS: [&[u8]; 3] = [b"CPU vendor", b"CPU model", b"Product name"];

/// One `NAME=VALUE` or `NAME: VALUE`.
pub struct Assignment<'a> {
    pub name: &'a [u8],
    /// Whether it holds only on certain machines.
    pub is_conditional: bool,
}

/// The lines of `text` that are neither blank nor comments.
pub fn statements(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = split_mark(text).1.split(|&byte| byte == b'\n');
    let lines = lines.filter_map(|line| line.split(|&byte| byte == 0).next());
    lines.filter(|line| !matches!(line.trim_ascii(), [] | [b'#' | b';', ..]))
}

/// Every assignment in `text`.
pub fn assignments(text: &[u8]) -> impl Iterator<Item = Assignment<'_>> {
    let (mut is_conditional, mut can_continue) = (false, false);
    statements(text).filter_map(move |line| {
        if can_continue && line[0].is_ascii_whitespace() {
            return None;
        }
        if line.trim_ascii().starts_with(b"[") {
            (is_conditional, can_continue) = (false, false);
            return None;
        }
        let name = line[..line.iter().position(|byte| b"=:".contains(byte))?].trim_ascii();
        is_conditional |= FILTERS.contains(&name);
        can_continue = true;
        Some(Assignment { name, is_conditional })
    })
}
