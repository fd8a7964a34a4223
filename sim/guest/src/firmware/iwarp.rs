//! iWARP's QPs, and the TCP and MPA handshakes that firmware makes for qed.

use super::{ADAPTERS, Call, Firmware, syn};
use crate::memory::{self, PHYSICAL};
use anyhow::{Context, Result, anyhow, bail};
use qedr_guest::Message;
use qedr_model::{AdapterId, AsyncKind, Object, QpChanges, QpId, QpKind, QpParams, QpState};
use std::collections::HashMap;

/// Of `iwarp_eqe_async_opcode`.
#[derive(Clone, Copy)]
enum Opcode {
    ConnectComplete = 0,
    MpaReplyArrived = 1,
    MpaHandshakeComplete = 2,
    CidCleaned = 3,
    ExceptionDetected = 4,
    QpInErrorState = 5,
    CqOverflow = 6,
    SrqLimit = 7,
    SrqEmpty = 8,
}

/// Of `iwarp_fw_return_code`.
#[derive(Clone, Copy)]
enum Code {
    Ok = 0,
    TcpReset = 7,
    TcpTimeout = 8,
    MpaReject = 9,
    MpaReset = 11,
    GoodClose = 19,
    BadClose = 20,
    LlpClosed = 21,
    LlpReset = 22,
    RemoteProtectionError = 26,
    LocalCatastrophic = 28,
    RemoteOperationError = 30,
}

/// Where a QP's shared queue has the page lists of its SQ and its RQ.
const SQ_LIST: u64 = 0x5000;
const RQ_LIST: u64 = 0x4000;
/// Of `iwarp_modify_qp_new_state_type`.
const CLOSING: u8 = 1;

/// One end of a TCP connection whose handshakes are under way.
struct End {
    adapter: AdapterId,
    /// The `tcp_offload` ramrod that made it.
    offload: Message,
    /// Its QP, from its `mpa_offload` on.
    qp: Option<QpId>,
}

struct Handshake {
    active: End,
    /// There from when the passive qed has taken the SYN.
    passive: Option<End>,
}

/// One end of an established connection.
#[derive(Clone, Copy)]
struct Endpoint {
    handle: u64,
    /// The peer has left, and this end closes when its QP is next modified.
    closing: bool,
}

/// All that iWARP's firmware keeps beside the model.
#[derive(Default)]
pub struct Connections {
    macs: [u64; ADAPTERS as usize],
    /// The `create_qp` ramrods of QPs whose shared queue is not yet known.
    unplaced: HashMap<QpId, Message>,
    handshakes: Vec<Handshake>,
    endpoints: HashMap<QpId, Endpoint>,
}

impl Connections {
    /// How many handshakes and endpoints there are.
    pub fn count(&self) -> usize {
        self.handshakes.len() + self.endpoints.len()
    }

    fn take(&mut self, is_it: impl Fn(&Handshake) -> bool) -> Result<Handshake> {
        let index = self.handshakes.iter().position(is_it).context("no such connection")?;
        Ok(self.handshakes.remove(index))
    }
}

impl End {
    fn is(&self, adapter: AdapterId, cid: u16) -> bool {
        self.adapter == adapter && self.offload.get("cid").is_ok_and(|own: u16| own == cid)
    }

    /// Whether `offload` has this end's addresses and ports the other way round.
    fn faces(&self, offload: &Message) -> bool {
        let get =
            |message: &Message, side, what| message.get::<u128>(&format!("{side}_{what}")).ok();
        ["ip", "port"].iter().all(|what| {
            get(&self.offload, "local", what) == get(offload, "remote", what)
                && get(&self.offload, "remote", what) == get(offload, "local", what)
        })
    }

    /// Receives the private data of the peer's `mpa_offload`.
    fn receive(&self, from: Call<'_>) -> Result<()> {
        let len: u16 = from.message.get("outgoing_ulp_len")?;
        let mut data = vec![0; len.into()];
        let read = from.memory.read(PHYSICAL, from.message.get("outgoing_ulp_buffer")?, &mut data);
        read.map_err(|_| anyhow!("the private data is not in RAM"))?;
        let own = Call { adapter: self.adapter, message: &self.offload, ..from };
        own.write("incoming_ulp_buffer", &data)?;
        let [low, high] = len.to_le_bytes();
        own.write("async_eqe_output_buf", &[low, high, from.message.get("mode")?])
    }
}

