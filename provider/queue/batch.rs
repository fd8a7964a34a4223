//! `ibv_wr_*`: requests built call by call, which then go to the adapter all together or not at all.

use super::send::{Piece, Request, SendQueue, SendTail};
use crate::error::{Errno, Result};
use rdma_core_sys::ibv_sge;

/// A send queue, and the batch that is being built on it.
#[repr(C)]
pub struct Builder<'a> {
    pub queue: SendQueue<'a>,
    tail: SendTail,
    /// The current request, which is added to the queue when its data is known.
    request: Request,
    /// Where the current request starts, for an SRQ number that comes after its data.
    at: u32,
    /// The setters that the current request still waits for.
    wants: u8,
    /// The first mistake, which the builders have no way to return.
    error: Option<Errno>,
}

const DATA: u8 = 1;
const SRQ: u8 = 2;

impl<'a> Builder<'a> {
    pub fn new(queue: SendQueue<'a>) -> Self {
        Self {
            tail: queue.tail(),
            queue,
            request: Request::default(),
            at: 0,
            wants: 0,
            error: None,
        }
    }

    #[inline(always)]
    pub fn start(&mut self) {
        (self.tail, self.wants, self.error) = (self.queue.tail(), 0, None);
    }

    #[inline(always)]
    pub fn begin(&mut self, request: Request) {
        self.finish_request();
        self.request = request;
        self.wants = if self.queue.options.xrc { DATA | SRQ } else { DATA };
    }

    #[inline(always)]
    pub fn set_sges(&mut self, sges: &[ibv_sge]) {
        self.set_data(|queue, tail, request| queue.add(tail, request, sges));
    }

    #[inline(always)]
    pub fn set_inline(&mut self, pieces: &[impl Piece]) {
        self.set_data(|queue, tail, request| queue.add_inline(tail, request, pieces));
    }

    #[inline(always)]
    fn set_data(
        &mut self,
        add: impl FnOnce(&mut SendQueue, &mut SendTail, &Request) -> Result<()>,
    ) {
        if self.wants & DATA == 0 {
            return self.fail(Errno::INVALID);
        }
        self.wants &= !DATA;
        self.at = self.tail.work.at;
        if let Err(error) = add(&mut self.queue, &mut self.tail, &self.request) {
            self.fail(error);
        }
    }

    pub fn set_srq(&mut self, srq: u32) {
        if self.wants & SRQ == 0 {
            return self.fail(Errno::INVALID);
        }
        self.wants &= !SRQ;
        if self.wants & DATA != 0 {
            self.request.srq = srq;
        } else if self.error.is_none() {
            self.queue.set_srq(&self.tail, self.at, srq);
        }
    }

    #[cold]
    pub fn fail(&mut self, error: Errno) {
        self.error.get_or_insert(error);
    }

    #[inline(always)]
    fn finish_request(&mut self) {
        if self.wants != 0 {
            self.finish_bare_request();
        }
    }

    /// A request with no data setter carries no data. One with no SRQ has nowhere to go.
    #[cold]
    #[inline(never)]
    fn finish_bare_request(&mut self) {
        if self.wants & SRQ == 0 { self.set_sges(&[]) } else { self.fail(Errno::INVALID) }
    }

    /// Submits the batch, unless any part of it was refused. To abort is to never call this.
    #[inline(always)]
    pub fn complete(&mut self) -> Result<()> {
        self.finish_request();
        self.error.map_or(Ok(()), Err)?;
        self.queue.submit(self.tail);
        Ok(())
    }
}
