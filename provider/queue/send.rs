//! A QP's send queue: the one encoder behind `ibv_post_send` and `ibv_wr_*`.

use super::work::{Details, Tail, WorkQueue};
use crate::context::{Context, Dpm};
use crate::error::{Errno, Result};
use crate::hw::send::{
    self, ATOMIC_ELEMENTS, Control, FlagTable, HEADER_ELEMENTS, Operation, flag,
};
use crate::hw::{Element, MAX_LENGTH, MAX_SGES, burst, inline};
use crate::io::doorbell::Window;
use crate::io::ledger::Record;
use rdma_core_sys::ibv_sge;

/// A request, apart from its local data.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request {
    pub wr_id: u64,
    /// Verbs' send flags.
    pub flags: u32,
    /// The target's SRQ on XRC, and otherwise 0.
    pub srq: u32,
    pub operation: Operation,
}

/// A piece of inline data, whose length can be checked before its bytes are trusted to exist.
pub trait Piece {
    fn length(&self) -> usize;
    fn bytes(&self) -> &[u8];
}

/// The end of the send queue, and the request that is last in it.
#[derive(Debug, Clone, Copy, Default)]
pub struct SendTail {
    pub work: Tail,
    /// Its inline flag says what was asked for, which the WQE's does not when there is no data.
    last: Details,
}

/// What stays the same for the life of a send queue.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub signal_all: bool,
    pub atomics: bool,
    pub xrc: bool,
}

#[repr(C)]
pub struct SendQueue<'a> {
    pub options: Options,
    dpm: Dpm,
    max_inline: usize,
    flags: FlagTable,
    last: Details,
    /// That of the CPU which made the first burst, or which last found this one busy.
    window: Option<&'a Window>,
    pub work: WorkQueue<'a>,
    context: &'a Context<'a>,
}

impl<'a> SendQueue<'a> {
    pub fn new(context: &'a Context, work: WorkQueue<'a>, options: Options) -> Self {
        let mut queue = Self {
            options,
            dpm: context.dpm,
            max_inline: context.protocol.max_inline(),
            flags: FlagTable::new(options.signal_all),
            last: Details::default(),
            window: None,
            work,
            context,
        };
        queue.set_loopback(false);
        queue
    }

    /// An enhanced burst goes straight to the wire, so it can't reach our own port. Its form for
    /// XRC is not documented.
    pub fn set_loopback(&mut self, loopback: bool) {
        let usable = !loopback && !self.options.xrc;
        self.dpm.enhanced_below = if usable { self.context.dpm.enhanced_below } else { 0 };
    }

    pub fn rewind(&mut self) {
        self.work.rewind();
        self.last = Details::default();
    }

    #[inline(always)]
    pub fn tail(&self) -> SendTail {
        SendTail { work: self.work.tail, last: self.last }
    }

    /// Adds a request whose data the adapter reaches through SGEs.
    #[inline(always)]
    pub fn add(&mut self, tail: &mut SendTail, request: &Request, sges: &[ibv_sge]) -> Result<()> {
        if request.operation.opcode().is_atomic() {
            return self.add_atomic(tail, request, sges);
        }
        Errno::INVALID.unless(sges.len() <= MAX_SGES)?;
        let length = sges.iter().map(|sge| u64::from(sge.length)).sum::<u64>();
        let length = u32::try_from(length).ok().filter(|_| length <= MAX_LENGTH);
        let length = length.ok_or(Errno::INVALID)?;
        let shape = Shape { length, wqe_length: length, inline: false, elements: sges.len() };
        self.append(tail, request, shape, |out| {
            out.iter_mut().zip(sges).for_each(|(element, sge)| *element = send::sge(sge));
        })
    }

    #[inline(always)]
    fn add_atomic(
        &mut self,
        tail: &mut SendTail,
        request: &Request,
        sges: &[ibv_sge],
    ) -> Result<()> {
        let ([sge], true) = (sges, self.options.atomics) else { return Err(Errno::INVALID) };
        let elements = ATOMIC_ELEMENTS - HEADER_ELEMENTS;
        let shape = Shape { length: 8, wqe_length: 0, inline: false, elements };
        self.append(tail, request, shape, |out| {
            out.copy_from_slice(&[request.operation.operands(), send::sge(sge)]);
        })
    }

