//! The lines of a configuration file, read as libibverbs reads them.
//!
//! libibverbs works on bytes. Only a line feed ends a line and only blanks part its words, so a
//! carriage return or a byte-order mark becomes part of a word. Whatever follows a driver's name
//! is ignored. A file's last line is loaded first, and the first provider to load wins.

use crate::library::Provider;

/// What libibverbs makes of a line.
#[derive(Debug, PartialEq, Eq)]
pub enum Meaning<'a> {
    /// A blank line or a comment.
    Nothing,
    /// A provider to load.
    Driver(&'a [u8]),
    /// Every verbs program prints a warning about it.
    Garbage,
}

/// The lines of `text`, each with its line feed if it has one.
pub fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// Reads one line.
pub fn meaning(line: &[u8]) -> Meaning<'_> {
    let c_string = line.split(|&byte| byte == 0).next().unwrap_or_default();
    let mut words = c_string.split(|byte| b" \t\n".contains(byte)).filter(|word| !word.is_empty());
    match (words.next(), words.next()) {
        (Some(b"driver"), Some(name)) => Meaning::Driver(name),
        (None | Some([b'#', ..]), _) => Meaning::Nothing,
        _ => Meaning::Garbage,
    }
}

/// The FastLinQ provider that `line` loads, and the name that it goes by there.
pub fn provider(line: &[u8]) -> Option<(Provider, &[u8])> {
    let Meaning::Driver(name) = meaning(line) else { return None };
    Some((Provider::named(name)?, name))
}

/// Whether any line of `text` loads `wanted`.
pub fn names(text: &[u8], wanted: Provider) -> bool {
    lines(text).filter_map(provider).any(|(provider, _)| provider == wanted)
}

/// The FastLinQ provider that `text` loads first, and its name there.
pub fn winner(text: &[u8]) -> Option<(Provider, &[u8])> {
    lines(text).rev().find_map(provider)
}

/// Why libibverbs can't follow `text`, if it can't.
pub fn flaw(text: &[u8]) -> Option<String> {
    lines(text).zip(1..).find_map(|(line, number)| {
        let faulty = match meaning(line) {
            Meaning::Nothing => false,
            Meaning::Driver(name) => name.contains(&b'\r'),
            Meaning::Garbage => true,
        };
        let cause = match line {
            _ if !faulty => return None,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "is UTF-16 text",
            [0xef, 0xbb, 0xbf, ..] => "starts with a byte-order mark",
            _ if line.contains(&b'\r') => "has a carriage return (a DOS line ending)",
            _ => "is not of the form \"driver NAME\"",
        };
        Some(format!("line {number} {cause}, which libibverbs does not understand"))
    })
}
