//! The results, and their Markdown table.

use super::engine;
use super::measure::Sample;
use crate::step;
use anyhow::{Context, Result};

const HEADER: &str = "\
| Workload | Engine | Median s | Range s | CPU s | Peak RSS MiB | Speed-up |
|---|---|--:|--:|--:|--:|--:|";

#[derive(Default)]
pub(super) struct Table {
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    pub(super) workload: String,
    pub(super) engine: &'static str,
    /// Never empty.
    pub(super) samples: Vec<Sample>,
}

impl Row {
    pub(super) fn spread(&self, figure: fn(&Sample) -> f64) -> (f64, f64, f64) {
        spread(&self.samples.iter().map(figure).collect::<Vec<_>>())
    }

    pub(super) fn median_s(&self) -> f64 {
        self.spread(|sample| sample.wall_s).0
    }

    pub(super) fn fastest_s(&self) -> f64 {
        self.spread(|sample| sample.wall_s).1
    }

    pub(super) fn peak_rss_kib(&self) -> u64 {
        self.samples.iter().map(|sample| sample.peak_rss_kib).max().unwrap_or(0)
    }
}

impl Table {
    pub(super) fn measure(
        &mut self,
        workload: &str,
        engine: &'static str,
        run: impl FnOnce() -> Result<Vec<Sample>>,
    ) -> Result<()> {
        let title = format!("{workload}: {engine}");
        step(&title);
        let samples = run().context(title)?;
        let times: Vec<_> = samples.iter().map(|sample| figure(sample.wall_s) + " s").collect();
        eprintln!("    {}", times.join(", "));
        self.rows.push(Row { workload: workload.into(), engine, samples });
        Ok(())
    }

    pub(super) fn of<'a>(&'a self, workload: &'a str) -> impl Iterator<Item = &'a Row> {
        self.rows.iter().filter(move |row| row.workload == workload)
    }

    /// Of these engines, the one with the least median.
    pub(super) fn best<'a>(&'a self, workload: &'a str, engines: &[&str]) -> Option<&'a Row> {
        let rows = self.of(workload).filter(|row| engines.contains(&row.engine));
        rows.min_by(|a, b| a.median_s().total_cmp(&b.median_s()))
    }

    pub(super) fn markdown(&self) -> String {
        self.rows.iter().fold(HEADER.into(), |text, row| text + "\n" + &self.line(row))
    }

    /// A speed-up divides the fastest single baseline run by a row's median.
    fn line(&self, row: &Row) -> String {
        let baselines = self.of(&row.workload).filter(|row| engine::is_baseline(row.engine));
        let best = baselines.map(Row::fastest_s).reduce(f64::min);
        let (wall, fastest, slowest) = row.spread(|sample| sample.wall_s);
        let speed_up = best.map_or(String::new(), |best| format!("{:.2}x", best / wall));
        let (cpu, ..) = row.spread(|sample| sample.cpu_s);
        let [wall, fastest, slowest, cpu] = [wall, fastest, slowest, cpu].map(figure);
        let (Row { workload, engine, .. }, rss_mib) = (row, row.peak_rss_kib().div_ceil(1024));
        format!(
            "| {workload} | {engine} | {wall} | {fastest}-{slowest} | {cpu} | {rss_mib} | {speed_up} |"
        )
    }
}

/// With three digits that count, and up to five decimals.
pub(super) fn figure(number: f64) -> String {
    let decimals = (2.0 - number.log10().floor()).clamp(0.0, 5.0) as usize;
    format!("{number:.decimals$}")
}

/// The median, the least and the most of one or more figures.
pub(super) fn spread(figures: &[f64]) -> (f64, f64, f64) {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    (f64::midpoint(sorted[last / 2], sorted[sorted.len() / 2]), sorted[0], sorted[last])
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::bench::engine::{DUCKDB, RUN, SPARK_DATASET, SPARK_RDD};

    /// Each run takes twice its time in CPU, and a MiB for each second.
    pub(in crate::bench) fn table(rows: &[(&str, &'static str, &[f64])]) -> Table {
        let sample =
            |&wall_s| Sample { wall_s, cpu_s: 2.0 * wall_s, peak_rss_kib: 1024 * wall_s as u64 };
        let rows = rows.iter().map(|&(workload, engine, walls)| Row {
            workload: workload.into(),
            engine,
            samples: walls.iter().map(sample).collect(),
        });
        Table { rows: rows.collect() }
    }

    #[test]
    fn a_median_is_held_against_the_fastest_run_of_any_baseline() {
        let table = table(&[
            ("sort", RUN, &[9.0, 2.0, 4.0]),
            ("sort", SPARK_RDD, &[15.0, 17.0]),
            ("sort", SPARK_DATASET, &[40.0, 12.0, 30.0]),
            ("sort", DUCKDB, &[5.0]),
            ("join", SPARK_RDD, &[1.0]),
        ]);
        let line = |at: usize| table.line(&table.rows[at]);
        assert_eq!(line(0), "| sort | heddle run | 4.00 | 2.00-9.00 | 8.00 | 9 | 3.00x |");
        assert_eq!(line(1), "| sort | Spark RDD, warm | 16.0 | 15.0-17.0 | 32.0 | 17 | 0.75x |");
    }

    #[test]
    fn without_a_baseline_no_speed_up_is_claimed() {
        assert!(table(&[("sort", RUN, &[1.0])]).markdown().ends_with("| 1 |  |"));
    }

    #[test]
    fn a_short_time_keeps_three_digits() {
        assert_eq!([0.008_123, 0.5, 123.4].map(figure), ["0.00812", "0.500", "123"]);
    }
}
