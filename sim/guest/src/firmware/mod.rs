//! Firmware's side of the slow path: ramrods become the model's calls, and its events become
//! entries in the event queue.

mod events;
mod iwarp;
mod objects;
pub mod ramrods;
mod roce;
mod syn;

use crate::memory::{self, Memory, PHYSICAL};
use anyhow::{Result, anyhow};
use events::Events;
use qedr_guest::Message;
use qedr_model::register::WINDOW_SIZE;
use qedr_model::{
    Access, AdapterConfig, AdapterId, Config, CqId, Event, Fabric, Host, Object, Protocol, Region,
    Space, SrqId, Unreachable, UserId,
};
use std::time::Duration;

/// How many adapters the guest has.
pub const ADAPTERS: AdapterId = 2;
/// How many doorbell regions each has.
pub const DPIS: u16 = 256;
/// The DPM windows in each region.
pub const WINDOWS: u16 = 4;
/// The size of each region.
pub const DPI_SIZE: u64 = WINDOWS as u64 * WINDOW_SIZE as u64;

/// Ways in which a test can make firmware awkward.
#[derive(Default)]
pub struct Upsets {
    /// How many more times a region is still in use when it is deregistered.
    pub busy_region: u32,
    /// For how many of the stand-in's polls a destroyed RoCE context is still being cleaned up.
    pub slow_cleanup: u32,
    /// A rejected iWARP peer resets the connection, rather than closing it in order.
    pub reset_on_reject: bool,
    /// The next iWARP peer resets its connection as soon as it has sent its request.
    pub reset_on_request: bool,
}

/// Both adapters' firmware.
pub struct Firmware {
    /// Their protocol.
    pub protocol: Protocol,
    /// The model.
    pub fabric: Fabric,
    /// What tests have asked for.
    pub upsets: Upsets,
    /// What the driver or a provider did wrong.
    pub complaints: Vec<String>,
    events: [Events; ADAPTERS as usize],
    roce: roce::Contexts,
    iwarp: iwarp::Connections,
}

/// A call to one adapter: a ramrod, or something that the stand-in says in its own words.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The adapter.
    pub adapter: AdapterId,
    /// Its name and fields.
    pub message: &'a Message,
    /// The guest's RAM.
    pub memory: &'a Memory,
}

impl Firmware {
    /// Two adapters with no objects.
    pub fn new(protocol: Protocol, dpm: bool) -> Self {
        let enhanced_dpm = dpm && protocol == Protocol::Roce;
        let adapter = AdapterConfig { protocol, enhanced_dpm, legacy_dpm: dpm, windows: WINDOWS };
        let mut config = Config::new(vec![adapter; ADAPTERS.into()]);
        // An emulated CPU on a busy machine may be long in posting a receive.
        config.iwarp_receive_grace = Duration::from_secs(60);
        let mut fabric = Fabric::new(config);
        // qed gives the doorbell regions out without telling firmware.
        for adapter in (0..ADAPTERS).flat_map(|adapter| (0..DPIS).map(move |_| adapter)) {
            fabric.add_user(adapter).expect("the model has room for them");
        }
        let (upsets, complaints, events, roce, iwarp) = Default::default();
        Self { protocol, fabric, upsets, complaints, events, roce, iwarp }
    }

    /// Carries out a ramrod, and returns the fields of its reply: firmware's return code, and how
    /// many events come before its completion.
    pub fn execute(&mut self, call: Call<'_>) -> Result<String> {
        let earlier = self.events(call.adapter).count();
        let code = match (self.object_ramrod(call)?, self.protocol) {
            (Some(code), _) => code,
            (None, Protocol::Roce) => self.roce_ramrod(call).map(|()| 0)?,
            (None, Protocol::Iwarp) => self.iwarp_ramrod(call).map(|()| 0)?,
        };
        Ok(format!("code={code} earlier={earlier}"))
    }

    /// Notes where the adapter's status block has its indices.
    pub fn set_status_block(&mut self, call: Call<'_>) -> Result<()> {
        self.events(call.adapter).status_block = call.message.get("indices")?;
        Ok(())
    }

    /// Takes an adapter's oldest event. Finding none ends one of the stand-in's polls.
    pub fn next_event(&mut self, adapter: AdapterId) -> Option<String> {
        self.events(adapter).take().or_else(|| {
            self.go_on_cleaning(adapter);
            None
        })
    }

    /// A store at `offset` in an adapter's doorbell BAR.
    pub fn store(&mut self, memory: &Memory, now: Duration, at: (AdapterId, u64), bytes: &[u8]) {
        let (adapter, offset) = at;
        let dpi = (offset / DPI_SIZE).try_into().expect("the BAR is small");
        if self.protocol == Protocol::Iwarp || self.roce.hears(adapter, offset, bytes) {
            let (user, offset) = (UserId { adapter, dpi }, offset % DPI_SIZE);
            self.with_host(memory, |fabric, host| fabric.store(host, now, user, offset, bytes));
        }
    }

