//! Drives one pair of QPs with random legal work, and reports every step.
//!
//! The adapter is paused, and works only in `Call::Run` steps. So both providers see the same
//! completions at the same points, and the same seed makes the same choices.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use fastrand::Rng;
use qedr_sim_control::Control;
use qedr_sim_control::model::{Probe, QpId, Reply};
use qedr_tests::{Pair, Side, Transport, wait_for};
use qedr_verbs::{sys::*, *};

use crate::generate::{self, Memory, Mix, Room, Shape};
use crate::step::{Call, Step};

/// Set in the id of a receive. The bits below it count a send queue's requests.
const RECEIVE: u64 = 1 << 31;

/// Whether the provider has been asked to hold sends back.
pub fn is_coalescing() -> bool {
    std::env::var_os("QEDR_RS_COALESCE").is_some()
}

/// What a side has under way.
#[derive(Default)]
pub struct Outstanding {
    posted: u32,
    posted_before_reset: u32,
    retired: u32,
    last_signaled: u32,
    /// The size of each receive that has not completed.
    receives: VecDeque<u32>,
    /// How many of those the peer's posted sends will take.
    claimed: usize,
}

pub struct Session<'a> {
    pub random: &'a mut Rng,
    pub control: &'a Control,
    pub shape: Shape,
    pub memory: [Memory; 2],
    pub pair: Pair,
    /// Both QPs are in the error state, so that all work is flushed.
    pub failed: bool,
    pub sends: u64,
    outstanding: [Outstanding; 2],
    armed: bool,
    noise: &'static [u8],
    report: &'a mut dyn FnMut(Step),
}

impl<'a> Session<'a> {
    pub fn new(
        random: &'a mut Rng,
        control: &'a Control,
        shape: Shape,
        noise: &'static [u8],
        report: &'a mut dyn FnMut(Step),
    ) -> Self {
        let pair = shape.setup.create();
        let memory = [&pair.a, &pair.b].map(|side| {
            side.buffer.write(0, &noise[random.usize(..1000)..][..side.buffer.size()]);
            Memory::new(random, side)
        });
        let outstanding = Default::default();
        Self {
            random,
            control,
            shape,
            memory,
            pair,
            failed: false,
            sends: 0,
            outstanding,
            armed: false,
            noise,
            report,
        }
    }

    pub fn side(&self, side: usize) -> &Side {
        [&self.pair.a, &self.pair.b][side]
    }

    pub fn qp_id(&self, side: usize) -> QpId {
        let adapter = u8::from(side == 1 && !self.shape.setup.loopback);
        QpId { adapter, number: self.side(side).qp.number() }
    }

    pub fn is_xrc(&self) -> bool {
        self.shape.setup.transport == Transport::Xrc
    }

    pub fn probe(&self, probe: Probe) -> Reply {
        let reply = self.control.probe(probe).unwrap();
        assert!(!matches!(reply, Reply::Failed(_)), "{reply:?}");
        reply
    }

    /// Reports the call that has just been made, with all that the adapter saw of it.
    pub fn record(&mut self, call: Call, completions: &[Wc]) {
        let Reply::Trace(trace) = self.probe(Probe::TakeTrace) else { panic!("no trace") };
        let completions = completions.iter().copied().map(Into::into).collect();
        (self.report)(Step {
            call,
            xrc: self.shape.setup.transport == Transport::Xrc,
            completions,
            trace,
        });
    }

    /// Connects the QPs, which must be in RESET, and perhaps posts receives on the way.
    pub fn connect(&mut self) {
        let link = self.shape.setup.link;
        (0..2).for_each(|side| self.side(side).qp.to_init(1, &link).unwrap());
        self.record(Call::Modify, &[]);
        if self.random.bool() {
            self.post_receives(1);
        }
        if self.pair.a.context.is_iwarp() {
            self.probe(Probe::Connect(self.qp_id(0), self.qp_id(1)));
        } else {
            self.pair.connection =
                Some(connect(self.pair.a.end(), self.pair.b.end(), &link).unwrap());
        }
        self.record(Call::Modify, &[]);
    }

    /// Resets both QPs, whose work must all have completed.
    pub fn reset(&mut self) {
        (0..2).for_each(|side| self.side(side).qp.set_state(IBV_QPS_RESET).unwrap());
        self.outstanding
            .iter_mut()
            .for_each(|queues| (queues.claimed, queues.posted_before_reset) = (0, queues.posted));
        self.failed = false;
    }

