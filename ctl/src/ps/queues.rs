//! A context's QPs, CQs and SRQs, as `ps` and `metrics` report them.

use super::procfs::printable;
use super::table::{Table, has_unpolled};
use crate::adapter::Protocol;
use crate::sysfs;
use qedr_telemetry::{self as layout, DEPARTURES, Label, Record, UD_DROPS, kind, requests};
use qedr_verbs::sys::*;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::net::{IpAddr, Ipv6Addr};
use zerocopy::transmute;

const TRANSPORTS: [(ibv_qp_type, &str); 4] = [
    (IBV_QPT_RC, "RC"),
    (IBV_QPT_UD, "UD"),
    (IBV_QPT_XRC_SEND, "XRC send"),
    (IBV_QPT_XRC_RECV, "XRC receive"),
];
const STATES: [(ibv_qp_state, &str); 7] = [
    (IBV_QPS_RESET, "RESET"),
    (IBV_QPS_INIT, "INIT"),
    (IBV_QPS_RTR, "RTR"),
    (IBV_QPS_RTS, "RTS"),
    (IBV_QPS_SQD, "SQD"),
    (IBV_QPS_SQE, "SQE"),
    (IBV_QPS_ERR, "ERR"),
];

/// One open device.
#[derive(Debug, Serialize)]
pub struct Context {
    pub adapter: String,
    /// The provider's.
    pub version: String,
    pub coalesces: bool,
    pub like_stock: Vec<&'static str>,
    pub qps: Vec<Qp>,
    pub cqs: Vec<Cq>,
    pub srqs: Vec<Srq>,
}

/// Names an object from one look to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id {
    table: u64,
    object: u64,
}

#[derive(Debug, Serialize)]
pub struct Qp {
    #[serde(skip)]
    pub id: Id,
    pub number: u64,
    pub transport: &'static str,
    /// `None` on iWARP, where the kernel moves a QP without telling the provider.
    pub state: Option<&'static str>,
    pub peer: Option<Peer>,
    pub send: Option<Queue>,
    pub receive: Option<Queue>,
    pub sent_by_dpm: u64,
    /// The numbers of the objects that it uses.
    pub send_cq: Option<u64>,
    pub receive_cq: Option<u64>,
    pub srq: Option<u64>,
    pub last_error: Option<Failure>,
    pub ud_drops: BTreeMap<&'static str, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Peer {
    pub gid: IpAddr,
    pub qp: u64,
}

/// A failed completion.
#[derive(Debug, Serialize)]
pub struct Failure {
    pub status: ibv_wc_status,
    pub description: String,
    pub wr_id: u64,
}

/// A send queue, a receive queue or an SRQ.
#[derive(Debug, Serialize)]
pub struct Queue {
    pub depth: u64,
    pub posted: u64,
    /// Posted, with no completion polled for them or for a later request.
    pub outstanding: u64,
    pub refused_full: u64,
    pub refused_beyond_caps: u64,
    /// Posts a second, since the look before.
    pub rate: Option<u64>,
    /// Whether a signaled send is outstanding. Unsignaled ones may stay so for ever.
    #[serde(skip)]
    pub awaits_completion: bool,
}

#[derive(Debug, Serialize)]
pub struct Cq {
    #[serde(skip)]
    pub id: Id,
    pub number: u64,
    pub capacity: u64,
    /// The adapter's CQEs, of which one can complete many requests.
    pub polled: u64,
    pub rate: Option<u64>,
    pub armed: bool,
    /// Whether a completion waits, if the process's memory may be read.
    pub unpolled: Option<bool>,
}

#[derive(Debug, Serialize)]
pub struct Srq {
    #[serde(skip)]
    pub id: Id,
    pub number: u64,
    #[serde(flatten)]
    pub queue: Queue,
}

