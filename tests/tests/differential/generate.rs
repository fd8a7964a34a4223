//! Random sessions and requests. Every choice comes from the seed.

use fastrand::Rng;
use qedr_tests::{Interface, Node, Setup, Transport, inline_limit};
use qedr_verbs::{sys::*, *};

/// The size of each side's registered memory.
const MEMORY: u32 = 1 << 17;
/// The longest message that goes by legacy DPM.
const LEGACY_LIMIT: u32 = 8192;

/// Which requests a session posts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    Any,
    /// Those that take a receive, all from the first side.
    Messages,
    Inline,
}

/// How a session's QPs are made and driven.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub setup: Setup,
    /// The lists to post before each ending.
    pub posts: u32,
    pub longest_list: u32,
    /// The chance that everything is run and polled after a post, which leaves the queue idle.
    pub eagerness: f64,
    pub mix: Mix,
    /// The SGEs and inline bytes that requests use, which may be more than the QPs asked for.
    pub usage: ibv_qp_cap,
}

impl Shape {
    /// `extended` says whether the provider has `ibv_wr_*` and the extended CQ. It changes no
    /// other choice.
    pub fn random(random: &mut Rng, iwarp: bool, extended: bool) -> Self {
        let mut depth = || random.choice([1, 2, 3, 7, 16, 64, 65, 100, 128, 300, 1000]).unwrap();
        let (max_send_wr, max_recv_wr) = (depth(), depth());
        let inline_limit = inline_limit();
        let cap = ibv_qp_cap {
            max_send_wr,
            max_recv_wr,
            max_send_sge: random.choice([1, 2, 3, 4, 4]).unwrap(),
            max_recv_sge: random.choice([1, 2, 3, 4, 4]).unwrap(),
            max_inline_data: random.u32(..inline_limit * 2).min(inline_limit),
        };
        let transports = [Transport::Rc, Transport::Rc, Transport::Srq, Transport::Xrc];
        let setup = Setup {
            interface: if random.bool() && extended {
                Interface::Extended
            } else {
                Interface::Classic
            },
            transport: transports[random.usize(..if iwarp { 3 } else { 4 })],
            cap,
            cq_entries: max_send_wr + max_recv_wr + 4,
            one_cq: random.bool(),
            buffer: MEMORY as usize,
            signal_all: random.u8(..5) == 0,
            loopback: random.u8(..5) == 0,
            link: Link { timeout: 1, retry: 0, rnr_retry: 0, ..Link::default() },
        };
        let styles = [(1, 0.9), (1, 0.05), (4, 0.3), (40, 0.1), (300, 0.3)];
        let (longest_list, eagerness) = random.choice(styles).unwrap();
        // Programs rely on stock's rings having room for the largest requests, whatever the caps.
        let careless = random.bool() && max_send_wr.max(max_recv_wr) <= 64;
        let usage = if careless { qedr_tests::cap(0, 4, inline_limit) } else { cap };
        Self { setup, posts: 80, longest_list, eagerness, mix: Mix::Any, usage }
    }

    /// One pair of QPs that goes past the 16-bit indices of both its rings.
    pub fn long(random: &mut Rng, iwarp: bool, extended: bool) -> Self {
        let Self { setup, .. } = Self::random(random, iwarp, extended);
        let cap = ibv_qp_cap { max_send_wr: 300, max_recv_wr: 300, ..setup.cap };
        let setup = Setup { cap, cq_entries: 1000, transport: Transport::Rc, ..setup };
        Self {
            setup,
            posts: 900,
            longest_list: 200,
            eagerness: 1.0,
            mix: Mix::Messages,
            usage: cap,
        }
    }

    /// Single inline requests to an idle RC queue, so that on RoCE each goes by enhanced DPM.
    pub fn bursting(random: &mut Rng, iwarp: bool, extended: bool) -> Self {
        let Self { setup, .. } = Self::random(random, iwarp, extended);
        let cap = qedr_tests::cap(16, 4, inline_limit());
        let setup = Setup {
            cap,
            cq_entries: 40,
            transport: Transport::Rc,
            loopback: false,
            signal_all: true,
            ..setup
        };
        Self { setup, posts: 800, longest_list: 1, eagerness: 1.0, mix: Mix::Inline, usage: cap }
    }
}

/// A side's memory, registered at an address of the seed's choosing so that descriptors don't
/// depend on where the process mapped it.
pub struct Memory {
    base: u64,
    region: Mr,
    /// A region for sends to invalidate.
    pub doomed: Mr,
}

impl Memory {
    pub fn new(random: &mut Rng, node: &Node) -> Self {
        let base = random.u64(..u64::MAX << 20) & !0xfff;
        // SAFETY: the session drops this before the node that owns the buffer, which is only
        // ever copied.
        let register =
            || unsafe { node.pd.reg_mr(node.buffer.as_ptr(), MEMORY as usize, base, FULL_ACCESS) };
        Self { base, region: register().unwrap(), doomed: register().unwrap() }
    }

    fn address(&self, random: &mut Rng, length: u32) -> u64 {
        self.base + u64::from(random.u32(..=MEMORY - length))
    }

    pub fn remote(&self, random: &mut Rng, length: u32) -> Remote {
        Remote { addr: self.address(random, length), rkey: self.region.rkey() }
    }

