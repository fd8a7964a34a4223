//! One pair of QPs with random requests going one way, and what each of them must lead to.

use std::collections::VecDeque;

use fastrand::Rng;
use qedr_tests::{Pair, pattern};
use qedr_verbs::{sys::*, *};

/// The depth of every queue.
pub const DEPTH: usize = 16;
/// The longest message, and so the memory that each outstanding request has to itself.
pub const SLOT: usize = 512;
/// The memory that a stream uses on each side: its slots, then its atomic counter.
pub const AREA: usize = (DEPTH + 1) * SLOT;
/// How a check of data begins its complaint.
pub const WRONG_DATA: &str = "wrong data";

/// What must be in memory once a request has succeeded.
enum Effect {
    Local(Vec<u8>),
    Remote(Vec<u8>),
    /// Only its receive shows it.
    Received,
}

struct Outstanding {
    id: u64,
    signaled: bool,
    takes_receive: bool,
    effect: Effect,
}

/// What a receive completion must say.
pub struct Message {
    pub length: usize,
    pub imm: Option<u32>,
    /// What its buffer must hold, which is nothing for a write.
    pub bytes: Vec<u8>,
}

pub struct Stream {
    pub pair: Pair,
    /// The messages posted that have not been received.
    pub messages: VecDeque<Message>,
    /// A request has completed with an error.
    pub failed: bool,
    /// Where its area starts in each side's buffer.
    base: usize,
    outstanding: VecDeque<Outstanding>,
    posted: u64,
    additions: u64,
    /// The messages whose requests failed, which must never be received.
    undelivered: usize,
}

impl Stream {
    pub fn new(pair: Pair, base: usize) -> Self {
        pair.b.buffer.write(base + DEPTH * SLOT, &[0; 8]);
        let (messages, outstanding) = Default::default();
        Self {
            pair,
            messages,
            failed: false,
            base,
            outstanding,
            posted: 0,
            additions: 0,
            undelivered: 0,
        }
    }

    pub fn room(&self) -> usize {
        DEPTH - self.outstanding.len()
    }

    /// Whether every request has completed, and exactly those that succeeded have been received.
    pub fn is_settled(&self) -> bool {
        self.outstanding.is_empty() && self.messages.len() == self.undelivered
    }

    /// Posts a list of `count` random requests, of which the last is signaled.
    pub fn post(&mut self, random: &mut Rng, count: usize) {
        let buffer = self.pair.a.buffer.clone();
        let list: Vec<_> =
            (1..=count).map(|nth| self.request(random, &buffer, nth == count)).collect();
        self.pair.a.post(&list);
    }

    fn slot(&self, id: u64) -> usize {
        self.base + id as usize % DEPTH * SLOT
    }

    fn request<'a>(&mut self, random: &mut Rng, local: &'a Buffer, last: bool) -> SendWr<'a> {
        let (id, imm) = (self.posted, random.u32(..));
        // In the order of the match below. iWARP has neither immediate data nor atomics.
        let kinds =
            if self.pair.a.context.is_iwarp() { &[0, 3, 4][..] } else { &[0, 1, 2, 3, 4, 5] };
        let kind = kinds[random.usize(..kinds.len())];
        let inline = kind < 4 && random.bool();
        let length = if kind == 5 { 8 } else { random.usize(1..=if inline { 128 } else { SLOT }) };
        let (slot, data) = (self.slot(id), pattern(random.u64(..), length));
        let remote = &self.pair.b.buffer;
        let (source, target) = if kind < 4 { (local, remote) } else { (remote, local) };
        source.write(slot, &data);
        target.write(slot, &[0; SLOT]);

        let message = |imm, bytes| Some(Message { length, imm, bytes });
        let (op, effect, message) = match kind {
            0 => (Op::Send, Effect::Received, message(None, data)),
            1 => (Op::SendImm(imm), Effect::Received, message(Some(imm), data)),
            2 => (
                Op::WriteImm(remote.remote(slot), imm),
                Effect::Remote(data),
                message(Some(imm), Vec::new()),
            ),
            3 => (Op::Write(remote.remote(slot)), Effect::Remote(data), None),
            4 => (Op::Read(remote.remote(slot)), Effect::Local(data), None),
            // The counter shows a request that is carried out twice, or out of order.
            _ => {
                let before = Effect::Local(self.additions.to_ne_bytes().to_vec());
                self.additions += 1;
                (Op::FetchAdd(remote.remote(self.base + DEPTH * SLOT), 1), before, None)
            }
        };
        let signaled = last || random.bool();
        self.posted += 1;
        self.outstanding.push_back(Outstanding {
            id,
            signaled,
            takes_receive: message.is_some(),
            effect,
        });
        self.messages.extend(message);

        let cut = slot + if kind == 5 || random.bool() { length } else { random.usize(..length) };
        let parts = [slot..cut, cut..slot + length].into_iter().filter(|part| !part.is_empty());
        let flags =
            if signaled { IBV_SEND_SIGNALED } else { 0 } | if inline { IBV_SEND_INLINE } else { 0 };
        SendWr { flags, ..SendWr::new(id, op, parts.map(|part| local.sge(part))) }
    }

    /// Checks a send completion, and the requests before it that it stands for.
    pub fn complete(&mut self, wc: &Wc) {
        loop {
            let request =
                self.outstanding.pop_front().unwrap_or_else(|| panic!("{wc:?} completes nothing"));
            if request.id != wc.id {
                assert!(
                    !request.signaled && !self.failed,
                    "{wc:?} came before request {}",
                    request.id
                );
                self.check_effect(&request);
                continue;
            }
            let allowed = match self.failed {
                true => &[IBV_WC_WR_FLUSH_ERR][..],
                false => &[IBV_WC_SUCCESS, IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR],
            };
            assert!(allowed.contains(&wc.status), "{wc:?}");
            if wc.is_ok() {
                assert!(request.signaled, "{wc:?} was not asked for");
                return self.check_effect(&request);
            }
            self.failed = true;
            self.undelivered += usize::from(request.takes_receive);
            return;
        }
    }

    fn check_effect(&self, request: &Outstanding) {
        let (side, expected) = match &request.effect {
            Effect::Local(bytes) => (&self.pair.a, bytes),
            Effect::Remote(bytes) => (&self.pair.b, bytes),
            Effect::Received => return,
        };
        check_slot(&side.buffer, self.slot(request.id), expected);
    }
}

/// Checks that a slot holds `expected` and nothing else.
pub fn check_slot(buffer: &Buffer, slot: usize, expected: &[u8]) {
    let mut expected = expected.to_vec();
    expected.resize(SLOT, 0);
    assert_eq!(buffer.read(slot..slot + SLOT), expected, "{WRONG_DATA}");
}
