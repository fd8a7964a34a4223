//! How many objects there can be, how large a packet, and on which pages.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// `qed_slowpath_start` asks for 8,192 QPs and as many SRQs, and XRC's SRQs come on top.
#[test]
fn every_srq_and_qp_that_is_advertised_can_be_made() {
    let advertised_and_made = || {
        let node = Node::open(0, &Setup { cap: cap(1, 1, 0), ..Setup::default() });
        let device = node.context.query_device().unwrap();
        let qps: Vec<_> = std::iter::from_fn(|| node.spec().create().ok()).collect();
        let srqs: Vec<_> = std::iter::from_fn(|| node.pd.create_srq(1, 1).ok()).collect();
        if let Ok(xrcd) = node.context.open_xrcd(None) {
            node.pd.create_xrc_srq(1, 1, &xrcd, &node.recv_cq).unwrap();
        }
        [(device.max_qp, qps.len()), (device.max_srq, srqs.len())]
    };
    assert_eq!(Sim::new().output(advertised_and_made), [(8192, 8192); 2]);
    let small = Sim::new().iwarp().options(["--max-qps", "512"]);
    assert_eq!(small.output(advertised_and_made), [(256, 256), (512, 512)]);
}

#[test]
fn the_simulator_can_have_more_than_qed_asks_for() {
    let limits = Sim::new().options(["--max-qps", "32768"]).output(|| {
        Pair::new().check_traffic(1);
        let device = Context::open("qedr0").unwrap().query_device().unwrap();
        [device.max_qp, device.max_srq, device.max_cq]
    });
    assert_eq!(limits, [32768, 32768, 65536]);
}

/// `qedr_create_srq` gives firmware the host's page size, and a list of pages of 4 KiB.
#[test]
fn srqs_are_refused_on_large_pages_unless_the_kernel_is_mended() {
    let shim = concat!(env!("CARGO_TARGET_TMPDIR"), "/large_pages.so");
    qedr_cc::build(include_str!("large_pages.c"), &["-shared", "-ldl"], shim.as_ref());
    // The simulator puts its own library first, which would keep `mmap64` from the shim.
    let first = ["sh", "-c", r#"LD_PRELOAD="$0:$LD_PRELOAD" exec "$@""#, shim];
    let sim = Sim::new().env("LD_PRELOAD", shim).under(first);
    let create = || {
        let pd = Context::open("qedr0").unwrap().alloc_pd().unwrap();
        pd.create_srq(16, 1).err().map(|error| error.errno)
    };

    let (ours, stock) = sim.ours_and_stock(create);
    assert_eq!(ours, Some(libc::EOPNOTSUPP));
    assert!(stock.value == Some(None) && stock.stderr.contains("SrqPageSize"), "{stock}");
    assert_eq!(sim.patched().output(create), None);
}

/// The status of a write of each length, on a connection whose two ends both ask for 4096.
fn writes(lengths: [usize; 2]) -> [ibv_wc_status; 2] {
    let link = Link { mtu: IBV_MTU_4096, timeout: 8, retry: 1, ..Link::default() };
    let pair = Setup { link, ..Setup::default() }.connect();
    lengths.map(|length| pair.a.execute(pair.write(1, length)).status)
}

/// `qedr_modify_qp` quietly lowers a path's MTU to its own port's.
#[test]
fn packets_must_fit_both_ports_and_the_switch() {
    let jumbo = Sim::new().options(["--mtu", "4096"]);
    let mtu = || Context::open("qedr1").unwrap().query_port(1).unwrap().active_mtu;
    assert_eq!([Sim::new().output(mtu), jumbo.output(mtu)], [IBV_MTU_1024, IBV_MTU_4096]);
    assert_eq!(jumbo.output(|| writes([1024, 9000])), [IBV_WC_SUCCESS; 2]);

    let switched = jumbo.options(["--switch-mtu", "1024"]);
    assert_eq!(switched.output(|| writes([1024, 1025])), [IBV_WC_SUCCESS, IBV_WC_RETRY_EXC_ERR]);
    let uneven = Sim::new().options(["--mtu", "4096,1024"]);
    assert_eq!(uneven.output(|| writes([1024, 1025])), [IBV_WC_SUCCESS, IBV_WC_REM_INV_REQ_ERR]);
}
