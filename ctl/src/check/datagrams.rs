//! UD between two hosts. It goes by UDP, so their firewalls see it, as they never see RC.

use super::end::End;
use super::network::{Fault, Kind};
use super::route::{Route, mtu_bytes};
use super::wire::{Order, Reply, Wire, ask};
use anyhow::{Context as _, Result, ensure};
use qedr_verbs::pair::cap;
use qedr_verbs::{
    Ah, Buffer, Context, Cq, GRH_BYTES, Op, Pd, Qp, QpSpec, RecvWr, SendWr, Wc, gid_of, sys::*,
};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::time::{Duration, Instant};

const QKEY: u32 = 0x7165_6472;
/// A datagram may be lost, so each is sent up to this often.
const ATTEMPTS: u32 = 20;
/// The wait for each of those.
const WAIT: Duration = Duration::from_millis(250);
/// One for each datagram that can come.
const RECEIVES: u32 = 2 * ATTEMPTS;
/// The memory of one receive, and at the buffer's start that of the sends.
const SLOT: usize = GRH_BYTES + 4096;

/// Where datagrams go, and how long the long ones are.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Target {
    address: IpAddr,
    qp_num: u32,
    mtu: ibv_mtu,
}

/// Which datagrams an end has received: the short, and the long.
pub type Heard = [bool; 2];

/// What each end has received.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Datagrams {
    pub to_peer: Heard,
    pub from_peer: Heard,
}

/// One end's UD QP.
pub struct Endpoint {
    qp: Qp,
    cq: Cq,
    buffer: Buffer,
    pd: Pd,
    gid_index: u8,
    heard: Heard,
    /// Made for the first send.
    ah: Option<Ah>,
}

fn payload(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

impl Endpoint {
    /// Makes the QP, and posts its receives. There is none if the provider has UD turned off.
    pub fn open(end: &End) -> Result<Option<Self>> {
        let context = Context::open(&end.adapter)?;
        let (pd, cq) = (context.alloc_pd()?, context.create_cq(2 * RECEIVES, None)?);
        let qp = match QpSpec::ud(&pd, &cq, cap(RECEIVES, 1, 0)).create() {
            Err(error) if error.errno == libc::EOPNOTSUPP => return Ok(None),
            created => created?.0,
        };
        let buffer = pd.buffer((1 + RECEIVES as usize) * SLOT, IBV_ACCESS_LOCAL_WRITE)?;
        qp.start_ud(QKEY)?;
        let starts = (SLOT..buffer.size()).step_by(SLOT);
        let receive = |start: usize| RecvWr::new(start as u64, [buffer.sge(start..start + SLOT)]);
        qp.post_recv(&starts.map(receive).collect::<Vec<_>>())?;
        Ok(Some(Self { qp, cq, buffer, pd, gid_index: end.gid_index, heard: [false; 2], ah: None }))
    }

    pub fn qp_num(&self) -> u32 {
        self.qp.number()
    }

    /// Sends a short datagram and a long one.
    pub fn send(&mut self, to: Target) -> Result<()> {
        let ah = match self.ah.take() {
            Some(ah) => ah,
            None => self.pd.create_ah(self.gid_index, gid_of(to.address))?,
        };
        let ah = self.ah.insert(ah);
        let long = mtu_bytes(to.mtu);
        self.buffer.write(0, &[payload(1), payload(long)].concat());
        let send =
            |range| SendWr::new(0, Op::Send, [self.buffer.sge(range)]).to(ah.qp(to.qp_num, QKEY));
        Ok(self.qp.post_send(&[send(0..1), send(1..1 + long)])?)
    }

    /// What has arrived, after waiting a while for what has not.
    pub fn listen(&mut self) -> Result<Heard> {
        let start = Instant::now();
        loop {
            self.cq.poll(2 * RECEIVES as usize)?.iter().try_for_each(|wc| self.note(wc))?;
            if self.heard == [true; 2] || start.elapsed() > WAIT {
                return Ok(self.heard);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn note(&mut self, wc: &Wc) -> Result<()> {
        ensure!(wc.is_ok(), "a datagram completed with \"{}\"", wc.status_text());
        if wc.opcode == IBV_WC_RECV {
            let start = usize::try_from(wc.id)?;
            let bytes = self.buffer.read(start + GRH_BYTES..start + wc.byte_len as usize);
            ensure!(bytes == payload(bytes.len()), "wrong data in a datagram");
            self.heard[usize::from(bytes.len() > 1)] = true;
        }
        Ok(())
    }
}

/// Sends datagrams both ways until all have arrived, or for about five seconds. Returns `None` if
/// either host has UD turned off.
pub fn exchange(wire: &mut Wire, route: &Route) -> Result<Option<Datagrams>> {
    let far =
        ask!(wire, Order::OpenUd, Reply::OpenedUd(qp_num) => qp_num).context("at the responder")?;
    let Some((mut near, far)) = Endpoint::open(&route.requester)?.zip(far) else { return Ok(None) };
    let target = |end: &End, qp_num| Target { address: end.address, qp_num, mtu: route.terms.mtu };
    let (there, here) = (target(&route.responder, far), target(&route.requester, near.qp_num()));
    let mut heard = Datagrams { to_peer: [false; 2], from_peer: [false; 2] };
    for _ in 0..ATTEMPTS {
        near.send(there)?;
        heard.to_peer = ask!(wire, Order::SendUd(here), Reply::Heard(heard) => heard)
            .context("at the responder")?;
        heard.from_peer = near.listen()?;
        if [heard.to_peer, heard.from_peer] == [[true; 2]; 2] {
            break;
        }
    }
    Ok(Some(heard))
}

impl Datagrams {
    /// What their losses say of the network, given that RC gets through.
    pub fn faults(self) -> impl Iterator<Item = Fault> {
        let ways = [
            (self.to_peer, "to the peer", "the peer's"),
            (self.from_peer, "from the peer", "this host's"),
        ];
        ways.into_iter().filter_map(|(heard, way, whose)| {
            let (kind, detail) = match heard {
                [_, true] => return None,
                [true, false] => (
                    Kind::MtuMismatch,
                    format!("Short datagrams {way} arrive, and those of a full MTU are lost. Look for a route or a tunnel with a lower MTU."),
                ),
                [false, false] => (
                    Kind::UdDropped,
                    format!(
                        "RC gets through, and no datagram {way} does, so UCX and MPI would hang. UD goes by UDP, through \
                         {whose} firewall. Confine it with QEDR_RS_UD_PORTS=LOW-HIGH, and open those ports."
                    ),
                ),
            };
            Some(Fault { kind, detail, is_fatal: false })
        })
    }
}
