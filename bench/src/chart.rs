//! The README's chart: time per request in each group of cases, stock above ours.

use crate::race::{Row, geometric_mean};
use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use std::path::Path;

const STOCK: RGBColor = RGBColor(0xa8, 0xad, 0xb3);
const OURS: RGBColor = RGBColor(0x1f, 0x6f, 0xb5);
const WIDTH: u32 = 760;
const BARS_LEFT: i32 = 210;
const LONGEST_BAR: f64 = 450.0;
const TOP: i32 = 70;
const PITCH: i32 = 34;
const BAR: i32 = 13;

pub fn draw(rows: &[Row], path: &Path) -> Result<()> {
    let mean = |group: &[Row], of: fn(&Row) -> f64| geometric_mean(group.iter().map(of));
    let groups: Vec<_> = rows
        .chunk_by(|a, b| a.case.group == b.case.group)
        .filter(|group| group[0].is_data_path())
        .filter_map(|g| {
            Some((g[0].case.group, mean(g, |row| row.stock)?, mean(g, |row| row.ours)?))
        })
        .collect();
    let longest = groups.iter().map(|&(_, stock, ours)| stock.max(ours)).fold(0.0, f64::max);
    let height = TOP + PITCH * i32::try_from(groups.len())? + 6;
    let area = SVGBackend::new(path, (WIDTH, height.try_into()?)).into_drawing_area();
    area.fill(&WHITE)?;
    let text = |text: &str, size: u32, side, at| {
        let style = TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));
        area.draw_text(text, &style, at)
    };
    let bar = |x, y, length, colour: RGBColor| {
        area.draw(&Rectangle::new([(x, y), (x + length, y + BAR)], colour.filled()))
    };

    text(
        "Host CPU time per request, completion included (shorter is better)",
        20,
        HPos::Left,
        (12, 20),
    )?;
    for (x, name, colour) in
        [(BARS_LEFT, "stock libqedr", STOCK), (BARS_LEFT + 130, "qedr-rs", OURS)]
    {
        bar(x, 42, BAR, colour)?;
        text(name, 16, HPos::Left, (x + BAR + 6, 49))?;
    }
    for (&(name, stock, ours), y) in groups.iter().zip((TOP..).step_by(PITCH.try_into()?)) {
        text(name, 16, HPos::Right, (BARS_LEFT - 10, y + BAR))?;
        let labels = [format!("{stock:.0} ns"), format!("{ours:.0} ns, {:.1}x", stock / ours)];
        for ((time, colour, y), label) in
            [(stock, STOCK, y), (ours, OURS, y + BAR)].iter().zip(labels)
        {
            #[expect(clippy::cast_possible_truncation, reason = "pixels")]
            let length = (time / longest * LONGEST_BAR) as i32;
            bar(BARS_LEFT, *y, length, *colour)?;
            text(&label, 14, HPos::Left, (BARS_LEFT + length + 6, y + BAR / 2 + 1))?;
        }
    }
    Ok(area.present()?)
}
