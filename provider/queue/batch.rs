//! `ibv_wr_*`: requests built call by call, which then go to the adapter all together or not at all.

use super::sq::{Piece, Request, SendQueue};
use super::work::Occupancy;
use crate::error::{Errno, Result};
use crate::path::Path;
use rdma_core_sys::ibv_sge;

/// A send queue, and the batch that is being built on it.
#[repr(C)]
pub struct Builder<'a> {
    pub queue: SendQueue<'a>,
    /// How full the queue is with the batch in it, or 0 while the batch is empty.
    occupancy: Occupancy,
    /// The current request, which is added to the queue when its data is known.
    request: Request,
    /// The setters that the current request still waits for, and whether the batch has failed.
    state: u8,
    /// The setters that every request needs.
    begun: u8,
    /// The first mistake, which the builders have no way to return.
    error: Errno,
}

const WANTS_DATA: u8 = 1;
const WANTS_SRQ: u8 = 2;
const FAILED: u8 = 4;

impl<'a> Builder<'a> {
    pub fn new(queue: SendQueue<'a>) -> Self {
        let begun = if queue.options.xrc { WANTS_DATA | WANTS_SRQ } else { WANTS_DATA };
        let request = Request::default();
        Self { queue, occupancy: 0, request, state: 0, begun, error: Errno::INVALID }
    }

    #[inline(always)]
    pub fn start(&mut self) {
        (self.occupancy, self.state) = (0, 0);
    }

    #[inline(always)]
    pub fn begin(&mut self, path: Path, request: Request) -> Result<()> {
        self.finish_request(path)?;
        self.request.wr_id = request.wr_id;
        (self.request.flags, self.request.srq) = (request.flags, 0);
        self.request.operation.assign(request.operation);
        self.state = self.begun;
        Ok(())
    }

    #[inline(always)]
    pub fn set_sges(&mut self, path: Path, sges: &[ibv_sge]) -> Result<()> {
        Errno::INVALID.unless(self.state & WANTS_DATA != 0)?;
        self.occupancy = self.queue.add(path, &self.request, sges)?;
        self.state &= !WANTS_DATA;
        Ok(())
    }

    #[inline(always)]
    pub fn set_inline(&mut self, path: Path, pieces: &[impl Piece]) -> Result<()> {
        Errno::INVALID.unless(self.state & WANTS_DATA != 0)?;
        self.occupancy = self.queue.add_inline(path, &self.request, pieces)?;
        self.state &= !WANTS_DATA;
        Ok(())
    }

    #[inline(always)]
    pub fn set_srq(&mut self, srq: u32) -> Result<()> {
        Errno::INVALID.unless(self.state & WANTS_SRQ != 0)?;
        self.state &= !WANTS_SRQ;
        if self.state & WANTS_DATA == 0 {
            self.queue.set_srq(srq);
        } else {
            self.request.srq = srq;
        }
        Ok(())
    }

    /// Dooms the batch. Every later call fails too, and the first error is the one reported.
    pub fn fail(&mut self, error: Errno) {
        if self.state != FAILED {
            (self.state, self.error) = (FAILED, error);
        }
    }

    /// A request with no data setter carries no data. One with no SRQ has nowhere to go.
    #[inline(always)]
    fn finish_request(&mut self, path: Path) -> Result<()> {
        match (self.state, path) {
            (0, _) => Ok(()),
            (_, Path::Fast) => Err(Errno::INVALID),
            (FAILED, _) => Err(self.error),
            (WANTS_DATA, _) => self.set_no_data(),
            _ => Err(Errno::INVALID),
        }
    }

    #[inline(never)]
    fn set_no_data(&mut self) -> Result<()> {
        self.set_sges(Path::Slow, &[])
    }

    /// Ends the batch. The caller then submits it or, after an error, retracts it.
    #[inline(always)]
    pub fn complete(&mut self, path: Path) -> Result<()> {
        self.finish_request(path)
    }

    #[inline(always)]
    pub fn occupancy(&self) -> Occupancy {
        self.occupancy
    }
}
