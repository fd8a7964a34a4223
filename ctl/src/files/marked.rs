//! Settings that we put at the top of another program's file, and can take out again.
//!
//! Whatever the administrator writes later overrides them. Each has a comment that says what was
//! made for it, and one whose value has been edited is the administrator's from then on.

use super::store::Change;
use super::{File, bytes};
use crate::config::syntax::lines;

/// What had to be made for our lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Made {
    Lines,
    File,
    Directory,
}

impl Made {
    fn comment(self) -> &'static str {
        match self {
            Self::Lines => "added by qedrctl",
            Self::File => "added by qedrctl, with this file",
            Self::Directory => "added by qedrctl, with this file and its directory",
        }
    }
}

/// Our lines in one kind of file.
pub struct Marked {
    /// All that we ever add to it.
    pub statements: Vec<String>,
    /// The whole lines that hold a statement and its comment.
    pub format: fn(statement: &str, comment: &str) -> String,
}

impl Marked {
    /// Adds the statements that `choose` picks, given the administrator's part of `file`.
    pub fn add(&self, file: &File, choose: impl Fn(&[u8]) -> Vec<String>) -> Change {
        let (own, made) = self.split(bytes(&file.content));
        let made = match (&file.content, file.real_path.parent()) {
            (Some(_), _) => made,
            (None, Some(directory)) if directory.exists() => Made::File,
            (None, _) => Made::Directory,
        };
        let ours: String = choose(&own).iter().map(|s| (self.format)(s, made.comment())).collect();
        let (mark, rest) = split_mark(&own);
        Change::Write([mark, ours.as_bytes(), rest].concat())
    }

    /// Undoes [`Self::add`].
    pub fn remove(&self, file: &File) -> Change {
        let Some(text) = &file.content else { return Change::Remove };
        match self.split(text) {
            (own, Made::File) if own.is_empty() => Change::Remove,
            (own, Made::Directory) if own.is_empty() => Change::RemoveWithDirectory,
            (own, _) => Change::Write(own),
        }
    }

    /// Whether `text` has any of our lines.
    pub fn is_in(&self, text: &[u8]) -> bool {
        self.split(text).0 != text
    }

    /// `text` without our lines, and what they say was made for them.
    fn split(&self, text: &[u8]) -> (Vec<u8>, Made) {
        let forms = |statement: &String| {
            [Made::Lines, Made::File, Made::Directory]
                .map(|made| ((self.format)(statement, made.comment()), made))
        };
        let ours: Vec<_> = self.statements.iter().flat_map(forms).collect();

        let (mark, mut rest) = split_mark(text);
        let (mut own, mut most) = (mark.to_vec(), Made::Lines);
        while let Some(line) = lines(rest).next() {
            match ours.iter().find_map(|(form, made)| Some((after(form, rest)?, *made))) {
                Some((after, made)) => (rest, most) = (after, most.max(made)),
                None => {
                    own.extend(line);
                    rest = &rest[line.len()..];
                }
            }
        }
        (own, most)
    }
}

/// What follows the lines of `form`, if `text` starts with them, whatever blanks surround each.
fn after<'a>(form: &str, text: &'a [u8]) -> Option<&'a [u8]> {
    form.lines().try_fold(text, |rest, wanted| {
        let line = lines(rest).next()?;
        (line.trim_ascii() == wanted.as_bytes()).then(|| &rest[line.len()..])
    })
}

/// `text` as its byte-order mark, which may be empty, and its lines.
pub fn split_mark(text: &[u8]) -> (&[u8], &[u8]) {
    let mark = "\u{feff}".as_bytes();
    text.split_at(if text.starts_with(mark) { mark.len() } else { 0 })
}
