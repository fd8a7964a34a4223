//! `cargo xtask bench`.

use anyhow::{Context, Result, ensure};
use clap::Parser;
use qedr_bench::race::{self, Effort, Results};
use qedr_bench::{cases, chart, memory, report, ud, worker};
use std::path::{Path, PathBuf};

/// Times qedr-rs and stock libqedr side by side: host CPU cost, not adapter throughput
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Only the cases whose group or name contains one of these; "Memory" and "UD" are tables of their own
    filters: Vec<String>,
    /// Time 40 random shapes from this seed, in place of the usual cases
    #[arg(long, value_name = "SEED")]
    random: Option<u64>,
    /// Fewer runs, and no counting of instructions or flushes
    #[arg(long)]
    quick: bool,
    /// Count instructions and flushes even with --quick
    #[arg(long, requires = "quick")]
    count: bool,
    /// Also time another build of libqedr_rs.so, and compare ours with it
    #[arg(long, value_name = "LIBRARY")]
    against: Option<PathBuf>,
    /// Rewrite the tables in DIR/performance.md, and the chart beside it
    #[arg(long, value_name = "DIR", conflicts_with_all = ["filters", "random", "quick", "against"])]
    publish: Option<PathBuf>,
    #[arg(long, hide = true)]
    worker: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if options.worker {
        return worker::serve();
    }
    let mut cases = options.random.map_or_else(cases::all, |seed| cases::random(seed, 40));
    let is_wanted = |title: &str| {
        options.filters.is_empty() || options.filters.iter().any(|filter| title.contains(filter))
    };
    cases.retain(|case| is_wanted(&format!("{}: {}", case.group, case.name)));
    let wants_memory = options.random.is_none() && is_wanted("Memory");
    let wants_ud = options.random.is_none() && is_wanted("UD");
    ensure!(wants_memory || wants_ud || !cases.is_empty(), "no case matches {:?}", options.filters);
    let effort = match options.quick {
        true => Effort { processes: 1, runs: 21, count: options.count },
        false => Effort { processes: 3, runs: 41, count: true },
    };
    let bench = std::env::current_exe()?;
    // The simulator would take a bare name such as `stock` for a provider's.
    let other = options.against.as_ref().map(std::path::absolute).transpose()?;
    let results = race::run(&bench, other.as_deref(), &cases, effort)?;
    let mut tables = report::heading() + &report::speed::markdown(&results);
    if wants_memory {
        let compare = |objects: &[_]| memory::compare(&bench, "rs".as_ref(), false, objects);
        let (examples, sweep) = (compare(&memory::examples())?, compare(&memory::sweep(false))?);
        tables += &report::memory::markdown(&examples, &sweep);
    }
    if wants_ud {
        tables += &ud::markdown(&bench)?;
    }
    print!("{tables}");
    options.publish.map_or(Ok(()), |directory| publish(&results, &tables, &directory))
}

fn publish(results: &Results, tables: &str, directory: &Path) -> Result<()> {
    const MARKERS: [&str; 2] = ["<!-- results -->\n", "<!-- end of results -->"];
    let path = directory.join("performance.md");
    let page = std::fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    let (before, rest) = page.split_once(MARKERS[0]).context("the page has no results marker")?;
    let (_, after) = rest.split_once(MARKERS[1]).context("the page has no end marker")?;
    std::fs::write(&path, [before, MARKERS[0], tables, MARKERS[1], after].concat())?;
    chart::draw(results, &directory.join("performance.svg"))
}
