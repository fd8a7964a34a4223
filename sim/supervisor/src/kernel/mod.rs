//! The simulated kernel: ib_uverbs with qedr ([`uverbs`]), and rdma_ucm with the connection managers
//! behind it ([`cm`]). Values and errors are those of Linux 6.12.

/// Declares structs of the kernel's user ABI.
macro_rules! abi {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        impl Default for $name {
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }
    )*};
}

mod cm;
mod control;
mod numbers;
mod pipes;
mod uverbs;

use crate::bus::{Bus, Memory, Process};
use crate::machine::{ADAPTERS, Machine};
use crate::provider::Providers;
use crate::report::{self, VIOLATIONS_SHOWN};
use control::Sabotage;
use nix::errno::Errno;
use nix::unistd::Pid;
use pipes::{FileId, Pipes};
use qedr_model::{AdapterId, Config, Event, Fabric, Faults};
use qedr_sim_control::Call;
use qedr_sim_link::{Request, call};
use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, IntoBytes};

/// What a system call gives back when it succeeds: see [`call`].
#[derive(Default)]
pub struct Returned {
    pub value: u64,
    pub file: Option<OwnedFd>,
}

/// An open character device.
#[derive(Clone, Copy)]
enum Device {
    Uverbs(AdapterId),
    ConnectionManager,
}

/// What the drivers have under them.
struct Platform {
    machine: Machine,
    fabric: Fabric,
    bus: Bus,
    pipes: Pipes,
    /// Reasons to fail the run that the drivers have just found.
    violations: Vec<String>,
}

/// The whole simulated machine.
pub struct Kernel {
    platform: Platform,
    devices: HashMap<FileId, Device>,
    uverbs: uverbs::Uverbs,
    cm: cm::ConnectionManager,
    providers: Providers,
    sabotage: HashMap<Pid, Sabotage>,
    /// Reasons to fail the run, besides the model's.
    violations: Vec<String>,
    violations_seen: usize,
    boot: Instant,
    /// When the model wants to run next, as time since `boot`.
    deadline: Option<Duration>,
}

/// Reads a struct from a caller that may know a shorter or a longer version of it.
fn decode<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    let known = bytes.len().min(size_of::<T>());
    value.as_mut_bytes()[..known].copy_from_slice(&bytes[..known]);
    value
}

/// Fails with `errno` unless `condition` holds.
fn require(condition: bool, errno: Errno) -> nix::Result<()> {
    if condition { Ok(()) } else { Err(errno) }
}

impl Kernel {
    /// Boots.
    pub fn new(
        machine: Machine,
        providers: Providers,
        faults: Faults,
        config: Config,
    ) -> nix::Result<Self> {
        let mut fabric = Fabric::new(config);
        fabric.set_faults(faults);
        Ok(Self {
            platform: Platform {
                machine,
                fabric,
                bus: Bus::default(),
                pipes: Pipes::new()?,
                violations: Vec::new(),
            },
            devices: HashMap::new(),
            uverbs: uverbs::Uverbs::default(),
            cm: cm::ConnectionManager::new(machine.network),
            providers,
            sabotage: HashMap::new(),
            violations: Vec::new(),
            violations_seen: 0,
            boot: Instant::now(),
            deadline: None,
        })
    }