    pub fn word(&self, random: &mut Rng) -> Remote {
        Remote { addr: self.base + 8 * random.u64(..4), rkey: self.region.rkey() }
    }

    /// `count` buffers that add up to `length`.
    pub fn buffers(&self, random: &mut Rng, count: u32, length: u32) -> Vec<Sge<'static>> {
        let lkey = self.region.lkey();
        let lengths = split(random, count, length);
        lengths.into_iter().map(|length| sge(self.address(random, length), length, lkey)).collect()
    }
}

/// An SGE that is never sent inline.
pub fn sge(addr: u64, length: u32, lkey: u32) -> Sge<'static> {
    // SAFETY: only inline requests read an SGE's bytes in this process.
    unsafe { Sge::from_raw(ibv_sge { addr, length, lkey }) }
}

/// `count` lengths, perhaps zero, that add up to `total`.
fn split(random: &mut Rng, count: u32, mut total: u32) -> Vec<u32> {
    let mut part = |last| {
        let length = if last { total } else { random.u32(..=total) };
        total -= length;
        length
    };
    (1..=count).map(|index| part(index == count)).collect()
}

/// Mostly short, and sometimes on either side of the legacy DPM limit or far past it.
pub fn length(random: &mut Rng) -> u32 {
    match random.u8(..100) {
        0 => random.u32(..MEMORY / 2),
        1..6 => random.u32(LEGACY_LIMIT - 1..=LEGACY_LIMIT + 1),
        _ => random.u32(..600),
    }
}

/// What limits the next request.
pub struct Room<'a> {
    pub cap: ibv_qp_cap,
    pub local: &'a Memory,
    pub remote: &'a Memory,
    /// The size of the receive that it would take, if there is one.
    pub receive: Option<u32>,
    pub mix: Mix,
    pub iwarp: bool,
    /// The bytes that inline data is taken from.
    pub noise: &'static [u8],
}

/// A request that will succeed, with no id.
pub fn request(random: &mut Rng, room: &Room<'_>) -> SendWr<'static> {
    // In the order of the match below: four that take a receive, a write, a read and two atomics.
    let kinds = match room.mix {
        Mix::Any => 8,
        Mix::Messages => 4,
        Mix::Inline => 5,
    };
    let kind = match random.u8(if room.receive.is_some() { 0 } else { 4 }..kinds) {
        // iWARP has neither immediate data nor atomics.
        imm @ (1 | 3) if room.iwarp => imm - 1,
        atomic @ 6.. if room.iwarp => atomic - 2,
        kind => kind,
    };
    let fewest = u32::from(room.mix == Mix::Inline);
    let count = if kind >= 6 { 1 } else { random.u32(fewest..=room.cap.max_send_sge) };
    let inline = kind <= 4 && (room.mix == Mix::Inline || random.bool());
    let length = match kind {
        6.. => 8,
        _ if count == 0 => 0,
        _ if inline => random.u32(..=room.cap.max_inline_data),
        _ => length(random),
    };
    let length = room.receive.filter(|_| kind <= 2).map_or(length, |size| length.min(size));
    let op = match kind {
        0 => Op::Send,
        1 => Op::SendImm(random.u32(..)),
        2 => Op::SendInv(room.remote.doomed.rkey()),
        3 => Op::WriteImm(room.remote.remote(random, length), random.u32(..)),
        4 => Op::Write(room.remote.remote(random, length)),
        5 => Op::Read(room.remote.remote(random, length)),
        6 => Op::CompareSwap(room.remote.word(random), random.u64(..), random.u64(..)),
        _ => Op::FetchAdd(room.remote.word(random), random.u64(..)),
    };
    let sges = if inline {
        let lengths = split(random, count, length).into_iter();
        lengths
            .map(|length| Sge::inline(&room.noise[random.usize(..1000)..][..length as usize]))
            .collect()
    } else {
        room.local.buffers(random, count, length)
    };
    let optional = IBV_SEND_SIGNALED | IBV_SEND_FENCE | IBV_SEND_SOLICITED;
    let flags = random.u32(..) & optional | if inline { IBV_SEND_INLINE } else { 0 };
    SendWr { id: 0, op, sges, flags, srqn: None, destination: None }
}

/// Gives a request that will only be flushed the full range of every address, key and length.
pub fn scramble(random: &mut Rng, request: &mut SendWr<'_>) {
    let atomic = matches!(request.op, Op::CompareSwap(..) | Op::FetchAdd(..));
    match &mut request.op {
        Op::SendInv(key) => *key = random.u32(..),
        Op::Write(to)
        | Op::WriteImm(to, _)
        | Op::Read(to)
        | Op::CompareSwap(to, ..)
        | Op::FetchAdd(to, _) => {
            *to = Remote { addr: random.u64(..), rkey: random.u32(..) };
        }
        _ => {}
    }
    if request.flags & IBV_SEND_INLINE == 0 {
        let mut length = || if atomic { 8 } else { random.u32(..1 << 29) >> random.u32(..29) };
        let lengths: Vec<_> = request.sges.iter().map(|_| length()).collect();
        request.sges =
            lengths.into_iter().map(|length| sge(random.u64(..), length, random.u32(..))).collect();
    }
}
