//! How fast one QP takes single writes when its queue is kept busy, as `ib_write_bw` keeps it.

use super::latency::median;
use super::rig::Rig;
use anyhow::{Result, ensure};
use qedr_verbs::{Op, SendWr, inline, sys::*};
use serde::{Deserialize, Serialize};
use std::ptr;
use std::time::{Duration, Instant};

/// The size of the writes that are counted.
pub const SMALL: usize = 64;
/// The size of the writes whose bytes are counted.
pub const LARGE: usize = 1 << 16;
/// The requests from one signaled request to the next.
const BATCH: u32 = 32;
/// The most batches under way.
const WINDOW: usize = 4;

/// One provider's figures.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Throughput {
    pub messages_per_second: f64,
    pub gigabits_per_second: f64,
    /// The time inside `ibv_post_send`, for a small write.
    pub post_ns: f64,
}

/// Measures them, on a rig whose queue is deep.
pub fn measure(rig: &Rig, quick: bool) -> Result<Throughput> {
    let time = Duration::from_millis(if quick { 30 } else { 500 });
    let (messages_per_second, post) = stream(rig, SMALL, time)?;
    let gigabits_per_second = stream(rig, LARGE, time)?.0 * LARGE as f64 * 8e-9;
    let post_ns = post.as_secs_f64() * 1e9 / f64::from(BATCH);
    Ok(Throughput { messages_per_second, gigabits_per_second, post_ns })
}

/// Writes for about `time`. Returns the writes completed each second, and the median time that a
/// batch took to post.
fn stream(rig: &Rig, size: usize, time: Duration) -> Result<(f64, Duration)> {
    let station = &rig.station;
    let write = SendWr::new(0, Op::Write(rig.remote(0)), [station.buffer.sge(0..size)]);
    let mut wr = write.raw();
    let mut slots = [ibv_wc::default(); WINDOW];
    let (mut posting, mut completed) = (Vec::new(), 0);
    let mut retire = |posted: usize, leave: usize| {
        station.wait(|| {
            if posted - completed > leave {
                let done = station.send_cq.poll_into(&mut slots)?;
                ensure!(done.iter().all(|wc| wc.status == IBV_WC_SUCCESS), "a write failed");
                completed += done.len();
            }
            Ok(posted - completed <= leave)
        })
    };

    let start = Instant::now();
    while posting.is_empty() || start.elapsed() < time {
        retire(posting.len(), WINDOW - 1)?;
        let before = Instant::now();
        for nth in 1..=BATCH {
            wr.send_flags = if nth == BATCH { IBV_SEND_SIGNALED } else { 0 };
            // SAFETY: the QP is live, and `write` keeps the request's one SGE alive. The wrappers
            // are left out because they allocate.
            let errno =
                unsafe { inline::ibv_post_send(station.qp.raw(), &mut wr, &mut ptr::null_mut()) };
            ensure!(errno == 0, "ibv_post_send gave error {errno}");
        }
        posting.push(before.elapsed());
    }
    retire(posting.len(), 0)?;
    let writes = posting.len() as f64 * f64::from(BATCH);
    Ok((writes / start.elapsed().as_secs_f64(), median(posting)))
}
