//! Plays one seed through stock libqedr and then through our provider, and compares each step.

use std::fs;
use std::io::{BufWriter, Write};

use fastrand::Rng;
use qedr_sim_control::Control;
use qedr_sim_control::model::{Probe, Reply, Rule};
use qedr_tests::{Sim, pattern};
use serde::{Serialize, de::DeserializeOwned};

use crate::coalesced::Backlog;
use crate::compare::{Departure, compare};
use crate::generate::{Mix, Shape};
use crate::session::{Session, is_coalescing};
use crate::step::Step;

/// Something to learn from each step that matched.
pub trait Observer: Default + Serialize + DeserializeOwned {
    fn observe(&mut self, shape: &Shape, stock: &Step, ours: &Step, departures: &[Departure]);
}

#[derive(Clone, Copy)]
pub struct Script {
    pub seed: u64,
    /// Sessions are started until this many sends have been posted.
    pub sends: u64,
    /// Chooses a session from the seed, the protocol and whether `ibv_wr_*` may be used.
    pub shape: fn(&mut Rng, bool, bool) -> Shape,
}

impl Script {
    /// Fails the test at the first difference that is not a stated departure.
    pub fn check<O: Observer>(&self, sim: &Sim) -> O {
        let sim = sim.clone().invalidating().timeout(300 + (self.sends / 100) as u32);
        let transcript = sim.clone().stock().output(|| {
            let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            let mut out = BufWriter::new(&file);
            self.play(sim.iwarp, false, &mut |_, step| {
                out.write_all(&postcard::to_stdvec(&step).unwrap()).unwrap()
            });
            out.into_inner().unwrap();
            file.keep().unwrap().1
        });
        sim.output(|| {
            let bytes = fs::read(&transcript).unwrap();
            fs::remove_file(&transcript).unwrap();
            let (mut rest, mut observer) = (&bytes[..], O::default());
            let mut backlog = is_coalescing().then(Backlog::default);
            self.play(sim.iwarp, true, &mut |shape, ours| {
                let stock: Step;
                (stock, rest) =
                    postcard::take_from_bytes(rest).expect("as many steps as stock took");
                let verdict = match &mut backlog {
                    Some(backlog) => backlog.compare(&stock, &ours),
                    None => compare(&stock, &ours),
                };
                match verdict {
                    Ok(departures) => observer.observe(shape, &stock, &ours, &departures),
                    Err(why) => panic!(
                        "seed {}: {why}\n{shape:?}\nstock: {}\nours: {}",
                        self.seed,
                        show(&stock),
                        show(&ours)
                    ),
                }
            });
            assert!(rest.is_empty(), "stock took more steps");
            observer
        })
    }

    fn play(&self, iwarp: bool, ours: bool, report: &mut dyn FnMut(&Shape, Step)) {
        let control = Control::connect().unwrap();
        control.probe(Probe::Pause).unwrap();
        control.probe(Probe::KeepTrace(true)).unwrap();
        let noise = pattern(self.seed, 1 << 18).leak();
        let mut random = Rng::with_seed(self.seed);
        let mut sends = 0;
        while sends < self.sends {
            let shape = (self.shape)(&mut random, iwarp, ours);
            let mut report = |step| report(&shape, step);
            let mut session = Session::new(&mut random, &control, shape, noise, &mut report);
            loop {
                session.connect();
                session.work(shape.posts);
                session.fail();
                // iWARP firmware is never told of a reset, so such a QP is not used again.
                if iwarp || shape.mix == Mix::Messages || session.random.u8(..3) != 0 {
                    break;
                }
                session.reset();
            }
            session.record_memory();
            sends += session.sends;
            if !ours && session.is_xrc() {
                forgive_xrc_bursts(&session);
            }
        }
    }
}

/// Stock's enhanced bursts on XRC are 4 bytes longer than their headers say. Any other violation,
/// and any of our provider's, fails the run.
fn forgive_xrc_bursts(session: &Session<'_>) {
    let Reply::Violations(all) = session.probe(Probe::TakeViolations) else { panic!("no list") };
    let expected = [Rule::EdpmOnXrc, Rule::StrayContinuation];
    assert!(all.iter().all(|violation| expected.contains(&violation.rule)), "{all:?}");
}

fn show(step: &Step) -> String {
    let trace = step.trace.iter().map(|event| format!("  {event}\n    {event:02x?}\n"));
    let completions = step.completions.iter().map(|completion| format!("  {completion:x?}\n"));
    format!("{:?}\n{}", step.call, trace.chain(completions).collect::<String>())
}
