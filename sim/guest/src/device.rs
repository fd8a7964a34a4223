//! Both adapters: their doorbells, their mailboxes, and the calls by which tests watch and upset them.

use crate::connections::Connections;
use crate::events::{Events, Iwarp, NotificationQueue};
use crate::firmware::{Call, DOORBELL_REGION, WINDOWS};
use crate::memory::{Memory, PHYSICAL};
use anyhow::{Result, ensure};
use qedr_guest::Message;
use qedr_model::{
    AdapterConfig, AdapterId, Config, Event, Fabric, Host, Object, Protocol, Space, Unreachable,
    UserId,
};
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::time::{Duration, Instant};

/// How many adapters the guest has.
pub const ADAPTERS: AdapterId = 2;
/// The size of the stand-in's mailbox.
const MESSAGE_SIZE: usize = 1024;

/// The PCI devices.
pub struct Device {
    memory: Memory,
    start: Instant,
    session: Session,
}

/// All that lasts from one loading of the stand-in to the next.
struct Session {
    fabric: Fabric,
    bus: Bus,
    /// The addresses of the doorbell recovery records.
    records: HashSet<u64>,
    /// The latest call of each name.
    latest: HashMap<String, Message>,
    /// The name of a call that is to fail, and how many such calls succeed first.
    failure: Option<(String, u32)>,
}

/// Where the model's events go.
struct Bus {
    protocol: Protocol,
    events: [Events; ADAPTERS as usize],
    connections: Connections,
    /// What the driver or a provider did wrong.
    complaints: Vec<String>,
}

impl Device {
    /// Two adapters that wait for the stand-in to say what they are.
    pub fn new(memory: Memory) -> Self {
        Self { memory, start: Instant::now(), session: Session::new(Protocol::Roce, false) }
    }

    /// A store at `offset` in an adapter's doorbell BAR.
    pub fn store(&mut self, adapter: AdapterId, offset: u64, bytes: &[u8]) {
        let dpi = (offset / DOORBELL_REGION).try_into().expect("the BAR is small");
        let Session { fabric, bus, .. } = &mut self.session;
        let (host, now) = (&mut Machine { memory: &self.memory, bus }, self.start.elapsed());
        fabric.store(host, now, UserId { adapter, dpi }, offset % DOORBELL_REGION, bytes);
        self.run();
    }

    /// Replaces the call at `mailbox` with its reply.
    pub fn answer(&mut self, adapter: AdapterId, mailbox: u64) {
        let mut bytes = [0; MESSAGE_SIZE];
        self.memory.read(PHYSICAL, mailbox, &mut bytes).expect("the mailbox is in RAM");
        let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy();
        let message = Message(text.into_owned());

        let reply = match self.call(adapter, &message) {
            Ok(Ok(fields)) => format!("0 {fields}"),
            Ok(Err(errno)) => format!("-{errno}"),
            Err(error) => {
                self.session.bus.complaints.push(format!("{} failed: {error:#}", message.head()));
                format!("-{}", libc::EINVAL)
            }
        };
        let reply: Vec<_> = reply.bytes().take(MESSAGE_SIZE - 1).chain([0]).collect();
        self.memory.write(PHYSICAL, mailbox, &reply).expect("the mailbox is in RAM");
        // The stand-in's polling is also what moves the model's timers on.
        self.run();
    }

    fn run(&mut self) {
        let Session { fabric, bus, .. } = &mut self.session;
        fabric.run(&mut Machine { memory: &self.memory, bus }, self.start.elapsed());
    }

    /// The reply's fields, or an errno that is no fault of the caller's.
    fn call(&mut self, adapter: AdapterId, message: &Message) -> Result<Result<String, i32>> {
        let session = &mut self.session;
        if session.is_to_fail(message.head()) {
            return Ok(Err(libc::EIO));
        }
        session.latest.insert(message.head().into(), message.clone());
        let (call, index) = (Call { adapter, message }, usize::from(adapter));
        let Bus { events, connections, complaints, .. } = &mut session.bus;
        match message.head() {
            "next_event" => return Ok(events[index].take().ok_or(libc::EAGAIN)),
            "probe" if adapter == 0 => {
                let protocol =
                    if message.flag("iwarp")? { Protocol::Iwarp } else { Protocol::Roce };
                *session = Session::new(protocol, message.flag("dpm")?);
            }
            "probe" => {}
            "start" => {
                let (ring, producer_address) = (call.ring("")?, message.get("producer")?);
                let queue = NotificationQueue { ring, producer_address, producer: 0 };
                events[index].notifications = Some(queue);
            }
            "add_record" => {
                ensure!(session.records.insert(message.get("record")?), "it is there already");
            }
            // qedr's error paths remove records that they never added, which qed only logs.
            "remove_record" => drop(session.records.remove(&message.get("record")?)),
            "listen" | "unlisten" | "connect" | "accept" | "reject" => {
                connections.call(&mut session.fabric, events, adapter, message)?;
            }

            // The tests' calls.
            "fail" => session.failure = Some((message.get("call")?, message.get("after")?)),
            "reset_on_reject" => connections.reset_on_reject = true,
            "latest" => {
                let latest = session.latest.get(&message.get::<String>("call")?);
                return Ok(latest.map(|call| call.body().into()).ok_or(libc::ENOENT));
            }
            "complaints" => return Ok(Ok(std::mem::take(complaints).join("; "))),
            "counters" => return Ok(Ok(session.counters())),

            name => {
                let fields = call.run(&mut session.fabric, self.memory.size())?;
                match name {
                    "modify_qp" => connections.modified(&mut events[index], call.qp()?),
                    "destroy_qp" => connections.close(&mut events[index], call.qp()?, 0),
                    _ => {}
                }
                return Ok(Ok(fields));
            }
        }
        Ok(Ok(String::new()))
    }
}