    /// Lets the model do all that it can.
    pub fn run(&mut self, memory: &Memory, now: Duration) {
        self.with_host(memory, |fabric, host| {
            fabric.run(host, now);
        });
    }

    /// How many regions, queues and connections there are.
    pub fn objects(&self) -> usize {
        let all = self.fabric.inventory();
        all.mrs + all.cqs.len() + all.qps.len() + all.srqs.len() + self.iwarp.count()
    }

    fn events(&mut self, adapter: AdapterId) -> &mut Events {
        &mut self.events[usize::from(adapter)]
    }

    fn with_host(&mut self, memory: &Memory, work: impl FnOnce(&mut Fabric, &mut dyn Host)) {
        let mut machine = Machine { memory, complaints: &mut self.complaints, events: Vec::new() };
        work(&mut self.fabric, &mut machine);
        for event in machine.events {
            self.pass_on(memory, event);
        }
    }

    fn pass_on(&mut self, memory: &Memory, event: Event) {
        match event {
            Event::Completion { cq, handle } => {
                if self.events(cq.adapter).completion(memory, handle).is_err() {
                    self.complaints.push("the notification queue can't be written".into());
                }
            }
            Event::Async { kind, object, handle } => {
                let adapter = match object {
                    Object::Cq(cq) => cq.adapter,
                    Object::Qp(qp) => qp.adapter,
                    Object::Srq(srq) => srq.adapter,
                };
                match self.protocol {
                    Protocol::Roce => self.events(adapter).raise(kind as u8, 0, handle),
                    Protocol::Iwarp => self.iwarp_event(adapter, kind, object, handle),
                }
            }
            Event::Disconnected { qp, initiator, graceful } => {
                self.connection_ended(qp, initiator, graceful);
            }
            Event::Violation(violation) => self.complaints.push(violation.to_string()),
            Event::Trace(_) => {}
        }
    }
}

impl Call<'_> {
    /// The connection that a ramrod is for.
    fn cid(&self) -> Result<u16> {
        self.message.get("cid")
    }

    fn user(&self) -> Result<UserId> {
        Ok(UserId { adapter: self.adapter, dpi: self.message.get("dpi")? })
    }

    fn cq(&self, field: &str) -> Result<CqId> {
        Ok(CqId { adapter: self.adapter, icid: self.message.get(field)? })
    }

    fn srq(&self) -> Result<SrqId> {
        Ok(SrqId { adapter: self.adapter, id: self.message.get("srq_idx")? })
    }

    /// The ring whose list and page count are in these fields.
    fn ring(&self, list: &str, pages: &str) -> Result<Region> {
        Ok(memory::ring(self.message.get(list)?, self.message.get(pages)?))
    }

    fn access(&self) -> Result<Access> {
        Ok(Access {
            local_write: self.message.flag("local_write")?,
            remote_read: self.message.flag("rdma_rd_en")?,
            remote_write: self.message.flag("rdma_wr_en")?,
            remote_atomic: self.message.flag("atomic_en")?,
        })
    }

    /// Writes to the guest's address in `field`.
    fn write(&self, field: &str, bytes: &[u8]) -> Result<()> {
        let written = self.memory.write(PHYSICAL, self.message.get(field)?, bytes);
        written.map_err(|_| anyhow!("{field} is not in RAM"))
    }
}

/// An address of 128 bits in network order. Ramrods have it as four little-endian words.
fn address(message: &Message, field: &str) -> Result<[u8; 16]> {
    let mut bytes = message.get::<u128>(field)?.to_le_bytes();
    bytes.chunks_exact_mut(4).for_each(<[u8]>::reverse);
    Ok(bytes)
}

/// The guest, as the model sees it.
struct Machine<'a> {
    memory: &'a Memory,
    complaints: &'a mut Vec<String>,
    events: Vec<Event>,
}

impl Host for Machine<'_> {
    fn read(&mut self, space: Space, address: u64, buffer: &mut [u8]) -> Result<(), Unreachable> {
        self.memory.read(space, address, buffer).inspect_err(|_| self.complain(address))
    }

    fn write(&mut self, space: Space, pieces: &[(u64, &[u8])]) {
        for &(address, bytes) in pieces {
            self.memory.write(space, address, bytes).unwrap_or_else(|_| self.complain(address));
        }
    }

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }
}

impl Machine<'_> {
    /// Pinned memory never goes away, so an access that fails means a wrong page list.
    fn complain(&mut self, address: u64) {
        self.complaints.push(format!("no page is listed for offset {address:#x}"));
    }
}
