//! iWARP's listeners and handshakes, which qed and the firmware's TCP stack share on an adapter.

use crate::events::{Events, Iwarp, News};
use anyhow::{Context, Result};
use qedr_guest::Message;
use qedr_model::{AdapterId, Fabric, QpId};
use std::collections::HashMap;

struct Listener {
    adapter: AdapterId,
    address: String,
    port: u16,
}

/// An end of a connection.
#[derive(Clone, Copy)]
struct Endpoint {
    context: u64,
    /// The peer has left, and this end closes when its QP is next modified.
    closing: bool,
}

/// All listeners, unanswered requests and connections, with qedr's names for them.
#[derive(Default)]
pub struct Connections {
    /// A rejected peer resets the connection, rather than closing it in order.
    pub reset_on_reject: bool,
    listeners: HashMap<u64, Listener>,
    /// The QP that asks, by the context of its endpoint, which also numbers the request.
    requests: HashMap<u64, QpId>,
    endpoints: HashMap<QpId, Endpoint>,
}

impl Connections {
    /// How many listeners, requests and endpoints there are.
    pub fn count(&self) -> usize {
        self.listeners.len() + self.requests.len() + self.endpoints.len()
    }

    /// Carries out one of the stand-in's five connection calls.
    pub fn call(
        &mut self,
        fabric: &mut Fabric,
        events: &mut [Events],
        adapter: AdapterId,
        call: &Message,
    ) -> Result<()> {
        let context = call.get("context")?;
        let qp = || call.get("qp").map(|number| QpId { adapter, number });
        let greeting: Option<String> = call.optional("greeting")?;
        let news = News { request: context, greeting: greeting.as_deref() };
        let mut tell = |adapter: AdapterId, event, context, errno, news| {
            events[usize::from(adapter)].connection(event, context, errno, news);
        };
        match call.head() {
            "listen" => {
                let (address, port) = (call.get("address")?, call.get("port")?);
                self.listeners.insert(context, Listener { adapter, address, port });
            }
            "unlisten" => drop(self.listeners.remove(&context).context("no such listener")?),
            "connect" => match self.listener(&call.get::<String>("address")?, call.get("port")?) {
                Some((passive, listener)) => {
                    self.requests.insert(context, qp()?);
                    tell(passive, Iwarp::MpaRequest, listener, 0, news);
                }
                None => {
                    tell(adapter, Iwarp::ActiveComplete, context, libc::ECONNRESET, News::default())
                }
            },
            answer => {
                let request = call.get("request")?;
                let active = self.requests.remove(&request).context("no such request")?;
                let errno = if answer == "accept" { 0 } else { libc::ECONNREFUSED };
                if errno == 0 {
                    fabric.connect(active, qp()?)?;
                    for (qp, context) in [(active, request), (qp()?, context)] {
                        self.endpoints.insert(qp, Endpoint { context, closing: false });
                    }
                }
                let ours =
                    if errno != 0 && self.reset_on_reject { libc::ECONNRESET } else { errno };
                tell(adapter, Iwarp::PassiveComplete, context, ours, News::default());
                tell(active.adapter, Iwarp::ActiveComplete, request, errno, news);
            }
        }
        Ok(())
    }

    /// The adapter and context of the listener on exactly this address and port.
    fn listener(&self, address: &str, port: u16) -> Option<(AdapterId, u64)> {
        let mut all = self.listeners.iter();
        let (&context, listener) =
            all.find(|(_, one)| one.address == address && one.port == port)?;
        Some((listener.adapter, context))
    }

    /// Reports an error on a connected QP.
    pub fn raise(&self, events: &mut Events, qp: QpId, event: Iwarp) {
        if let Some(endpoint) = self.endpoints.get(&qp) {
            events.connection(event, endpoint.context, 0, News::default());
        }
    }

    /// A connection has ended. The end that didn't ask for it is told, and then closes its side.
    pub fn ended(&mut self, events: &mut Events, qp: QpId, initiator: bool, graceful: bool) {
        let errno = if graceful { 0 } else { libc::ECONNRESET };
        if initiator {
            self.close(events, qp, errno);
        } else if let Some(endpoint) = self.endpoints.get_mut(&qp) {
            endpoint.closing = true;
            events.connection(Iwarp::Disconnect, endpoint.context, errno, News::default());
        }
    }

    /// A QP has been modified.
    pub fn modified(&mut self, events: &mut Events, qp: QpId) {
        if self.endpoints.get(&qp).is_some_and(|endpoint| endpoint.closing) {
            self.close(events, qp, 0);
        }
    }

    /// Closes a QP's end of its connection, if it has one.
    pub fn close(&mut self, events: &mut Events, qp: QpId, errno: i32) {
        if let Some(endpoint) = self.endpoints.remove(&qp) {
            events.connection(Iwarp::Close, endpoint.context, errno, News::default());
        }
    }
}