impl Firmware {
    pub(super) fn iwarp_ramrod(&mut self, call: Call<'_>) -> Result<()> {
        let (Call { adapter, message, .. }, qp) = (call, qp(call)?);
        match message.head() {
            "create_qp" => drop(self.iwarp.unplaced.insert(qp, message.clone())),
            "modify_qp" => {
                let is_closing = message.get::<u8>("transition_to_state")? == CLOSING;
                let state = Some(if is_closing { QpState::Sqd } else { QpState::Error });
                self.fabric.modify_qp(qp, QpChanges { state, ..QpChanges::default() })?;
                if self.iwarp.endpoints.get(&qp).is_some_and(|endpoint| endpoint.closing) {
                    self.close(qp, is_closing);
                }
            }
            "destroy_qp" => {
                self.fabric.destroy_qp(qp)?;
                self.tell(adapter, Opcode::CidCleaned, Code::Ok, qp.number.into());
            }
            "tcp_offload" if message.flag("connect_mode")? => self.take_syn(call)?,
            "tcp_offload" => self.send_syn(call)?,
            "mpa_offload" => self.send_mpa(call)?,
            "send_rtr" => self.establish(qp)?,
            other => bail!("{other} is not iWARP's"),
        }
        Ok(())
    }

    /// Notes the MAC address that an adapter answers to.
    pub fn add_mac(&mut self, call: Call<'_>) -> Result<()> {
        self.iwarp.macs[usize::from(call.adapter)] = call.message.get("mac")?;
        Ok(())
    }

    /// Gives the model the QP whose shared queue the stand-in has named.
    pub fn place_qp(&mut self, shared_queue: Call<'_>) -> Result<()> {
        let (id, address) = (qp(shared_queue)?, shared_queue.message.get::<u64>("address")?);
        let message = &self.iwarp.unplaced.remove(&id).context("there is no such new QP")?;
        let (call, has_srq) = (Call { message, ..shared_queue }, message.flag("srq_flg")?);
        let ring = |at, pages| anyhow::Ok(memory::ring(address + at, message.get(pages)?));
        let params = QpParams {
            user: call.user()?,
            kind: QpKind::Rc,
            pd: message.get("pd")?,
            handle: message.get("qp_handle_for_cqe")?,
            async_handle: 0,
            edpm_ack_always: false,
            sq: Some((ring(SQ_LIST, "sq_num_pages")?, call.cq("cq_cid_for_sq")?)),
            rq: (!has_srq).then_some(ring(RQ_LIST, "rq_num_pages")?),
            srq: has_srq.then_some(call.srq()?),
            recv_cq: Some(call.cq("cq_cid_for_rq")?),
        };
        Ok(self.fabric.create_qp_at(id.icid(), params).map(drop)?)
    }

    /// qed has sent a frame. If it is a SYN that found no listener, the host's own TCP resets it.
    pub fn transmit(&mut self, frame: &[u8]) -> Result<()> {
        let is_it = |one: &Handshake| syn::frame(&one.active.offload).is_ok_and(|syn| syn == frame);
        match self.iwarp.take(is_it) {
            Ok(refused) => self.finish(&refused.active, Opcode::ConnectComplete, Code::TcpReset),
            Err(_) => Ok(()),
        }
    }

    fn send_syn(&mut self, Call { adapter, message, .. }: Call<'_>) -> Result<()> {
        let active = End { adapter, offload: message.clone(), qp: None };
        let mac: u64 = message.get("remote_mac_addr")?;
        let Some(peer) = self.iwarp.macs.iter().position(|&own| own == mac) else {
            return self.finish(&active, Opcode::ConnectComplete, Code::TcpTimeout);
        };
        self.events[peer].syn(&syn::frame(message)?);
        self.iwarp.handshakes.push(Handshake { active, passive: None });
        Ok(())
    }

    fn take_syn(&mut self, Call { adapter, message, .. }: Call<'_>) -> Result<()> {
        let Handshake { active, .. } = self.iwarp.take(|one| one.active.faces(message))?;
        self.tell_end(&active, Opcode::ConnectComplete, Code::Ok)?;
        let passive = Some(End { adapter, offload: message.clone(), qp: None });
        self.iwarp.handshakes.push(Handshake { active, passive });
        Ok(())
    }

