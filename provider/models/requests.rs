//! Lists of good and bad send requests, against an encoder that works a byte at a time.

use super::Input;
use super::device::{FakeDevice, ICID, SQ_DOORBELL, either_path, with_device};
use crate::context::Protocol;
use crate::error::Result;
use crate::hw::cqe::Cqe;
use crate::hw::sq::{Operation, Remote};
use crate::path::Path;
use crate::qp::Qp;
use crate::qp::connected::Receives;
use crate::queue::sq::{self, Piece, SendQueue};
use crate::queue::work::Occupancy;
use rdma_core_sys::*;
use std::collections::VecDeque;
use zerocopy::IntoBytes;

/// A request, with inline pieces in allocations of their own so that a sanitiser sees overruns.
#[derive(Default)]
struct Request {
    /// The WQE's `req_type`.
    kind: usize,
    flags: u32,
    imm: u32,
    srq: u32,
    remote: (u64, u32),
    operands: (u64, u64),
    count: usize,
    sges: Vec<ibv_sge>,
    pieces: Vec<Vec<u8>>,
}

impl Piece for Vec<u8> {
    fn length(&self) -> usize {
        self.len()
    }

    fn bytes(&self) -> &[u8] {
        self
    }
}

impl Request {
    fn new(input: &mut Input) -> Self {
        let mut this = Self {
            kind: input.below(8),
            flags: if input.one_in(20) { input.u32() } else { input.below(16) as u32 },
            imm: input.u32(),
            srq: input.u32(),
            remote: (input.u64(), input.u32()),
            operands: (input.u64(), input.u64()),
            count: if input.one_in(2) { 1 } else { input.below(6) },
            ..Self::default()
        };
        for _ in 0..this.count {
            let mut sge = ibv_sge {
                addr: input.u64(),
                length: input.u32() >> input.below(32),
                lkey: input.u32(),
            };
            if this.is_inline() {
                sge.length = (input.below(140) + input.below(140)) as u32 >> input.below(5);
                this.pieces.push((0..sge.length).map(|at| (at ^ sge.lkey) as u8 | 1).collect());
            }
            this.sges.push(sge);
        }
        this
    }

    fn is_inline(&self) -> bool {
        self.flags & IBV_SEND_INLINE != 0 && self.kind < 5
    }

