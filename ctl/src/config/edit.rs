//! What `enable` and `disable` do to the text of the configuration.
//!
//! There is no backup and no state file: libibverbs would read a backup as configuration, and
//! restoring one would lose later edits. Each added line ends in a comment that says how to
//! take it out again.

use super::syntax::{self, lines, names, winner};
use crate::library::Provider;

/// A file's bytes, or `None` if there is no such file.
pub type Content = Option<Vec<u8>>;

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
    let mut result = files.to_vec();
    let stock_is_named = any_names(files, Provider::Stock);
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
    let mut result: Vec<_> = files.iter().map(without_added_lines).collect();
    let mut stock_is_settled =
        any_names(&result, Provider::Stock) || files.iter().any(|file| added_stock(bytes(file)));
    for (content, before) in result.iter_mut().zip(files) {
        if matches!(winner(bytes(content)), Some((Provider::Ours, _))) {
            // Somebody wrote the line by hand.
            let kept = lines(bytes(content)).filter(|line| !names(line, Provider::Ours));
            *content = Some(kept.collect::<Vec<_>>().concat());
        }
        if !stock_is_settled && names(bytes(before), Provider::Ours) {
            // Stock's line was lost while ours served, and the adapter must not be left bare.
            let text = content.get_or_insert_default();
            end_last_line(text);
            text.extend(b"driver qedr\n");
            stock_is_settled = true;
        }
    }
    result
}

/// Whether any of `files` loads `provider`.
pub fn any_names(files: &[Content], provider: Provider) -> bool {
    files.iter().any(|file| names(bytes(file), provider))
}

/// The bytes of a file, of which a missing one has none.
pub fn bytes(content: &Content) -> &[u8] {
    content.as_deref().unwrap_or_default()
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
    use proptest::test_runner::RngSeed;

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
        #![proptest_config(ProptestConfig {
            cases: 5000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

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
    }
}
