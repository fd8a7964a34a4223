//! The results, as Markdown tables that also read well in a terminal.

use crate::fences::Counts;
use crate::race::{Results, Row, geometric_mean};

fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut rows: Vec<_> = rows.into_iter().collect();
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, header.iter().map(ToString::to_string).collect());
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(String::len).max();
    let widths: Vec<_> = (0..header.len()).map(|column| width(column).unwrap_or(0)).collect();
    let rule = |(column, &width)| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" };
    rows.insert(1, widths.iter().enumerate().map(rule).collect());
    let line = |row: &Vec<String>| {
        let cell = |(column, &width): (usize, &usize)| match (column, row.get(column)) {
            (0, Some(text)) => format!(" {text:<width$} |"),
            (_, text) => format!(" {:>width$} |", text.map_or("", String::as_str)),
        };
        format!("|{}\n", widths.iter().enumerate().map(cell).collect::<String>())
    };
    rows.iter().map(line).collect::<String>() + "\n"
}

fn ratio(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2}x"))
}

fn summary(rows: &[&Row], [stock, ours]: [u64; 2]) -> String {
    let mean = |of: fn(&Row) -> Option<f64>| geometric_mean(rows.iter().filter_map(|row| of(row)));
    let worst = rows.iter().min_by(|a, b| a.speedup().total_cmp(&b.speedup()));
    let worst_name = worst.map(|row| format!(" ({}: {})", row.case.group, row.case.name));
    let lines = [
        (
            format!("Data path, geometric mean of {} cases", rows.len()),
            ratio(mean(|r| Some(r.speedup()))),
        ),
        (
            format!("Worst case{}", worst_name.unwrap_or_default()),
            ratio(worst.map(|r| r.speedup())),
        ),
        (
            "In a thread domain, geometric mean".into(),
            ratio(mean(|r| Some(r.stock / r.in_domain?))),
        ),
        ("Control: stock against itself".into(), ratio(mean(|r| Some(r.stock / r.control)))),
        (
            "Pinned for a QP of 1024 + 1024 one-SGE requests".into(),
            format!("{} KiB (stock: {})", ours / 1024, stock / 1024),
        ),
    ];
    table(&["Measure", "Ours against stock"], lines.map(|(name, value)| vec![name, value]))
}

fn data_path(rows: &[&Row]) -> String {
    let line = |row: &&Row| {
        let both = |of: fn(&Counts) -> f64, digits: usize| match &row.counts {
            Some([stock, ours]) => format!("{:.digits$} / {:.digits$}", of(stock), of(ours)),
            None => "-".into(),
        };
        vec![
            row.case.name.clone(),
            format!("{:.1}", row.stock),
            format!("{:.1}", row.ours),
            ratio(Some(row.speedup())),
            ratio(row.in_domain.map(|time| row.stock / time)),
            ratio(Some(row.stock / row.control)),
            both(|counts| counts.instructions, 0),
            both(|counts| counts.doorbell_stores, 2),
            both(|counts| counts.cq_doorbells, 2),
            both(|counts| counts.fences, 2),
        ]
    };
    let groups = rows.chunk_by(|a, b| a.case.group == b.case.group).flat_map(|group| {
        let title = vec![format!("**{}**", group[0].case.group)];
        std::iter::once(title).chain(group.iter().map(line))
    });
    let header = [
        "Per request (counts are stock / ours)",
        "Stock ns",
        "Ours ns",
        "Speed-up",
        "In a TD",
        "Control",
        "Instructions",
        "Doorbell stores",
        "Of those, CQ",
        "Fences",
    ];
    table(&header, groups)
}

fn control_path(rows: &[&Row]) -> String {
    let line = |row: &&Row| {
        let [stock, ours] = [row.stock, row.ours].map(|time| format!("{:.1}", time / 1000.0));
        let [speedup, control] = [row.ours, row.control].map(|time| ratio(Some(row.stock / time)));
        vec![row.case.name.clone(), stock, ours, speedup, control]
    };
    let header =
        ["Control path, with the simulated kernel", "Stock us", "Ours us", "Speed-up", "Control"];
    table(&header, rows.iter().map(line))
}

/// The processor and its count, as the kernel names them.
fn machine() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let line = info.lines().find(|line| line.split(':').next().map(str::trim) == Some(name));
        line.and_then(|line| line.split_once(": ")).map_or("unknown", |(_, value)| value)
    };
    let cpus = info.lines().filter(|line| line.starts_with("processor")).count();
    let kind = if field("flags").contains("hypervisor") { "virtual CPUs" } else { "CPUs" };
    let (name, family, model) = (field("model name"), field("cpu family"), field("model"));
    format!("{name} (family {family}, model {model}), {cpus} {kind}")
}

pub fn markdown(results: &Results) -> String {
    let (data, control): (Vec<_>, Vec<_>) = results.rows.iter().partition(|row| row.is_data_path());
    format!(
        "Host CPU cost, not adapter throughput. Measured on {}.\n\n{}{}{}",
        machine(),
        summary(&data, results.pinned_bytes),
        data_path(&data),
        control_path(&control),
    )
}
