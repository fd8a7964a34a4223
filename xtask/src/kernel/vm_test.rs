//! `cargo xtask vm-test`: runs the suites on the unpatched and the patched driver.

use super::debian::Kernel;
use super::outcome::Outcome;
use super::series::{self, Patch};
use super::tree::Tree;
use super::{iwarp, qedr, series_checks, verdict};
use crate::apt;
use anyhow::{Result, ensure};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use xshell::Shell;

const PACKAGES: &[&str] =
    &["qemu-system-x86", "cpio", "kmod", "make", "patch", "perl", "xz-utils", "libelf-dev"];

/// A suite's name, with which those of its tests begin, and the function that runs it on one tree.
type Suite = (&'static str, fn(&Run) -> Result<Vec<Outcome>>);

const SUITES: &[Suite] =
    &[("qedr/", qedr::run), ("series/", series_checks::run), ("iwarp/", iwarp::run)];

/// Whether some suite would be asked for the test `name`.
pub fn has_suite(name: &str) -> bool {
    SUITES.iter().any(|(suite, _)| name.starts_with(suite))
}

#[derive(clap::Args, Default)]
pub struct Options {
    /// Run only the tests whose names begin with one of these, such as iwarp/ or qedr/
    tests: Vec<String>,
    /// Run each patch's tests just before and just after it, not before and after the whole series
    #[arg(long)]
    each_patch: bool,
}

/// What a suite is given.
pub struct Run<'a> {
    /// A shell in the repository's top directory.
    pub sh: &'a Shell,
    /// Debian's kernel.
    pub kernel: &'a Kernel,
    /// The drivers under test.
    pub tree: &'a Tree,
    /// Whether the tree has the whole series.
    pub is_patched: bool,
    prefixes: &'a [String],
}

impl Run<'_> {
    /// Whether the test `name` is to be run.
    pub fn wants(&self, name: &str) -> bool {
        self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// A tree with the first `applied` patches, and the beginnings of the names of the tests to run.
struct Stage {
    tree: Tree,
    applied: usize,
    prefixes: Vec<String>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let start = Instant::now();
    apt::ensure(sh, PACKAGES)?;
    let kernel = Kernel::fetch(sh)?;
    let series = series::read()?;
    let stages = stages(sh, &kernel, &series, options)?;

    let jobs = SUITES.iter().flat_map(|suite| stages.iter().map(move |stage| (suite, stage)));
    let jobs = jobs.filter(|((suite, _), stage)| {
        stage.prefixes.iter().any(|prefix| prefix.starts_with(suite) || suite.starts_with(prefix))
    });
    let verdicts = in_parallel(sh, jobs, |sh, (&(suite, run_suite), stage)| {
        let Stage { tree, applied, prefixes } = stage;
        let is_patched = *applied == series.len();
        let run = Run { sh, kernel: &kernel, tree, is_patched, prefixes };
        let start = Instant::now();
        let outcomes = run_suite(&run)?;
        let asked = |test: &str| test.starts_with(suite) && run.wants(test);
        let (report, verdicts) = verdict::judge(&outcomes, &series, *applied, asked);
        let seconds = start.elapsed().as_secs();
        if !verdicts.is_empty() {
            println!("{suite} on {} {} ({seconds} s)\n{report}", kernel.release, tree.name);
        }
        Ok(verdicts)
    })?;

    let verdicts = verdicts.concat();
    let (all, wrong) = (verdicts.len(), verdicts.iter().filter(|&&right| !right).count());
    ensure!(all > 0, "no test's name begins with {}", options.tests.join(" or "));
    ensure!(wrong == 0, "{wrong} of {all} results are wrong");
    println!("All {all} results are as expected ({} s)", start.elapsed().as_secs());
    Ok(())
}

fn stages(sh: &Shell, kernel: &Kernel, series: &[Patch], options: &Options) -> Result<Vec<Stage>> {
    let asked = if options.tests.is_empty() { vec![String::new()] } else { options.tests.clone() };
    let all = series.len();
    let mut stages = Vec::new();
    for applied in (0..=all).filter(|&n| options.each_patch || n == 0 || n == all) {
        let name = match applied {
            0 => "unpatched".into(),
            _ if applied == all => "patched".into(),
            _ => format!("first-{applied}"),
        };
        let prefixes = if options.each_patch {
            let neighbours = &series[applied.saturating_sub(1)..all.min(applied + 1)];
            let tests = neighbours.iter().flat_map(|patch| &patch.tests);
            tests.filter(|test| asked.iter().any(|a| test.starts_with(a))).cloned().collect()
        } else {
            asked.clone()
        };
        let tree = Tree::new(sh, &name, &kernel.source(), &series[..applied])?;
        stages.push(Stage { tree, applied, prefixes });
    }
    Ok(stages)
}

/// Does `jobs` on one thread for each core.
fn in_parallel<J, R: Send>(
    sh: &Shell,
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(&Shell, J) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).next();
    let cores = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| {
        let (next, work) = (&next, &work);
        let start = |sh: Shell| {
            scope.spawn(move || std::iter::from_fn(next).map(|j| work(&sh, j)).collect::<Vec<_>>())
        };
        let threads: Vec<_> = vec![sh.clone(); cores].into_iter().map(start).collect();
        threads.into_iter().flat_map(|t| t.join().expect("a suite panicked")).collect()
    })
}
