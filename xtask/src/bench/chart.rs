//! A bar chart in SVG, with a panel for each workload that Heddle ran beside a peer.

use super::engine;
use super::table::{Row, Table, figure};
use super::targets::Ratio;

const MARGIN: usize = 24;
const PANEL_WIDTH: usize = 430;
const LABEL_WIDTH: usize = 116;
const LONGEST_BAR: f64 = 220.0;
const LINE: usize = 20;
/// The chart paints its own background, since a page's theme need not be the system's.
const STYLE: &str = "\
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title, .ours { font-weight: 600 } .title { font-size: 14px } .note { fill: #59636e; font-weight: 400 }
.page { fill: #fff; stroke: #d1d9e0 } rect.peer { fill: #a5aeb8 } rect.ours { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d } rect.peer { fill: #59636e } rect.ours { fill: #4493f8 }
}";

pub(super) fn svg(table: &Table, ratios: &[Ratio], setting: &str) -> String {
    let mut workloads: Vec<_> = table.rows.iter().map(|row| &row.workload).collect();
    workloads.dedup();
    let headline = |workload: &String| {
        ratios.iter().find(|ratio| ratio.workload == *workload && !engine::is_heddle(ratio.of))
    };
    let headlines: Vec<_> = workloads.into_iter().filter_map(headline).collect();

    let (mut body, mut top) = (String::new(), MARGIN + 12);
    body += &text(
        MARGIN,
        top,
        "title",
        "Median time. Shorter is faster; each panel has its own scale.",
    );
    body += &text(MARGIN, top + LINE, "note", &escape(setting));
    top += 3 * LINE;
    for pair in headlines.chunks(2) {
        let mut most_bars = 0;
        for (column, headline) in pair.iter().enumerate() {
            let shown = |row: &&Row| row.engine == headline.to || !engine::is_heddle(row.engine);
            let rows: Vec<_> = table.of(&headline.workload).filter(shown).collect();
            most_bars = most_bars.max(rows.len());
            body += &panel(headline, rows, MARGIN + column * PANEL_WIDTH, top);
        }
        top += (most_bars + 2) * LINE;
    }
    let (width, height) = (2 * PANEL_WIDTH + MARGIN, top - LINE);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img">
<title>The times of Heddle and of other engines</title>
<style>
{STYLE}
</style>
<rect class="page" x="0.5" y="0.5" width="{}" height="{}" rx="6"/>
{body}</svg>
"#,
        width - 1,
        height - 1
    )
}

fn panel(headline: &Ratio, mut rows: Vec<&Row>, left: usize, top: usize) -> String {
    let title = match &*headline.workload {
        "noop" => "No-op tasks".into(),
        "tiny" => "Tiny job".into(),
        "cold" => "Cold start".into(),
        query @ ("q1" | "q3" | "q5" | "q8") => format!("Nexmark {query}"),
        example => example.into(),
    };
    let speed = format!("{}× the speed of {}", figure(headline.value), label(headline.of));
    let title = format!(r#"{title} <tspan class="note" dx="6" font-size="12">{speed}</tspan>"#);
    let mut body = text(left, top, "title", &title);

    rows.sort_by(|a, b| a.median_s().total_cmp(&b.median_s()));
    let slowest = rows.last().map_or(1.0, |row| row.median_s());
    for (line, row) in (1..).zip(rows) {
        let (x, y, seconds) = (left + LABEL_WIDTH, top + line * LINE + 2, row.median_s());
        let class = if engine::is_heddle(row.engine) { "ours" } else { "peer" };
        let width = (LONGEST_BAR * seconds / slowest).round().max(1.0) as usize;
        let time =
            if seconds < 1.0 { figure(1e3 * seconds) + " ms" } else { figure(seconds) + " s" };
        body += &text(left, y, class, label(row.engine));
        body += &format!(
            "<rect class=\"{class}\" x=\"{x}\" y=\"{}\" width=\"{width}\" height=\"14\" rx=\"2\"/>\n",
            y - 11
        );
        body += &text(x + width + 6, y, class, &time);
    }
    body
}

fn label(engine: &str) -> &str {
    if engine::is_heddle(engine) {
        return "Heddle";
    }
    engine.trim_end_matches(", warm").trim_end_matches(", cold")
}

fn text(x: usize, y: usize, class: &str, content: &str) -> String {
    format!("<text class=\"{class}\" x=\"{x}\" y=\"{y}\">{content}</text>\n")
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::engine::{CLUSTER, DUCKDB, SPARK_RDD, UNSYNCED};
    use crate::bench::{table::tests::table, targets};

    #[test]
    fn bars_are_in_proportion_and_heddle_has_the_one_that_its_target_uses() {
        let table = table(&[
            ("sort", UNSYNCED, &[2.0]),
            ("sort", CLUSTER, &[1.0]),
            ("sort", SPARK_RDD, &[20.0]),
            ("sort", DUCKDB, &[5.0]),
        ]);
        let svg = svg(&table, &targets::ratios(&table), "A & B");
        let bars = svg.lines().filter(|line| line.contains(r#"height="14""#));
        let widths: Vec<_> = bars.map(|bar| bar.split('"').nth(7).unwrap()).collect();
        assert_eq!(widths, ["22", "55", "220"]);
        assert!(svg.contains("10.0× the speed of Spark RDD") && svg.contains("A &amp; B"));
    }
}
