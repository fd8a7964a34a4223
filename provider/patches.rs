//! Which of our patches the running kernel driver has. A patched qedr lists them in sysfs.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::os::unix::ffi::OsStrExt;

/// `device` is the device's directory. It allocates only where it can fail, and then says no.
pub fn is_listed(device: &CStr, name: &str) -> bool {
    let list = || {
        let mut path = Cursor::new([0; 300]);
        path.write_all(device.to_bytes())?;
        path.write_all(b"/patches")?;
        let path = CStr::from_bytes_until_nul(path.get_ref()).unwrap_or_default();
        let mut list = String::new();
        File::open(OsStr::from_bytes(path.to_bytes()))?.read_to_string(&mut list).map(|_| list)
    };
    list().is_ok_and(|list| list.lines().any(|line| line == name))
}
