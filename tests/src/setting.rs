//! Numbers that make a test longer or different, from the environment.

use std::env;

/// The number in the environment variable `name`, or else `default`.
///
/// # Panics
/// If the variable holds anything but a number.
pub fn setting(name: &str, default: u64) -> u64 {
    env::var_os(name).map_or(default, |text| {
        let number = text.to_string_lossy().parse();
        number.unwrap_or_else(|error| panic!("{name}={text:?}: {error}"))
    })
}
