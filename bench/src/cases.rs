//! Every path that the benchmark times.

use serde::{Deserialize, Serialize};

/// A send queue's opcodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Opcode {
    Write,
    WriteImm,
    Send,
    SendImm,
    SendInv,
    Read,
    CompareSwap,
    FetchAdd,
}

/// A stream of requests to a send queue.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Sends {
    pub opcode: Opcode,
    /// SGEs, or pieces of inline data.
    pub pieces: usize,
    /// Bytes of inline data in all, if the data is inline.
    pub inline: Option<usize>,
    /// Requests per call.
    pub list: usize,
    /// One request in this many is signaled.
    pub signal_every: usize,
    /// Whether each request is completed before the next, so that the queue is always idle.
    pub idle: bool,
}

/// A stream of requests to a receive queue that is kept full.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Receives {
    pub sges: usize,
    pub list: usize,
    pub shared: bool,
}

/// How the work is spread over threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Threads {
    One,
    /// One thread posts and another polls.
    Split,
    /// Two threads, each with a QP and a CQ.
    Two,
}

/// A pattern of posts and polls.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Traffic {
    pub sends: Option<Sends>,
    pub receives: Option<Receives>,
    pub xrc: bool,
    /// The most completions that a poll asks for.
    pub poll: usize,
    /// Whether we use `ibv_wr_*` and the extended CQ. Stock has only the classic calls.
    pub extended: bool,
    /// Whether the CQ is armed before each round of polls.
    pub arm: bool,
    pub qps: usize,
    pub threads: Threads,
}

