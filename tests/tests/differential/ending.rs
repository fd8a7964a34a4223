//! The ways for a session's connection to fail, and the flushes that follow.

use std::thread;
use std::time::Duration;

use qedr_sim_control::model::Probe;
use qedr_verbs::{sys::*, *};

use crate::generate::sge;
use crate::session::Session;
use crate::step::Call;

impl Session<'_> {
    /// Breaks the connection in one of several ways, then posts more on the failed QPs.
    pub fn fail(&mut self) {
        // With work in both directions, the side that did not fail would wait on the clock.
        self.drain();
        let roce = !self.pair.a.context.is_iwarp();
        let (wild_key, good) = (self.random.u32(1 << 26..), self.memory[1].word(self.random));
        let word = self.memory[0].buffers(self.random, 1, 8);
        match self.random.u8(..9) {
            0 => self.post_among_others(Op::Read(Remote { rkey: wild_key, ..good }), word),
            1 => self.post_among_others(Op::Write(good), vec![sge(0, 8, wild_key)]),
            2 if roce => self
                .post_among_others(Op::FetchAdd(Remote { addr: good.addr + 4, ..good }, 1), word),
            3 => self.overfill_a_receive(),
            4 => self.spoil_a_receive(wild_key),
            5 if roce => self.outrun_the_receives(),
            6 => {
                self.probe(Probe::Kill(self.qp_id(1)));
                self.post_list(0, 3, |_, _| {});
                self.run();
                // The link's one timeout is a millisecond.
                thread::sleep(Duration::from_millis(2));
            }
            7 if self.is_xrc() => {
                self.post_list(0, 1, |_, request| request.srqn = Some(wild_key >> 8))
            }
            _ => {
                self.post_list(0, 5, |_, _| {});
                self.move_to_error();
            }
        }
        self.drain();
        self.move_to_error();
        self.drain();
        self.failed = true;
        self.work(6);
        self.drain();
    }

    fn move_to_error(&mut self) {
        (0..2).for_each(|side| self.side(side).qp.set_state(IBV_QPS_ERR).unwrap());
        self.record(Call::Modify, &[]);
    }

    /// Posts a bad request somewhere in a list of good ones.
    fn post_among_others(&mut self, op: Op, sges: Vec<Sge<'static>>) {
        let place = self.random.u32(..3);
        self.post_list(0, 5, |index, request| {
            if index == place {
                replace(request, op, sges.clone());
            }
        });
    }

    fn overfill_a_receive(&mut self) {
        self.post_receives(1);
        let size = self.next_receive(1).expect("a receive, since all work has completed");
        let sges = self.memory[0].buffers(self.random, 1, size + 1);
        self.post_list(0, 1, |_, request| replace(request, Op::Send, sges.clone()));
    }

    /// Sends an invalidation of a key that the peer does not have.
    fn spoil_a_receive(&mut self, key: u32) {
        self.post_receives(1);
        self.post_list(0, 1, |_, request| replace(request, Op::SendInv(key), Vec::new()));
    }

    fn outrun_the_receives(&mut self) {
        for _ in 0..=self.unclaimed(1) {
            self.post_one(0, SendWr::new(0, Op::Send, []));
            self.drain();
        }
    }
}

fn replace(request: &mut SendWr<'static>, op: Op, sges: Vec<Sge<'static>>) {
    *request = SendWr { op, sges, flags: request.flags & !IBV_SEND_INLINE, ..request.clone() };
}