    fn length(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.length)).sum()
    }

    fn add_to(&self, queue: &mut SendQueue) -> Result<Occupancy> {
        let (imm, (first, second)) = (self.imm, self.operands);
        let remote = Remote { remote_va: self.remote.0, r_key: self.remote.1 };
        let operation = [
            Operation::send(),
            Operation::send_imm(imm),
            Operation::send_invalidate(imm),
            Operation::write(remote),
            Operation::write_imm(remote, imm),
            Operation::read(remote),
            Operation::compare_swap(remote, first, second),
            Operation::fetch_add(remote, first),
        ][self.kind];
        let srq = if queue.options.xrc { self.srq } else { 0 };
        let request = sq::Request { wr_id: 0, flags: self.flags, srq, operation };
        either_path(|path| match self.is_inline() {
            true => queue.add_inline(path, &request, &self.pieces),
            false => queue.add(path, &request, &self.sges),
        })
    }

    /// The tag as it goes on the wire.
    fn wire_imm(&self) -> Vec<u8> {
        match self.kind {
            1 | 4 => self.imm.to_ne_bytes().into(),
            2 => self.imm.to_be_bytes().into(),
            _ => vec![],
        }
    }

    /// `None` if the request is invalid.
    fn wqe(&self, xrc: bool, iwarp: bool, previous: u8) -> Option<Vec<u8>> {
        let (kind, length) = (self.kind, self.length());
        let valid = match kind {
            1 | 4 if iwarp => false,
            6 | 7 => self.count == 1,
            _ if self.is_inline() => length <= if iwarp { 128 } else { 256 },
            _ => self.count <= 4 && length <= 1 << 31,
        };
        valid.then_some(())?;
        let mut wqe: Vec<_> = self.wire_imm().into_iter().rev().collect();
        wqe.resize(4, 0);
        wqe.extend((if kind < 6 { length as u32 } else { 0 }).to_le_bytes());
        wqe.extend((if xrc { self.srq } else { 0 }).to_le_bytes());
        let bit = |flag, to: u8| if self.flags & flag != 0 { to } else { 0 };
        let flags = bit(IBV_SEND_SIGNALED, 1) | bit(IBV_SEND_FENCE, 2) | bit(IBV_SEND_SOLICITED, 8);
        wqe.extend([
            kind as u8,
            flags | u8::from(self.is_inline() && length > 0) << 4,
            0,
            previous,
        ]);
        let (addr, key) = if kind < 3 { (0, 0) } else { self.remote };
        wqe.extend([addr, key.into()].map(u64::to_le_bytes).concat());
        match kind {
            6 => wqe.extend([self.operands.0, self.operands.1].map(u64::to_le_bytes).concat()),
            7 => wqe.extend([0, self.operands.0].map(u64::to_le_bytes).concat()),
            _ => {}
        }
        if self.is_inline() {
            let mut data = self.pieces.concat();
            data.resize(data.len().next_multiple_of(16), 0);
            wqe.extend(reversed_words(&data));
        } else {
            for sge in &self.sges {
                wqe.extend(
                    [
                        &sge.length.to_le_bytes()[..],
                        &sge.addr.to_le_bytes(),
                        &sge.lkey.to_le_bytes(),
                    ]
                    .concat(),
                );
            }
        }
        wqe[14] = (wqe.len() / 16) as u8;
        Some(wqe)
    }

    /// The burst after its first four bytes, if this request on an idle queue gets one.
    fn burst(&self, wqe: &[u8], enhanced: bool) -> Option<Vec<u8>> {
        let (params, mut payload) = if self.is_inline() {
            let kind = enhanced.then_some(self.kind)?;
            let (addr, key) = self.remote;
            let reth = [
                &addr.to_be_bytes()[..],
                &key.to_be_bytes(),
                &(self.length() as u32).to_be_bytes(),
            ]
            .concat();
            let payload =
                [if kind < 3 { vec![] } else { reth }, self.wire_imm(), self.pieces.concat()]
                    .concat();
            let flags = u32::from(wqe[13] & 1) << 30 | u32::from(wqe[13] >> 3 & 1) << 29 | 1 << 28;
            (
                1 << 6
                    | [0x04, 0x05, 0x17, 0x0a, 0x0b][kind] << 8
                    | (payload.len() as u32) << 16
                    | flags,
                payload,
            )
        } else {
            (self.kind >= 6 || self.length() <= 8192).then(|| (0, reversed_words(wqe)))?
        };
        payload.resize(payload.len().next_multiple_of(8), 0);
        Some([&(params | (1 + payload.len() as u32 / 8)).to_le_bytes()[..], &payload].concat())
    }
}

fn reversed_words(bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(8).flat_map(|word| word.iter().rev()).copied().collect()
}

/// Builds requests until they may fill the ring, and takes them back, which must leave no trace.
fn abort_a_batch(qp: &Qp, input: &mut Input) {
    let mut builder = qp.sq().unwrap().lock().unwrap();
    builder.start();
    let sges = &[ibv_sge::default(); 4][..input.below(5)];
    for _ in 0..input.below(256) {
        let begun = builder.begin(Path::Slow, Default::default());
        let built = begun.and_then(|()| builder.set_sges(Path::Slow, sges));
        if built.is_err() || builder.queue.options.xrc && builder.set_srq(1).is_err() {
            break;
        }
    }
    builder.queue.retract();
}

pub fn requests(bytes: &[u8]) {
    let mut input = Input(bytes);
    let iwarp = input.one_in(4);
    let (protocol, dpm) = if iwarp { (Protocol::Iwarp, 0x14) } else { (Protocol::Roce, 0x1b) };
    with_device(protocol, dpm, |device| play(device, iwarp, input));
}

