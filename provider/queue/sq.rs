//! A QP's send queue: the one encoder behind `ibv_post_send` and `ibv_wr_*`.

use super::work::{Occupancy, WorkQueue};
use super::{by_count, total_length};
use crate::coalesce::{self, Coalescer};
use crate::context::{Context, Dpm};
use crate::error::{Errno, Result};
use crate::hw::sq::{
    self, ATOMIC_ELEMENTS, Control, FlagTable, HEADER_ELEMENTS, Opcode, Operation, flag,
};
use crate::hw::{Element, MAX_LENGTH, dpm, fill, inline};
use crate::path::Path;
use crate::sync::shadow::Wr;
use crate::telemetry::increment;
use crate::windows::Claim;
use rdma_core_sys::ibv_sge;
use triomphe::UniqueArc;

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

/// What the shadow ring keeps of a WQE's control bytes: its opcode, above its flags.
#[derive(Clone, Copy)]
pub struct Kind(pub u8);

impl Kind {
    const OPCODE_SHIFT: u8 = 5;

    #[inline(always)]
    fn new(opcode: Opcode, flags: u8) -> Self {
        const { assert!(flag::INLINE_FLG < 1 << Self::OPCODE_SHIFT) };
        Self((opcode as u8) << Self::OPCODE_SHIFT | flags)
    }

    #[inline(always)]
    pub fn opcode(self) -> Opcode {
        Opcode::from_low_bits((self.0 >> Self::OPCODE_SHIFT).into())
    }

    #[inline(always)]
    pub fn is_signaled(self) -> bool {
        self.0 & flag::COMP_FLG != 0
    }
}

/// A piece of inline data, whose length can be checked before its bytes are trusted to exist.
pub trait Piece {
    fn length(&self) -> usize;
    fn bytes(&self) -> &[u8];
}

/// What stays the same for the life of a send queue.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub signal_all: bool,
    pub atomics: bool,
    /// iWARP has no immediate data.
    pub imm: bool,
    pub xrc: bool,
}

#[repr(C)]
pub struct SendQueue<'a> {
    pub options: Options,
    flags: FlagTable,
    /// The newest WQE's control bytes, with the inline flag as the program gave it. The WQE itself
    /// lacks that flag if it has no data.
    last: Control,
    /// A post that leaves more requests than this in the queue simply rings the doorbell.
    plain_above: u16,
    max_inline: u16,
    pub work: WorkQueue,
    dpm: Dpm,
    /// `None` until the first burst.
    window: Option<Claim<'a>>,
    context: &'a Context<'a>,
    coalescer: Option<UniqueArc<Coalescer<'a>>>,
}