    /// Posts, runs, polls and arms at random for this many lists.
    pub fn work(&mut self, posts: u32) {
        for _ in 0..posts {
            let one_way = self.is_xrc() || self.shape.mix == Mix::Messages;
            let side = usize::from(!one_way && self.random.u8(..3) == 0);
            let count = self.random.u32(1..=self.shape.longest_list);
            self.post_list(side, count, |_, _| {});
            if self.random.f64() < self.shape.eagerness {
                self.drain();
                continue;
            }
            let (side, sends) = (self.random.usize(..2), self.random.bool());
            match self.random.u8(..16) {
                0..4 => self.run(),
                4..9 => drop(self.poll(side, sends, None)),
                9 => self.arm(side, sends),
                _ => {}
            }
        }
    }

    /// Posts up to `count` sends as one list, each after `change` has seen it with its index.
    pub fn post_list(
        &mut self,
        side: usize,
        count: u32,
        mut change: impl FnMut(u32, &mut SendWr<'static>),
    ) {
        let depth = self.shape.setup.cap.max_send_wr;
        if self.outstanding[side].posted - self.outstanding[side].retired == depth {
            self.drain();
        }
        if self.unclaimed(1 - side) < count as usize {
            self.post_receives(1 - side);
        }
        if self.shape.mix == Mix::Messages && self.unclaimed(1 - side) == 0 {
            return self.drain();
        }
        let Outstanding { posted, retired, .. } = self.outstanding[side];
        let mut list = Vec::new();
        for index in 0..count.min(depth - (posted - retired)) {
            if self.shape.mix == Mix::Messages && self.unclaimed(1 - side) == 0 {
                break;
            }
            let mut request = self.next_request(side);
            change(index, &mut request);
            list.push(self.account(side, request, index == 0));
        }
        self.post(side, &list);
    }

    /// Posts one send as it is, with no receive provided for it.
    pub fn post_one(&mut self, side: usize, request: SendWr<'static>) {
        let request = self.account(side, request, true);
        self.post(side, &[request]);
    }

    fn post(&mut self, side: usize, list: &[SendWr<'_>]) {
        self.side(side).post(list);
        self.sends += list.len() as u64;
        self.record(Call::Send(list.len()), &[]);
    }

    pub fn unclaimed(&self, side: usize) -> usize {
        self.outstanding[side].receives.len().saturating_sub(self.outstanding[side].claimed)
    }

    /// The size of the receive that the peer's next send will take.
    pub fn next_receive(&self, side: usize) -> Option<u32> {
        self.outstanding[side].receives.get(self.outstanding[side].claimed).copied()
    }

    fn next_request(&mut self, side: usize) -> SendWr<'static> {
        let room = Room {
            cap: self.shape.usage,
            local: &self.memory[side],
            remote: &self.memory[1 - side],
            receive: if self.failed { Some(u32::MAX) } else { self.next_receive(1 - side) },
            mix: self.shape.mix,
            iwarp: self.pair.a.context.is_iwarp(),
            noise: self.noise,
        };
        let mut request = generate::request(self.random, &room);
        if self.failed {
            generate::scramble(self.random, &mut request);
            request.srqn = self.is_xrc().then(|| self.random.u32(..1 << 24));
        }
        request
    }

    /// Gives a request its id, keeps it legal, and enters it in what is outstanding.
    fn account(
        &mut self,
        side: usize,
        mut request: SendWr<'static>,
        first: bool,
    ) -> SendWr<'static> {
        let setup = self.shape.setup;
        if matches!(request.op, Op::Send | Op::SendImm(_) | Op::SendInv(_) | Op::WriteImm(..)) {
            self.outstanding[1 - side].claimed += 1;
        }
        let queues = &mut self.outstanding[side];
        // Stock libqedr crashes on an inline write to an idle XRC QP.
        let maybe_idle = first && queues.last_signaled <= queues.retired;
        let write = matches!(request.op, Op::Write(_) | Op::WriteImm(..));
        if setup.transport == Transport::Xrc
            && !setup.loopback
            && maybe_idle
            && write
            && request.flags & IBV_SEND_INLINE != 0
        {
            request.sges.clear();
            request.flags &= !IBV_SEND_INLINE;
        }
        queues.posted += 1;
        if queues.posted - queues.last_signaled.max(queues.retired) == setup.cap.max_send_wr {
            request.flags |= IBV_SEND_SIGNALED;
        }
        if setup.signal_all || request.flags & IBV_SEND_SIGNALED != 0 {
            queues.last_signaled = queues.posted;
        }
        request.id = self.random.u64(..) << 32 | u64::from(queues.posted);
        request
    }

