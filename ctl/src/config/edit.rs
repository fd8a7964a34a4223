//! What `enable` and `disable` do to the text of the configuration.
//!
//! There is no backup and no state file: libibverbs would read a backup as configuration, and
//! restoring one would lose later edits. Each added line ends in a comment that says how to
//! take it out again.

use super::syntax::{self, lines, names, winner};
use crate::files::{Content, bytes};
use crate::library::Provider;

/// What else was done to a file when a line was added to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Added {
    Line,
    LineAndNewline,
    LineAndFile,
}

impl Added {
    const ALL: [Self; 3] = [Self::Line, Self::LineAndNewline, Self::LineAndFile];

    const fn comment(self) -> &'static [u8] {
        match self {
            Self::Line => b"# added by qedrctl",
            Self::LineAndNewline => b"# added by qedrctl, with the newline before it",
            Self::LineAndFile => b"# added by qedrctl, with this file",
        }
    }

    /// Recognises an added line, even after an editor has saved it in its own way.
    fn of(line: &[u8]) -> Option<(Self, Provider)> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        let (provider, _) = syntax::provider(line)?;
        let comment = &line[line.windows(2).position(|pair| matches!(pair, b" #" | b"\t#"))? + 1..];
        Some((Self::ALL.into_iter().find(|added| added.comment() == comment)?, provider))
    }
}

/// The contents of the directory's `files`, of which the first is `qedr.driver`, with our
/// provider loaded first under the name `driver` and stock behind it.
///
/// Files are read in no set order, so ours has to come last in each one that names stock.
pub fn enable(files: &[Content], driver: &[u8]) -> Vec<Content> {
    // Stock's lost line comes back first, so that `disable` does not take it for one of ours.
    let has_lost_stock = (0..files.len()).any(|index| has_lost_stock(files, index));
    let mut result = if has_lost_stock { disable(files) } else { files.to_vec() };
    let stock_is_named = any_names(&result, Provider::Stock);
    for (index, content) in result.iter_mut().enumerate() {
        let text = bytes(content);
        let is_target = if stock_is_named { winner(text).is_some() } else { index == 0 };
        if !is_target || (stock_is_named && winner(text) == Some((Provider::Ours, driver))) {
            continue;
        }
        let needs_stock = !stock_is_named || added_stock(text);
        *content = without_added_lines(content);
        if needs_stock {
            append(content, Provider::Stock.name().as_bytes());
        }
        append(content, driver);
    }
    result
}

/// The contents of `files` with our provider no longer loaded first.
pub fn disable(files: &[Content]) -> Vec<Content> {
    let restore = |(index, before)| {
        let mut content = without_added_lines(before);
        let is_by_hand = matches!(winner(bytes(&content)), Some((Provider::Ours, _)));
        if is_by_hand {
            let kept = lines(bytes(&content)).filter(|line| !names(line, Provider::Ours));
            content = Some(kept.collect::<Vec<_>>().concat());
        }
        let replaced_stock = is_by_hand && added_stock(bytes(before));
        if has_lost_stock(files, index)
            || (replaced_stock && !names(bytes(&content), Provider::Stock))
        {
            let text = content.get_or_insert_default();
            end_last_line(text);
            text.extend(b"driver qedr\n");
        }
        content
    };
    files.iter().enumerate().map(restore).collect()
}

/// Whether the file at `index` loads our provider alone, and would leave the adapter with none
/// if ours were taken out. `qedr.driver` may not rely on another file, which is often a backup.
fn has_lost_stock(files: &[Content], index: usize) -> bool {
    let text = bytes(&files[index]);
    let has_fallback =
        if index == 0 { names(text, Provider::Stock) } else { any_names(files, Provider::Stock) };
    names(text, Provider::Ours) && !has_fallback
}

/// Whether any of `files` loads `provider`.
pub fn any_names(files: &[Content], provider: Provider) -> bool {
    files.iter().any(|file| names(bytes(file), provider))
}

