//! A scenario's figures as horizontal bars. Each figure has its own linear scale, from zero.

use std::fmt::Write;

use super::figure::{Number, Row, Series};
use super::outcome::Outcome;

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 16.0;
const BAR_START: f64 = 170.0;
const BAR_LENGTH: f64 = 490.0;
const LINE: f64 = 20.0;

pub fn render(outcome: &Outcome) -> String {
    let mut body = String::new();
    let mut y = MARGIN + LINE / 2.0;
    label(&mut body, MARGIN, y, r#"font-size="16" font-weight="bold""#, outcome.name);
    y += LINE;
    label(
        &mut body,
        MARGIN,
        y,
        r##"fill="#555""##,
        "Bars and figures are medians, and dots are runs. Shorter is better.",
    );
    for row in &outcome.rows {
        y = draw_row(&mut body, row, outcome.yardstick.unwrap_or_default(), y + 1.6 * LINE);
    }
    let height = y + LINE;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">
<title>{}</title>
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#,
        escape(&outcome.setting)
    )
}

/// Draws from the line at `y`, and returns the last line that it used.
fn draw_row(svg: &mut String, row: &Row, yardstick: &str, mut y: f64) -> f64 {
    label(svg, MARGIN, y, r#"font-weight="bold""#, &format!("{} ({})", row.figure.name, row.figure.unit));
    let bars: [(&str, &str, &Series); 5] = [
        ("direct", "#9aa0a6", &row.direct),
        ("proxy", "#3b7dd8", &row.proxy),
        (yardstick, "#e0a040", &row.yardstick),
        ("API server behind it", "#c9ccd1", &row.api_server_behind_proxy),
        ("sum", "#a8c7f0", &row.sum),
    ];
    let longest = bars.iter().flat_map(|bar| bar.2.runs()).fold(f64::MIN_POSITIVE, |longest, run| run.max(longest));
    let length = |value: f64| BAR_LENGTH * (value.max(0.0) / longest);
    for (name, colour, series) in bars.into_iter().filter(|bar| !bar.2.runs().is_empty()) {
        y += LINE;
        label(svg, BAR_START - 8.0, y, r#"text-anchor="end""#, name);
        let (top, bar) = (y - 11.0, length(series.median()));
        let _ = writeln!(svg, r#"<rect x="{BAR_START}" y="{top}" width="{bar:.1}" height="14" fill="{colour}"/>"#);
        for x in series.runs().iter().map(|&run| BAR_START + length(run)) {
            let _ = writeln!(svg, r#"<circle cx="{x:.1}" cy="{}" r="2"/>"#, y - 4.0);
        }
        label(svg, WIDTH - MARGIN, y, r#"text-anchor="end""#, &Number(series.median()).to_string());
    }
    y
}

fn label(svg: &mut String, x: f64, y: f64, style: &str, text: &str) {
    let _ = writeln!(svg, r#"<text x="{x:.1}" y="{y}" {style}>{}</text>"#, escape(text));
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
