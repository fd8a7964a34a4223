//! The memory that each kind of object takes: what the kernel pins, and the heap beside it.

use crate::device::{Abilities, Device, NAME, mappings};
use crate::pool::Launch;
use crate::worker::Order;
use anyhow::Result;
use qedr_verbs::pair::cap;
use qedr_verbs::{Context, FULL_ACCESS, QpSpec};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::Path;

/// An object, with the sizes that a program asks for.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Object {
    Context,
    Pd,
    Mr,
    Cq { entries: u32 },
    Qp { kind: QpKind, depth: u32, sges: u32, inline: u32 },
    Srq { xrc: bool, depth: u32, sges: u32 },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum QpKind {
    /// With a receive queue as deep as its send queue.
    Rc,
    RcOnSrq,
    XrcSend,
}

impl Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Context => write!(f, "Context"),
            Self::Pd => write!(f, "PD"),
            Self::Mr => write!(f, "MR"),
            Self::Cq { entries } => write!(f, "CQ of {entries}"),
            Self::Qp { kind, depth, sges, inline } => {
                match kind {
                    QpKind::Rc => write!(f, "QP of {depth} + {depth}"),
                    QpKind::RcOnSrq => write!(f, "QP of {depth} on an SRQ"),
                    QpKind::XrcSend => write!(f, "XRC send QP of {depth}"),
                }?;
                write!(f, ", {sges}-SGE, {inline} B inline")
            }
            Self::Srq { xrc, depth, sges } => {
                write!(f, "{}SRQ of {depth}, {sges}-SGE", if xrc { "XRC " } else { "" })
            }
        }
    }
}

/// Bytes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Footprint {
    pub pinned: u64,
    /// All else that malloc or an anonymous mapping holds.
    pub heap: u64,
}

/// One object with both providers.
#[derive(Debug, Clone, Copy)]
pub struct Comparison {
    pub object: Object,
    pub stock: Footprint,
    pub ours: Footprint,
}

impl Footprint {
    pub fn total(self) -> u64 {
        self.pinned + self.heap
    }
}

impl Comparison {
    /// By how many bytes ours is the larger.
    pub fn excess(&self) -> u64 {
        self.ours.total().saturating_sub(self.stock.total())
    }
}

/// The adapter's limit for a work queue.
const DEEPEST: u32 = 32_767;

/// Small, usual and large objects.
pub fn examples() -> Vec<Object> {
    let qp = |(depth, sges, inline)| Object::Qp { kind: QpKind::Rc, depth, sges, inline };
    let mut objects = vec![Object::Context];
    objects.extend([16, 1024, 65_536, 1 << 20].map(|entries| Object::Cq { entries }));
    objects.extend([(8, 1, 0), (128, 1, 0), (256, 2, 64), (1024, 1, 0), (8192, 4, 256)].map(qp));
    let srqs = [(16, 1), (1024, 1), (8192, 4)];
    objects.extend(srqs.map(|(depth, sges)| Object::Srq { xrc: false, depth, sges }));
    objects
}

/// Every kind of object at the sizes where rounding is worst, around each power of two, and at
/// some in between.
pub fn sweep(iwarp: bool) -> Vec<Object> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut sizes = |most_bits: u32| -> Vec<u32> {
        let around = |size| [size - 1, size, size + 1, rng.u32(size..2 * size)];
        (1..=most_bits).map(|bits| 1 << bits).flat_map(around).collect()
    };
    let mut objects = vec![Object::Context, Object::Pd, Object::Mr];
    objects.extend(sizes(21).into_iter().map(|entries| Object::Cq { entries }));
    let most_inline = if iwarp { 128 } else { 256 };
    for depth in sizes(15).into_iter().filter(|&depth| depth <= DEEPEST) {
        let kinds = [QpKind::Rc, QpKind::RcOnSrq, QpKind::XrcSend];
        for kind in kinds.into_iter().take(if iwarp { 2 } else { 3 }) {
            let shapes = [(1, 0), (3, 64), (4, most_inline)];
            objects.extend(shapes.map(|(sges, inline)| Object::Qp { kind, depth, sges, inline }));
        }
        for xrc in [false, true].into_iter().take(if iwarp { 1 } else { 2 }) {
            objects.extend([1, 4].map(|sges| Object::Srq { xrc, depth, sges }));
        }
    }
    objects
}

