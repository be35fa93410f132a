//! Times Heddle: as one process, and as a cluster on loopback.

use super::measure::{self, Sample};
use super::table::Row;
use super::workload::Input;
use super::{Bench, machine};
use crate::cluster::{Cluster, Host, Layout};
use crate::process::CommandExt;
use anyhow::Result;
use std::path::Path;
use std::process::Command;

pub(super) fn run(bench: &Bench, binary: &Path, input: &Input) -> Result<Vec<Row>> {
    let heddle = Heddle { bench, binary, input };
    machine::require_disk(&bench.home, input.scratch_bytes(1))?;
    let mut rows =
        vec![Row::measure(input, "heddle run --no-sync", || heddle.one_process(&["--no-sync"]))?];
    if input.workload.is_comparison() {
        rows.push(Row::measure(input, "heddle run", || heddle.one_process(&[]))?);
        rows.push(Row::measure(input, "heddle submit --no-sync, 2 workers", || heddle.cluster())?);
    }
    Ok(rows)
}

struct Heddle<'a> {
    bench: &'a Bench<'a>,
    binary: &'a Path,
    input: &'a Input,
}

impl Heddle<'_> {
    fn one_process(&self, flags: &[&str]) -> Result<Vec<Sample>> {
        let scratch = self.bench.fresh_scratch()?;
        let run = || {
            let mut command = self.command(&scratch);
            command.arg("run").args(flags);
            if let Some(budget) = self.input.workload.buffer_memory {
                command.args(["--buffer-memory", budget]);
            }
            command
        };
        self.compile_plugins(run(), &scratch)?;
        (0..self.bench.runs).map(|_| self.timed_job(run(), &scratch)).collect()
    }

    /// Times `heddle submit`. CPU and memory are summed over it, the AM and the workers.
    fn cluster(&self) -> Result<Vec<Sample>> {
        let scratch = self.bench.fresh_scratch()?;
        let hosts = Host::on_loopback(&["am", "worker-1", "worker-2"])?;
        let launcher = |_: &Host| self.command(&scratch);
        let layout = Layout::plain(&hosts[..1], &hosts[1..]);
        let mut cluster = Cluster::start(&scratch, &layout, &launcher)?;
        let submit = || {
            let mut command = cluster.client("submit");
            command.arg("--no-sync");
            command
        };
        let cpu_s = || cluster.process_ids().map(measure::cpu_s).sum::<Result<f64>>();

        self.compile_plugins(submit(), &scratch).map_err(|error| cluster.explain(error))?;
        let mut samples = Vec::new();
        for _ in 0..self.bench.runs {
            let before = cpu_s()?;
            let mut sample =
                self.timed_job(submit(), &scratch).map_err(|error| cluster.explain(error))?;
            sample.cpu_s += cpu_s()? - before;
            sample.peak_rss_kib +=
                cluster.process_ids().map(measure::peak_rss_kib).sum::<Result<u64>>()?;
            samples.push(sample);
        }
        cluster.stop()?;
        Ok(samples)
    }

    /// Runs the example, untimed, on its own small sample.
    fn compile_plugins(&self, mut command: Command, scratch: &Path) -> Result<()> {
        let job =
            self.bench.project.example(self.input.workload.job, None, &scratch.join("sample"));
        command.args(job).read().map(drop)
    }

    fn timed_job(&self, mut command: Command, scratch: &Path) -> Result<Sample> {
        let (input, output) = (self.input, scratch.join("output"));
        command.args(self.bench.project.example(input.workload.job, Some(&input.folder), &output));
        machine::settle(&input.folder)?;
        let sample = measure::whole_process(&mut command, &scratch.join("log"))?;
        input.accept(self.bench, &output)?;
        Ok(sample)
    }

    fn command(&self, scratch: &Path) -> Command {
        let mut command = self.bench.project.command(self.binary);
        // Spill to the disk that the peers spill to.
        command.env("TMPDIR", scratch);
        command
    }
}