impl Context {
    /// Makes sense of `table`, for the process whose `memory` is given.
    pub fn new(label: Label, table: &Table, memory: Option<&File>) -> Self {
        let is_iwarp = Protocol::of(&sysfs::device(label.device)) == Protocol::Iwarp;
        let numbers = table.records.iter().map(|record| (record.id, record.number)).collect();
        let of_kind = |wanted| {
            let mut records: Vec<_> = table.records.iter().filter(|r| r.kind == wanted).collect();
            records.sort_by_key(|record| record.number);
            records.into_iter().map(|record| (Id { table: table.inode, object: record.id }, record))
        };
        let cq = |(id, record): (Id, &Record)| Cq {
            id,
            number: record.number,
            capacity: record.cq.capacity,
            polled: record.cq.consumed,
            rate: None,
            armed: record.cq.armed != 0,
            unpolled: has_unpolled(record, memory),
        };
        let srq = |(id, record): (Id, &Record)| {
            let completed = record.rq.completed.wrapping_add(record.rq.others);
            let queue = Queue::new(&layout::Queue { completed, ..record.rq }, record.rq_depth);
            Srq { id, number: record.number, queue }
        };
        let is_off = |&(bit, _): &(usize, _)| label.like_stock >> bit & 1 != 0;
        Self {
            adapter: printable(label.device),
            version: printable(label.version),
            coalesces: label.coalesces,
            like_stock: DEPARTURES.into_iter().enumerate().filter(is_off).map(|d| d.1).collect(),
            qps: of_kind(kind::QP).map(|(id, r)| Qp::new(id, r, &numbers, is_iwarp)).collect(),
            cqs: of_kind(kind::CQ).map(cq).collect(),
            srqs: of_kind(kind::SRQ).map(srq).collect(),
        }
    }
}

impl Qp {
    fn new(id: Id, record: &Record, numbers: &HashMap<u64, u64>, is_iwarp: bool) -> Self {
        let name = |names: &[(u32, &'static str)], value: u64| {
            names
                .iter()
                .find(|&&(known, _)| value == u64::from(known))
                .map_or("unknown", |row| row.1)
        };
        let last_error = (record.error_status != 0).then(|| {
            let status = record.error_status.try_into().unwrap_or(IBV_WC_GENERAL_ERR);
            let description = qedr_verbs::status_text(status).to_owned();
            Failure { status, description, wr_id: record.error_wr_id }
        });
        let transport = name(&TRANSPORTS, record.transport);
        let state = match name(&STATES, record.state) {
            // The adapter moves a connected QP there at its first failure.
            _ if last_error.is_some() && transport != "UD" => Some("ERR"),
            state => Some(state).filter(|&state| !is_iwarp || state == "ERR"),
        };
        let gid: [u8; 16] = transmute!(record.peer_gid);
        let gid = Some(Ipv6Addr::from(gid)).filter(|gid| !gid.is_unspecified());
        let queue = |counts, depth| (depth != 0).then(|| Queue::new(counts, depth));
        let drops = UD_DROPS.iter().copied().zip(record.ud_drops).filter(|_| transport == "UD");
        Self {
            id,
            number: record.number,
            transport,
            state,
            peer: gid.map(|gid| Peer { gid: gid.to_canonical(), qp: record.peer_qp_number }),
            send: queue(&record.sq, record.sq_depth),
            receive: queue(&record.rq, record.rq_depth),
            sent_by_dpm: record.sq.others,
            send_cq: numbers.get(&record.send_cq).copied(),
            receive_cq: numbers.get(&record.recv_cq).copied(),
            srq: numbers.get(&record.srq).copied(),
            last_error,
            ud_drops: drops.collect(),
        }
    }
}

impl Queue {
    fn new(counts: &layout::Queue, depth: u64) -> Self {
        let beyond_completed = |count: u64| requests(count.wrapping_sub(counts.completed));
        // The counts are read one after the other, so a busy queue's can seem to cross.
        let outstanding = Some(beyond_completed(counts.posted)).filter(|&n| n <= u32::MAX.into());
        let outstanding = outstanding.unwrap_or(0);
        Self {
            depth,
            posted: requests(counts.posted).saturating_add(counts.posted_before_reset),
            outstanding,
            refused_full: counts.refused_full,
            refused_beyond_caps: counts.refused_beyond_caps,
            rate: None,
            awaits_completion: (1..=outstanding).contains(&beyond_completed(counts.posted_at[1])),
        }
    }

    /// How many requests have been completed.
    pub fn completed(&self) -> u64 {
        self.posted.saturating_sub(self.outstanding)
    }
}