    /// Posts one list of receives, if there is room for any.
    pub fn post_receives(&mut self, side: usize) {
        let cap = self.shape.setup.cap;
        let free = cap.max_recv_wr - self.outstanding[side].receives.len() as u32;
        let count = self.random.u32(1..=2 * self.shape.longest_list).min(free);
        // A failed QP does not flush its SRQ, so nothing wild may go there.
        let wild = self.failed && self.shape.setup.transport == Transport::Rc;
        let mut list = Vec::new();
        for _ in 0..count {
            let sges = self.random.u32(..=self.shape.usage.max_recv_sge);
            let size = if sges == 0 { 0 } else { 256 + generate::length(self.random) };
            let mut sges = self.memory[side].buffers(self.random, sges, size);
            if wild {
                let random = &mut *self.random;
                sges.fill_with(|| {
                    generate::sge(random.u64(..), random.u32(..1 << 29), random.u32(..1 << 26))
                });
            }
            self.outstanding[side].receives.push_back(size);
            list.push(RecvWr::new(self.random.u64(..) | RECEIVE, sges));
        }
        if !list.is_empty() {
            self.side(side).try_post_recv(&list).unwrap();
            self.record(Call::Receive(list.len()), &[]);
        }
    }

    /// Lets the adapter do all that it can.
    pub fn run(&mut self) {
        if is_coalescing() {
            (0..2).for_each(|side| self.wait_until_announced(side));
        }
        self.probe(Probe::Step);
        self.record(Call::Run, &[]);
        self.take_events();
    }

    /// Waits for the provider's timer to send whatever is still held back.
    fn wait_until_announced(&self, side: usize) {
        let Outstanding { posted, posted_before_reset, .. } = self.outstanding[side];
        wait_for("the sends that were held back", || {
            let Reply::Qp(qp) = self.probe(Probe::DescribeQp(self.qp_id(side))) else {
                panic!("no QP")
            };
            qp.sq
                .is_none_or(|sq| sq.producer == (posted - posted_before_reset) & 0xffff)
                .then_some(())
        });
    }

    /// Runs, and polls every CQ until it is empty.
    pub fn drain(&mut self) {
        self.run();
        let most = self.random.usize(1..=4 * self.shape.longest_list as usize) + 1;
        for side in 0..2 {
            for sends in [true, false].into_iter().take(if self.shape.setup.one_cq { 1 } else { 2 })
            {
                while self.poll(side, sends, Some(most)) == most {}
            }
        }
    }

    fn cq(&self, side: usize, sends: bool) -> &qedr_tests::Queue {
        if sends { &self.side(side).send_cq } else { &self.side(side).recv_cq }
    }

    fn poll(&mut self, side: usize, sends: bool, most: Option<usize>) -> usize {
        let most =
            most.unwrap_or_else(|| self.random.usize(1..=2 * self.shape.longest_list as usize));
        let completions = self.cq(side, sends).take(most);
        let queues = &mut self.outstanding[side];
        for completion in &completions {
            if completion.id & RECEIVE == 0 {
                queues.retired = (completion.id & (RECEIVE - 1)) as u32;
            } else {
                queues.receives.pop_front();
                queues.claimed = queues.claimed.saturating_sub(1);
            }
        }
        // Whatever an empty poll did shows up in the next step, which saves asking now.
        if !completions.is_empty() {
            self.record(Call::Poll { doomed_key: self.memory[side].doomed.rkey() }, &completions);
        }
        completions.len()
    }

    fn arm(&mut self, side: usize, sends: bool) {
        let solicited = self.random.bool();
        self.cq(side, sends).arm(solicited).unwrap();
        self.armed = true;
        self.record(Call::Arm, &[]);
        self.take_events();
    }

    /// Takes each event at once: until then, every CQ doorbell of stock's arms again.
    fn take_events(&mut self) {
        if self.armed {
            let events = |side: usize| {
                std::iter::from_fn(|| self.side(side).channel.event(Duration::ZERO).unwrap())
                    .count()
            };
            let call = Call::Events(events(0) + events(1));
            (self.report)(Step { call, xrc: false, completions: Vec::new(), trace: Vec::new() });
        }
    }

    pub fn record_memory(&mut self) {
        let mut hasher = DefaultHasher::new();
        [&self.pair.a, &self.pair.b]
            .map(|side| side.buffer.read(0..side.buffer.size()))
            .hash(&mut hasher);
        self.record(Call::Memory(hasher.finish()), &[]);
    }
}
