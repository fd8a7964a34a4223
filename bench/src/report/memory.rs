//! The table of objects' memory.

use super::table;
use crate::memory::Comparison;

/// A row for each of `examples`, and one for the object of `sweep` that most exceeds stock's.
pub fn markdown(examples: &[Comparison], sweep: &[Comparison]) -> String {
    let line = |name: String, Comparison { stock, ours, .. }: &Comparison| {
        let bytes = [stock.pinned, ours.pinned, stock.heap, ours.heap];
        let mut cells = vec![name];
        cells.extend(bytes.map(|bytes| format!("{:.1}", bytes as f64 / 1024.0)));
        cells.push(format!("{:.2}", ours.total() as f64 / stock.total() as f64));
        cells
    };
    let worst = sweep.iter().max_by_key(|one| one.excess());
    let worst =
        worst.map(|one| line(format!("Worst of {} sizes: {}", sweep.len(), one.object), one));
    let header = [
        "Memory, in KiB",
        "Stock pinned",
        "Ours pinned",
        "Stock heap",
        "Ours heap",
        "Ours / stock",
    ];
    table(&header, examples.iter().map(|one| line(one.object.to_string(), one)).chain(worst))
}