impl Session {
    fn new(protocol: Protocol, dpm: bool) -> Self {
        let enhanced_dpm = dpm && protocol == Protocol::Roce;
        let adapter = AdapterConfig { protocol, enhanced_dpm, legacy_dpm: dpm, windows: WINDOWS };
        let mut config = Config::new(vec![adapter; ADAPTERS.into()]);
        // An emulated CPU on a busy machine may be long in posting a receive.
        config.iwarp_receive_grace = Duration::from_secs(60);
        let (events, connections) = Default::default();
        Self {
            fabric: Fabric::new(config),
            bus: Bus { protocol, events, connections, complaints: Vec::new() },
            records: HashSet::new(),
            latest: HashMap::new(),
            failure: None,
        }
    }

    fn is_to_fail(&mut self, call: &str) -> bool {
        match &mut self.failure {
            Some((name, 0)) if name == call => self.failure.take().is_some(),
            Some((name, after)) if name == call => {
                *after -= 1;
                false
            }
            _ => false,
        }
    }

    fn counters(&self) -> String {
        let (counters, all) = (self.fabric.counters(), self.fabric.inventory());
        let queues = all.cqs.len() + all.qps.len() + all.srqs.len();
        let others = all.users.len() + all.pds + all.xrcds + all.mrs;
        format!(
            "objects={} records={} bytes={} \
             dpm_stores={} enhanced_bursts={} legacy_bursts={}",
            queues + others + self.bus.connections.count(),
            self.records.len(),
            counters.bytes,
            counters.dpm_stores,
            counters.enhanced_bursts,
            counters.legacy_bursts,
        )
    }
}

/// The guest, as the model sees it.
struct Machine<'a> {
    memory: &'a Memory,
    bus: &'a mut Bus,
}

impl Host for Machine<'_> {
    fn read(&mut self, space: Space, address: u64, buffer: &mut [u8]) -> Result<(), Unreachable> {
        let result = self.memory.read(space, address, buffer);
        self.check(result, address)
    }

    fn write(&mut self, space: Space, pieces: &[(u64, &[u8])]) {
        for &(address, bytes) in pieces {
            let result = self.memory.write(space, address, bytes);
            // The complaint is all that can be done.
            let _ = self.check(result, address);
        }
    }

    fn event(&mut self, event: Event) {
        let Bus { protocol, events, connections, complaints } = &mut *self.bus;
        match event {
            Event::Completion { cq, handle } => {
                if events[usize::from(cq.adapter)].completion(self.memory, handle).is_err() {
                    complaints.push("the notification queue can't be written".into());
                }
            }
            Event::Async { kind, object, handle } => {
                let events = &mut events[usize::from(match object {
                    Object::Cq(cq) => cq.adapter,
                    Object::Qp(qp) => qp.adapter,
                    Object::Srq(srq) => srq.adapter,
                })];
                match (*protocol, Iwarp::of(kind), object) {
                    (Protocol::Roce, ..) => events.affiliated(kind as u8, handle),
                    (_, Some(event), Object::Qp(qp)) => connections.raise(events, qp, event),
                    (_, Some(event), _) => events.affiliated(event as u8, handle),
                    (_, None, _) => {}
                }
            }
            Event::Disconnected { qp, initiator, graceful } => {
                connections.ended(&mut events[usize::from(qp.adapter)], qp, initiator, graceful);
            }
            Event::Violation(violation) => complaints.push(violation.to_string()),
            Event::Trace(_) => {}
        }
    }
}

impl Machine<'_> {
    /// Pinned memory never goes away, so an access that fails means a wrong page list.
    fn check(&mut self, result: Result<(), Unreachable>, address: u64) -> Result<(), Unreachable> {
        if result.is_err() {
            self.bus.complaints.push(format!("no page is listed for offset {address:#x}"));
        }
        result
    }
}
