//! `cargo xtask vm-test`: runs the suites on the unpatched and the patched drivers.

use super::debian::{Kernel, Line};
use super::outcome::Outcome;
use super::series::{self, Patch};
use super::tree::Tree;
use super::{iwarp, qedr, series_checks, verdict};
use crate::{apt, suite};
use anyhow::{Result, ensure};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use xshell::Shell;

pub const PACKAGES: &[&str] =
    &["qemu-system-x86", "cpio", "kmod", "make", "patch", "perl", "xz-utils", "libelf-dev"];
/// How the release begins of the newest kernel on which the series is known to pass.
const KNOWN_SID: &str = "7.2.13+";

/// A suite's name, with which those of its tests begin, and the function that runs it on one tree.
type Suite = (&'static str, fn(&Run) -> Result<Vec<Outcome>>);

const SUITES: &[Suite] =
    &[("qedr/", qedr::run), ("series/", series_checks::run), ("iwarp/", iwarp::run)];

/// Whether some suite would be asked for the test `name`.
pub fn has_suite(name: &str) -> bool {
    SUITES.iter().any(|(suite, _)| name.starts_with(suite))
}

/// Which patches a tree has.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Patching {
    /// None: qedr.ko is Debian's own file
    Unpatched,
    /// Those that work on the distribution's qed
    QedrOnly,
    /// All
    Patched,
}

impl Patching {
    /// The tree's name, and its patches of `series`.
    pub fn select(self, series: &[Patch]) -> (String, Vec<Patch>) {
        let (name, has): (_, fn(&&Patch) -> bool) = match self {
            Self::Unpatched => ("unpatched", |_| false),
            Self::QedrOnly => ("qedr-only", |patch| !patch.needs_qed),
            Self::Patched => ("patched", |_| true),
        };
        (name.into(), series.iter().filter(has).cloned().collect())
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names begin with one of these, such as iwarp/ or qedr/
    tests: Vec<String>,
    /// Which of Debian's kernels to boot
    #[arg(long, default_value = "6.12")]
    kernel: Line,
    /// Which drivers to test
    #[arg(long, value_delimiter = ',', default_value = "unpatched,patched")]
    trees: Vec<Patching>,
    /// Run each patch's tests just before and just after it, not before and after the whole series
    #[arg(long, conflicts_with = "trees")]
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
    /// The beginnings of the names of the tests to run.
    pub prefixes: &'a [String],
}

impl Run<'_> {
    /// Whether the test `name` is to be run.
    pub fn wants(&self, name: &str) -> bool {
        self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// A tree, and the beginnings of the names of the tests to run on it.
struct Stage {
    tree: Tree,
    prefixes: Vec<String>,
}

/// The suite of `cargo xtask test`.
pub fn test(sh: &Shell, suite: &suite::Run) -> Result<()> {
    use Patching::{Patched, QedrOnly, Unpatched};
    let on = |kernel, trees: &[Patching]| Options {
        tests: Vec::new(),
        kernel,
        trees: trees.into(),
        each_patch: false,
    };
    if !suite.all {
        return run(sh, &on(Line::Linux6_12, &[Unpatched, Patched]));
    }
    run(sh, &on(Line::Linux6_12, &[Unpatched, QedrOnly, Patched]))?;
    suite.if_published(run(sh, &on(Line::Linux6_1, &[Patched])))?;
    let Some(sid) = suite.if_published(Kernel::fetch(sh, Line::Sid))? else { return Ok(()) };
    match run_on(sh, &sid, &on(Line::Sid, &[Patched])) {
        Err(error) if !sid.release.starts_with(KNOWN_SID) => {
            suite.note(format!("sid has moved on to Linux {}, where: {error:#}", sid.release));
            Ok(())
        }
        result => result,
    }
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    apt::ensure(sh, PACKAGES)?;
    run_on(sh, &Kernel::fetch(sh, options.kernel)?, options)
}

fn run_on(sh: &Shell, kernel: &Kernel, options: &Options) -> Result<()> {
    let (start, series) = (Instant::now(), series::read()?);
    let stages = stages(sh, kernel, &series, options)?;

    let jobs = SUITES.iter().flat_map(|suite| stages.iter().map(move |stage| (suite, stage)));
    let jobs = jobs.filter(|((suite, _), stage)| {
        stage.prefixes.iter().any(|prefix| prefix.starts_with(suite) || suite.starts_with(prefix))
    });
    let verdicts = in_parallel(sh, jobs, |sh, (&(suite, run_suite), Stage { tree, prefixes })| {
        let run = Run { sh, kernel, tree, is_patched: tree.patches == series, prefixes };
        let start = Instant::now();
        let outcomes = run_suite(&run)?;
        let asked = |test: &str| test.starts_with(suite) && run.wants(test);
        let (report, verdicts) = verdict::judge(&outcomes, &series, &tree.patches, asked);
        let seconds = start.elapsed().as_secs();
        if !verdicts.is_empty() {
            println!("{suite} on {}, {} ({seconds} s)\n{report}", kernel.release, tree.name);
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
    let stage = |(name, patches): (String, Vec<Patch>), prefixes| {
        Ok(Stage { tree: Tree::of(sh, kernel, &name, patches)?, prefixes })
    };
    if !options.each_patch {
        return options
            .trees
            .iter()
            .map(|tree| stage(tree.select(series), asked.clone()))
            .collect();
    }
    let with_tests = (0..=series.len()).filter_map(|applied| {
        let neighbours = &series[applied.saturating_sub(1)..series.len().min(applied + 1)];
        let tests = neighbours.iter().flat_map(|patch| &patch.tests);
        let tests = tests.filter(|test| asked.iter().any(|prefix| test.starts_with(prefix)));
        Some((applied, tests.cloned().collect::<Vec<_>>())).filter(|(_, tests)| !tests.is_empty())
    });
    with_tests.map(|(n, tests)| stage((format!("first-{n}"), series[..n].into()), tests)).collect()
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
