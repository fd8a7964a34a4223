//! Real queues on a pretended device, whose doorbells and records are a file in memory.

use crate::context::{Context, Protocol};
use crate::cq::Cq;
use crate::domain::Domain;
use crate::ffi::object::{self, Unfinished, body};
use crate::io::memory::ForkCalls;
use crate::io::process::page_size;
use crate::qp::{Blueprint, Qp};
use crate::queue::shared::Srq;
use crate::sync::lock::Threads;
use kernel_abi::*;
use rdma_core_sys::*;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

pub const SQ_DOORBELL: u32 = 0x210;
pub const ICID: u16 = 0x1234;
/// The pages of the file after the doorbell region.
const SQ_RECORD: u64 = 1;
const CQ_RECORD: u64 = 2;

/// A context and one CQ. What is made on it must be destroyed first.
pub struct Stage {
    file: File,
    context: *mut Context<'static>,
    domain: *mut Domain<'static>,
    pub cq: *mut ibv_cq,
}

extern "C" fn no_fork(_: *mut c_void, _: usize) -> c_int {
    0
}

fn page(index: u64) -> u64 {
    index * page_size() as u64
}

impl Stage {
    pub fn new(protocol: Protocol, dpm_flags: u8) -> Self {
        // SAFETY: the descriptor is new.
        let file = unsafe { File::from_raw_fd(libc::memfd_create(c"device".as_ptr(), 0)) };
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
        let fork = ForkCalls { exclude: no_fork, include: no_fork };
        let context =
            Context::new("stage", c"", protocol, file.as_raw_fd(), &response, fork).unwrap();
        let context = Box::into_raw(Box::new(context));
        let answer = CreateCqResponse {
            db_offset: 0x260,
            db_rec_addr: page(CQ_RECORD),
            ..Default::default()
        };
        // SAFETY: the context lives until the stage is dropped.
        let cq = Cq::new(unsafe { &*context }, 1, None, Threads::MANY, |_, _| Ok(answer), || ());
        let cq = Unfinished::new().unwrap().finish(cq.unwrap());
        Self { file, context, domain: Box::into_raw(Box::new(Domain::plain())), cq }
    }

    fn parts(&self) -> (&'static Context<'static>, &'static Domain<'static>, &'static Cq<'static>) {
        // SAFETY: they live until the stage is dropped, which outlives what is made on it.
        unsafe { (&*self.context, &*self.domain, body(self.cq)) }
    }

    /// A QP that is ready to send, and what it asked the kernel for. With no `receives`, it is XRC.
    pub fn qp(
        &self,
        qp_id: u32,
        cap: ibv_qp_cap,
        receives: Option<Option<*mut ibv_srq>>,
    ) -> (*mut ibv_qp, CreateQpRequest) {
        let (context, domain, cq) = self.parts();
        // SAFETY: the caller destroys the QP before its SRQ.
        let receives = receives.map(|srq| (cq, srq.map(|srq| unsafe { body(srq) })));
        let blueprint = Blueprint { domain, cap, signal_all: false, send_cq: cq, receives };
        let mut asked = CreateQpRequest::default();
        let create = |request| {
            asked = request;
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
        let qp = Qp::new(context, &blueprint, create, || ()).unwrap();
        qp.modify(Some(IBV_QPS_RTS), || None, || Ok(())).unwrap();
        (Unfinished::new().unwrap().finish(qp), asked)
    }

    pub fn srq(&self, max_wr: u32, xrc: Option<u16>) -> *mut ibv_srq {
        let (context, domain, cq) = self.parts();
        let attr = ibv_srq_attr { max_wr, ..Default::default() };
        let answer = CreateSrqResponse { srq_id: xrc.unwrap_or(0), ..Default::default() };
        let mut srq = Srq::new(context, domain, &attr, |_| Ok(answer)).unwrap();
        if xrc.is_some() {
            srq.complete_into(cq).unwrap();
        }
        Unfinished::new().unwrap().finish(srq)
    }

    /// Takes what has been stored in the first window and its registers.
    pub fn take_doorbells(&self) -> [u8; 1024] {
        let mut bytes = [0; 1024];
        self.file.read_exact_at(&mut bytes, 0).unwrap();
        self.file.write_all_at(&[0; 1024], 0).unwrap();
        bytes
    }

    fn record(&self, index: u64) -> u64 {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, page(index)).unwrap();
        u64::from_le_bytes(bytes)
    }

    pub fn sq_record(&self) -> u64 {
        self.record(SQ_RECORD)
    }

    /// How many of the CQ's entries the adapter knows to be free again.
    pub fn given_back(&self) -> u64 {
        self.record(CQ_RECORD) >> 32
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // SAFETY: all three are ours, and nothing that borrows them is left.
        unsafe {
            object::free(self.cq);
            drop((Box::from_raw(self.domain), Box::from_raw(self.context)));
        }
    }
}
