//! The tables of times and counts.

use super::table;
use crate::contestant::Contestant::{self, *};
use crate::fences::Counts;
use crate::race::{Results, Row, geometric_mean};

fn number(value: Option<f64>, digits: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.digits$}"))
}

fn ratio(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2}x"))
}

fn title(row: &Row) -> String {
    format!("{}: {}", row.case.group, row.case.name)
}

fn summary(rows: &[&Row], flush: f64) -> String {
    let mean =
        |of: &dyn Fn(&Row) -> Option<f64>| geometric_mean(rows.iter().filter_map(|row| of(row)));
    let against = |who, than| mean(&|row| row.ratio(who, than));
    let speedups = rows.iter().filter_map(|row| Some((row.ratio(Ours, Stock)?, title(row))));
    let Some((worst, worst_name)) = speedups.min_by(|a, b| a.0.total_cmp(&b.0)) else {
        return String::new();
    };
    let lines = [
        ("Plain doorbells, one thread", against(Ours, Stock)),
        (
            "Plain doorbells, with a second thread in the process",
            against(OursThreaded, StockThreaded),
        ),
        ("Plain doorbells, in a thread domain", against(InDomain, StockThreaded)),
        (
            &format!("Estimate, with each flush at {flush:.0} ns"),
            mean(&|row| row.estimated_ratio(Ours)),
        ),
        (&format!("Worst case with plain doorbells ({worst_name})"), Some(worst)),
        ("Control: stock against itself", against(StockThreaded, Stock)),
        ("Ours against the other build, one thread", against(Ours, Other)),
        (
            "Ours against the other build, with a second thread",
            against(OursThreaded, OtherThreaded),
        ),
    ];
    let lines = lines.into_iter().filter(|(_, value)| value.is_some());
    let header = format!("Data path, geometric mean of {} cases", rows.len());
    table(&[&header, "Speed-up"], lines.map(|(name, value)| vec![name.to_owned(), ratio(value)]))
}

fn data_path(rows: &[&Row]) -> String {
    let has_other = rows.iter().any(|row| row.time(Other).is_some());
    let line = |row: &&Row| {
        let both = |of: fn(&Counts) -> f64, digits| {
            [Stock, Ours].map(|who| number(row.counts.get(&who).map(of), digits)).join(" / ")
        };
        let mut cells = vec![
            row.case.name.clone(),
            number(row.time(Stock), 1),
            number(row.time(Ours), 1),
            ratio(row.ratio(Ours, Stock)),
            ratio(row.ratio(OursThreaded, StockThreaded)),
            ratio(row.ratio(InDomain, StockThreaded)),
            ratio(row.estimated_ratio(Ours)),
            ratio(row.ratio(StockThreaded, Stock)),
            both(|counts| counts.instructions, 0),
            both(|counts| counts.doorbell_stores, 2),
            both(|counts| counts.flushes, 2),
            both(|counts| counts.fences, 2),
        ];
        if has_other {
            cells.extend(
                [row.ratio(Ours, Other), row.ratio(OursThreaded, OtherThreaded)].map(ratio),
            );
        }
        cells
    };
    let groups = rows.chunk_by(|a, b| a.case.group == b.case.group).flat_map(|group| {
        let title = vec![format!("**{}**", group[0].case.group)];
        std::iter::once(title).chain(group.iter().map(line))
    });
    let mut header = vec![
        "Per request (counts are stock / ours)",
        "Stock ns",
        "Ours ns",
        "Speed-up",
        "2nd thread",
        "In a TD",
        "Estimate",
        "Control",
        "Instructions",
        "Doorbell stores",
        "Flushes",
        "Fences",
    ];
    header.extend(["Against other", "With 2nd thread"].iter().filter(|_| has_other));
    table(&header, groups)
}

/// Those of `rows` in which `who` took part.
fn with<'a>(rows: &[&'a Row], who: Contestant) -> impl Iterator<Item = &'a Row> {
    rows.iter().copied().filter(move |row| row.time(who).is_some())
}

fn coalescing(rows: &[&Row]) -> String {
    let line = |row: &Row| {
        let mut cells = vec![title(row)];
        cells.extend([Stock, OursThreaded, Coalesced].map(|who| number(row.time(who), 1)));
        cells.push([Stock, Ours, Coalesced].map(|who| number(row.flushes(who), 2)).join(" / "));
        cells.extend([Ours, Coalesced].map(|who| ratio(row.estimated_ratio(who))));
        cells
    };
    let header = [
        "QEDR_RS_COALESCE=1, per request",
        "Stock ns",
        "Off ns",
        "On ns",
        "Flushes: stock / off / on",
        "Estimate, off",
        "Estimate, on",
    ];
    table(&header, with(rows, Coalesced).map(line))
}

fn interfaces(rows: &[&Row]) -> String {
    let line = |row: &Row| {
        let [classic, extended] = [OursClassic, Ours].map(|who| number(row.time(who), 1));
        vec![row.case.name.clone(), classic, extended, ratio(row.ratio(Ours, OursClassic))]
    };
    let header = ["Our two interfaces, per request", "Classic ns", "Extended ns", "Speed-up"];
    table(&header, with(rows, OursClassic).map(line))
}

fn control_path(rows: &[&Row]) -> String {
    let line = |row: &&Row| {
        let mut cells = vec![row.case.name.clone()];
        cells.extend([Stock, Ours].map(|who| number(row.time(who).map(|time| time / 1000.0), 1)));
        cells.extend([Ours, StockThreaded].map(|who| ratio(row.ratio(who, Stock))));
        cells
    };
    let header =
        ["Control path, with the simulated kernel", "Stock us", "Ours us", "Speed-up", "Control"];
    table(&header, rows.iter().map(line))
}

pub fn markdown(results: &Results) -> String {
    let (data, control): (Vec<_>, Vec<_>) = results.rows.iter().partition(|row| row.is_data_path());
    let tables = [data_path(&data), coalescing(&data), interfaces(&data), control_path(&control)];
    summary(&data, results.flush) + &tables.concat()
}
