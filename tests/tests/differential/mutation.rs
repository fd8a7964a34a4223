//! Shows that the comparison can fail: spoils each byte of each field that our provider wrote.
//!
//! The fields are listed here from the adapter's headers, apart from the comparison's own list of
//! reserved bytes, so that a byte wrongly left aside there is found here.

use std::collections::BTreeMap;
use std::ops::Range;

use qedr_sim_control::model::{Queue, TraceEvent};
use serde::{Deserialize, Serialize};

use crate::compare::{Departure, compare};
use crate::generate::Shape;
use crate::reserved::{self, req_type::*, swapped};
use crate::script::Observer;
use crate::step::{Completion, Step};

/// A field's name, and the offsets of its bytes.
type Field = (&'static str, Vec<usize>);

fn field(name: &'static str, bytes: Range<usize>) -> Field {
    (name, bytes.collect())
}

/// The same three fields in every element from `start` on.
fn sges(wqe: &[u8], start: usize, layout: [(&'static str, Range<usize>); 3]) -> Vec<Field> {
    let at = |element: usize| {
        layout.clone().map(|(name, at)| field(name, element + at.start..element + at.end))
    };
    (start..wqe.len()).step_by(16).flat_map(at).collect()
}

fn send_wqe(wqe: &[u8], xrc: bool) -> Vec<Field> {
    let kind = wqe[12];
    let atomic = kind >= COMPARE_SWAP;
    let header = [
        ("imm_data", 0..4, matches!(kind, SEND_IMM | WRITE_IMM)),
        ("inv_key", 0..4, kind == SEND_INV),
        ("length", 4..8, !atomic),
        ("xrc_srq", 8..12, xrc),
        ("req_type", 12..13, true),
        ("flags", 13..14, true),
        ("wqe_size", 14..15, true),
        ("prev_wqe_size", 15..16, true),
        ("remote_va", 16..24, kind >= WRITE),
        ("r_key", 24..28, kind >= WRITE),
        ("dif_flags", 28..29, kind >= WRITE && !atomic),
        ("cmp_data", 32..40, kind == COMPARE_SWAP),
        ("swap_data", 40..48, atomic),
    ];
    let header = header.into_iter().filter(|row| row.2).map(|(name, bytes, _)| field(name, bytes));
    let data = match reserved::inline_length(wqe) {
        Some(length) => vec![("inline data", (32..32 + length).map(swapped).collect())],
        None => {
            let layout = [("SGE length", 0..4), ("SGE addr", 4..12), ("SGE l_key", 12..16)];
            sges(wqe, if atomic { 48 } else { 32 }, layout)
        }
    };
    header.chain(data).collect()
}

fn burst(bytes: &[u8], xrc: bool) -> (&'static str, Vec<Field>) {
    let mut fields = vec![field("icid", 0..2), field("prod_val", 2..4), field("params", 4..8)];
    if !reserved::is_enhanced(bytes) {
        let moved = |(name, at): Field| (name, at.into_iter().map(|at| swapped(8 + at)).collect());
        fields.extend(send_wqe(&reserved::legacy_wqe(bytes), xrc).into_iter().map(moved));
        return ("legacy burst", fields);
    }
    let (opcode, size) = (bytes[5], usize::from(u16::from_le_bytes([bytes[6], bytes[7] & 7])));
    let write = matches!(opcode, 0x0a | 0x0b);
    let parts = [
        ("remote_va", if write { 8 } else { 0 }),
        ("r_key", if write { 4 } else { 0 }),
        ("dma_length", if write { 4 } else { 0 }),
        ("imm_data or inv_key", if matches!(opcode, 0x04 | 0x0a) { 0 } else { 4 }),
    ];
    let mut at = 8;
    for (name, length) in parts {
        fields.push(field(name, at..at + length));
        at += length;
    }
    fields.push(field("payload", at..8 + size));
    ("enhanced burst", fields)
}

fn doorbell(queue: Queue) -> Vec<Field> {
    let rest = match queue {
        Queue::Cq(_) => {
            vec![field("agg_flags", 2..3), field("params", 3..4), field("consumer", 4..8)]
        }
        _ => vec![field("value", 2..4)],
    };
    [vec![field("icid", 0..2)], rest].concat()
}

/// The kind of thing that the provider wrote, and its fields.
fn fields(event: &TraceEvent, xrc: bool) -> (&'static str, Vec<Field>) {
    let receive = |last| [("SGE addr", 0..8), ("SGE length", 8..12), (last, 12..16)];
    match event {
        TraceEvent::Wqe { queue: Queue::Sq(_), bytes, .. } => ("SQ WQE", send_wqe(bytes, xrc)),
        TraceEvent::Wqe { queue: Queue::Rq(_), bytes, .. } => {
            ("RQ WQE", sges(bytes, 0, receive("SGE flags")))
        }
        TraceEvent::Wqe { bytes, .. } => {
            let header = vec![field("wr_id", 0..8), field("num_sges", 8..9)];
            ("SRQ WQE", [header, sges(bytes, 16, receive("SGE l_key"))].concat())
        }
        TraceEvent::SrqProducers { .. } => {
            ("SRQ pair", vec![field("sge_prod", 0..4), field("wqe_prod", 4..8)])
        }
        TraceEvent::Burst { bytes, .. } => burst(bytes, xrc),
        TraceEvent::Doorbell { queue, register, .. } => {
            let kind = match register {
                0x210 => "SQ doorbell",
                0x260 => "CQ doorbell",
                0x358 => "second RQ doorbell",
                _ => "RQ doorbell",
            };
            (kind, doorbell(*queue))
        }
        TraceEvent::Record { queue, .. } => ("recovery record", doorbell(*queue)),
        TraceEvent::Cqe { .. } => ("CQE", Vec::new()),
    }
}

fn spoil(event: &mut TraceEvent, offset: usize, bits: u8) {
    match event {
        TraceEvent::Wqe { bytes, .. } | TraceEvent::Burst { bytes, .. } => bytes[offset] ^= bits,
        TraceEvent::Doorbell { value, .. } | TraceEvent::Record { value, .. } => {
            *value ^= u64::from(bits) << (8 * offset);
        }
        TraceEvent::SrqProducers { elements, wqes, .. } => {
            *[elements, wqes][offset / 4] ^= u32::from(bits) << (8 * (offset % 4));
        }
        TraceEvent::Cqe { .. } => unreachable!("the adapter writes CQEs"),
    }
}

type Spoiler = fn(&mut Completion);

const COMPLETION_FIELDS: [(&str, Spoiler); 8] = [
    ("wr_id", |wc| wc.id ^= 1 << 63),
    ("status", |wc| wc.status ^= 1),
    ("opcode", |wc| wc.opcode ^= 1),
    ("byte_len", |wc| wc.byte_len ^= 1),
    ("qp_num", |wc| wc.qp_num ^= 1),
    ("wc_flags", |wc| wc.flags ^= 1),
    ("imm_data", |wc| wc.imm = Some(!wc.imm.unwrap_or(0))),
    ("invalidated_rkey", |wc| wc.invalidated = Some(!wc.invalidated.unwrap_or(0))),
];

/// How many wrong values were caught in each field. One that is not caught panics.
#[derive(Default, Serialize, Deserialize)]
pub struct Mutations {
    pub caught: BTreeMap<String, u64>,
}

impl Observer for Mutations {
    fn observe(&mut self, _: &Shape, stock: &Step, ours: &Step, _: &[Departure]) {
        // Each try compares the whole step, so long ones would cost much and show nothing new.
        if ours.trace.len() > 6 {
            return;
        }
        let mut random = fastrand::Rng::with_seed(self.caught.values().sum());
        let mut wrong = ours.clone();
        for (index, event) in ours.trace.iter().enumerate() {
            let (kind, fields) = fields(event, ours.xrc);
            for (name, offsets) in fields {
                for &offset in &offsets {
                    let bits = 1 << random.u8(..8);
                    spoil(&mut wrong.trace[index], offset, bits);
                    assert!(
                        compare(stock, &wrong).is_err(),
                        "{kind} {name}, byte {offset}: {event}"
                    );
                    spoil(&mut wrong.trace[index], offset, bits);
                }
                *self.caught.entry(format!("{kind}: {name}")).or_default() += offsets.len() as u64;
            }
        }
        for (index, &right) in ours.completions.iter().enumerate() {
            for (name, spoil) in COMPLETION_FIELDS {
                spoil(&mut wrong.completions[index]);
                assert!(compare(stock, &wrong).is_err(), "{name} of {right:?}");
                wrong.completions[index] = right;
                *self.caught.entry(format!("completion: {name}")).or_default() += 1;
            }
        }
    }
}