/// Measures those of `objects` that stock can make, with it and with `library`. Where the two
/// interfaces need different amounts, ours is the larger.
pub fn compare(
    bench: &Path,
    library: &OsStr,
    iwarp: bool,
    objects: &[Object],
) -> Result<Vec<Comparison>> {
    // malloc counts what is in a thread's cache as still in use.
    let env = &[("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")];
    let start = |provider| Launch { bench, provider, iwarp, env }.start();
    let (mut stock, mut ours) = (start("stock".as_ref())?, start(library)?);
    let mut comparisons = Vec::new();
    for &object in objects {
        let Some(stock) = stock.ask(&Order::Footprint(object, Abilities::Classic))? else {
            continue;
        };
        let mut ask = |abilities| -> Result<Footprint> {
            let footprint: Option<_> = ours.ask(&Order::Footprint(object, abilities))?;
            footprint.ok_or_else(|| anyhow::anyhow!("only stock can make this: {object}"))
        };
        let (classic, extended) = (ask(Abilities::Classic)?, ask(Abilities::Extended)?);
        let ours = std::cmp::max_by_key(classic, extended, |footprint| footprint.total());
        comparisons.push(Comparison { object, stock, ours });
    }
    Ok(comparisons)
}

/// The bytes that malloc has handed out or that anonymous mappings hold.
fn allocated() -> Result<u64> {
    let anonymous = mappings()?.into_iter().filter(|mapping| mapping.is_anonymous);
    let mapped: u64 = anonymous.map(|mapping| mapping.range.end - mapping.range.start).sum();
    // SAFETY: the call has no precondition. The chunks that malloc has mapped are not in this field.
    Ok(mapped + unsafe { libc::mallinfo2() }.uordblks as u64)
}

/// In a worker: what `object` takes as the first of its kind in a context, or `None` if the
/// provider refuses its size.
pub(crate) fn footprint(object: Object, abilities: Abilities) -> Result<Option<Footprint>> {
    let device = Device::open(abilities)?;
    let Device { context, pd, buffer, .. } = &device;
    match object {
        Object::Context => growth(&device, || Context::open(NAME)),
        Object::Pd => growth(&device, || context.alloc_pd()),
        Object::Mr => {
            // SAFETY: the buffer outlives the region, and no request names that.
            growth(&device, || unsafe { pd.reg_mr(buffer.as_ptr(), 0x1000, 0, FULL_ACCESS) })
        }
        Object::Cq { entries } => growth(&device, || device.cq(entries as usize)),
        Object::Qp { kind, depth, sges, inline } => {
            let (cq, (srq, _), cap) =
                (device.cq(1)?, pd.create_srq(1, 1)?, cap(depth, sges, inline));
            let mut spec = match kind {
                QpKind::Rc => QpSpec::rc(pd, &cq, cap),
                QpKind::RcOnSrq => QpSpec { srq: Some(&srq), ..QpSpec::rc(pd, &cq, cap) },
                QpKind::XrcSend => QpSpec::xrc_send(pd, &cq, cap),
            };
            spec.send_ops = (abilities == Abilities::Extended).then_some(context.send_ops()?);
            growth(&device, || spec.create())
        }
        Object::Srq { xrc: false, depth, sges } => growth(&device, || pd.create_srq(depth, sges)),
        Object::Srq { xrc: true, depth, sges } => {
            let (cq, xrcd) = (device.cq(1)?, context.open_xrcd(None)?);
            growth(&device, || pd.create_xrc_srq(depth, sges, &xrcd, &cq))
        }
    }
}

fn growth<T, E>(
    device: &Device,
    create: impl FnOnce() -> Result<T, E>,
) -> Result<Option<Footprint>> {
    let (pinned, all) = (device.sim.live()?.pinned_bytes, allocated()?);
    let Ok(_object) = create() else { return Ok(None) };
    let (all, pinned) =
        (allocated()?.saturating_sub(all), device.sim.live()?.pinned_bytes - pinned);
    Ok(Some(Footprint { pinned, heap: all.saturating_sub(pinned) }))
}