fn added_stock(text: &[u8]) -> bool {
    lines(text).filter_map(Added::of).any(|(_, provider)| provider == Provider::Stock)
}

/// Adds the line feed that `text` lacks at its end, and tells whether it did.
fn end_last_line(text: &mut Vec<u8>) -> bool {
    let is_open = text.last().is_some_and(|&last| last != b'\n');
    if is_open {
        text.push(b'\n');
    }
    is_open
}

fn append(content: &mut Content, driver: &[u8]) {
    let added = match content.as_mut().map(end_last_line) {
        None => Added::LineAndFile,
        Some(true) => Added::LineAndNewline,
        Some(false) => Added::Line,
    };
    let line = [b"driver ", driver, b" ", added.comment(), b"\n"].concat();
    content.get_or_insert_default().extend(line);
}

fn without_added_lines(content: &Content) -> Content {
    let mut kept = Vec::new();
    // What was added just after the last line that is kept.
    let mut trailing = Vec::new();
    for line in lines(content.as_ref()?) {
        if let Some((added, _)) = Added::of(line) {
            trailing.push(added);
        } else {
            kept.extend(line);
            trailing.clear();
        }
    }
    if trailing.contains(&Added::LineAndNewline) {
        kept.pop();
    }
    let was_missing = kept.is_empty() && trailing.contains(&Added::LineAndFile);
    (!was_missing).then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Any bytes, in pieces that mean something to libibverbs.
    fn content() -> impl Strategy<Value = Content> {
        let pieces: &[&[u8]] = &[
            b"driver qedr",
            b"driver qedr\n",
            b"driver /opt/libqedr\n",
            b"driver mlx5\n",
            b"driver",
            b"\n",
            b"\r\n",
            b"\r",
            b" ",
            b"\t",
            b"#",
            b"\0",
            b"\xef\xbb\xbf",
            b"caf\xe9",
        ];
        let text = prop::collection::vec(prop::sample::select(pieces), 0..8);
        prop::option::weighted(0.9, text.prop_map(|pieces| pieces.concat()))
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_files_are_switched_and_restored(files in prop::collection::vec(content(), 1..4)) {
            let enabled = enable(&files, b"qedr_rs");
            prop_assert!(any_names(&enabled, Provider::Ours));
            prop_assert!(any_names(&enabled, Provider::Stock));
            for (after, before) in enabled.iter().zip(&files) {
                prop_assert!(bytes(after).starts_with(bytes(before)));
                prop_assert!(!matches!(winner(bytes(after)), Some((Provider::Stock, _))));
            }
            prop_assert_eq!(&enable(&enabled, b"qedr_rs"), &enabled);
            prop_assert_eq!(&disable(&enabled), &files);
            prop_assert_eq!(&disable(&enable(&enabled, b"/opt/libqedr_rs")), &files);
            prop_assert_eq!(&disable(&files), &files);
        }

        #[test]
        fn stock_is_back_whenever_its_line_was_lost_while_enabled(
            mut files in prop::collection::vec(content(), 1..4),
            losses in prop::collection::vec((0..3usize, any::<bool>()), 1..5),
        ) {
            files[0].get_or_insert_default().extend(b"\ndriver qedr\n");
            files = enable(&files, b"qedr_rs");
            for (index, enable_again) in losses {
                if let Some(Some(text)) = files.get_mut(index) {
                    let kept = lines(text).filter(|line| !names(line, Provider::Stock));
                    *text = kept.collect::<Vec<_>>().concat();
                }
                if enable_again {
                    files = enable(&files, b"qedr_rs");
                    prop_assert!(names(bytes(&files[0]), Provider::Stock));
                    prop_assert_eq!(&enable(&files, b"qedr_rs"), &files);
                }
            }
            let disabled = disable(&files);
            prop_assert!(names(bytes(&disabled[0]), Provider::Stock));
            prop_assert!(!any_names(&disabled, Provider::Ours));
        }
    }
}
