//! What `enable` and `disable` do to the text of `ucx.conf`.
//!
//! Our lines go at the top, where no section's filter hides them.

use super::syntax::statements;
use super::{SETTINGS, Setting};
use crate::files::File;
use crate::files::marked::Marked;
use crate::files::store::Change;

/// A section with no name. It keeps an indented line from continuing our last value.
const SEPARATOR: &str = "[]";

/// Adds each setting for which `file` has no value of the administrator's.
pub fn add(file: &File) -> Change {
    marked().add(file, |own| {
        let mut ours: Vec<_> = SETTINGS.iter().filter(|s| !s.is_in_file(own)).map(assign).collect();
        let has_indents = statements(own).any(|line| line[0].is_ascii_whitespace());
        if has_indents && !ours.is_empty() {
            ours.push(SEPARATOR.into());
        }
        ours
    })
}

/// Undoes [`add`].
pub fn remove(file: &File) -> Change {
    marked().remove(file)
}

/// Whether `text` has any of our lines.
pub fn has_added_lines(text: &[u8]) -> bool {
    marked().is_in(text)
}

fn marked() -> Marked {
    Marked {
        statements: SETTINGS.iter().map(assign).chain([SEPARATOR.into()]).collect(),
        format: |statement, comment| format!("{statement} ; {comment}\n"),
    }
}

fn assign(setting: &Setting) -> String {
    format!("{}={}", setting.name, setting.value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::bytes;
    use proptest::prelude::*;

    fn file(text: &[u8]) -> File {
        File { path: "ucx.conf".into(), real_path: "ucx.conf".into(), content: Some(text.into()) }
    }

    /// Any bytes, in pieces that mean something to UCX.
    fn text() -> impl Strategy<Value = Vec<u8>> {
        let pieces: &[&[u8]] = &[
            b"UCX_FENCE_MODE=weak",
            b"UCX_IB_MAX_NUM_EPS : 7\n",
            b"UCX_TLS=rc",
            b"[AMD]\n",
            b"CPU vendor=AMD\n",
            b"\n",
            b"\r\n",
            b" ",
            b"#",
            b";",
            b"\0",
            b"\xef\xbb\xbf",
            b"caf\xe9",
        ];
        prop::collection::vec(prop::sample::select(pieces), 0..8).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_file_gets_the_settings_and_is_restored(text in text()) {
            let added = add(&file(&text));
            let enabled = file(added.content().unwrap());
            prop_assert!(SETTINGS.iter().all(|s| s.is_in_file(bytes(&enabled.content))));
            prop_assert_eq!(add(&enabled), added);
            prop_assert_eq!(remove(&enabled), Change::Write(text.clone()));
            prop_assert_eq!(remove(&file(&text)), Change::Write(text));
        }
    }
}