fn play(device: FakeDevice, iwarp: bool, mut input: Input) {
    let (xrc, depth) = (input.one_in(4), 1 + input.below(200));
    let cap = ibv_qp_cap { max_send_wr: depth as u32, ..Default::default() };
    let (qp, qp_handle) =
        device.qp(1, cap, if xrc { Receives::None } else { Receives::Rq(device.cq) });
    let sq = || qp.sq().unwrap().lock().unwrap();
    let (ring_len, retire_chances) =
        (sq().queue.work.ring.extent().1 as usize, 1 + input.below(8).pow(2));

    // Each outstanding WQE, and where it starts.
    let mut outstanding = VecDeque::<(usize, Vec<u8>)>::new();
    let (mut at, mut posted, mut previous, mut cqes) = (0, 0u16, 0, 0);
    while !input.0.is_empty() {
        if input.one_in(8) {
            abort_a_batch(&qp, &mut input);
        }
        let count = if input.one_in(2) { 1 } else { 1 + input.below(6) };
        let list: Vec<_> = (0..count).map(|_| Request::new(&mut input)).collect();
        let (was_idle, mut accepted, mut errno) = (outstanding.is_empty(), 0, 0);
        for request in &list {
            let used: usize = outstanding.iter().map(|(_, wqe)| wqe.len()).sum();
            match request.wqe(xrc, iwarp, previous) {
                None => errno = libc::EINVAL,
                Some(wqe) if outstanding.len() == depth || used + wqe.len() > ring_len => {
                    errno = libc::ENOMEM
                }
                Some(wqe) => {
                    let start = at;
                    (at, previous) = ((at + wqe.len()) % ring_len, wqe[14]);
                    (posted, accepted) = (posted.wrapping_add(1), accepted + 1);
                    outstanding.push_back((start, wqe));
                    continue;
                }
            }
            break;
        }

        let mut guard = sq();
        let added: Vec<_> =
            list[..accepted].iter().map(|it| it.add_to(&mut guard.queue).unwrap()).collect();
        let refusal = list.get(accepted).map(|it| it.add_to(&mut guard.queue).unwrap_err().code());
        assert_eq!(refusal.unwrap_or(0), errno);
        match added.last() {
            Some(1) => guard.queue.submit_alone(),
            Some(_) => guard.queue.submit(),
            None => {}
        }
        let ring = guard.queue.work.ring.contents().as_bytes();
        for (start, wqe) in outstanding.iter().take(2).chain(outstanding.iter().rev().take(6)) {
            let in_ring: Vec<_> =
                (0..wqe.len()).map(|byte| ring[(start + byte) % ring_len]).collect();
            assert_eq!(&in_ring, wqe);
        }

        let mut expected = [0; 1024];
        if accepted > 0 {
            let value = u32::from(ICID) | u32::from(posted) << 16;
            let alone = (was_idle && accepted == 1).then(|| &outstanding[0].1);
            let burst = alone.and_then(|wqe| list[0].burst(wqe, !iwarp && !xrc));
            let start = if burst.is_some() { 0 } else { SQ_DOORBELL as usize };
            let stores = [value.to_le_bytes().into(), burst.unwrap_or_default()].concat();
            expected[start..start + stores.len()].copy_from_slice(&stores);
            assert_eq!(device.sq_record(), value.into());
        }
        assert_eq!(device.take_doorbells(), expected);

        if input.one_in(retire_chances) && !outstanding.is_empty() {
            let left = if input.one_in(2) { input.below(outstanding.len()) } else { 0 };
            let retired = outstanding.drain(..outstanding.len() - left);
            let signaled = retired.filter(|(_, wqe)| wqe[13] & 1 != 0).count();
            let srq_wr_id = posted.wrapping_sub(left as u16).into();
            device.cq.cursor.ring.at(cqes).write(Cqe { srq_wr_id, qp_handle, ..Cqe::default() });
            assert_eq!(device.poll(256).len(), signaled);
            cqes += 1;
            device.take_doorbells();
        }
    }
}
