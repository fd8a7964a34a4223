//! Loads the driver around a test, watches the device, and checks that nothing is left over.

use crate::pair::wait_for;
use anyhow::{Context, Result, ensure};
use qedr_guest::Message;
use std::fs;
use std::path::Path;
use std::process::Command;

const STANDIN: &str = "/sys/module/qed_standin/parameters";
const MAILBOX: &str = "/sys/class/net/eth0/device/mailbox";
/// Put there with the modules, and only in the guest.
const MODULES: &str = "/qedr-modules";
/// The interfaces' addresses on iWARP: loopback ones, in their IPv6 form. For 127.0.0.0/8 itself
/// and for ::1, rdma_cm takes a shortcut that needs a partition key, which iWARP doesn't have.
pub const ADDRESSES: [&str; 2] = ["::ffff:127.0.0.1", "::ffff:127.0.0.2"];

/// A test's body.
pub type Body = fn(&Rig) -> Result<()>;

/// Which provider libibverbs loads. The guest configures none, so there is no fallback.
#[derive(Clone, Copy)]
pub enum Provider {
    Ours,
    Stock,
}

impl Provider {
    /// Its name in `RDMAV_DRIVERS`.
    pub fn driver(self) -> &'static str {
        match self {
            Self::Ours => "qedr_rs",
            Self::Stock => "qedr",
        }
    }
}

/// What may be left when qedr has gone.
#[derive(Clone, Copy, PartialEq)]
pub enum Leak {
    Buffers,
    Mappings,
    Objects,
    Records,
}

/// What a test runs on.
#[derive(Clone, Copy)]
pub struct Setup {
    pub iwarp: bool,
    pub dpm: bool,
    pub provider: Provider,
    /// A leak that is let pass, because a later patch mends it and has the test for it.
    pub overlooked: Option<Leak>,
}

impl Setup {
    /// RoCE, with DPM and our provider.
    pub const ROCE: Self =
        Self { iwarp: false, dpm: true, provider: Provider::Ours, overlooked: None };
    /// iWARP, with DPM and our provider.
    pub const IWARP: Self = Self { iwarp: true, ..Self::ROCE };
}

/// The two adapters.
pub struct Rig {
    /// What they are.
    pub setup: Setup,
}

fn execute(command: &str) -> Result<()> {
    let mut words = command.split(' ');
    let status = Command::new(words.next().unwrap_or_default()).args(words).status()?;
    ensure!(status.success(), "{command}: {status}");
    Ok(())
}

/// Whether no IPv6 address is still tentative, which is flag 0x40 in the fifth column.
fn addresses_are_ready() -> Result<bool> {
    let table = fs::read_to_string("/proc/net/if_inet6")?;
    let mut flags = table.lines().filter_map(|line| line.split_whitespace().nth(4));
    Ok(flags.all(|flags| u8::from_str_radix(flags, 16).is_ok_and(|flags| flags & 0x40 == 0)))
}

impl Rig {
    /// Loads the stand-in and qedr afresh.
    pub fn load(&self) -> Result<()> {
        let setup = self.setup;
        ensure!(Path::new(MODULES).exists(), "this runs only in the guest: cargo xtask vm-test");
        for module in ["qedr", "qed_standin"] {
            if Path::new("/sys/module").join(module).exists() {
                execute(&format!("rmmod {module}"))?;
            }
        }
        let (iwarp, dpm) = (u8::from(setup.iwarp), u8::from(setup.dpm));
        execute(&format!("insmod {MODULES}/qed_standin.ko iwarp={iwarp} dpm={dpm}"))?;
        // RoCE goes by the link-local GIDs, which need no address.
        if setup.iwarp {
            for (index, address) in ADDRESSES.iter().enumerate() {
                execute(&format!("ip address add {address}/128 dev eth{index}"))?;
            }
            wait_for("the addresses", || Ok(addresses_are_ready()?.then_some(())))?;
        }
        execute(&format!("insmod {MODULES}/qedr.ko"))
    }

    /// Unloads qedr, and checks that nothing is left and that the device has no complaint.
    pub fn unload(&self) -> Result<()> {
        execute("rmmod qedr")?;
        let dma =
            |name| anyhow::Ok(fs::read_to_string(Path::new(STANDIN).join(name))?.trim().parse()?);
        let twice: u64 = dma("bad_frees")?;
        ensure!(twice == 0, "DMA buffers freed twice: {twice}");
        for (leak, count, what) in [
            (Leak::Buffers, dma("buffers")?, "DMA buffers leaked"),
            (Leak::Mappings, dma("mappings")?, "umems still mapped"),
            (Leak::Objects, self.counter("objects")?, "firmware objects leaked"),
            (Leak::Records, self.counter("records")?, "recovery records leaked"),
        ] {
            ensure!(count == 0 || self.setup.overlooked == Some(leak), "{what}: {count}");
        }
        self.check_complaints()
    }

    /// Fails if a rule of the adapter's has been broken, or a call of qedr's made no sense.
    pub fn check_complaints(&self) -> Result<()> {
        let complaints = self.call("complaints")?;
        ensure!(complaints.body().is_empty(), "the device complains: {}", complaints.body());
        Ok(())
    }

    /// Makes one of the device's calls for tests.
    pub fn call(&self, call: &str) -> Result<Message> {
        fs::write(MAILBOX, call).with_context(|| format!("the device refused {call}"))?;
        Ok(Message(fs::read_to_string(MAILBOX)?))
    }

    /// One of the device's counters, over both adapters.
    pub fn counter(&self, name: &str) -> Result<u64> {
        self.call("counters")?.get(name)
    }

    /// The arguments of qedr's latest call of this name.
    pub fn latest(&self, call: &str) -> Result<Message> {
        self.call(&format!("latest call={call}"))
    }

    /// Lets `after` calls of this name succeed, and fails the next with EIO.
    pub fn fail(&self, call: &str, after: u32) -> Result<()> {
        self.call(&format!("fail call={call} after={after}")).map(drop)
    }

    /// Fails the `nth` allocation of coherent DMA memory from now, counting from 1.
    pub fn fail_allocation(&self, nth: u32) -> Result<()> {
        Ok(fs::write(Path::new(STANDIN).join("fail_allocation"), nth.to_string())?)
    }

    /// Fails the `nth` of qedr's requests for an mmap offset from now, counting from 1.
    pub fn fail_mmap_entry(&self, nth: u32) -> Result<()> {
        Ok(fs::write(Path::new(STANDIN).join("fail_mmap_entry"), nth.to_string())?)
    }
}
