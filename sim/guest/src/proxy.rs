//! The protocol of QEMU's `x-pci-proxy-dev`, by which it passes on each access to the device.

use crate::device::Device;
use crate::pci::{ConfigSpace, Target};
use anyhow::{Context, Result, bail};
use qedr_model::AdapterId;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const SYNC_MEMORY: u32 = 0;
const RETURN: u32 = 1;
const CONFIG_WRITE: u32 = 2;
const CONFIG_READ: u32 = 3;
const BAR_WRITE: u32 = 4;
const BAR_READ: u32 = 5;
const SET_INTERRUPT: u32 = 6;
const RESET: u32 = 7;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    command: u32,
    _padding: u32,
    size: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct ConfigAccess {
    offset: u32,
    value: u32,
    size: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct BarAccess {
    address: u64,
    value: [u8; 8],
    size: u32,
}

/// Plays one adapter until QEMU closes the socket.
pub fn serve(mut socket: UnixStream, adapter: AdapterId, device: &Mutex<Device>) -> Result<()> {
    let mut config = ConfigSpace::new();
    loop {
        let mut header = Header::new_zeroed();
        match socket.read_exact(header.as_mut_bytes()) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
            result => result?,
        }
        let mut body = vec![0; header.size.try_into()?];
        socket.read_exact(&mut body)?;

        let answer = match header.command {
            // RAM is mapped already, and the guest polls for interrupts. Neither gets a reply.
            SYNC_MEMORY | SET_INTERRUPT => continue,
            RESET | BAR_READ => 0,
            CONFIG_READ => {
                let access: ConfigAccess = parse(&body)?;
                config.read(access.offset as usize, access.size as usize)
            }
            CONFIG_WRITE => {
                let access: ConfigAccess = parse(&body)?;
                let bytes = &access.value.to_le_bytes()[..access.size as usize];
                config.write(access.offset as usize, bytes);
                0
            }
            BAR_WRITE => {
                let BarAccess { address, value, size } = parse(&body)?;
                let mut device = device.lock().expect("the other adapter panicked");
                match config.target(address) {
                    Target::Mailbox => device.answer(adapter, u64::from_le_bytes(value)),
                    Target::Doorbell(at) => device.store(adapter, at, &value[..size as usize]),
                }
                0
            }
            other => bail!("QEMU sent the unknown command {other}"),
        };
        let header = Header { command: RETURN, _padding: 0, size: 8 };
        socket.write_all(&[header.as_bytes(), &u64::from(answer).to_le_bytes()].concat())?;
    }
}

fn parse<T: FromBytes>(body: &[u8]) -> Result<T> {
    let (access, _) = T::read_from_prefix(body).ok().context("QEMU's message is too short")?;
    Ok(access)
}
