//! Doorbell recovery, and DPM windows.

use qedr_sim_control::model::{self, Queue, Reply, TraceEvent};
use qedr_tests::*;
use qedr_verbs::sys::IBV_QPS_ERR;

/// The queues whose records a recovery replays, and the icid that each holds.
fn replayed(probe: &Probe) -> Vec<(Queue, u64)> {
    probe.ask(model::Probe::KeepTrace(true));
    probe.ask(model::Probe::Recover);
    let Reply::Trace(trace) = probe.ask(model::Probe::TakeTrace) else { panic!("no trace") };
    probe.ask(model::Probe::KeepTrace(false));
    let record = |event| match event {
        TraceEvent::Record { queue, value, replayed: true } => Some((queue, value & 0xffff)),
        _ => None,
    };
    trace.into_iter().filter_map(record).collect()
}

/// `qed_db_recovery_execute` replays every record, whatever it holds, and on RoCE icid 0 is the
/// first QP's and the first CQ's.
#[test]
fn a_new_or_reset_queues_record_rings_no_other_queue() {
    let body = || {
        let (busy, probe) = (Pair::new(), Probe::new());
        let roce = !busy.a.context.is_iwarp();
        assert_eq!(busy.a.qp.number() == 0xff_0000, roce);
        busy.check_traffic(1);

        let (a, b) = Setup::default().nodes();
        let mut fresh = Pair::between(&a, &b).connected();
        let mut rounds = vec![replayed(&probe)];
        if roce {
            fresh.check_traffic(2);
            // Stock resets a QP only from the error state.
            [&fresh.a, &fresh.b].iter().for_each(|side| side.qp.set_state(IBV_QPS_ERR).unwrap());
            fresh = fresh.reconnected();
            rounds.push(replayed(&probe));
        }
        fresh.check_traffic(3);
        busy.check_traffic(4);
        let is_own = |&(queue, icid): &(Queue, u64)| match queue {
            Queue::Sq(qp) => icid == u64::from(qp.icid()) + u64::from(roce),
            Queue::Rq(qp) => icid == u64::from(qp.icid()),
            Queue::Cq(cq) => icid == u64::from(cq.icid),
            Queue::Srq(_) => false,
        };
        // Two pairs, each side with an SQ, an RQ and two CQs.
        rounds.iter().all(|records| records.len() == 16 && records.iter().all(is_own))
    };
    for sim in Sim::protocols() {
        let (ours, stock) = sim.ours_and_stock(body);
        assert!(ours);
        assert!(stock.value != Some(true) && stock.stderr.contains("RecordIcid"), "{stock}");
    }
}

/// Firmware's id for a window has 8 bits, so the model refuses a store to any window past those.
#[test]
fn a_machine_with_1024_cpus_bursts_through_256_windows_at_most() {
    Sim::new().options(["--windows", "1024"]).run(|| {
        let first = Pair::new();
        let pairs: Vec<_> = (0..300).map(|_| first.sibling()).collect();
        let counts = Probe::new().count(|| {
            for pair in &pairs {
                assert!(pair.a.execute(pair.write(1, 8).inline()).is_ok());
            }
        });
        assert_eq!(counts.enhanced_bursts, 300);
    });
}
