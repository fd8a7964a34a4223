//! The thread that reads UD's sockets, and its hand-over of a busy one to a CQ's pollers.
//!
//! Waking a thread costs more than a datagram does. So while a CQ is polled and traffic flows, its
//! pollers read the socket and this thread only checks each millisecond that both still hold.
//! Otherwise it sleeps until a datagram comes. It ends with the context's last socket.

use super::completions::Cq;
use super::receive::Reader;
use super::{Engine, Tables};
use crate::error::{Errno, Result};
use crate::io::descriptor::Epoll;
use crate::io::{process, thread};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use triomphe::Arc;

const TICK_MS: u8 = 1;

pub(super) struct Service {
    epoll: Epoll,
    is_stopped: AtomicBool,
    /// The process that has the thread. A forked child shares the epoll, and must leave it alone.
    pid: u32,
}

impl Service {
    fn start(engine: &Arc<Engine>) -> Result<Arc<Self>> {
        let service = Self { epoll: Epoll::new()?, is_stopped: false.into(), pid: process::id() };
        let service = Arc::try_new(service).map_err(|_| Errno::NO_MEMORY)?;
        let (own, engine) = (service.clone(), engine.clone());
        thread::spawn(c"qedr-rs-ud", move || own.run(&engine)).map(|()| service)
    }

    fn is_inherited(&self) -> bool {
        self.pid != process::id()
    }

    pub fn stop(&self) {
        if !self.is_inherited() {
            self.is_stopped.store(true, Relaxed);
            self.epoll.wake();
        }
    }

    fn run(&self, engine: &Engine) {
        let mut last_tick = Instant::now();
        while !self.is_stopped.load(Relaxed) {
            let Ok(mut tables) = engine.tables.lock() else { return };
            let mut is_ticking = false;
            let is_due = last_tick.elapsed() >= Duration::from_millis(TICK_MS.into());
            for cq in tables.cqs.0.values_mut() {
                let Some(reader) = &cq.polled else { continue };
                if is_due && !(reader.had_traffic.swap(false, Relaxed) && cq.is_being_polled()) {
                    _ = self.take_back(cq);
                }
                is_ticking |= cq.polled.is_some();
            }
            drop(tables);
            if is_due {
                last_tick = Instant::now();
            }
            if self.serve(engine, if is_ticking { TICK_MS.into() } else { -1 }) && !is_ticking {
                last_tick = Instant::now();
            }
        }
    }

    /// Reads the sockets that are ready, and says whether it handed one over.
    fn serve(&self, engine: &Engine, timeout_ms: i32) -> bool {
        let mut has_handed_over = false;
        for file in self.epoll.readable(timeout_ms) {
            let reader = engine.tables.lock().ok().and_then(|it| it.readers.get(&file).cloned());
            if let Some(reader) = reader.filter(|reader| reader.drain(engine)) {
                let handed =
                    engine.tables.lock().ok().and_then(|mut it| self.hand_over(&mut it, reader));
                has_handed_over |= handed.is_some();
            }
        }
        has_handed_over
    }

    fn hand_over(&self, tables: &mut Tables, reader: Arc<Reader>) -> Option<()> {
        let is_open = tables.readers.contains_key(&reader.socket.file.number());
        let cq = tables.cqs.0.get_mut(&tables.qps.get(&reader.qp_num)?.receive.cq)?;
        (is_open && !self.is_stopped.load(Relaxed) && cq.polled.is_none() && cq.is_being_polled())
            .then(|| {
                // Even an entry that asks for no events would cost each datagram a callback.
                self.epoll.remove(&reader.socket.file);
                cq.polled = Some(reader);
                cq.publish();
            })
    }

    /// Watches the socket that a CQ's pollers have been reading, if there is one. If the kernel has
    /// no memory for that, it stays theirs.
    pub fn take_back(&self, cq: &mut Cq) -> Result<()> {
        let Some(reader) = &cq.polled else { return Ok(()) };
        self.epoll.add(&reader.socket.file)?;
        cq.polled = None;
        cq.publish();
        Ok(())
    }
}

/// Does the thread's work once, without waiting.
pub(super) fn stand_in(engine: &Engine) {
    let service = engine.tables.lock().ok().and_then(|tables| tables.service.clone());
    if let Some(service) = service.filter(|service| !service.is_inherited()) {
        if service.serve(engine, 0) {
            service.epoll.wake();
        }
    }
}

/// Has the service watch a socket, and starts the thread for the first.
pub(super) fn watch(engine: &Arc<Engine>, reader: &Arc<Reader>) -> Result<()> {
    let mut tables = engine.control()?;
    tables.readers.try_reserve(1)?;
    let running = tables.service.clone().filter(|service| !service.is_inherited());
    let service = running.map_or_else(|| Service::start(engine), Ok)?;
    let added = tables.service.insert(service).epoll.add(&reader.socket.file);
    if added.is_ok() {
        tables.readers.insert(reader.socket.file.number(), reader.clone());
    }
    tables.stop_if_unused();
    added
}

impl Tables {
    /// Undoes [`watch`] for some of a QP's sockets.
    pub(super) fn unwatch(&mut self, qp_num: u32, is_unwanted: impl Fn(&Reader) -> bool) {
        let is_unwanted = |reader: &Reader| reader.qp_num == qp_num && is_unwanted(reader);
        let Some(service) = &self.service else { return };
        let cq = self.qps.get(&qp_num).and_then(|qp| self.cqs.0.get_mut(&qp.receive.cq));
        if let Some(cq) = cq.filter(|cq| cq.polled.as_deref().is_some_and(is_unwanted)) {
            cq.polled = None;
            cq.publish();
        }
        self.readers.retain(|_, reader| {
            is_unwanted(reader).then(|| service.epoll.remove(&reader.socket.file)).is_none()
        });
        self.stop_if_unused();
    }

    fn stop_if_unused(&mut self) {
        self.service.take_if(|_| self.readers.is_empty()).inspect(|service| service.stop());
    }
}
