//! Trials of streaming jobs: rescaling, latency, and more state than memory.

use super::workload::{Input, STREAM};
use super::{Trials, machine, measure};
use crate::cluster::{Cluster, Host, Layout};
use crate::process::CommandExt;
use crate::{files, job, step, wait};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const MIB: f64 = (1 << 20) as f64;
const PATIENCE: Duration = Duration::from_secs(1_800);

const LATENCY_TARGET_MS: f64 = 10.0;
const PEAK_RECORDS: f64 = 100e6;
const PACED_SECONDS: f64 = 30.0;

const STATE_BYTES: f64 = 4_096.0 * MIB;
const VALUE_BYTES: u64 = 1_000;
const RESIDENT_TARGET_MIB: f64 = 1_024.0;
const CHANGE_ROUNDS: u64 = 10;
const WRITTEN_TARGET_PERCENT: f64 = 5.0;

impl Trials<'_> {
    /// Writes a job file that may use the plugin `testing`.
    pub(super) fn job_file(&self, text: &str) -> Result<PathBuf> {
        let plugin =
            job::declare_plugin("testing", &self.bench.project.root.join("plugins/testing"));
        let file = self.bench.scratch().join("job.toml");
        files::write(&file, &(plugin + text)).map(|()| file)
    }

    /// Gives `run` an AM and workers of so many slots.
    pub(super) fn with_cluster<T>(
        &self,
        workers: &[&'static str],
        slots: &str,
        run: impl FnOnce(&mut Cluster) -> Result<T>,
    ) -> Result<T> {
        let hosts = Host::on_loopback(&[&["am"], workers].concat())?;
        let layout =
            Layout { worker_flags: &["--slots", slots], ..Layout::plain(&hosts[..1], &hosts[1..]) };
        let launcher = |_: &Host| self.bench.project.command(self.binary);
        let mut cluster = Cluster::start(&self.bench.fresh_scratch()?, &layout, &launcher)?;
        let result = run(&mut cluster).map_err(|error| cluster.explain(error))?;
        cluster.stop().map(|()| result)
    }

    pub(super) fn rescale(&self) -> Result<()> {
        let input = Input::prepare(self.bench, STREAM, self.scale)?;
        step("rescale");
        self.with_cluster(&["worker-1", "worker-2"], "2", |cluster| {
            let output = self.bench.scratch().join("output");
            let job = self.bench.project.example("stream", Some(&input.folder), &output);
            let id = cluster.client("submit").args(job).arg("--detach").read()?;
            println!("| Tasks | Suspended after records | Suspending s |\n|--:|--:|--:|");
            for (tasks, next, share) in [(2, "3", 0.25), (3, "1", 0.5)] {
                let wanted = (20e6 * self.scale * share) as u64;
                await_status(cluster, &id, |status| records_in(status, 0) >= wanted)?;
                let asked = Instant::now();
                let records = records_in(&cluster.query("suspend", &[&id])?, 0);
                println!("| {tasks} | {records} | {:.2} |", asked.elapsed().as_secs_f64());
                cluster.query("resume", &[&id, "--parallelism", next])?;
            }
            cluster.client("wait").arg(&id).read()?;
            input.accept(self.bench, &output)
        })?;
        println!("\nIt finished with 1 task, and the result matched its digest.\n");
        Ok(())
    }

    pub(super) fn latency(&self) -> Result<()> {
        step("latency: peak load");
        let run = |count: f64, pace: &str| -> Result<(f64, Value)> {
            let count = count as u64;
            let file = self.job_file(&format!(
                "stream.interval = '1s'
                [vertex.make]
                processor = 'testing.numbers'
                config = {{ count = {count}, keys = 100000, stamped = true {pace} }}
                input = {{ initializer = 'testing.numbers', config.splits = 2 }}
                parallelism = 2
                [vertex.count]
                processor = 'testing.latency'
                from.make.route = 'hash'
                parallelism = 2"
            ))?;
            let (mut command, began) = (self.bench.project.command(self.binary), Instant::now());
            let status = serde_json::from_str(&command.arg("run").arg(file).arg("--json").read()?)?;
            ensure!(records_in(&status, 1) == count, "records were lost: {status}");
            Ok((count as f64 / began.elapsed().as_secs_f64(), status))
        };
        let (peak, _) = run(PEAK_RECORDS * self.scale, "")?;
        println!("| Load | Records a second | p50 ms | p99 ms | Max ms |\n|---|--:|--:|--:|--:|");
        let mut p99_at_half = 0.0;
        for (load, share) in [("A hundredth of peak", 0.01), ("Half of peak", 0.5)] {
            let rate = (peak * share) as u64;
            let (_, status) =
                run(rate as f64 * PACED_SECONDS * self.scale, &format!(", rate = {rate}"))?;
            let latency = &status["vertices"][1]["metrics"]["accumulators"]["latency us"];
            let ms = |share| quantile(latency, share).map(|us| us / 1e3).context("no latency");
            let (p50, p99, max) = (ms(0.5)?, ms(0.99)?, ms(1.0)?);
            println!("| {load} | {rate} | {p50:.2} | {p99:.2} | {max:.1} |");
            p99_at_half = p99;
        }
        println!("\nThe peak is {peak:.0} records a second; {}.\n", machine::describe()?);
        ensure!(p99_at_half < LATENCY_TARGET_MS, "the p99 is not under {LATENCY_TARGET_MS} ms");
        Ok(())
    }

    pub(super) fn big_state(&self) -> Result<()> {
        step("big-state");
        let keys = (STATE_BYTES * self.scale) as u64 / VALUE_BYTES + 1;
        machine::require_disk(&self.bench.home, 5 * keys * VALUE_BYTES)?;
        self.with_cluster(&["worker"], "2", |cluster| {
            let file = self.job_file(&format!(
                "stream.interval = '2s'
                [vertex.read]
                processor = 'testing.stamp'
                input = {{ path = 'keys', follow = true }}
                parallelism = 2
                [vertex.keep]
                processor = 'testing.ballast'
                config.bytes = {VALUE_BYTES}
                from.read.route = 'hash'
                parallelism = 2"
            ))?;
            let mut input = BufWriter::new(File::create(self.bench.scratch().join("keys"))?);
            let id = cluster.client("submit").arg(file).arg("--detach").read()?;
            let (mut random, mut records) = (fastrand::Rng::with_seed(1), 0);
            // Gives the bytes that checkpoints wrote for the keys, and the size of the last.
            let mut touch = |cluster: &Cluster,
                             keys: &mut dyn Iterator<Item = u64>|
             -> Result<(f64, f64)> {
                let latest = |status: &Value| status["stream"]["completed_checkpoints"].as_u64();
                let first = latest(&cluster.query("status", &[&id])?);
                for key in keys {
                    records += 1;
                    writeln!(input, "0 {key} {records}")?;
                }
                input.flush()?;
                let read = latest(&await_status(cluster, &id, |it| records_in(it, 1) == records)?);
                let status = await_status(cluster, &id, |it| latest(it) >= read.map(|n| n + 2))?;
                let all = status["stream"]["checkpoints"].as_array().into_iter().flatten().rev();
                let new = latest(&status).zip(first).map_or(0, |(now, first)| now - first);
                let new: Vec<_> =
                    all.filter(|it| it["state"] == "completed").take(new as usize).collect();
                let written = new.iter().filter_map(|it| it["written_bytes"].as_f64()).sum();
                Ok((written, new.first().and_then(|it| it["total_bytes"].as_f64()).unwrap_or(0.0)))
            };

            let began = Instant::now();
            let (_, whole) = touch(cluster, &mut (0..keys))?;
            let (filling_s, mut most_written) = (began.elapsed().as_secs_f64(), 0.0_f64);
            for _ in 0..CHANGE_ROUNDS {
                let (written, _) =
                    touch(cluster, &mut (0..keys / 100).map(|_| random.u64(..keys)))?;
                most_written = most_written.max(written);
            }
            cluster.query("suspend", &[&id])?;
            let filled_kib =
                cluster.process_ids().map(measure::peak_rss_kib).sum::<Result<u64>>()?;
            // Or its own copy would spare it the restore.
            cluster.workers[0].restart()?;
            let resumed = Instant::now();
            cluster.query("resume", &[&id])?;
            touch(cluster, &mut (0..keys / 100).map(|_| random.u64(..keys)))?;
            let restoring_s = resumed.elapsed().as_secs_f64();
            let status = cluster.query("suspend", &[&id])?;
            let found = &status["vertices"][1]["metrics"]["counters"]["found"];
            ensure!(
                *found == (CHANGE_ROUNDS + 1) * (keys / 100),
                "only {found} keys had their state"
            );

            let resident = cluster.process_ids().map(measure::peak_rss_kib).sum::<Result<u64>>()?;
            let (resident, percent) =
                (resident.max(filled_kib) as f64 / 1024.0, 100.0 * most_written / whole);
            println!(
                "{keys} keys took {filling_s:.0} s to fill, and {:.0} MiB in a checkpoint.\n\
                 Changing 1% of them wrote at most {:.0} MiB, or {percent:.1}%.\n\
                 Restoring them, changing 1% and checkpointing that took {restoring_s:.0} s.\n\
                 The peaks of the AM and the worker add up to {resident:.0} MiB resident.\n",
                whole / MIB,
                most_written / MIB
            );
            ensure!(resident < RESIDENT_TARGET_MIB, "memory missed its target");
            ensure!(percent < WRITTEN_TARGET_PERCENT, "the checkpoints missed their target");
            Ok(())
        })
    }
}

pub(super) fn records_in(status: &Value, vertex: usize) -> u64 {
    status["vertices"][vertex]["metrics"]["records_in"].as_u64().unwrap_or(0)
}

pub(super) fn await_status(
    cluster: &Cluster,
    id: &str,
    is_enough: impl Fn(&Value) -> bool,
) -> Result<Value> {
    wait::up_to(PATIENCE, "the job to get on", || {
        let status = cluster.query("status", &[id])?;
        ensure!(status["ended_at_ms"].is_null(), "the job has ended: {}", status["failure"]);
        std::thread::sleep(5 * wait::POLL_INTERVAL);
        Ok(is_enough(&status).then_some(status))
    })
}

/// Of an accumulator. It is at most 1/32 too low.
fn quantile(accumulator: &Value, share: f64) -> Option<f64> {
    let mut left = share * accumulator["count"].as_f64()?;
    let mut buckets = accumulator["histogram"].as_array()?.iter();
    let bucket = buckets.find(|bucket| {
        left -= bucket[1].as_f64().unwrap_or(0.0);
        left <= 0.0
    });
    bucket?[0].as_f64()
}
