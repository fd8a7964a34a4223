//! Posts a stream of receives, and completes them.

use crate::adapter::{CqWriter, Kind};
use crate::cases::Receives;
use crate::device::Device;
use qedr_verbs::inline::{ibv_post_recv, ibv_post_srq_recv};
use qedr_verbs::sys::*;
use std::ffi::c_int;
use std::ptr::null_mut;

/// The receives of one round, built once.
pub struct Receiver {
    list: usize,
    kind: Kind,
    /// The SRQ and its number, if the receives go to one.
    srq: Option<(*mut ibv_srq, u16)>,
    requests: Vec<ibv_recv_wr>,
    _sges: Vec<ibv_sge>,
}

// SAFETY: its pointers lead into its own vectors and to an SRQ, which any thread may use.
unsafe impl Send for Receiver {}

impl Receiver {
    pub fn new(
        device: &Device,
        shape: Receives,
        kind: Kind,
        srq: Option<(*mut ibv_srq, u16)>,
        count: usize,
    ) -> Self {
        let piece = |index| device.buffer.sge(index * 512..index * 512 + 256).raw();
        let mut sges: Vec<_> = (0..shape.sges).map(piece).collect();
        let (sg_list, num_sge) = (sges.as_mut_ptr(), sges.len().try_into().unwrap_or(0));
        let request = |wr_id| ibv_recv_wr { wr_id, next: null_mut(), sg_list, num_sge };
        let mut requests: Vec<_> = (1..=count as u64).map(request).collect();
        for list in requests.chunks_mut(shape.list) {
            for index in 1..list.len() {
                list[index - 1].next = &raw mut list[index];
            }
        }
        Self { list: shape.list, kind, srq, requests, _sges: sges }
    }

    pub fn requests(&self) -> usize {
        self.requests.len()
    }

    #[inline(always)]
    pub fn post(&self, qp: *mut ibv_qp) {
        let mut bad = null_mut();
        // SAFETY: the queues are alive, and providers only read the list.
        unsafe {
            match self.srq {
                Some((srq, _)) => self.each_list(|list| ibv_post_srq_recv(srq, list, &mut bad)),
                None => self.each_list(|list| ibv_post_recv(qp, list, &mut bad)),
            }
        }
    }

    #[inline(always)]
    fn each_list(&self, mut post: impl FnMut(*mut ibv_recv_wr) -> c_int) {
        let mut index = 0;
        while let Some(first) = self.requests.get(index) {
            assert!(post(std::ptr::from_ref(first).cast_mut()) == 0, "posting a receive failed");
            index += self.list;
        }
    }

    /// Completes the oldest round, and returns how many completions.
    #[inline(always)]
    pub fn complete(&self, cq: &mut CqWriter, handle: u64) -> usize {
        let srq = self.srq.map_or(0, |(_, number)| number);
        for wr_id in 1..=self.requests.len() as u64 {
            cq.write(self.kind, wr_id, handle, srq);
        }
        self.requests.len()
    }
}