    /// Adds a request whose data is copied into the WQE.
    #[inline(always)]
    pub fn add_inline(
        &mut self,
        tail: &mut SendTail,
        request: &Request,
        pieces: &[impl Piece],
    ) -> Result<()> {
        let bytes = pieces.iter().fold(0usize, |sum, piece| sum.saturating_add(piece.length()));
        Errno::INVALID
            .unless(bytes <= self.max_inline && request.operation.opcode().can_inline())?;
        #[expect(clippy::cast_possible_truncation, reason = "at most 256")]
        let length = bytes as u32;
        let elements = inline::elements(bytes);
        let shape = Shape { length, wqe_length: length, inline: true, elements };
        self.append(tail, request, shape, |out| match pieces {
            [piece] => inline::copy(piece.bytes(), out),
            _ => inline::gather(pieces.iter().map(Piece::bytes), out),
        })
    }

    #[inline(always)]
    fn append(
        &mut self,
        tail: &mut SendTail,
        request: &Request,
        shape: Shape,
        encode_data: impl FnOnce(&mut [Element]),
    ) -> Result<()> {
        let size = HEADER_ELEMENTS + shape.elements;
        let flags = self.flags.translate(request.flags);
        let control = Control::new(request.operation.opcode(), flags, size);
        let inline_if = |is| if is { control.with(flag::INLINE) } else { control };
        let details = Details::new(shape.length, inline_if(shape.inline));
        let control = inline_if(shape.inline && shape.length != 0).after(tail.last.control());

        let record = Record { wr_id: request.wr_id, details: details.0 };
        self.work.append(&mut tail.work, record, size, |wqe| {
            let (header, data) = wqe.split_at_mut(HEADER_ELEMENTS);
            header.copy_from_slice(&request.operation.header(
                shape.wqe_length,
                request.srq,
                control,
            ));
            encode_data(data);
        })?;
        tail.last = details;
        Ok(())
    }

    /// Names the XRC SRQ of the request that was added last, at element `at`.
    pub fn set_srq(&mut self, tail: &SendTail, at: u32, srq: u32) {
        let size = tail.last.control().elements();
        self.work.ring.write(at, size, |wqe| send::set_srq(&mut wqe[0], srq));
    }

    /// Hands everything before `tail` to the adapter: by a burst if it is one request on an idle
    /// queue, and otherwise by one doorbell.
    #[inline(always)]
    pub fn submit(&mut self, tail: SendTail) {
        let start = self.work.tail;
        if tail.work.cursor == start.cursor {
            return;
        }
        let is_alone = tail.work.cursor.requests() == start.cursor.requests().wrapping_add(1)
            && self.work.ledger.is_retired_to(start.cursor);
        self.last = tail.last;
        let doorbell = self.work.commit(tail.work);
        if is_alone && self.may_burst(tail.last) {
            self.burst(start.at, doorbell);
        } else {
            self.work.doorbell.ring(doorbell);
        }
    }

    #[inline(always)]
    fn may_burst(&self, request: Details) -> bool {
        let is_inline = request.control().has(flag::INLINE);
        request.length() < if is_inline { self.dpm.enhanced_below } else { self.dpm.legacy_below }
    }

    /// Pushes the last request, which starts at element `at`, through a DPM window.
    #[inline(never)]
    fn burst(&mut self, at: u32, doorbell: u32) {
        let doorbells = &self.context.doorbells;
        let window = *self.window.get_or_insert_with(|| doorbells.local_window());
        let control = self.last.control();
        let wqe = self.work.ring.latest(at, control.elements());
        let Some(mut out) = window.try_burst() else {
            self.window = None;
            return self.work.doorbell.ring(doorbell);
        };
        if control.has(flag::INLINE) {
            burst::enhanced(doorbell, wqe, self.dpm.always_ack, |word| out.store(word));
        } else {
            burst::legacy(doorbell, wqe, |word| out.store(word));
        }
        drop(out);
        // Not sooner: a replay must not run the request from the ring with its burst still to come.
        self.work.doorbell.record(doorbell);
    }
}

/// How a request's data appears in its WQE.
#[derive(Clone, Copy)]
struct Shape {
    /// The bytes that its completion reports.
    length: u32,
    wqe_length: u32,
    inline: bool,
    /// Elements after the header.
    elements: usize,
}
