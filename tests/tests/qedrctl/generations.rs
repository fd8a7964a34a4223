//! The one built provider under each rdma-core that `cargo xtask test generations` has fetched.

use crate::{Run, all_groups, groups_passed};
use qedr_tests::{Provider, Sim, built};
use rdma_core_sys::private::{GENERATIONS, Generation};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A `qedrctl` that runs on one rdma-core.
struct Bench {
    directory: PathBuf,
    /// That rdma-core's own libqedr.
    stock: PathBuf,
    /// Our row for it, unless it is older than the table or has been altered.
    generation: Option<&'static Generation>,
}

fn benches() -> Vec<Bench> {
    let fetched = env::var_os("QEDR_GENERATIONS").expect("run by cargo xtask test generations");
    let bench = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().unwrap();
        let (release, origin) = name.split_once('-').unwrap();
        let release = release.parse().unwrap();
        let generation = GENERATIONS.iter().find(|row| row.releases.contains(&release));
        let is_older = release < *GENERATIONS[0].releases.start();
        assert!(generation.is_some() || is_older, "rdma-core {release} needs a row");
        Bench {
            directory: entry.path(),
            stock: fs::read_link(entry.path().join("stock")).unwrap(),
            generation: generation.filter(|_| origin != "altered"),
        }
    };
    let entries = fs::read_dir(Path::new(&fetched).join("benches")).unwrap();
    entries.map(Result::unwrap).map(bench).collect()
}

fn known() -> Vec<Bench> {
    let known: Vec<_> = benches().into_iter().filter(|b| b.generation.is_some()).collect();
    assert!(known.len() >= 4, "Debian alone has four");
    known
}

impl Bench {
    /// Runs `qedrctl --json` with libibverbs told to load `libraries`, in that order.
    fn qedrctl(&self, sim: &Sim, libraries: &[&Path], arguments: &[&str]) -> Run {
        println!("{}, iWARP: {}", self.directory.display(), sim.iwarp);
        let stems = libraries.iter().map(|path| path.to_str().unwrap().rsplit_once("-rdmav"));
        let stems: Vec<_> = stems.map(|parts| parts.unwrap().0).collect();
        let mut command = sim.clone().provider(Provider::Stock).command("env");
        command.arg(format!("RDMAV_DRIVERS={}", stems.join(":")));
        Run::of(command.arg(self.directory.join("qedrctl")).arg("--json").args(arguments))
    }

    /// Copies our library into `directory`, with `name` in place of stock's `libqedr`.
    fn copy_ours(&self, directory: &Path, name: &str) -> PathBuf {
        let stock_name = self.stock.file_name().unwrap().to_str().unwrap();
        let copy = directory.canonicalize().unwrap().join(stock_name.replace("libqedr", name));
        fs::copy(built("libqedr_rs.so"), &copy).unwrap();
        copy
    }

    /// Requires that `report` comes from this rdma-core, and not from the machine's own.
    fn recognises(&self, report: &Value) {
        let library = Path::new(report["rdma_core"]["library"].as_str().unwrap());
        let stock = self.stock.canonicalize().unwrap();
        assert!(stock.starts_with(library.parent().unwrap()), "{library:?}");
        let releases = self.generation.map(|row| [row.releases.start(), row.releases.end()]);
        assert_eq!(report["rdma_core"]["releases"], json!(releases));
    }
}

fn server(name: &str, library: &Path) -> Value {
    json!({ "name": name, "library": library.canonicalize().unwrap() })
}

/// Every group of the check, with both ours and that release's stock.
fn moves_data(sim: &Sim) {
    for bench in known() {
        let check = ["check", "--quick", "qedr0", "qedr1"];
        let report = bench.qedrctl(sim, &[&bench.stock], &check).exited(0).json();
        bench.recognises(&report);
        assert_eq!(report["ours"], server("qedr_rs", &built("libqedr_rs.so")));
        assert_eq!(report["stock"], server("qedr", &bench.stock));
        assert_eq!(groups_passed(&report), all_groups(sim));
    }
}

#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn one_file_moves_data_under_each_on_roce() {
    moves_data(&Sim::new());
}

#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn one_file_moves_data_under_each_on_iwarp() {
    moves_data(&Sim::new().iwarp());
}

#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn it_works_under_the_name_of_the_stock_file() {
    for bench in known() {
        let directory = tempfile::tempdir().unwrap();
        let copy = bench.copy_ours(directory.path(), "libqedr");
        let check = ["check", "--quick", "qedr0", "qedr1"];
        let report = bench.qedrctl(&Sim::new().iwarp(), &[&copy], &check).exited(0).json();
        assert_eq!(report["ours"], server("qedr_rs", &copy));
    }
}

#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn it_serves_first_where_it_knows_the_layout_and_declines_elsewhere() {
    let mut declined = Vec::new();
    for bench in benches() {
        let directory = tempfile::tempdir().unwrap();
        let ours = bench.copy_ours(directory.path(), "libqedr_rs");
        let status = bench.qedrctl(&Sim::new(), &[&ours, &bench.stock], &["status"]);
        assert!(!status.stderr.contains("libqedr_rs"), "it did not load: {}", status.stderr);
        let report = status.exited(bench.generation.is_none().into()).json();
        bench.recognises(&report);
        let adapter = &report["adapters"][0];
        if bench.generation.is_some() {
            assert_eq!(adapter["provider"], server("qedr_rs", &ours));
        } else {
            assert_eq!(adapter["provider"], server("qedr", &bench.stock));
            declined.push(adapter["why_not_ours"].as_str().unwrap().to_owned());
        }
    }
    assert!(declined.iter().all(|why| why.contains("declines this rdma-core")), "{declined:?}");
    assert!(declined.iter().any(|why| why.contains("layout of provider ABI 34: 77 ops")));
}
