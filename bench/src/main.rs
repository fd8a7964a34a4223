//! `cargo xtask bench`.

use anyhow::{Context, Result, ensure};
use clap::Parser;
use qedr_bench::race::{self, Effort, Results};
use qedr_bench::{cases, chart, report, worker};
use std::path::{Path, PathBuf};

/// Times qedr-rs and stock libqedr side by side: host CPU cost, not adapter throughput
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Only the cases whose group or name contains one of these
    filters: Vec<String>,
    /// Time 40 random shapes from this seed, in place of the usual cases
    #[arg(long, value_name = "SEED")]
    random: Option<u64>,
    /// Fewer runs, and no counting of instructions
    #[arg(long)]
    quick: bool,
    /// Rewrite the tables in DIR/performance.md, and the chart beside it
    #[arg(long, value_name = "DIR", conflicts_with_all = ["filters", "random", "quick"])]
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
    cases.retain(|case| {
        let title = format!("{}: {}", case.group, case.name);
        options.filters.is_empty() || options.filters.iter().any(|filter| title.contains(filter))
    });
    ensure!(!cases.is_empty(), "no case matches {:?}", options.filters);
    let effort = match options.quick {
        true => Effort { processes: 1, runs: 21, count: false },
        false => Effort { processes: 3, runs: 41, count: true },
    };
    let results = race::run(&std::env::current_exe()?, &cases, effort)?;
    print!("{}", report::markdown(&results));
    options.publish.map_or(Ok(()), |directory| publish(&results, &directory))
}

fn publish(results: &Results, directory: &Path) -> Result<()> {
    const MARKERS: [&str; 2] = ["<!-- results -->\n", "<!-- end of results -->"];
    let path = directory.join("performance.md");
    let page = std::fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    let (before, rest) = page.split_once(MARKERS[0]).context("the page has no results marker")?;
    let (_, after) = rest.split_once(MARKERS[1]).context("the page has no end marker")?;
    std::fs::write(
        &path,
        [before, MARKERS[0], &report::markdown(results), MARKERS[1], after].concat(),
    )?;
    chart::draw(&results.rows, &directory.join("performance.svg"))
}