/// A control-path operation.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Control {
    Open,
    /// Replaces random QPs among `standing`, which have a CQ each or share one. In a shared one,
    /// each QP has a completion waiting.
    Qps {
        standing: usize,
        shared_cq: bool,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Work {
    Data(Traffic),
    Control(Control),
}

/// One row of the benchmark.
#[derive(Debug, Clone)]
pub struct Case {
    pub group: &'static str,
    pub name: String,
    pub iwarp: bool,
    pub work: Work,
    /// Whether ours is also timed with coalescing on.
    pub also_coalesced: bool,
}

impl Case {
    /// Whether it posts to a send queue that is never idle.
    pub fn is_busy(&self) -> bool {
        matches!(self.work, Work::Data(Traffic { sends: Some(Sends { idle: false, .. }), .. }))
    }
}

/// ib_write_bw's pattern: 128 deep, one SGE, with few completions.
pub const WRITES: Sends = Sends {
    opcode: Opcode::Write,
    pieces: 1,
    inline: None,
    list: 1,
    signal_every: 64,
    idle: false,
};
pub const IDLE: Sends = Sends { idle: true, signal_every: 1, ..WRITES };
pub const RECEIVES: Receives = Receives { sges: 1, list: 1, shared: false };
pub const NOTHING: Traffic = Traffic {
    sends: None,
    receives: None,
    xrc: false,
    poll: 16,
    extended: false,
    arm: false,
    qps: 1,
    threads: Threads::One,
};

pub fn sends(sends: Sends) -> Traffic {
    Traffic { sends: Some(sends), ..NOTHING }
}

pub fn receives(receives: Receives) -> Traffic {
    Traffic { receives: Some(receives), ..NOTHING }
}

pub fn inline(base: Sends, bytes: usize, pieces: usize) -> Sends {
    Sends { inline: Some(bytes), pieces, ..base }
}

#[derive(Default)]
struct List {
    cases: Vec<Case>,
    group: &'static str,
    iwarp: bool,
}

impl List {
    fn add(&mut self, name: impl Into<String>, traffic: Traffic) {
        self.push(name.into(), Work::Data(traffic));
    }

    /// Adds a case that is also timed with coalescing on.
    fn add_coalesced(&mut self, name: impl Into<String>, traffic: Traffic) {
        self.add(name, traffic);
        self.cases.last_mut().expect("the case just added").also_coalesced = true;
    }

    fn push(&mut self, name: String, work: Work) {
        let Self { group, iwarp, .. } = *self;
        self.cases.push(Case { group, name, iwarp, work, also_coalesced: false });
    }
}

/// The cases of the published table.
pub fn all() -> Vec<Case> {
    use Opcode::*;
    let mut list = List::default();
    let signaled = Sends { signal_every: 1, ..WRITES };
    let with = |opcode, base| Sends { opcode, ..base };
    let shared = Receives { shared: true, ..RECEIVES };
    let ping_pong = Traffic { receives: Some(RECEIVES), ..sends(inline(with(Send, IDLE), 32, 1)) };

    list.group = "ib_write_bw's pattern";
    list.add_coalesced("write, few signaled", sends(WRITES));
    list.add_coalesced("write, all signaled", sends(signaled));
    list.add("write, lists of 16, few signaled", sends(Sends { list: 16, ..WRITES }));
    list.add("write, lists of 16, all signaled", sends(Sends { list: 16, ..signaled }));

    list.group = "Opcodes";
    for opcode in [WriteImm, Send, SendImm, SendInv, Read, CompareSwap, FetchAdd] {
        list.add(format!("{opcode:?}, all signaled"), sends(with(opcode, signaled)));
    }

    list.group = "Several SGEs";
    for pieces in 2..=4 {
        list.add(format!("write, {pieces} SGEs"), sends(Sends { pieces, ..WRITES }));
    }
    list.add("send, 3 SGEs, lists of 8", sends(Sends { pieces: 3, list: 8, ..with(Send, WRITES) }));

    list.group = "Inline data";
    for (bytes, pieces) in [(1, 1), (8, 1), (36, 1), (100, 1), (256, 1), (24, 2), (220, 4)] {
        list.add(format!("write, {bytes} B in {pieces}"), sends(inline(WRITES, bytes, pieces)));
    }
    list.add(
        "send, 64 B in 1, lists of 16",
        sends(Sends { list: 16, ..inline(with(Send, WRITES), 64, 1) }),
    );

    list.group = "Idle queue, enhanced DPM";
    for (bytes, pieces) in [(2, 1), (64, 1), (220, 1), (256, 1), (100, 3)] {
        list.add(format!("write, {bytes} B in {pieces}"), sends(inline(IDLE, bytes, pieces)));
    }
    list.add_coalesced("SendImm, 32 B in 1", sends(inline(with(SendImm, IDLE), 32, 1)));
    list.add("write, 64 B in 1, 16 QPs in turn", Traffic { qps: 16, ..sends(inline(IDLE, 64, 1)) });
    list.add_coalesced("ping-pong: receive and inline send", ping_pong);

    list.group = "Idle queue, legacy DPM";
    list.add_coalesced("write", sends(IDLE));
    list.add("read, 4 SGEs", sends(Sends { pieces: 4, ..with(Read, IDLE) }));
    list.add("FetchAdd", sends(with(FetchAdd, IDLE)));

    for (group, base) in [("Receives", RECEIVES), ("SRQ", shared)] {
        list.group = group;
        list.add("single", receives(base));
        list.add("lists of 16", receives(Receives { list: 16, ..base }));
        list.add("4 SGEs", receives(Receives { sges: 4, ..base }));
    }

    list.group = "Polls";
    list.add("empty", NOTHING);
    list.add("write, polled one by one", Traffic { poll: 1, ..sends(signaled) });
    list.add("receive, polled one by one", Traffic { poll: 1, ..receives(RECEIVES) });
    list.add("write, polled 64 at a time", Traffic { poll: 64, ..sends(signaled) });
    list.add("ping-pong, armed each time", Traffic { arm: true, ..ping_pong });

    list.group = "XRC";
    list.add("write", Traffic { xrc: true, ..sends(WRITES) });
    list.add("send, idle queue", Traffic { xrc: true, ..sends(with(Send, IDLE)) });
    list.add("SRQ receive", Traffic { xrc: true, ..receives(shared) });

    list.group = "ibv_wr_* and extended CQ";
    let extended = |traffic| Traffic { extended: true, ..traffic };
    list.add_coalesced("write, few signaled", extended(sends(WRITES)));
    list.add("write, all signaled", extended(sends(signaled)));
    list.add("write, batches of 16", extended(sends(Sends { list: 16, ..WRITES })));
    list.add("send, 64 B inline", extended(sends(inline(with(Send, WRITES), 64, 1))));
    list.add("write, 64 B inline, idle queue", extended(sends(inline(IDLE, 64, 1))));
    list.add("receive", extended(receives(RECEIVES)));
    list.add("empty poll", extended(NOTHING));

    list.group = "Many QPs and threads";
    list.add("write, 1,024 cold QPs", Traffic { qps: 1024, ..sends(signaled) });
    list.add("receive, 1,024 cold QPs", Traffic { qps: 1024, ..receives(RECEIVES) });
    list.add("write, poster and poller", Traffic { threads: Threads::Split, ..sends(signaled) });
    list.add("write, two threads", Traffic { threads: Threads::Two, ..sends(signaled) });
    list.add(
        "inline, idle, two threads",
        Traffic { threads: Threads::Two, ..sends(inline(IDLE, 64, 1)) },
    );

    (list.group, list.iwarp) = ("iWARP", true);
    list.add("write", sends(WRITES));
    list.add_coalesced("send, 128 B inline", sends(inline(with(Send, WRITES), 128, 1)));
    list.add("write, idle queue", sends(IDLE));
    list.add("receive", receives(RECEIVES));
    list.add("receive, lists of 16", receives(Receives { list: 16, ..RECEIVES }));

    (list.group, list.iwarp) = ("Control path", false);
    list.push("open and close a device".into(), Work::Control(Control::Open));
    for shared_cq in [false, true] {
        for standing in [1_000, 10_000] {
            let cqs = if shared_cq { "one CQ with a completion for each" } else { "a CQ each" };
            let name = format!("destroy and create a QP among {standing}, {cqs}");
            list.push(name, Work::Control(Control::Qps { standing, shared_cq }));
        }
    }
    list.cases
}

/// Shapes that nobody has tuned for, drawn from a seed.
pub fn random(seed: u64, count: usize) -> Vec<Case> {
    use Opcode::*;
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut list = List { group: "Random shapes", ..List::default() };
    for _ in 0..count {
        list.iwarp = rng.u8(..4) == 0;
        let length = if rng.bool() { 1 } else { 1 << rng.u8(1..=5) };
        let pieces = if rng.bool() { 1 } else { rng.usize(2..=4) };
        let base = Traffic { poll: 1 << rng.u8(..=5), extended: rng.u8(..3) == 0, ..NOTHING };
        let (name, traffic) = if rng.u8(..4) == 0 {
            let shape = Receives { sges: pieces, list: length, shared: rng.bool() };
            (format!("{shape:?}"), Traffic { receives: Some(shape), ..base })
        } else {
            let opcode = match [Write, WriteImm, Send, SendImm, SendInv, Read][rng.usize(..6)] {
                // iWARP has no immediate data.
                WriteImm if list.iwarp => Write,
                SendImm if list.iwarp => Send,
                opcode => opcode,
            };
            let most = if list.iwarp { 128 } else { 256 };
            let inline = (opcode != Read && rng.bool()).then(|| rng.usize(pieces..=most));
            let busy = Sends { list: length, signal_every: 1 << rng.u8(..=6), ..WRITES };
            let shape =
                Sends { opcode, pieces, inline, ..if rng.u8(..3) == 0 { IDLE } else { busy } };
            (format!("{shape:?}"), Traffic { sends: Some(shape), ..base })
        };
        let (poll, extended, iwarp) = (base.poll, base.extended, list.iwarp);
        list.add_coalesced(
            format!("{name}, poll: {poll}, extended: {extended}, iWARP: {iwarp}"),
            traffic,
        );
    }
    list.cases
}
