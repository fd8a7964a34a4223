//! Both adapters: their doorbells, their mailboxes, and the calls by which tests watch and upset them.

use crate::firmware::{Call, DPI_SIZE, DPIS, Firmware, WINDOWS, ramrods};
use crate::memory::{Memory, PHYSICAL};
use anyhow::{Result, bail, ensure};
use qedr_guest::Message;
use qedr_model::{AdapterId, Protocol};
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::time::Instant;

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
    firmware: Firmware,
    /// The addresses of the doorbell recovery records.
    records: HashSet<u64>,
    /// How often the management firmware has been asked for a drain.
    drains: u32,
    /// The latest call of each name.
    latest: HashMap<String, Message>,
    /// The name of a call that is to fail, and how many such calls succeed first.
    failure: Option<(String, u32)>,
}

impl Device {
    /// Two adapters that wait for the stand-in to say what they are.
    pub fn new(memory: Memory) -> Self {
        Self { memory, start: Instant::now(), session: Session::new(Protocol::Roce, false) }
    }

    /// A store at `offset` in an adapter's doorbell BAR.
    pub fn store(&mut self, adapter: AdapterId, offset: u64, bytes: &[u8]) {
        self.session.firmware.store(&self.memory, self.start.elapsed(), (adapter, offset), bytes);
        self.session.firmware.run(&self.memory, self.start.elapsed());
    }

    /// Replaces the call at `mailbox` with its reply.
    pub fn answer(&mut self, adapter: AdapterId, mailbox: u64) {
        let mut bytes = [0; MESSAGE_SIZE];
        self.memory.read(PHYSICAL, mailbox, &mut bytes).expect("the mailbox is in RAM");
        let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy();
        let mut message = Message(text.into_owned());

        let reply = match self.call(adapter, &mut message) {
            Ok(Ok(fields)) => format!("0 {fields}"),
            Ok(Err(errno)) => format!("-{errno}"),
            Err(error) => {
                let complaint = format!("{} failed: {error:#}", message.head());
                self.session.firmware.complaints.push(complaint);
                format!("-{}", libc::EINVAL)
            }
        };
        let reply: Vec<_> = reply.bytes().take(MESSAGE_SIZE - 1).chain([0]).collect();
        self.memory.write(PHYSICAL, mailbox, &reply).expect("the mailbox is in RAM");
        // The stand-in's polling is also what moves the model's timers on.
        self.session.firmware.run(&self.memory, self.start.elapsed());
    }

    /// The reply's fields, or an errno that is no fault of the caller's. A `message` that points to
    /// a ramrod is replaced by that.
    fn call(&mut self, adapter: AdapterId, message: &mut Message) -> Result<Result<String, i32>> {
        let Self { memory, session, .. } = self;
        let is_ramrod = message.head() == "ramrod";
        if is_ramrod {
            *message = ramrods::decode(memory, session.firmware.protocol, message)?;
        }
        if session.is_to_fail(message.head()) {
            return Ok(Err(libc::EIO));
        }
        session.latest.insert(message.head().into(), message.clone());
        let (call, firmware) = (Call { adapter, message, memory }, &mut session.firmware);
        match message.head() {
            _ if is_ramrod => return firmware.execute(call).map(Ok),
            "next_event" => return Ok(firmware.next_event(adapter).ok_or(libc::EAGAIN)),
            "probe" => return session.probe(call).map(Ok),
            "status_block" => firmware.set_status_block(call)?,
            "add_mac" => firmware.add_mac(call)?,
            "shared_queue" => firmware.place_qp(call)?,
            "transmit" => firmware.transmit(&message.bytes("frame")?)?,
            "drain" => session.drains += 1,
            "add_record" => {
                ensure!(session.records.insert(message.get("record")?), "it is there already");
            }
            // qedr's error paths remove records that they never added, which qed only logs.
            "remove_record" => drop(session.records.remove(&message.get("record")?)),

            // The tests' calls.
            "fail" => session.failure = Some((message.get("call")?, message.get("after")?)),
            "busy_region" => firmware.upsets.busy_region = message.get("times")?,
            "slow_cleanup" => firmware.upsets.slow_cleanup = message.get("polls")?,
            "reset_on_reject" => firmware.upsets.reset_on_reject = true,
            "reset_on_request" => firmware.upsets.reset_on_request = true,
            "latest" => {
                let latest = session.latest.get(&message.get::<String>("call")?);
                return Ok(latest.map(|call| call.body().into()).ok_or(libc::ENOENT));
            }
            "complaints" => return Ok(Ok(std::mem::take(&mut firmware.complaints).join("; "))),
            "counters" => return Ok(Ok(session.counters())),
            other => bail!("there is no call {other}"),
        }
        Ok(Ok(String::new()))
    }
}

impl Session {
    fn new(protocol: Protocol, dpm: bool) -> Self {
        let (records, drains, latest, failure) = Default::default();
        Self { firmware: Firmware::new(protocol, dpm), records, drains, latest, failure }
    }

    /// Describes an adapter to the stand-in. The first one's probe starts afresh.
    fn probe(&mut self, Call { adapter, message, .. }: Call<'_>) -> Result<String> {
        let protocol = if message.flag("iwarp")? { Protocol::Iwarp } else { Protocol::Roce };
        if adapter == 0 {
            *self = Self::new(protocol, message.flag("dpm")?);
        }
        let first_cid = protocol.first_icid();
        Ok(format!(
            "index={adapter} first_cid={first_cid} dpis={DPIS} dpi_size={DPI_SIZE} windows={WINDOWS}"
        ))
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
        let (fabric, counters) = (&self.firmware.fabric, self.firmware.fabric.counters());
        format!(
            "objects={} qps={} records={} drains={} bytes={} \
             dpm_stores={} enhanced_bursts={} legacy_bursts={}",
            self.firmware.objects(),
            fabric.inventory().qps.len(),
            self.records.len(),
            self.drains,
            counters.bytes,
            counters.dpm_stores,
            counters.enhanced_bursts,
            counters.legacy_bursts,
        )
    }
}
