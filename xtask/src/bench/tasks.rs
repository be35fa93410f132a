//! Times Heddle on the jobs of `bench/tasks`, which read and write no file.

use super::heddle::{Heddle, with_daemons};
use super::measure::{self, Sample};
use super::table::spread;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::process::Command;

impl Heddle<'_> {
    pub(super) fn noop_in_one_process(&self, tasks: usize, flags: &[&str]) -> Result<Vec<Sample>> {
        self.bench.fresh_scratch()?;
        // This compiles the plugin.
        self.noop(self.run(&[]), 2)?;
        (0..self.bench.runs).map(|_| self.noop(self.run(flags), tasks)).collect()
    }

    pub(super) fn noop_on_a_cluster(&self, tasks: usize) -> Result<Vec<Sample>> {
        self.with_cluster(|cluster| {
            self.noop(cluster.client("submit"), tasks.min(100))?;
            let run = |_| with_daemons(cluster, 1, || self.noop(cluster.client("submit"), tasks));
            (0..self.bench.runs).map(run).collect()
        })
    }

    /// For each run of `jobs` jobs: the median of `heddle submit`, and the mean time from
    /// submission to end by the AM's clock, which counts whole milliseconds.
    pub(super) fn tiny_jobs(&self, jobs: usize) -> Result<Vec<(Sample, f64)>> {
        self.with_cluster(|cluster| {
            let run = |_| {
                let (mut walls, mut cpu_s, mut peak_rss_kib, mut am_ms) = (Vec::new(), 0.0, 0, 0.0);
                let sample = with_daemons(cluster, jobs, || {
                    for _ in 0..jobs {
                        let (sample, job) = self.job(cluster.client("submit"), "tiny")?;
                        require(&job, "sum", 2, &json!({ "even": 2, "odd": 4 }))?;
                        let at = |name: &str| job[name].as_f64().context("the job has no times");
                        am_ms += at("ended_at_ms")? - at("submitted_at_ms")?;
                        walls.push(sample.wall_s);
                        cpu_s += sample.cpu_s / jobs as f64;
                        peak_rss_kib = sample.peak_rss_kib.max(peak_rss_kib);
                    }
                    Ok(Sample { wall_s: spread(&walls).0, cpu_s, peak_rss_kib })
                })?;
                Ok((sample, am_ms / 1e3 / jobs as f64))
            };
            // The first warms up, as the peers' does.
            let mut runs = (0..=self.bench.runs).map(run).collect::<Result<Vec<_>>>()?;
            Ok(runs.split_off(1))
        })
    }

    fn noop(&self, mut command: Command, tasks: usize) -> Result<Sample> {
        command.args(["--set", &format!("tasks={tasks}")]);
        let (sample, job) = self.job(command, "noop")?;
        require(&job, "noop", tasks, &json!({ "fresh instances": tasks }))?;
        Ok(sample)
    }

    fn job(&self, mut command: Command, name: &str) -> Result<(Sample, Value)> {
        command.arg(format!("bench/tasks/{name}.toml")).arg("--json");
        let (sample, printed) = measure::printing(&mut command, &self.bench.scratch().join("log"))?;
        let job = serde_json::from_str(&printed).with_context(|| format!("it printed {printed:?}"));
        Ok((sample, job?))
    }
}

/// Requires that so many tasks of the vertex succeeded, with these counters between them.
fn require(job: &Value, vertex: &str, tasks: usize, counters: &Value) -> Result<()> {
    let mut vertices = job["vertices"].as_array().into_iter().flatten();
    let found = vertices.find(|found| found["name"] == vertex).unwrap_or(&Value::Null);
    ensure!(
        found["succeeded_tasks"] == tasks && found["metrics"]["counters"] == *counters,
        "`{vertex}` should have {tasks} tasks that count {counters}, and is {found}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_that_share_an_instance_are_refused() {
        let job = |fresh: u32| {
            let metrics = json!({ "counters": { "fresh instances": fresh } });
            json!({ "vertices": [{ "name": "noop", "succeeded_tasks": 9, "metrics": metrics }] })
        };
        let counters = json!({ "fresh instances": 9 });
        require(&job(9), "noop", 9, &counters).unwrap();
        assert!(require(&job(2), "noop", 9, &counters).is_err());
    }
}