    /// The active end's request, or the passive end's answer.
    fn send_mpa(&mut self, call: Call<'_>) -> Result<()> {
        let cid = call.message.get("tcp_cid")?;
        let is_sender = |end: &End| end.is(call.adapter, cid);
        let Handshake { mut active, passive } =
            self.iwarp.take(|one| one.passive.iter().chain([&one.active]).any(is_sender))?;
        let mut passive = passive.context("TCP is not connected")?;
        if is_sender(&active) {
            active.qp = Some(qp(call)?);
            passive.receive(call)?;
            self.tell_end(&passive, Opcode::ConnectComplete, Code::Ok)?;
            if std::mem::take(&mut self.upsets.reset_on_request) {
                return self.finish_both([(&passive, Code::MpaReset), (&active, Code::MpaReset)]);
            }
        } else if call.message.flag("reject")? {
            active.receive(call)?;
            let ours = if self.upsets.reset_on_reject { Code::MpaReset } else { Code::MpaReject };
            return self.finish_both([(&passive, ours), (&active, Code::MpaReject)]);
        } else {
            passive.qp = Some(qp(call)?);
            active.receive(call)?;
            self.tell_end(&active, Opcode::MpaReplyArrived, Code::Ok)?;
        }
        self.iwarp.handshakes.push(Handshake { active, passive: Some(passive) });
        Ok(())
    }

    /// The active end is ready to receive, which completes the handshake.
    fn establish(&mut self, ours: QpId) -> Result<()> {
        let Handshake { active, passive } = self.iwarp.take(|one| one.active.qp == Some(ours))?;
        let passive = passive.context("TCP is not connected")?;
        let theirs = passive.qp.context("the request has not been accepted")?;
        if self.fabric.connect(ours, theirs).is_err() {
            return self.finish_both([(&passive, Code::MpaReset), (&active, Code::MpaReset)]);
        }
        for (qp, end) in [(ours, &active), (theirs, &passive)] {
            let handle = end.offload.get("handle_for_async")?;
            self.iwarp.endpoints.insert(qp, Endpoint { handle, closing: false });
        }
        self.finish_both([(&passive, Code::Ok), (&active, Code::Ok)])
    }

    fn finish_both(&mut self, ends: [(&End, Code); 2]) -> Result<()> {
        ends.iter()
            .try_for_each(|&(end, code)| self.finish(end, Opcode::MpaHandshakeComplete, code))
    }

    /// Ends a handshake, and gives its cid back. An established connection has moved to its QP's.
    fn finish(&mut self, end: &End, opcode: Opcode, code: Code) -> Result<()> {
        self.tell_end(end, opcode, code)?;
        self.tell(end.adapter, Opcode::CidCleaned, Code::Ok, end.offload.get("cid")?);
        Ok(())
    }

    /// Raises iWARP's form of one of the model's events, if it has one.
    pub(super) fn iwarp_event(&mut self, at: AdapterId, kind: AsyncKind, of: Object, handle: u64) {
        let exception = match kind {
            AsyncKind::SrqLimit => return self.tell(at, Opcode::SrqLimit, Code::Ok, handle),
            AsyncKind::SrqEmpty => return self.tell(at, Opcode::SrqEmpty, Code::Ok, handle),
            AsyncKind::CqOverflow => return self.tell(at, Opcode::CqOverflow, Code::Ok, handle),
            AsyncKind::AccessError => Code::RemoteProtectionError,
            AsyncKind::InvalidRequest => Code::RemoteOperationError,
            AsyncKind::QpCatastrophic => Code::LocalCatastrophic,
            _ => return,
        };
        let Object::Qp(qp) = of else { return };
        if let Some(&Endpoint { handle, .. }) = self.iwarp.endpoints.get(&qp) {
            self.tell(at, Opcode::ExceptionDetected, exception, handle);
        }
    }

    /// The end that didn't ask for a connection to end is told, and then closes its side.
    pub(super) fn connection_ended(&mut self, qp: QpId, initiator: bool, graceful: bool) {
        if initiator {
            self.close(qp, graceful);
        } else if let Some(endpoint) = self.iwarp.endpoints.get_mut(&qp) {
            endpoint.closing = true;
            let (code, handle) =
                (if graceful { Code::LlpClosed } else { Code::LlpReset }, endpoint.handle);
            self.tell(qp.adapter, Opcode::ExceptionDetected, code, handle);
        }
    }

    fn close(&mut self, qp: QpId, graceful: bool) {
        if let Some(Endpoint { handle, .. }) = self.iwarp.endpoints.remove(&qp) {
            let code = if graceful { Code::GoodClose } else { Code::BadClose };
            self.tell(qp.adapter, Opcode::QpInErrorState, code, handle);
        }
    }

    fn tell_end(&mut self, end: &End, opcode: Opcode, code: Code) -> Result<()> {
        self.tell(end.adapter, opcode, code, end.offload.get("handle_for_async")?);
        Ok(())
    }

    fn tell(&mut self, adapter: AdapterId, opcode: Opcode, code: Code, handle: u64) {
        self.events(adapter).raise(opcode as u8, code as u8, handle);
    }
}

/// The QP whose cid a call has.
fn qp(call: Call<'_>) -> Result<QpId> {
    Ok(QpId { adapter: call.adapter, number: call.cid()?.into() })
}
