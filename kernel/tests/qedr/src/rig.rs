//! Loads the driver around a test, watches the device, and checks that nothing is left over.

use crate::network;
use crate::pair::wait_for;
use anyhow::{Context, Result, ensure};
use qedr_guest::Message;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

const STANDIN: &str = "/sys/module/qed/parameters";
const MAILBOX: &str = "/sys/class/net/eth0/device/mailbox";
/// Put there with the modules, and only in the guest.
const MODULES: &str = "/qedr-modules";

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

/// The program and arguments in `line`, which has a space between each two.
pub fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// Runs a program, which must succeed, and returns what it printed.
pub fn output(line: &str) -> Result<String> {
    let output = command(line).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{line}: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs a program, which must succeed.
pub fn execute(line: &str) -> Result<()> {
    output(line).map(drop)
}

/// Unloads a module once nothing holds it: a killed process takes a while to close its devices.
fn remove(module: &str) -> Result<()> {
    let holders = format!("/sys/module/{module}/refcnt");
    wait_for("the module's last holder to go", || {
        Ok((fs::read_to_string(&holders)?.trim() == "0").then_some(()))
    })?;
    execute(&format!("rmmod {module}"))
}

fn parameter(name: &str) -> Result<u64> {
    Ok(fs::read_to_string(Path::new(STANDIN).join(name))?.trim().parse()?)
}

impl Rig {
    /// Loads the stand-in and qedr afresh.
    pub fn load(&self) -> Result<()> {
        let setup = self.setup;
        ensure!(Path::new(MODULES).exists(), "this runs only in the guest: cargo xtask vm-test");
        for module in ["consumer", "qedr", "qed"] {
            if Path::new("/sys/module").join(module).exists() {
                remove(module)?;
            }
        }
        let (iwarp, dpm) = (u8::from(setup.iwarp), u8::from(setup.dpm));
        execute(&format!("insmod {MODULES}/qed.ko iwarp={iwarp} dpm={dpm}"))?;
        // RoCE goes by the link-local GIDs, which need no address.
        if setup.iwarp {
            network::connect_ports()?;
        }
        self.load_qedr()
    }

    /// Loads qedr, which adds both devices.
    pub fn load_qedr(&self) -> Result<()> {
        execute(&format!("insmod {MODULES}/qedr.ko"))
    }

    /// Has the kernel consumer's module do what `parameter` says while `work` runs.
    pub fn with_consumer<T>(&self, parameter: &str, work: impl FnOnce() -> T) -> Result<T> {
        execute(&format!("insmod {MODULES}/consumer.ko {parameter}"))?;
        let result = work();
        execute("rmmod consumer").map(|()| result)
    }

    /// Unloads qedr, and checks that nothing is left and that the device has no complaint.
    pub fn unload(&self) -> Result<()> {
        remove("qedr")?;
        let twice: u64 = parameter("bad_frees")?;
        ensure!(twice == 0, "DMA buffers freed twice: {twice}");
        for (leak, count, what) in [
            (Leak::Buffers, parameter("buffers")?, "DMA buffers leaked"),
            (Leak::Mappings, parameter("mappings")?, "umems still mapped"),
            (Leak::Objects, self.counter("objects")?, "firmware objects leaked"),
            (Leak::Objects, parameter("numbers")?, "of qed's numbers leaked"),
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

    /// The fields of the latest ramrod or other call of this name.
    pub fn latest(&self, call: &str) -> Result<Message> {
        self.call(&format!("latest call={call}"))
    }

    /// Lets `after` calls of this name succeed, and fails the next with EIO.
    pub fn fail(&self, call: &str, after: u32) -> Result<()> {
        self.call(&format!("fail call={call} after={after}")).map(drop)
    }

    /// How many buffers of coherent DMA memory there are.
    pub fn buffers(&self) -> Result<u64> {
        parameter("buffers")
    }

    /// Sets one of the stand-in's parameters.
    pub fn set_parameter(&self, name: &str, value: u32) -> Result<()> {
        Ok(fs::write(Path::new(STANDIN).join(name), value.to_string())?)
    }

    /// Fails the `nth` allocation of coherent DMA memory from now, counting from 1.
    pub fn fail_allocation(&self, nth: u32) -> Result<()> {
        self.set_parameter("fail_allocation", nth)
    }

    /// Fails the `nth` of qedr's requests for an mmap offset from now, counting from 1.
    pub fn fail_mmap_entry(&self, nth: u32) -> Result<()> {
        self.set_parameter("fail_mmap_entry", nth)
    }
}
