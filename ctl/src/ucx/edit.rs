//! What `enable` and `disable` do to the text of `ucx.conf`.
//!
//! Our lines go at the top. There no section's filter hides them, and whatever the administrator
//! writes later overrides them. Each ends in a comment that says how to take it out again, and
//! one whose value has been edited is the administrator's from then on.

use super::SETTINGS;
use super::syntax::{split_mark, statements};
use crate::config::syntax::lines;
use crate::files::File;
use crate::files::bytes;
use crate::files::store::Change;

/// A section with no name. It keeps an indented line from continuing our last value.
const SEPARATOR: &str = "[]";

/// What had to be made for our lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Made {
    Lines,
    File,
    Directory,
}

impl Made {
    fn line(self, statement: &str) -> String {
        let with = match self {
            Self::Lines => "",
            Self::File => ", with this file",
            Self::Directory => ", with this file and its directory",
        };
        format!("{statement} ; added by qedrctl{with}\n")
    }
}

/// Adds each setting for which `file` has no value of the administrator's.
pub fn add(file: &File) -> Change {
    let (own, made) = split(bytes(&file.content));
    let made = match (&file.content, file.real_path.parent()) {
        (Some(_), _) => made,
        (None, Some(directory)) if directory.exists() => Made::File,
        (None, _) => Made::Directory,
    };
    let missing = SETTINGS.iter().filter(|setting| !setting.is_in_file(&own));
    let mut ours: Vec<_> = missing.map(|s| made.line(&format!("{}={}", s.name, s.value))).collect();
    let has_indents = statements(&own).any(|line| line[0].is_ascii_whitespace());
    if has_indents && !ours.is_empty() {
        ours.push(made.line(SEPARATOR));
    }
    let (mark, rest) = split_mark(&own);
    Change::Write([mark, ours.concat().as_bytes(), rest].concat())
}

/// Undoes [`add`].
pub fn remove(file: &File) -> Change {
    let Some(text) = &file.content else { return Change::Remove };
    match split(text) {
        (own, Made::File) if own.is_empty() => Change::Remove,
        (own, Made::Directory) if own.is_empty() => Change::RemoveWithDirectory,
        (own, _) => Change::Write(own),
    }
}

/// Whether `text` has any of our lines.
pub fn has_added_lines(text: &[u8]) -> bool {
    split(text).0 != text
}

/// `text` without our lines, and what they say was made for them.
fn split(text: &[u8]) -> (Vec<u8>, Made) {
    let settings = SETTINGS.iter().map(|setting| format!("{}={}", setting.name, setting.value));
    let forms = |statement: String| {
        [Made::Lines, Made::File, Made::Directory].map(|made| (made.line(&statement), made))
    };
    let ours: Vec<_> = settings.chain([SEPARATOR.to_owned()]).flat_map(forms).collect();

    let (mark, rest) = split_mark(text);
    let (mut own, mut most) = (mark.to_vec(), Made::Lines);
    for line in lines(rest) {
        match ours.iter().find(|(form, _)| form.as_bytes().trim_ascii() == line.trim_ascii()) {
            Some(&(_, made)) => most = most.max(made),
            None => own.extend(line),
        }
    }
    (own, most)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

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
        #![proptest_config(ProptestConfig {
            cases: 5000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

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