    /// Readable when [`tend_files`](Self::tend_files) has work.
    pub fn files(&self) -> BorrowedFd<'_> {
        self.platform.pipes.readiness()
    }

    /// Releases the files that have been closed.
    pub fn tend_files(&mut self) -> nix::Result<()> {
        let closed = self.platform.pipes.tend()?;
        // Stores come first, but none may start work on a peer that is gone already.
        self.uverbs.deliver_stores(&mut self.platform, self.boot.elapsed());
        for file in closed {
            match self.devices.remove(&file) {
                Some(Device::ConnectionManager) => self.cm.release(&mut self.platform, file),
                _ => self.uverbs.release(&mut self.platform, file),
            }
        }
        Ok(())
    }

    /// A process has made its first call.
    pub fn process_started(&mut self, pid: Pid) -> Process {
        Process { pid, space: self.platform.bus.attach(Memory::Process(pid)) }
    }

    /// A process's memory is gone. Its files may live on in its children.
    pub fn process_ended(&mut self, process: Process) {
        self.platform.bus.detach(process.space);
        self.uverbs.halt(&mut self.platform, process);
        self.sabotage.remove(&process.pid);
        self.run_adapters();
    }

    /// How long until [`run_adapters`](Self::run_adapters) has work of its own.
    pub fn time_to_deadline(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_sub(self.boot.elapsed()))
    }

    /// Delivers the queued doorbell stores, lets the adapters work, and acts on their interrupts.
    pub fn run_adapters(&mut self) {
        let now = self.boot.elapsed();
        self.cm.deliver_requests(&mut self.platform);
        self.uverbs.deliver_stores(&mut self.platform, now);
        self.deadline = self.platform.fabric.run(&mut self.platform.bus, now);
        for event in std::mem::take(&mut self.platform.bus.events) {
            match event {
                Event::Completion { cq, .. } => self.uverbs.completion(&mut self.platform, cq),
                Event::Async { kind, object, .. } => {
                    self.uverbs.async_event(&mut self.platform, kind, object);
                }
                Event::Disconnected { qp, .. } => {
                    self.cm.closed(&mut self.platform, qp);
                    self.uverbs.connection_closed(&mut self.platform, qp);
                }
                Event::Violation(violation) => self.announce(&violation.to_string()),
                Event::Trace(event) => report::say(event),
            }
        }
        for violation in std::mem::take(&mut self.platform.violations) {
            self.fail_run(violation);
        }
    }

    /// Says at once what went wrong, as the program may go on to hang.
    fn announce(&mut self, violation: &str) {
        self.violations_seen += 1;
        if self.violations_seen <= VIOLATIONS_SHOWN {
            report::say(format!("violation: {violation}"));
        }
    }

    fn fail_run(&mut self, violation: String) {
        if !self.violations.contains(&violation) {
            self.announce(&violation);
            self.violations.push(violation);
        }
    }

    /// Serves a request from the preloaded library.
    pub fn system_call(&mut self, process: Process, request: &Request) -> nix::Result<Returned> {
        let result = match request.call {
            // The server has run the adapters since the request came.
            call::SYNC => return Ok(Returned::default()),
            call::OPEN => self.open(request.file),
            call::WRITE => self.write(process, request),
            call::MAP => self.strike(process.pid, Call::Mmap).and_then(|()| {
                self.uverbs.map(&self.platform, request.file, request.address, request.length)
            }),
            _ => {
                let mut code = [0; 4];
                let _ = process.read(request.address, &mut code);
                self.fail_run(format!(
                    "StoreInstruction: a doorbell was written by the instruction that begins \
                     {code:02x?}, which is no plain store"
                ));
                Ok(Returned::default())
            }
        };
        self.run_adapters();
        result
    }

    fn open(&mut self, node: u64) -> nix::Result<Returned> {
        let adapter = ADAPTERS.into_iter().find(|&adapter| node == u64::from(adapter));
        let (file, reader) = self.platform.pipes.open()?;
        self.devices.insert(file, adapter.map_or(Device::ConnectionManager, Device::Uverbs));
        Ok(Returned { value: 0, file: Some(reader) })
    }

    fn write(&mut self, process: Process, request: &Request) -> nix::Result<Returned> {
        /// A header counts the command's length in 16 bits, in units of up to 8 bytes.
        const LONGEST_COMMAND: usize = 1 << 20;
        let device = *self.devices.get(&request.file).ok_or(Errno::EBADF)?;
        let length = request.length.try_into().ok().filter(|&length| length <= LONGEST_COMMAND);
        let mut bytes = vec![0; length.ok_or(Errno::EINVAL)?];
        process.read(request.address, &mut bytes).inspect_err(|&errno| {
            if errno == Errno::EPERM {
                self.fail_run(
                    "process_vm_readv is not permitted: the simulator needs kernel.yama.ptrace_scope \
                     at 0 or 1, and cannot run a program that is set-user-ID or not dumpable"
                        .to_owned(),
                );
            }
        })?;
        let Device::Uverbs(adapter) = device else {
            self.cm.write(&mut self.platform, process, request.file, &bytes)?;
            return Ok(Returned::default());
        };
        self.strike(process.pid, Call::Command)?;
        if let Some(library) =
            (request.provider != 0).then(|| process.read_string(request.provider))
        {
            let (library, drivers) =
                (library.unwrap_or_default(), process.read_string(request.drivers));
            self.providers.admit(library.as_ref(), drivers.as_deref()).map_err(|refusal| {
                self.fail_run(format!("WrongProvider: {refusal}"));
                Errno::ENODEV
            })?;
        }
        let caller = uverbs::Caller {
            process,
            file: request.file,
            adapter,
            pinnable: request.unpinnable == 0,
        };
        self.uverbs.write(&mut self.platform, caller, &bytes)
    }
}
