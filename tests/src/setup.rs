//! Running a test's body with every setup.

use crate::{Setup, Sim};

/// Runs `body` with each of [`Setup::all`], on RoCE and on iWARP.
#[track_caller]
pub fn everywhere(body: impl Fn(Setup)) {
    for sim in Sim::protocols() {
        sim.each_setup(&body);
    }
}

impl Sim {
    /// Runs `body` with each of [`Setup::all`].
    #[track_caller]
    pub fn each_setup(&self, body: impl Fn(Setup)) {
        self.run(|| Setup::all().into_iter().for_each(body));
    }
}