impl<'a> SendQueue<'a> {
    pub fn new(
        context: &'a Context,
        work: WorkQueue,
        options: Options,
        coalescer: Option<UniqueArc<Coalescer<'a>>>,
    ) -> Self {
        let mut queue = Self {
            options,
            dpm: context.dpm,
            max_inline: context.protocol.max_inline(),
            flags: FlagTable::new(options.signal_all),
            last: Control::default(),
            window: None,
            work,
            context,
            plain_above: if coalescer.is_some() { u16::MAX } else { 1 },
            coalescer,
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

    /// Adds a request whose data the adapter reaches through SGEs.
    #[inline(always)]
    pub fn add(&mut self, path: Path, request: &Request, sges: &[ibv_sge]) -> Result<Occupancy> {
        if request.operation.opcode().is_atomic() {
            let ([sge], true) = (sges, self.options.atomics) else { return Err(Errno::INVALID) };
            let elements = ATOMIC_ELEMENTS - HEADER_ELEMENTS;
            let shape = Shape { length: 8, wqe_length: 0, inline: false, elements };
            return self.append(
                path,
                request,
                shape,
                #[inline(always)]
                |out| {
                    out.copy_from_slice(&[request.operation.operands(), sq::sge(sge)]);
                },
            );
        }
        by_count(
            sges,
            #[inline(always)]
            |sges| {
                let length = total_length(sges);
                let length = u32::try_from(length).ok().filter(|_| length <= MAX_LENGTH);
                let length = length.ok_or(Errno::INVALID)?;
                let shape =
                    Shape { length, wqe_length: length, inline: false, elements: sges.len() };
                self.append(
                    path,
                    request,
                    shape,
                    #[inline(always)]
                    |out| {
                        fill(out, sges, sq::sge);
                    },
                )
            },
        )
    }

    /// Adds a request whose data is copied into the WQE.
    #[inline(always)]
    pub fn add_inline(
        &mut self,
        path: Path,
        request: &Request,
        pieces: &[impl Piece],
    ) -> Result<Occupancy> {
        Errno::INVALID.unless(request.operation.opcode().can_inline())?;
        let max_inline = self.max_inline.into();
        let shape = |bytes: usize| {
            Errno::INVALID.unless(bytes <= max_inline)?;
            #[expect(clippy::cast_possible_truncation, reason = "at most 256")]
            let length = bytes as u32;
            Ok::<_, Errno>(Shape {
                length,
                wqe_length: length,
                inline: true,
                elements: inline::elements(bytes),
            })
        };
        if let [piece] = pieces {
            let shape = shape(piece.length())?;
            return self.append(
                path,
                request,
                shape,
                #[inline(always)]
                |out| inline::copy(piece.bytes(), out),
            );
        }
        let shape = shape(pieces.iter().fold(0, |sum, piece| piece.length().saturating_add(sum)))?;
        self.append(
            path,
            request,
            shape,
            #[inline(always)]
            |out| inline::gather(pieces.iter().map(Piece::bytes), out),
        )
    }

    #[inline(always)]
    fn append(
        &mut self,
        path: Path,
        request: &Request,
        shape: Shape,
        encode_data: impl FnOnce(&mut [Element]),
    ) -> Result<Occupancy> {
        Errno::INVALID.unless(!request.operation.opcode().has_imm() || self.options.imm)?;
        let size = HEADER_ELEMENTS + shape.elements;
        let flags = self.flags.translate(request.flags);
        let control = Control::new(request.operation.opcode(), flags, size);
        let inline_if = |is| if is { control.with(flag::INLINE_FLG) } else { control };
        let asked = inline_if(shape.inline);
        let kind = Kind::new(request.operation.opcode(), flags).0;
        let occupancy = self.work.append(
            path,
            size,
            Wr { wr_id: request.wr_id, length: shape.length, kind },
            #[inline(always)]
            |wqe| {
                let previous = std::mem::replace(&mut self.last, asked);
                let control = inline_if(shape.inline && shape.length != 0).after(previous);
                let (header, data) = wqe.split_at_mut(HEADER_ELEMENTS);
                header.copy_from_slice(&request.operation.header(
                    shape.wqe_length,
                    request.srq,
                    control,
                ));
                encode_data(data);
            },
        )?;
        self.work.shadow.mark(control.has(flag::COMP_FLG));
        Ok(occupancy)
    }

    /// Names the XRC SRQ of the last request.
    pub fn set_srq(&mut self, srq: u32) {
        self.work.ring.amend(self.last.wqe_size(), |first| sq::set_srq(first, srq));
    }

    /// Takes back the requests that have not been submitted.
    pub fn retract(&mut self) {
        if let Some(first) = self.work.retract() {
            self.last = sq::control(&first).previous();
        }
    }

    pub fn rewind(&mut self) {
        self.work.rewind();
        self.last = Control::default();
    }

    /// Whether [`Self::submit`] is the way to hand over requests that have filled the queue so far.
    #[inline(always)]
    pub fn is_plain(&self, occupancy: Occupancy) -> bool {
        occupancy > self.plain_above.into()
    }

    /// Hands the added requests to the adapter, with one doorbell.
    #[inline(always)]
    pub fn submit(&self) {
        self.work.doorbell.ring(self.work.commit());
    }

    /// The same for a busy queue that may hold its doorbell back.
    #[inline(always)]
    pub fn submit_coalescing(&mut self) {
        let is_single = self.work.shadow.unpublished().requests() == 1;
        let doorbell = self.work.commit();
        if !self.coalescer.as_mut().is_some_and(|it| it.submit(doorbell, is_single)) {
            coalesce::ring(&self.work.doorbell, doorbell);
        }
    }

    /// The same for a request that is alone in the queue, which goes by DPM if it may.
    #[inline(always)]
    pub fn submit_alone(&mut self) {
        let (asked, doorbell) = (self.last, self.work.commit());
        let wqe = self.work.ring.latest(asked.wqe_size());
        let is_inline = asked.has(flag::INLINE_FLG);
        let bound = if is_inline { self.dpm.enhanced_below } else { self.dpm.legacy_below };
        let (windows, always_ack) = (&self.context.windows, self.dpm.always_ack);
        let has_burst = wqe.first().is_some_and(|first| sq::length(first) < bound)
            && windows.try_burst(
                &mut self.window,
                #[inline(always)]
                |out| match is_inline {
                    true => dpm::enhanced(doorbell, wqe, always_ack, out),
                    false => dpm::legacy(doorbell, wqe, out),
                },
            );
        if has_burst {
            // Not sooner: a replay must not run the request with its burst still to come.
            self.work.doorbell.record(doorbell);
            increment(&self.work.shadow.counts().others);
        } else {
            self.work.doorbell.ring(doorbell);
        }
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
