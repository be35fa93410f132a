//! Installs and times the engines that Heddle is compared with.

use super::measure::{self, Sample};
use super::table::Row;
use super::workload::Input;
use super::{Bench, machine};
use crate::isolation::Isolation;
use crate::process::CommandExt;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

const JVM_FLAGS: [&str; 4] =
    ["-Xms2g", "-Xmx6g", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true"];
/// What Spark's and Flink's own launch scripts would open.
const OPENED_PACKAGES: &str = "java.io java.net java.nio java.lang java.lang.invoke \
    java.lang.reflect java.util java.util.concurrent java.util.concurrent.atomic \
    jdk.internal.ref sun.nio.ch sun.nio.cs sun.security.action sun.util.calendar";

pub(super) struct Peers<'a> {
    bench: &'a Bench<'a>,
    isolation: Isolation<'a>,
    python: PathBuf,
    spark: JvmProgram,
    flink: JvmProgram,
}

struct JvmProgram {
    class: &'static str,
    classes: PathBuf,
    jars: PathBuf,
}

impl<'a> Peers<'a> {
    pub(super) fn install(bench: &'a Bench) -> Result<Self> {
        let project = bench.project;
        let isolation = Isolation::prepare(project)?;
        project.command("javac").arg("-version").read().context("Spark and Flink need a JDK 17")?;
        let python = project.python(&bench.home.join("venv"), "bench/peers/requirements.txt")?;
        let packages = Command::new(&python)
            .args(["-c", "import site; print(site.getsitepackages()[0])"])
            .read()?;

        // The jars are used in place, inside the Python packages that ship them.
        let compile = |class: &'static str, jars: &str| -> Result<JvmProgram> {
            let (classes, jars) = (bench.home.join(class), PathBuf::from(&packages).join(jars));
            let mut javac = project.command("javac");
            javac.args(["-proc:none", "-d"]).arg(&classes).arg("-cp").arg(jars.join("*"));
            javac
                .args(["-sourcepath", "bench/peers", &format!("bench/peers/{class}.java")])
                .read()?;
            Ok(JvmProgram { class, classes, jars })
        };
        let (spark, flink) =
            (compile("SparkJobs", "pyspark/jars")?, compile("FlinkJobs", "pyflink/lib")?);
        Ok(Self { bench, isolation, python, spark, flink })
    }

    pub(super) fn run(&self, input: &Input) -> Result<Vec<Row>> {
        machine::require_disk(&self.bench.home, input.scratch_bytes(self.bench.runs + 1))?;
        let (is_batch, mut jvm_peers) = (input.workload.job != "stream", Vec::new());
        if is_batch {
            jvm_peers.push(("Spark RDD, warm", &self.spark, Some("rdd")));
            jvm_peers.push(("Spark Dataset, warm", &self.spark, Some("ds")));
        }
        if matches!(input.workload.job, "wordcount" | "stream") {
            jvm_peers.push(("Flink, warm", &self.flink, None));
        }

        let mut rows = Vec::new();
        for (engine, program, api) in jvm_peers {
            let row =
                Row::measure(input, engine, || self.warm(self.java(program)?.args(api), input))?;
            rows.push(Row { is_baseline: true, ..row });
        }
        if is_batch {
            let mut duckdb = self.isolation.command(&self.python);
            duckdb.arg(self.bench.project.root.join("bench/peers/duckdb_jobs.py"));
            rows.push(Row::measure(input, "DuckDB, warm", || self.warm(&mut duckdb, input))?);
        }
        rows.push(Row::measure(input, "Rust, by hand", || {
            (0..self.bench.runs).map(|_| self.native(input)).collect()
        })?);
        Ok(rows)
    }

    fn java(&self, program: &JvmProgram) -> Result<Command> {
        machine::read_all(&program.jars)?;
        let mut java = self.isolation.command("java");
        java.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_HOSTNAME", "localhost");
        java.args(JVM_FLAGS).arg(format!("-Djava.io.tmpdir={}", self.bench.scratch().display()));
        java.args(
            OPENED_PACKAGES
                .split(' ')
                .map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")),
        );
        java.arg("-cp").arg(std::env::join_paths([&program.classes, &program.jars.join("*")])?);
        java.arg(program.class);
        Ok(java)
    }

    /// Has one process run the job once to warm up, and then once for each sample.
    fn warm(&self, command: &mut Command, input: &Input) -> Result<Vec<Sample>> {
        let scratch = self.bench.fresh_scratch()?;
        let (outputs, log, jobs) =
            (scratch.join("output"), scratch.join("log"), self.bench.runs + 1);
        command.arg(input.workload.job).arg(&input.folder).arg(&outputs).arg(jobs.to_string());
        machine::settle(&input.folder)?;
        let process = measure::whole_process(command.current_dir(&scratch), &log)?;
        for job in 1..=jobs {
            input.accept(self.bench, &outputs.join(job.to_string()))?;
        }
        let samples =
            warm_samples(&String::from_utf8_lossy(&fs::read(&log)?), process.peak_rss_kib);
        ensure!(samples.len() == self.bench.runs, "{} does not report every job", log.display());
        Ok(samples)
    }

    fn native(&self, input: &Input) -> Result<Sample> {
        let scratch = self.bench.fresh_scratch()?;
        let output = scratch.join("output");
        let mut command = Command::new(&self.bench.native);
        command.args(["run", input.workload.job]).arg(&input.folder).arg(&output);
        machine::settle(&input.folder)?;
        let sample = measure::whole_process(&mut command, &scratch.join("log"))?;
        input.accept(self.bench, &output)?;
        Ok(sample)
    }
}

/// Reads lines of `job-finished SECONDS CPU_SECONDS_SO_FAR`, and leaves out the first job.
fn warm_samples(log: &str, peak_rss_kib: u64) -> Vec<Sample> {
    let jobs: Vec<(f64, f64)> = (log.lines())
        .filter_map(|line| {
            let (wall_s, cpu_s) = line.split_once("job-finished ")?.1.split_once(' ')?;
            Some((wall_s.parse().ok()?, cpu_s.parse().ok()?))
        })
        .collect();
    (jobs.array_windows())
        .map(|&[(_, cpu_before), (wall_s, cpu_after)]| Sample {
            wall_s,
            cpu_s: cpu_after - cpu_before,
            peak_rss_kib,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_job_costs_a_peer_neither_time_nor_cpu() {
        let log =
            "WARN noise\njob-finished 40.0 80.0\njob-finished 20.0 115.0\njob-finished 19.5 148.0";
        let sample = |wall_s, cpu_s| Sample { wall_s, cpu_s, peak_rss_kib: 7 };
        assert_eq!(warm_samples(log, 7), [sample(20.0, 35.0), sample(19.5, 33.0)]);
    }
}
