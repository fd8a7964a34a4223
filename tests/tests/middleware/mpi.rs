//! Four ranks of each MPI, over UCX and over libfabric, with the options that docs/mpi.md gives.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use qedr_sim_control::Control;
use qedr_tests::{Sim, built, wait_for};
use tempfile::TempPath;

use crate::run::{Ran, alone};
use crate::{compile, fetched, sim};

const OPEN_MPI_ON_UCX: &str =
    "--mca btl self --mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any";
const OPEN_MPI_ON_LIBFABRIC: &str = "--mca pml cm --mca mtl ofi -x FI_PROVIDER=verbs,ofi_rxm";
const MPICH_ON_LIBFABRIC: &str = "-genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER verbs,ofi_rxm";

/// What each rank gives each operation.
const VALUES: u64 = 1 + 128 + 128 * 128;

/// An MPI's launcher, with what keeps ranks on one machine from using its memory, and `ranks.c`.
struct Mpi {
    launcher: String,
    program: TempPath,
}

impl Mpi {
    fn new(launcher: PathBuf, options: &str, prefix: &Path) -> Self {
        let launcher = format!("env UCX_TLS=rc,self {} {options}", launcher.display());
        Self { launcher, program: compile(include_str!("ranks.c"), prefix, "mpi") }
    }

    fn open_mpi(launcher: PathBuf, prefix: &Path) -> Self {
        let options = "--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 \
                       --mca coll ^sm,han";
        Self::new(launcher, options, prefix)
    }

    fn open_mpi_4() -> Self {
        let prefix = format!("/usr/lib/{}-linux-gnu/openmpi", std::env::consts::ARCH);
        Self::open_mpi("/usr/bin/mpirun.openmpi".into(), prefix.as_ref())
    }

    fn open_mpi_5() -> Self {
        Self::open_mpi(fetched("conda/openmpi/bin/mpirun"), &fetched("conda/openmpi"))
    }

    fn mpich() -> Self {
        Self::new(
            fetched("conda/mpich/bin/mpirun"),
            "-genv MPIR_CVAR_NOLOCAL 1",
            &fetched("conda/mpich"),
        )
    }

    fn check(&self, options: &str) {
        self.check_as(&format!("{options} -n 4 PROGRAM"));
    }

    /// Open MPI 5 has no one-sided operations over libfabric's RC, so they take TCP.
    fn check_with_tcp(&self, options: &str) {
        self.run(&format!("{options} --mca btl_tcp_if_include lo -n 4 PROGRAM"))
            .carried(4 * 3, VALUES * 8);
    }

    /// The adapters must have carried all that left a rank.
    fn check_as(&self, arguments: &str) {
        self.run(arguments).carried(4 * (3 + 2), VALUES * 8);
    }

    /// Every value must be right.
    fn run(&self, arguments: &str) -> Ran {
        let arguments = arguments.replace("PROGRAM", self.program.to_str().unwrap());
        let ran = alone(&format!("{} {arguments}", self.launcher));
        let printed = |rank| format!("rank {rank} of 4 checked {} values", 6 * VALUES);
        (0..4).fold(ran, |ran, rank| ran.printed(&printed(rank)))
    }
}

macro_rules! tests {
    ($($name:ident: $sim:expr, $body:expr;)*) => {$(
        #[test]
        #[ignore = "run by cargo xtask test middleware"]
        fn $name() {
            $sim.run(|| $body);
        }
    )*};
}

fn roce() -> Sim {
    sim("private")
}

