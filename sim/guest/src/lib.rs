//! The mailbox's format, which the device and the tests in the guest share.
//!
//! A call is a line of text, `NAME key=value ...`. Its reply has the same form, and begins with 0
//! or a negative errno. `kernel/tests/standin` is the other end.

use anyhow::{Context, Result};
use std::str::FromStr;

/// A call or a reply.
#[derive(Clone, Debug)]
pub struct Message(pub String);

impl Message {
    /// The call's name, or the reply's status.
    pub fn head(&self) -> &str {
        self.0.split_whitespace().next().unwrap_or_default()
    }

    /// Everything after the head.
    pub fn body(&self) -> &str {
        self.0.split_once(' ').map_or("", |(_, body)| body)
    }

    /// The value of `key`, if it is there.
    pub fn optional<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let mut fields = self.0.split_whitespace();
        let text = fields.find_map(|field| field.strip_prefix(key)?.strip_prefix('='));
        text.map(|text| text.parse().ok().with_context(|| format!("bad {key} in: {}", self.0)))
            .transpose()
    }

    /// The value of `key`.
    pub fn get<T: FromStr>(&self, key: &str) -> Result<T> {
        self.optional(key)?.with_context(|| format!("no {key} in: {}", self.0))
    }

    /// The bytes that `key` has in hexadecimal.
    pub fn bytes(&self, key: &str) -> Result<Vec<u8>> {
        Ok(hex::decode(self.get::<String>(key)?)?)
    }

    /// Whether `key` is there and is not 0.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.optional::<u8>(key)?.is_some_and(|value| value != 0))
    }
}
