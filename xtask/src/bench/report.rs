//! Prints the results, and writes them as JSON and as a chart.

use super::table::Table;
use super::targets::{self, Bound, Ratio};
use super::{Bench, chart, machine};
use crate::files;
use anyhow::Result;
use serde_json::{Value, json};

pub(super) fn publish(bench: &Bench, table: &Table, scale: f64) -> Result<()> {
    let (ratios, machine, runs) = (targets::ratios(table), machine::describe()?, bench.runs);
    let setting = format!("Scale {scale}; timed runs of each: {runs}; {machine}.");
    println!("{}\n\n{setting} Every result above was checked.\n", table.markdown());
    if !ratios.is_empty() {
        println!("{}\n", targets::markdown(&ratios));
    }
    let figures = json!({
        "machine": machine,
        "scale": scale,
        "runs": runs,
        "rows": rows(table),
        "ratios": Vec::from_iter(ratios.iter().map(ratio)),
    });
    let (json_file, chart_file) = (bench.home.join("results.json"), bench.home.join("results.svg"));
    files::write(&json_file, &format!("{figures:#}\n"))?;
    files::write(&chart_file, &chart::svg(table, &ratios, &setting))?;
    eprintln!("Wrote {} and {}", json_file.display(), chart_file.display());
    Ok(())
}

fn rows(table: &Table) -> Value {
    Value::from_iter(table.rows.iter().map(|row| {
        json!({
            "workload": row.workload,
            "engine": row.engine,
            "median_s": row.median_s(),
            "wall_s": Vec::from_iter(row.samples.iter().map(|sample| sample.wall_s)),
            "cpu_s": Vec::from_iter(row.samples.iter().map(|sample| sample.cpu_s)),
            "peak_rss_kib": row.peak_rss_kib(),
        })
    }))
}

fn ratio(ratio: &Ratio) -> Value {
    let target = match ratio.bound {
        Bound::AtLeast(least) => json!({ "at_least": least }),
        Bound::AtMost(most) => json!({ "at_most": most }),
        Bound::Reported => Value::Null,
    };
    json!({
        "workload": ratio.workload,
        "figure": ratio.figure,
        "of": ratio.of,
        "to": ratio.to,
        "ratio": ratio.value,
        "target": target,
        "met": ratio.is_met(),
    })
}