tests! {
    open_mpi_4_on_ucx: roce(), Mpi::open_mpi_4().check(OPEN_MPI_ON_UCX);
    open_mpi_4_on_libfabric: roce(), Mpi::open_mpi_4().check(&format!("{OPEN_MPI_ON_LIBFABRIC} --mca btl self --mca osc pt2pt"));
    open_mpi_4_on_iwarp: roce().iwarp(), Mpi::open_mpi_4().check(&format!("{OPEN_MPI_ON_LIBFABRIC} --mca btl self --mca osc pt2pt"));
    conda_open_mpi_5_on_ucx: roce(), Mpi::open_mpi_5().check(OPEN_MPI_ON_UCX);
    conda_open_mpi_5_on_libfabric: roce(), Mpi::open_mpi_5().check_with_tcp(&format!("{OPEN_MPI_ON_LIBFABRIC} --mca osc rdma --mca btl ^sm,ofi"));
    conda_open_mpi_5_with_no_options: roce(), Mpi::open_mpi_5().check_with_tcp("--mca btl ^sm");
    conda_open_mpi_5_on_iwarp: roce().iwarp(), Mpi::open_mpi_5().check_with_tcp(&format!("{OPEN_MPI_ON_LIBFABRIC} --mca osc rdma --mca btl ^sm,ofi --mca mtl_ofi_tag_mode ofi_tag_1"));
    conda_mpich_on_ucx: roce(), Mpi::mpich().check("");
    conda_mpich_on_libfabric: roce(), Mpi::mpich().check(MPICH_ON_LIBFABRIC);
    conda_mpich_on_iwarp: roce().iwarp(), Mpi::mpich().check(&format!("{MPICH_ON_LIBFABRIC} -genv MPIR_CVAR_CH4_OFI_ENABLE_DATA 0"));
    conda_mpich_on_two_hosts: sim("two-hosts"), Mpi::mpich().check_as(&format!("-n 2 PROGRAM : -n 2 {} peer PROGRAM", built("qedr-sim").display()));
}

/// Without `qedrctl env`, and on a copy of the parameter file, which other tests are reading.
#[test]
#[ignore = "run by cargo xtask test middleware"]
fn conda_open_mpi_5_needs_only_enable() {
    Sim::new().options(["--network", "private"]).run(|| {
        let (name, prefix) = ("etc/openmpi-mca-params.conf", tempfile::tempdir().unwrap());
        let file = prefix.path().join(name);
        fs::create_dir(prefix.path().join("etc")).unwrap();
        fs::copy(fetched("conda/openmpi").join(name), &file).unwrap();
        let enable = format!("{} enable --prefix", built("qedrctl").display());
        alone(&format!("{enable} {}", prefix.path().display()));
        let options = format!("--mca btl ^sm --mca mca_base_param_files {}", file.display());
        Mpi::open_mpi_5().check_with_tcp(&options);
    });
}

/// Over libfabric, as stock libqedr can't run UCX.
#[test]
#[ignore = "run by cargo xtask test middleware"]
fn a_rank_of_conda_mpich_pins_no_more_than_with_stock() {
    let pinned = || {
        let (mpi, file) = (Mpi::mpich(), tempfile::NamedTempFile::new().unwrap());
        let line = format!("{} {MPICH_ON_LIBFABRIC} -n 2", mpi.launcher);
        let mut job = Command::new("env");
        #[allow(clippy::zombie_processes, reason = "the simulator ends it with the run")]
        job.args(line.split_whitespace()).arg(&mpi.program).arg(file.path()).spawn().unwrap();
        let rank = wait_for("the ranks to meet", || {
            fs::read_to_string(&file).unwrap().strip_suffix('\n')?.parse().ok()
        });
        Control::connect().unwrap().live_of(rank).unwrap().pinned_bytes
    };
    // Each release of libibverbs has a libqedr of its own.
    let stock = fs::read_dir(fetched("conda/mpich/lib/libibverbs"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let stock =
        stock.into_iter().find(|path| path.to_string_lossy().contains("/libqedr-")).unwrap();
    let [ours, stock] =
        [roce(), roce().provider(qedr_tests::Provider::File(stock))].map(|sim| sim.output(pinned));
    println!("a rank pins {} KiB with ours, and {} KiB with stock", ours >> 10, stock >> 10);
    assert!(0 < ours && ours <= stock);
}
