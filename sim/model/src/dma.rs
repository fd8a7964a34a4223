//! Moves bytes to and from the host, gathering writes so that a run of requests costs few calls.

use std::ops::Range;

use crate::{Host, MAX_PIECES, Region, Space, Unreachable};

/// The most data held before it is written out: large enough to hide the cost of a call, and small
/// enough to stay in the cache.
const BUFFER_SIZE: usize = 256 * 1024;

/// Contiguous host memory.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    space: Space,
    address: u64,
    len: u64,
}

/// A message's place in memory.
#[derive(Default)]
pub struct Spans(Vec<Span>);

impl Spans {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Appends `len` bytes of `region` from `offset`, which must lie inside it.
    pub fn extend(&mut self, region: &Region, offset: u64, len: u64) {
        for span in runs(region, offset, len) {
            match self.0.last_mut() {
                Some(last)
                    if last.space == span.space && last.address + last.len == span.address =>
                {
                    last.len += span.len;
                }
                _ => self.0.push(span),
            }
        }
    }
}

fn runs(region: &Region, mut offset: u64, len: u64) -> impl Iterator<Item = Span> {
    let end = offset + len;
    std::iter::from_fn(move || {
        (offset < end).then(|| {
            let (address, contiguous) = region.locate(offset);
            let len = contiguous.min(end - offset);
            offset += len;
            Span { space: region.space, address, len }
        })
    })
}

/// A position in a list of spans.
struct Cursor<'a> {
    spans: &'a [Span],
    offset: u64,
}

impl Cursor<'_> {
    /// Passes over `range.len()` bytes, and gives each run's place with its part of `range`.
    fn take(&mut self, mut range: Range<usize>) -> impl Iterator<Item = Piece> {
        std::iter::from_fn(move || {
            let span = self.spans.first().filter(|_| !range.is_empty())?;
            let left = usize::try_from(span.len - self.offset).unwrap_or(usize::MAX);
            let bytes = range.start..range.start + left.min(range.len());
            let piece = Piece { space: span.space, address: span.address + self.offset, bytes };
            range.start = piece.bytes.end;
            self.offset += piece.bytes.len() as u64;
            if self.offset == span.len {
                (self.spans, self.offset) = (&self.spans[1..], 0);
            }
            Some(piece)
        })
    }
}

/// Fills `buffer` from `region` at `offset`.
pub fn read(
    host: &mut dyn Host,
    region: &Region,
    offset: u64,
    mut buffer: &mut [u8],
) -> Result<(), Unreachable> {
    for span in runs(region, offset, buffer.len() as u64) {
        let (part, rest) = buffer.split_at_mut(usize::try_from(span.len).map_err(|_| Unreachable)?);
        host.read(span.space, span.address, part)?;
        buffer = rest;
    }
    Ok(())
}

/// Where a message's bytes come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Bytes(&'a [u8]),
    Memory(&'a Spans),
}

/// When a write is made, among those gathered together.
#[derive(Clone, Copy)]
pub enum Lane {
    /// Data and the responder's completions.
    Early,
    /// The requester's completions, which must not be seen before what they report.
    Late,
}

/// Bytes of the buffer and where they go.
struct Piece {
    space: Space,
    address: u64,
    bytes: Range<usize>,
}

/// Writes that have not been made yet.
pub struct Dma {
    buffer: Box<[u8]>,
    used: usize,
    lanes: [Vec<Piece>; 2],
    /// For each space, a range that holds all the data waiting to go to it.
    dirty: Vec<(Space, Range<u64>)>,
}

impl Dma {
    pub fn new() -> Self {
        let buffer = vec![0; BUFFER_SIZE].into();
        Self { buffer, used: 0, lanes: Default::default(), dirty: Vec::new() }
    }

