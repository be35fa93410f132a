//! Times Heddle on an input: as one process, and as a cluster on loopback.

use super::measure::{self, Sample};
use super::workload::Input;
use super::{Bench, machine};
use crate::cluster::{Cluster, Host, Layout};
use crate::process::CommandExt;
use anyhow::Result;
use std::path::Path;
use std::process::Command;

#[derive(Clone, Copy)]
pub(super) struct Heddle<'a> {
    pub(super) bench: &'a Bench<'a>,
    pub(super) binary: &'a Path,
}

impl Heddle<'_> {
    pub(super) fn one_process(&self, input: &Input, flags: &[&str]) -> Result<Vec<Sample>> {
        self.bench.fresh_scratch()?;
        let run = || self.run(flags);
        self.compile_plugins(run(), input)?;
        (0..self.bench.runs).map(|_| self.timed_job(run(), input)).collect()
    }

    /// Each run starts with no native code. Only the plugin's component has been built.
    pub(super) fn first_runs(&self, input: &Input) -> Result<Vec<Sample>> {
        let scratch = self.bench.fresh_scratch()?;
        self.compile_plugins(self.run(&[]), input)?;
        let first_run = |number| {
            let mut run = self.run(&[]);
            run.env("HEDDLE_CACHE", scratch.join(format!("cache-{number}")));
            self.timed_job(run, input)
        };
        (0..self.bench.runs).map(first_run).collect()
    }

    /// Times `heddle submit`.
    pub(super) fn cluster(&self, input: &Input) -> Result<Vec<Sample>> {
        self.with_cluster(|cluster| {
            let submit = || {
                let mut command = cluster.client("submit");
                command.arg("--no-sync");
                command
            };
            self.compile_plugins(submit(), input)?;
            let run = |_| with_daemons(cluster, 1, || self.timed_job(submit(), input));
            (0..self.bench.runs).map(run).collect()
        })
    }

    /// Starts an AM and two one-slot workers in a fresh scratch folder, for as long as `work` takes.
    pub(super) fn with_cluster<T>(&self, work: impl FnOnce(&Cluster) -> Result<T>) -> Result<T> {
        let scratch = self.bench.fresh_scratch()?;
        let hosts = Host::on_loopback(&["am", "worker-1", "worker-2"])?;
        let launcher = |_: &Host| self.command();
        let layout = Layout::plain(&hosts[..1], &hosts[1..]);
        let mut cluster = Cluster::start(&scratch, &layout, &launcher)?;
        let result = work(&cluster).map_err(|error| cluster.explain(error))?;
        cluster.stop().map(|()| result)
    }

    pub(super) fn run(&self, flags: &[&str]) -> Command {
        let mut command = self.command();
        command.arg("run").args(flags);
        command
    }

    /// Runs the example, untimed, on its own small sample.
    fn compile_plugins(&self, mut command: Command, input: &Input) -> Result<()> {
        let output = self.bench.scratch().join("sample");
        command.args(self.bench.project.example(input.workload.example, None, &output));
        command.read().map(drop)
    }

    fn timed_job(&self, mut command: Command, input: &Input) -> Result<Sample> {
        let (scratch, example) = (self.bench.scratch(), input.workload.example);
        let output = scratch.join("output");
        machine::require_disk(&scratch, input.scratch_bytes(1))?;
        command.args(self.bench.project.example(example, Some(&input.folder), &output));
        machine::settle(&input.folder)?;
        let sample = measure::whole_process(&mut command, &scratch.join("log"))?;
        input.accept(self.bench, &output)?;
        Ok(sample)
    }

    fn command(&self) -> Command {
        let mut command = self.bench.project.command(self.binary);
        // Spill to the disk that the peers spill to.
        command.env("TMPDIR", self.bench.scratch());
        command
    }
}

/// Adds the CPU and memory of the AM and the workers to a client's sample of one of `jobs` jobs.
pub(super) fn with_daemons(
    cluster: &Cluster,
    jobs: usize,
    client: impl FnOnce() -> Result<Sample>,
) -> Result<Sample> {
    let cpu_s = || cluster.process_ids().map(measure::cpu_s).sum::<Result<f64>>();
    let before = cpu_s()?;
    let mut sample = client()?;
    sample.cpu_s += (cpu_s()? - before) / jobs as f64;
    sample.peak_rss_kib += cluster.process_ids().map(measure::peak_rss_kib).sum::<Result<u64>>()?;
    Ok(sample)
}
