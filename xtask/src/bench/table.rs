//! The results, as a Markdown table.

use super::measure::Sample;
use super::workload::Input;
use crate::step;
use anyhow::{Context, Result};

pub(super) const HEADER: &str = "\
| Workload | Engine | Median s | Range s | CPU s | Peak RSS MiB | Speed-up |
|---|---|--:|--:|--:|--:|--:|";

pub(super) struct Row {
    pub(super) engine: &'static str,
    /// Whether this is one of the engines that speed-ups are counted from.
    pub(super) is_baseline: bool,
    /// Never empty.
    pub(super) samples: Vec<Sample>,
}

impl Row {
    pub(super) fn measure(
        input: &Input,
        engine: &'static str,
        run: impl FnOnce() -> Result<Vec<Sample>>,
    ) -> Result<Self> {
        let title = format!("{}: {engine}", input.workload.name);
        step(&title);
        let samples = run().context(title)?;
        let times: Vec<_> =
            samples.iter().map(|sample| format!("{:.2} s", sample.wall_s)).collect();
        eprintln!("    {}", times.join(", "));
        Ok(Self { engine, is_baseline: false, samples })
    }

    fn spread(&self, figure: fn(&Sample) -> f64) -> (f64, f64, f64) {
        spread(&self.samples.iter().map(figure).collect::<Vec<_>>())
    }
}

/// One workload's lines. A speed-up divides the fastest single baseline run by a row's median.
pub(super) fn lines(workload: &str, rows: &[Row]) -> Vec<String> {
    let baselines = rows.iter().filter(|row| row.is_baseline).flat_map(|row| &row.samples);
    let best_baseline = baselines.map(|sample| sample.wall_s).reduce(f64::min);
    (rows.iter())
        .map(|row| {
            let (wall, fastest, slowest) = row.spread(|sample| sample.wall_s);
            let (cpu, ..) = row.spread(|sample| sample.cpu_s);
            let rss_kib = row.samples.iter().map(|sample| sample.peak_rss_kib).max();
            let rss_mib = rss_kib.unwrap_or(0).div_ceil(1024);
            let speed_up = best_baseline.map_or(String::new(), |best| format!("{:.2}x", best / wall));
            format!(
                "| {workload} | {} | {wall:.2} | {fastest:.2}-{slowest:.2} | {cpu:.1} | {rss_mib} | {speed_up} |",
                row.engine
            )
        })
        .collect()
}

/// The median, the least and the most of one or more figures.
pub(super) fn spread(figures: &[f64]) -> (f64, f64, f64) {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    (f64::midpoint(sorted[last / 2], sorted[sorted.len() / 2]), sorted[0], sorted[last])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(engine: &'static str, is_baseline: bool, walls: &[f64]) -> Row {
        let sample =
            |&wall_s| Sample { wall_s, cpu_s: 2.0 * wall_s, peak_rss_kib: 1024 * wall_s as u64 };
        Row { engine, is_baseline, samples: walls.iter().map(sample).collect() }
    }

    #[test]
    fn a_median_is_held_against_the_fastest_run_of_any_baseline() {
        let rows = [
            row("ours", false, &[9.0, 2.0, 4.0]),
            row("steady", true, &[15.0, 17.0]),
            row("erratic", true, &[40.0, 12.0, 30.0]),
        ];
        let lines = lines("sort", &rows);
        assert_eq!(lines[0], "| sort | ours | 4.00 | 2.00-9.00 | 8.0 | 9 | 3.00x |");
        assert_eq!(lines[1], "| sort | steady | 16.00 | 15.00-17.00 | 32.0 | 17 | 0.75x |");
    }

    #[test]
    fn without_a_baseline_no_speed_up_is_claimed() {
        assert!(lines("sort", &[row("ours", false, &[1.0])])[0].ends_with("| 1 |  |"));
    }
}