    /// Copies a message of `len` bytes to `target`, with its last byte last. `tamper` sees the
    /// first part of it on the way.
    pub fn copy(
        &mut self,
        host: &mut dyn Host,
        source: Source<'_>,
        target: &Spans,
        len: usize,
        tamper: impl FnOnce(&mut [u8]),
    ) -> Result<(), Unreachable> {
        let mut from = Cursor { spans: &[], offset: 0 };
        if let Source::Memory(spans) = source {
            self.settle(host, spans);
            from.spans = &spans.0;
        }
        let mut to = Cursor { spans: &target.0, offset: 0 };
        let mut tamper = Some(tamper);
        for start in (0..len).step_by(BUFFER_SIZE) {
            let end = len.min(start + BUFFER_SIZE);
            let room = self.reserve(host, end - start);
            match source {
                Source::Bytes(bytes) => {
                    self.buffer[room.clone()].copy_from_slice(&bytes[start..end])
                }
                Source::Memory(_) => {
                    for piece in from.take(room.clone()) {
                        host.read(piece.space, piece.address, &mut self.buffer[piece.bytes])?;
                    }
                }
            }
            if let Some(tamper) = tamper.take() {
                tamper(&mut self.buffer[room.clone()]);
            }
            // A message within one aligned word arrives whole, as it does over PCIe.
            let one_word = matches!(target.0[..], [span] if span.address % 8 + span.len <= 8);
            let last = if end == len && !one_word { room.end - 1 } else { room.end };
            to.take(room.start..last).for_each(|piece| self.push_data(piece));
            to.take(last..room.end).for_each(|piece| self.push_data(piece));
        }
        Ok(())
    }

    /// Reads the 8 bytes of an atomic's target.
    pub fn read_word(&mut self, host: &mut dyn Host, spans: &Spans) -> Result<u64, Unreachable> {
        self.flush(host);
        let mut word = [0; 8];
        for piece in (Cursor { spans: &spans.0, offset: 0 }).take(0..word.len()) {
            host.read(piece.space, piece.address, &mut word[piece.bytes])?;
        }
        Ok(u64::from_le_bytes(word))
    }

    /// Writes `bytes` at `offset` of `region`, where they must not cross a page.
    pub fn put(
        &mut self,
        host: &mut dyn Host,
        lane: Lane,
        region: &Region,
        offset: u64,
        bytes: &[u8],
    ) {
        let room = self.reserve(host, bytes.len());
        self.buffer[room.clone()].copy_from_slice(bytes);
        let piece = Piece { space: region.space, address: region.locate(offset).0, bytes: room };
        self.lanes[lane as usize].push(piece);
    }

    /// Makes every write that is waiting.
    pub fn flush(&mut self, host: &mut dyn Host) {
        let [early, late] = &mut self.lanes;
        early.append(late);
        for same_space in early.chunk_by(|a, b| a.space == b.space) {
            for batch in same_space.chunks(MAX_PIECES) {
                let pieces =
                    batch.iter().map(|piece| (piece.address, &self.buffer[piece.bytes.clone()]));
                host.write(batch[0].space, &pieces.collect::<Vec<_>>());
            }
        }
        early.clear();
        self.dirty.clear();
        self.used = 0;
    }

    /// Makes sure that a read of `spans` sees every earlier write.
    fn settle(&mut self, host: &mut dyn Host, spans: &Spans) {
        let stale = |span: &Span| {
            self.dirty.iter().any(|(space, range)| {
                *space == span.space
                    && span.address < range.end
                    && range.start < span.address + span.len
            })
        };
        if spans.0.iter().any(stale) {
            self.flush(host);
        }
    }

    fn reserve(&mut self, host: &mut dyn Host, len: usize) -> Range<usize> {
        if self.used + len > BUFFER_SIZE {
            self.flush(host);
        }
        self.used += len;
        self.used - len..self.used
    }

    fn push_data(&mut self, piece: Piece) {
        let (start, end) = (piece.address, piece.address + piece.bytes.len() as u64);
        match self.dirty.iter_mut().find(|(space, _)| *space == piece.space) {
            Some((_, range)) => *range = range.start.min(start)..range.end.max(end),
            None => self.dirty.push((piece.space, start..end)),
        }
        self.lanes[Lane::Early as usize].push(piece);
    }
}
