//! A completion must say all that its CQE says, and no more.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::fault;

/// Whether a send-with-invalidate is received with its flag and its key.
fn invalidation_is_reported(pair: &Pair, flags: u32) -> bool {
    let Pair { a, b, .. } = pair;
    let doomed = b.pd.buffer(4096, FULL_ACCESS).unwrap();
    let rkey = doomed.mr().rkey();
    a.buffer.write(0, &pattern(rkey.into(), 40));
    b.receive(1, 0..40);
    assert_eq!(a.execute(a.request(2, Op::SendInv(rkey), 0..40).with(flags)).opcode, IBV_WC_SEND);
    let wc = b.recv_cq.expect_ok([1])[0];
    assert_eq!(b.buffer.read(0..40), pattern(rkey.into(), 40));
    (wc.opcode, wc.flags, wc.invalidated) == (IBV_WC_RECV, IBV_WC_WITH_INV, Some(rkey))
}

#[test]
fn a_send_with_invalidate_is_received_as_one() {
    let stock =
        fault(Sim::new().invalidating(), true, || invalidation_is_reported(&Pair::new(), 0));
    assert_eq!(stock.value, Some(false));
    for sim in Sim::protocols() {
        sim.invalidating().each_setup(|setup| {
            let pair = setup.connect();
            assert!(
                [0, IBV_SEND_INLINE].iter().all(|&flags| invalidation_is_reported(&pair, flags))
            );
        });
    }
}

/// The status and `vendor_err` of a receive whose CQE has `status`.
fn receive_with(b: &Side, status: u8) -> (u32, u32) {
    let probe = Probe::new();
    b.receive(1, 0..8);
    probe.forge(b, &b.recv_cq, Cqe { status, ..probe.receive_cqe(b, 1) });
    let wc = b.recv_cq.next();
    assert_eq!((wc.id, wc.qp_num), (1, b.qp.number()));
    (wc.status, wc.vendor_err)
}

#[test]
fn an_unknown_receive_status_is_an_error() {
    let stock =
        fault(Sim::new(), (IBV_WC_GENERAL_ERR, 0x55), || receive_with(&Pair::new().b, 0x55));
    assert_eq!(stock.value, Some((IBV_WC_SUCCESS, 0)));
}

/// What each of the firmware's statuses means, from 1 up. Any other is a general error.
const RECEIVE_ERRORS: [ibv_wc_status; 7] = [
    IBV_WC_LOC_ACCESS_ERR,
    IBV_WC_LOC_LEN_ERR,
    IBV_WC_LOC_QP_OP_ERR,
    IBV_WC_LOC_PROT_ERR,
    IBV_WC_MW_BIND_ERR,
    IBV_WC_REM_INV_RD_REQ_ERR,
    IBV_WC_WR_FLUSH_ERR,
];
const SEND_ERRORS: [ibv_wc_status; 11] = [
    IBV_WC_BAD_RESP_ERR,
    IBV_WC_LOC_LEN_ERR,
    IBV_WC_LOC_QP_OP_ERR,
    IBV_WC_LOC_PROT_ERR,
    IBV_WC_MW_BIND_ERR,
    IBV_WC_REM_INV_REQ_ERR,
    IBV_WC_REM_ACCESS_ERR,
    IBV_WC_REM_OP_ERR,
    IBV_WC_RNR_RETRY_EXC_ERR,
    IBV_WC_RETRY_EXC_ERR,
    IBV_WC_WR_FLUSH_ERR,
];

fn meaning(table: &[ibv_wc_status], status: u8) -> (u32, u32) {
    (*table.get(usize::from(status) - 1).unwrap_or(&IBV_WC_GENERAL_ERR), status.into())
}

#[test]
fn every_status_keeps_its_meaning_and_its_raw_value() {
    Sim::new().each_setup(|setup| {
        let (base, probe) = (setup.connect(), Probe::new());
        for status in (1..=15).chain([0x80, 0xff]) {
            let pair = base.sibling();
            assert_eq!(receive_with(&pair.b, status), meaning(&RECEIVE_ERRORS, status));

            let a = &pair.a;
            probe.ask(qedr_sim_control::model::Probe::Pause);
            a.post(&[pair.write(2, 8).unsignaled()]);
            probe.forge(a, &a.send_cq, Cqe { status, ..probe.send_cqe(a, 1) });
            let wc = a.send_cq.next();
            assert_eq!((wc.id, (wc.status, wc.vendor_err)), (2, meaning(&SEND_ERRORS, status)));
        }
    });
}

#[test]
fn a_completion_keeps_nothing_of_what_its_slot_held() {
    let stock = fault(Sim::new(), [[0; 6]; 2], || {
        let Pair { a, b, .. } = &Pair::new();
        b.receive(1, 0..8);
        a.post(&[a.request(2, Op::Send, 0..8)]);
        [&a.send_cq, &b.recv_cq].map(|cq| {
            let mut slot = [ibv_wc::default()];
            // SAFETY: any bytes are a valid completion.
            unsafe { slot.as_mut_ptr().write_bytes(0xff, 1) };
            let wc = wait_for("a completion", || cq.poll_into(&mut slot).unwrap().first().copied());
            [
                wc.vendor_err,
                wc.wc_flags,
                wc.pkey_index.into(),
                wc.slid.into(),
                wc.sl.into(),
                wc.dlid_path_bits.into(),
            ]
        })
    });
    assert_eq!(stock.value.unwrap()[0][0], u32::MAX);
}
