//! qperf, fio, libfabric and Open MPI.

use qedr_tests::Sim;

use crate::run::{alone, everywhere, pair};

#[test]
fn qperf() {
    for sim in everywhere() {
        sim.run(|| {
            // qperf runs each test for a second.
            // Its writes carry immediate data, which iWARP lacks as it does atomics.
            let of_roce = if sim.iwarp { "" } else { "rc_rdma_write_bw ver_rc_fetch_add" };
            let tests = format!("rc_lat rc_rdma_read_bw {of_roce} quit");
            let ran =
                pair("qperf -lp PORT", &format!("qperf 127.0.0.1 -lp PORT -cm1 -t 1 {tests}"));
            ran.printed("rc_rdma_read_bw:\n    bw").carried(2, 65536);
        });
    }
}

#[test]
fn fio() {
    for sim in everywhere() {
        sim.run(|| {
            let common =
                "fio --name=rdma --ioengine=rdma --port=PORT --bs=64k --size=2m --iodepth=4";
            // Its send mode has no flow control and allows no RNR retry, so it depends on timing.
            for verb in ["write", "read"] {
                let client = format!("{common} --rw=write --hostname=127.0.0.2 --verb={verb}");
                pair(&format!("{common} --rw=read"), &client).printed("err= 0").carried(32, 65536);
            }
        });
    }
}

/// With `-e rdm` the last message races with the shutdown, so Open MPI covers those endpoints.
#[test]
fn fi_pingpong_checks_its_data() {
    for sim in everywhere() {
        sim.run(|| {
            for size in [64, 65536] {
                let common = format!("fi_pingpong -p verbs -e msg -c -I 10 -S {size}");
                pair(&format!("{common} -B PORT"), &format!("{common} -P PORT 127.0.0.1"))
                    .carried(20, size);
            }
        });
    }
}

/// Open MPI is left no way but libfabric's verbs provider, and the adapters' count shows that the
/// sums went through them. Stock is no control here: it can hang, as docs/support.md explains.
#[test]
fn open_mpi_all_reduce() {
    for sim in Sim::protocols() {
        sim.env("FI_PROVIDER", "verbs,ofi_rxm").run(|| {
            let directory = tempfile::tempdir().unwrap();
            let [source, program] = ["c", "out"].map(|kind| {
                directory.path().join("allreduce").with_extension(kind).display().to_string()
            });
            std::fs::write(&source, include_str!("allreduce.c")).unwrap();
            alone(&format!("mpicc -O1 -o {program} {source}"));
            alone(&format!(
                "mpirun -np 2 --allow-run-as-root --oversubscribe --bind-to none \
                 --mca oob_tcp_if_include lo --mca pml cm --mca btl self \
                 --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm {program}"
            ))
            .printed("rank 0 of 2 checked 299593 sums")
            .printed("rank 1 of 2 checked 299593 sums")
            .carried(2, 299_593 * 8);
        });
    }
}
