//! The control calls of `qedr-sim-control`.

use super::Kernel;
use crate::bus;
use nix::errno::Errno;
use nix::unistd::Pid;
use qedr_sim_control::wire::{Answer, Question};
use qedr_sim_control::{Call, Summary};

/// A failure that a process has ordered for itself.
pub struct Sabotage {
    call: Call,
    /// Counts down, and is `None` once it has struck.
    spared: Option<u32>,
    errno: Errno,
}

impl Kernel {
    /// Serves a question from process `pid`.
    pub fn control_call(&mut self, pid: Pid, question: Question) -> Answer {
        let answer = match question {
            Question::Probe(probe) => {
                let platform = &mut self.platform;
                Answer::Probe(platform.fabric.probe(&mut platform.bus, self.boot.elapsed(), probe))
            }
            Question::Find { fd, handle } => {
                let file = bus::open_file(pid, fd).ok();
                Answer::Found(file.and_then(|file| self.uverbs.find(file.inode, handle)))
            }
            Question::Live => Answer::Live(self.uverbs.live(pid)),
            Question::LiveOf(other) => Answer::Live(self.uverbs.live(Pid::from_raw(other))),
            Question::FailNth { call, nth, errno } => {
                let (spared, errno) = (Some(nth.wrapping_sub(1)), Errno::from_raw(errno));
                self.sabotage.insert(pid, Sabotage { call, spared, errno });
                Answer::Fired(false)
            }
            Question::Disarm => {
                Answer::Fired(self.sabotage.remove(&pid).is_some_and(|it| it.spared.is_none()))
            }
            Question::ListeningPorts => Answer::Ports(self.cm.listening_ports()),
            Question::Summary => Answer::Summary(Box::new(self.summary())),
        };
        self.run_adapters();
        answer
    }

    /// Fails if this is the call that `pid` ordered to fail.
    pub(super) fn strike(&mut self, pid: Pid, call: Call) -> nix::Result<()> {
        let Some(sabotage) = self.sabotage.get_mut(&pid).filter(|it| it.call == call) else {
            return Ok(());
        };
        let strikes = sabotage.spared == Some(0);
        sabotage.spared = sabotage.spared.and_then(|spared| spared.checked_sub(1));
        super::require(!strikes, sabotage.errno)
    }

    /// The run so far.
    pub fn summary(&self) -> Summary {
        let fabric = &self.platform.fabric;
        let of_the_model = fabric.violations().iter().map(ToString::to_string);
        Summary {
            providers: self.providers.served().to_vec(),
            counters: *fabric.counters(),
            violations: self.violations.iter().cloned().chain(of_the_model).collect(),
        }
    }
}
