//! Real queues on a fake device, whose doorbells and recovery records are a file.

use crate::context::{Context, Protocol};
use crate::cq::Cq;
use crate::domain::Domain;
use crate::error::Result;
use crate::hw::cqe::CqeType;
use crate::io::memory::ForkCalls;
use crate::io::process::page_size;
use crate::path::Path;
use crate::qp::connected::{Blueprint, Receives};
use crate::qp::{Modification, Qp};
use crate::srq::Srq;
use crate::sync::lock::Threads;
use kernel_abi::*;
use rdma_core_sys::*;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

pub const SQ_DOORBELL: u32 = 0x210;
pub const ICID: u16 = 0x1234;
/// The pages of the file after the doorbell region.
const SQ_RECORD: u64 = 1;
const CQ_RECORD: u64 = 2;

/// A context, a protection domain and one CQ.
#[derive(Clone, Copy)]
pub struct FakeDevice<'a> {
    file: &'a File,
    context: &'a Context<'a>,
    domain: &'a Domain<'a>,
    pub cq: &'a Cq<'a>,
}

/// A change of state that the kernel accepts.
pub struct ToState(pub ibv_qp_state);

impl Modification for ToState {
    fn state(&self) -> Option<ibv_qp_state> {
        Some(self.0)
    }

    fn peer(&self) -> (Option<[u8; 16]>, Option<u32>) {
        (None, None)
    }

    fn is_loopback(&self) -> Option<bool> {
        None
    }

    fn command(&self) -> Result<()> {
        Ok(())
    }
}

fn page(index: u64) -> u64 {
    index * page_size() as u64
}

/// Tries the fast path and then the slow one, as the C shell does.
pub fn either_path<T>(mut attempt: impl FnMut(Path) -> Result<T>) -> Result<T> {
    attempt(Path::Fast).or_else(|_| attempt(Path::Slow))
}

pub fn with_device(protocol: Protocol, dpm_flags: u8, run: impl FnOnce(FakeDevice)) {
    let file = &tempfile::tempfile().unwrap();
    file.set_len(page(3)).unwrap();
    let response = AllocContextResponse {
        db_size: page_size() as u32,
        max_send_wr: 0x7fff,
        max_recv_wr: 0x7fff,
        max_srq_wr: 0x7fff,
        max_cqes: 65535 * 128,
        dpm_flags,
        ..Default::default()
    };
    let context = &Context::new(
        "fake",
        c"",
        protocol,
        file.as_raw_fd(),
        &response,
        ForkCalls::none(),
        Default::default(),
    )
    .unwrap();
    let answer =
        CreateCqResponse { db_offset: 0x260, db_rec_addr: page(CQ_RECORD), ..Default::default() };
    let domain = &Domain::plain();
    let cq = &Cq::new(context, 1, None, Threads::all(), |_, _| Ok(answer), || ()).unwrap();
    run(FakeDevice { file, context, domain, cq });
}

impl<'a> FakeDevice<'a> {
    /// A QP that is ready to send, and the handle for its CQEs.
    pub fn qp(self, qp_id: u32, cap: ibv_qp_cap, receives: Receives<'a>) -> (Qp<'a>, u64) {
        let blueprint =
            Blueprint { domain: self.domain, cap, signal_all: false, send_cq: self.cq, receives };
        let mut handle = 0;
        let create = |request: CreateQpRequest| {
            handle = u64::from(request.qp_handle_hi) << 32 | u64::from(request.qp_handle_lo);
            Ok(CreateQpResponse {
                qp_id,
                atomic_supported: 1,
                sq_db_offset: SQ_DOORBELL,
                sq_icid: ICID,
                sq_db_rec_addr: page(SQ_RECORD),
                rq_db_offset: 0x2c8,
                rq_db2_offset: 0x358,
                ..Default::default()
            })
        };
        let qp = blueprint.build(self.context, create, || ()).unwrap();
        qp.modify(&ToState(IBV_QPS_RTS)).unwrap();
        (qp, handle)
    }

    pub fn srq(self, depth: u32, xrc: Option<u16>) -> Srq<'a> {
        let answer = CreateSrqResponse { srq_id: xrc.unwrap_or(0), ..Default::default() };
        let mut srq = Srq::new(self.context, self.domain, depth, |_| Ok(answer)).unwrap();
        if xrc.is_some() {
            srq.complete_into(self.cq).unwrap();
        }
        srq
    }

    pub fn poll(self, most: usize) -> Vec<ibv_wc> {
        crate::io::written(most, |out: &mut [MaybeUninit<ibv_wc>]| {
            if most == 0 || !self.cq.attend() {
                return 0;
            }
            let mut poller = self.cq.poller.lock().unwrap();
            let plain = [CqeType::Requester, CqeType::ResponderRq]
                .into_iter()
                .find(|&it| self.cq.next_is(it));
            // Each must be right whatever waits, so the room's parity chooses.
            let polled = match plain.filter(|_| most % 2 == 1) {
                Some(cqe_type) => self.cq.poll_one(cqe_type, &mut poller, out),
                None => self.cq.poll(Path::Fast, &mut poller, out),
            };
            polled.unwrap_or_else(|count| self.cq.finish_poll(&mut poller, out, count))
        })
    }

    /// Takes what has been stored in the first window and its registers.
    pub fn take_doorbells(self) -> [u8; 1024] {
        let mut bytes = [0; 1024];
        self.file.read_exact_at(&mut bytes, 0).unwrap();
        self.file.write_all_at(&[0; 1024], 0).unwrap();
        bytes
    }

    fn record(self, index: u64) -> u64 {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, page(index)).unwrap();
        u64::from_le_bytes(bytes)
    }

    pub fn sq_record(self) -> u64 {
        self.record(SQ_RECORD)
    }

    /// How many of the CQ's entries the adapter knows to be free again.
    pub fn given_back(self) -> u64 {
        self.record(CQ_RECORD) >> 32
    }
}
