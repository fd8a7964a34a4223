//! The results, as Markdown tables that also read well in a terminal.

pub mod memory;
pub mod speed;

/// Nothing, if there are no rows.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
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

/// The line that goes above the tables.
pub fn heading() -> String {
    format!("Host CPU cost, not adapter throughput. Measured on {}.\n\n", machine())
}
