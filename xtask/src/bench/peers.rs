//! Installs and times the engines that Heddle is compared with.

use super::measure::{self, Sample};
use super::workload::Input;
use super::{Bench, machine};
use crate::isolation::Isolation;
use crate::process::CommandExt;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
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
        let compile = |name: &str, sources: &[&str], jars: &str| -> Result<JvmProgram> {
            let (classes, jars) = (bench.home.join(name), PathBuf::from(&packages).join(jars));
            let mut javac = project.command("javac");
            javac.args(["-proc:none", "-d"]).arg(&classes).arg("-cp").arg(jars.join("*"));
            javac.args(["-sourcepath", "bench/peers"]);
            javac.args(sources.iter().map(|class| format!("bench/peers/{class}.java"))).read()?;
            Ok(JvmProgram { classes, jars })
        };
        let spark = compile("spark", &["SparkJobs", "SparkTasks"], "pyspark/jars")?;
        let flink = compile("flink", &["FlinkJobs"], "pyflink/lib")?;
        Ok(Self { bench, isolation, python, spark, flink })
    }

    /// `api` is `rdd` or `ds`.
    pub(super) fn spark(&self, api: &str, input: &Input) -> Result<Vec<Sample>> {
        self.warm_on(input, self.java(&self.spark, "SparkJobs")?.arg(api))
    }

    pub(super) fn flink(&self, input: &Input) -> Result<Vec<Sample>> {
        self.warm_on(input, &mut self.java(&self.flink, "FlinkJobs")?)
    }

    pub(super) fn duckdb(&self, input: &Input) -> Result<Vec<Sample>> {
        self.warm_on(input, &mut self.python("duckdb_jobs.py"))
    }

    pub(super) fn spark_tasks(&self, job: &str, count: usize) -> Result<Vec<Sample>> {
        self.warm(self.java(&self.spark, "SparkTasks")?.args([job, &count.to_string()]))
    }

    pub(super) fn ray_tasks(&self, job: &str, count: usize) -> Result<Vec<Sample>> {
        let mut ray = self.python("ray_tasks.py");
        // It keeps settings in the home folder.
        ray.env("RAY_USAGE_STATS_ENABLED", "0").env("HOME", self.bench.scratch());
        self.warm(ray.args([job, &count.to_string()]))
    }

    /// Times a new process for each job.
    pub(super) fn flink_cold(&self, input: &Input) -> Result<Vec<Sample>> {
        let output = self.bench.scratch().join("output");
        let mut java = self.java(&self.flink, "FlinkJobs")?;
        java.arg(input.workload.job).arg(&input.folder).arg(&output).arg("1");
        self.whole_processes(input, &mut java, &output.join("1"))
    }

    pub(super) fn native(&self, input: &Input) -> Result<Vec<Sample>> {
        let output = self.bench.scratch().join("output");
        let mut command = Command::new(&self.bench.native);
        command.args(["run", input.workload.job]).arg(&input.folder).arg(&output);
        self.whole_processes(input, &mut command, &output)
    }

    fn python(&self, script: &str) -> Command {
        let mut python = self.isolation.command(&self.python);
        python.arg(self.bench.project.root.join("bench/peers").join(script));
        python
    }

    fn java(&self, program: &JvmProgram, class: &str) -> Result<Command> {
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
        java.arg(class);
        Ok(java)
    }

    /// Has one process run the job once to warm up, and then once for each sample.
    fn warm(&self, command: &mut Command) -> Result<Vec<Sample>> {
        let scratch = self.bench.fresh_scratch()?;
        let log = scratch.join("log");
        command.arg((self.bench.runs + 1).to_string()).current_dir(&scratch);
        let process = measure::whole_process(command, &log)?;
        let samples =
            warm_samples(&String::from_utf8_lossy(&fs::read(&log)?), process.peak_rss_kib);
        ensure!(samples.len() == self.bench.runs, "{} does not report every job", log.display());
        Ok(samples)
    }

    /// The same for a job with files, whose every result is checked.
    fn warm_on(&self, input: &Input, command: &mut Command) -> Result<Vec<Sample>> {
        let (outputs, jobs) = (self.bench.fresh_scratch()?.join("output"), self.bench.runs + 1);
        machine::require_disk(&self.bench.home, input.scratch_bytes(jobs))?;
        machine::settle(&input.folder)?;
        let samples =
            self.warm(command.arg(input.workload.job).arg(&input.folder).arg(&outputs))?;
        for job in 1..=jobs {
            input.accept(self.bench, &outputs.join(job.to_string()))?;
        }
        Ok(samples)
    }

    fn whole_processes(
        &self,
        input: &Input,
        command: &mut Command,
        output: &Path,
    ) -> Result<Vec<Sample>> {
        let run = |_| {
            let scratch = self.bench.fresh_scratch()?;
            machine::settle(&input.folder)?;
            let sample =
                measure::whole_process(command.current_dir(&scratch), &scratch.join("log"))?;
            input.accept(self.bench, output).map(|()| sample)
        };
        (0..self.bench.runs).map(run).collect()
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
