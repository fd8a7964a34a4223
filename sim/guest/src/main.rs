//! `qedr-guest QEMU ARGUMENTS...`: runs QEMU with two FastLinQ adapters, served by this process.
//!
//! The guest's RAM is a file that both processes map, and each adapter is an `x-pci-proxy-dev`.
//! In the guest, `kernel/tests/standin` drives them.

mod device;
mod firmware;
mod memory;
mod pci;
mod proxy;

use anyhow::{Context, Result, bail, ensure};
use device::Device;
use firmware::ADAPTERS;
use memory::Memory;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Mutex;
use std::{env, thread};

/// Above this, QEMU moves part of RAM beyond the PCI hole, and addresses are no longer offsets.
const MAX_MEMORY_MIB: u64 = 2048;

fn main() -> Result<()> {
    let command: Vec<_> = env::args_os().skip(1).collect();
    let size = command.iter().skip_while(|&word| word != "-m").nth(1);
    let Some(mib @ 1..=MAX_MEMORY_MIB) = size.and_then(|size| size.to_str()?.parse().ok()) else {
        bail!("usage: qedr-guest QEMU -m MIB ARGUMENTS..., with at most {MAX_MEMORY_MIB} MiB");
    };
    let ram = File::from(memfd_create("guest RAM", MemfdFlags::empty())?);
    ram.set_len(mib << 20)?;

    let mut qemu = Command::new(&command[0]);
    let file = format!("mem-path=/proc/self/fd/{}", ram.as_raw_fd());
    qemu.args(&command[1..]).args(["-machine", "memory-backend=ram", "-object"]);
    qemu.arg(format!("memory-backend-file,id=ram,share=on,size={mib}M,{file}"));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for adapter in 0..ADAPTERS {
        let (near, far) = UnixStream::pair()?;
        fcntl_setfd(&far, FdFlags::empty())?;
        qemu.arg("-device").arg(format!("x-pci-proxy-dev,id=qedr{adapter},fd={}", far.as_raw_fd()));
        ours.push((adapter, near));
        theirs.push(far);
    }
    let device = Mutex::new(Device::new(Memory::new(&ram)?));
    let mut qemu = qemu.spawn().with_context(|| format!("starting {:?}", command[0]))?;
    drop(theirs);

    thread::scope(|scope| {
        let device = &device;
        let serve = |(adapter, socket)| scope.spawn(move || proxy::serve(socket, adapter, device));
        let servers: Vec<_> = ours.into_iter().map(serve).collect();
        let status = qemu.wait()?;
        servers.into_iter().try_for_each(|server| server.join().expect("the device panicked"))?;
        ensure!(status.success(), "QEMU ended with {status}");
        Ok(())
    })
}
