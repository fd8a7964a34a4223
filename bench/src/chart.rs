//! The README's chart: time per request in each group of cases, stock above ours. The left half is
//! as measured, and the right half is the estimate with each flush at its cost.

use crate::contestant::Contestant::{self, Coalesced, Ours, Stock};
use crate::race::{Results, Row, geometric_mean};
use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use std::path::Path;

const STOCK: RGBColor = RGBColor(0xa8, 0xad, 0xb3);
const OURS: RGBColor = RGBColor(0x1f, 0x6f, 0xb5);
const WIDTH: u32 = 940;
/// Where each half's bars start.
const HALVES: [i32; 2] = [220, 580];
const LONGEST_BAR: f64 = 260.0;
const TOP: i32 = 96;
const PITCH: i32 = 34;
const BAR: i32 = 13;

/// A line of the chart.
struct Group<'a> {
    name: &'a str,
    rows: Vec<&'a Row>,
    ours: Contestant,
}

fn groups(rows: &[Row]) -> Vec<Group<'_>> {
    let chunks = rows.chunk_by(|a, b| a.case.group == b.case.group);
    let group = |rows: &'_ [Row]| (rows[0].case.group, rows[0].is_data_path());
    let mut groups: Vec<_> = chunks
        .filter(|rows| group(rows).1)
        .map(|rows| Group { name: group(rows).0, rows: rows.iter().collect(), ours: Ours })
        .collect();
    let rows = rows.iter().filter(|row| row.case.also_coalesced && row.case.is_busy()).collect();
    groups.push(Group { name: "Single posts, coalesced", rows, ours: Coalesced });
    groups
}

struct Canvas<'a>(DrawingArea<SVGBackend<'a>, Shift>);

impl Canvas<'_> {
    fn text(&self, text: &str, size: u32, side: HPos, at: (i32, i32)) -> Result<()> {
        let style = TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));
        Ok(self.0.draw_text(text, &style, at)?)
    }

    fn bar(&self, (x, y): (i32, i32), length: i32, colour: RGBColor, label: &str) -> Result<()> {
        self.0.draw(&Rectangle::new([(x, y), (x + length, y + BAR)], colour.filled()))?;
        self.text(label, 14, HPos::Left, (x + length + 6, y + BAR / 2 + 1))
    }

    /// Draws each group's mean of `time`, with the bars starting at `x`.
    fn half(
        &self,
        x: i32,
        groups: &[Group],
        time: fn(&Row, Contestant) -> Option<f64>,
    ) -> Result<()> {
        let mean =
            |group: &Group, who| geometric_mean(group.rows.iter().filter_map(|row| time(row, who)));
        let means: Vec<_> =
            groups.iter().map(|group| mean(group, Stock).zip(mean(group, group.ours))).collect();
        let longest =
            means.iter().flatten().map(|(stock, ours)| stock.max(*ours)).fold(0.0, f64::max);
        #[expect(clippy::cast_possible_truncation, reason = "pixels")]
        let length = |time: f64| (time / longest * LONGEST_BAR) as i32;
        for (means, y) in means.into_iter().zip(tops()) {
            let Some((stock, ours)) = means else { continue };
            self.bar((x, y), length(stock), STOCK, &format!("{stock:.0} ns"))?;
            self.bar(
                (x, y + BAR),
                length(ours),
                OURS,
                &format!("{ours:.0} ns, {:.1}x", stock / ours),
            )?;
        }
        Ok(())
    }
}

fn tops() -> impl Iterator<Item = i32> {
    (0..).map(|index| TOP + index * PITCH)
}

pub fn draw(results: &Results, path: &Path) -> Result<()> {
    let groups = groups(&results.rows);
    let height = TOP + PITCH * i32::try_from(groups.len())? + 6;
    let canvas = Canvas(SVGBackend::new(path, (WIDTH, height.try_into()?)).into_drawing_area());
    canvas.0.fill(&WHITE)?;
    let title = "Host CPU time per request, completion included (shorter is better)";
    canvas.text(title, 20, HPos::Left, (12, 20))?;
    canvas.bar((HALVES[0], 42), BAR, STOCK, "stock libqedr")?;
    canvas.bar((HALVES[0] + 130, 42), BAR, OURS, "qedr-rs")?;
    for (group, y) in groups.iter().zip(tops()) {
        canvas.text(group.name, 16, HPos::Right, (HALVES[0] - 10, y + BAR))?;
    }
    let estimate = format!("Estimated, with each doorbell flush at {:.0} ns", results.flush);
    for (x, heading) in
        HALVES.into_iter().zip(["Measured, with doorbells in plain memory", &estimate])
    {
        canvas.text(heading, 16, HPos::Left, (x, TOP - 16))?;
    }
    canvas.half(HALVES[0], &groups, Row::time)?;
    canvas.half(HALVES[1], &groups, Row::estimate)?;
    Ok(canvas.0.present()?)
}
