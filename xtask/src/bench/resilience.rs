//! Times how a cluster with default settings copes with a dead AM and with a slow worker.

use super::table::spread;
use super::{Trials, machine};
use crate::cluster::{Cluster, Daemon, Host, Layout};
use crate::job::{Job, Pace, Shape, Workload};
use crate::process::CommandExt;
use crate::{step, wait};
use anyhow::{Context, Result, ensure};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

const JOB_TIMEOUT: &str = "10m";
const WORKERS: usize = 2;

const TAKEOVER_TARGET_S: f64 = 10.0;

const STRAGGLER_TARGET: f64 = 2.0;
/// The slow worker runs for a tenth of each period, which is far shorter than a heartbeat.
const SLOW_PERIOD: Duration = Duration::from_millis(100);
/// About two seconds for each task.
const BURN: Pace = Pace::Burn { rounds: 1_000_000 };

impl Trials<'_> {
    pub(super) fn takeover(&self) -> Result<()> {
        step("takeover");
        let (mut leading, mut moving) = (Vec::new(), Vec::new());
        for run in 0..self.bench.runs {
            let reading = Pace::Sleep { when: "close", millis: 200 };
            let shape = Shape { readers: 60, reading, ..Shape::plain(Workload::Sort, 4 << 20, 4) };
            // So that the kills fall at different times in the lease.
            let kill_after = 10 + 3 * (run as u64 % 7);
            let (led, moved) = self.on_cluster(&["am-1", "am-2"], &shape, |cluster, job| {
                kill_the_leader(cluster, job, kill_after)
            })?;
            eprintln!("    leading after {led:.2} s, moving after {moved:.2} s");
            leading.push(led);
            moving.push(moved);
        }
        let rows = [("The standby leads", &leading), ("Tasks succeed again", &moving)];
        self.print("From the kill until", &rows.map(|(name, times)| (name, &times[..])))?;
        let (_, _, slowest) = spread(&moving);
        println!("The slowest took {slowest:.2} s; the target is {TAKEOVER_TARGET_S} s.\n");
        ensure!(slowest <= TAKEOVER_TARGET_S, "the takeover missed its target");
        Ok(())
    }

    pub(super) fn straggler(&self) -> Result<()> {
        let time = |name: &'static str, slowed: bool, speculation: bool| {
            step(format_args!("straggler: {name}"));
            let plain = Shape::plain(Workload::WordCount, 256 << 10, WORKERS as u32);
            let shape = Shape { readers: 2 * WORKERS as u32, reading: BURN, speculation, ..plain };
            let times = (0..self.bench.runs).map(|_| {
                self.on_cluster(&["am"], &shape, |cluster, job| time_job(cluster, job, slowed))
                    .inspect(|seconds| eprintln!("    {seconds:.2} s"))
            });
            times.collect::<Result<Vec<_>>>().map(|times| (name, times))
        };
        let rows = [
            time("No slow worker", false, false)?,
            time("One slowed tenfold", true, false)?,
            time("One slowed tenfold, with speculation", true, true)?,
        ];
        self.print("Job", &rows.each_ref().map(|(name, times)| (*name, &times[..])))?;
        let gain = spread(&rows[1].1).0 / spread(&rows[2].1).0;
        println!("Speculation is {gain:.2} times as fast; the target is {STRAGGLER_TARGET}.\n");
        ensure!(gain >= STRAGGLER_TARGET, "speculation missed its target");
        Ok(())
    }

    /// Gives `run` a new cluster and a job to finish on it, then checks the job's output.
    fn on_cluster<T>(
        &self,
        ams: &[&'static str],
        shape: &Shape,
        run: impl FnOnce(&mut Cluster, &Job) -> Result<T>,
    ) -> Result<T> {
        let (project, scratch) = (self.bench.project, self.bench.fresh_scratch()?);
        let job = Job::create(project, &scratch, shape, 1)?;
        let workers: [_; WORKERS] = ["worker-1", "worker-2"];
        let hosts = Host::on_loopback(&[ams, &workers].concat())?;
        let (ams, workers) = hosts.split_at(ams.len());
        let launcher = |_: &Host| project.command(self.binary);
        let mut cluster = Cluster::start(&scratch, &Layout::plain(ams, workers), &launcher)?;
        let result = run(&mut cluster, &job).map_err(|error| cluster.explain(error))?;
        job.check_output()?;
        cluster.stop()?;
        Ok(result)
    }

    pub(super) fn print(&self, heading: &str, rows: &[(&str, &[f64])]) -> Result<()> {
        println!("| {heading} | Median s | Range s |\n|---|--:|--:|");
        for (name, times) in rows {
            let (median, fastest, slowest) = spread(times);
            println!("| {name} | {median:.2} | {fastest:.2}-{slowest:.2} |");
        }
        let (runs, machine) = (self.bench.runs, machine::describe()?);
        println!("\nTimed runs of each: {runs}; {machine}. Every output was exact.");
        Ok(())
    }
}

/// The seconds from the kill until the standby leads, and until a task succeeds under it.
fn kill_the_leader(cluster: &mut Cluster, job: &Job, after_tasks: u64) -> Result<(f64, f64)> {
    let id = cluster.client("submit").arg(&job.file).arg("--detach").read()?;
    let before = await_tasks(cluster, &id, after_tasks)?;
    let leader = cluster.leader().context("no AM leads")?;
    let killed = Instant::now();
    cluster.daemon(&leader)?.kill();

    wait::until("the standby to lead", || Ok(cluster.leader()))?;
    let leading = killed.elapsed();
    // Work that was recovered is no sign of movement, and each slot may have added a task
    // between the last look and the kill.
    let recovered = await_tasks(cluster, &id, 0)?.max(before + WORKERS as u64);
    await_tasks(cluster, &id, recovered + 1)?;
    let moving = killed.elapsed();

    cluster.client("wait").arg(&id).limited(JOB_TIMEOUT).read()?;
    Ok((leading.as_secs_f64(), moving.as_secs_f64()))
}

/// Waits until `count` of the job's tasks have succeeded, and says how many have.
fn await_tasks(cluster: &Cluster, id: &str, count: u64) -> Result<u64> {
    wait::until(&format!("{count} tasks to succeed"), || {
        let status = cluster.query("status", &[id])?;
        let vertices = status["vertices"].as_array().into_iter().flatten();
        let succeeded = vertices.filter_map(|vertex| vertex["succeeded_tasks"].as_u64()).sum();
        Ok((succeeded >= count).then_some(succeeded))
    })
}

fn time_job(cluster: &Cluster, job: &Job, slowed: bool) -> Result<f64> {
    let done = AtomicBool::new(false);
    let worker = &cluster.workers[0];
    thread::scope(|scope| {
        if slowed {
            scope.spawn(|| slow_down(worker, &done));
        }
        let started = Instant::now();
        let outcome = cluster.client("submit").arg(&job.file).limited(JOB_TIMEOUT).read();
        done.store(true, Ordering::Relaxed);
        outcome.map(|_| started.elapsed().as_secs_f64())
    })
}

fn slow_down(worker: &Daemon, done: &AtomicBool) {
    while !done.load(Ordering::Relaxed) {
        let woken = Instant::now();
        thread::sleep(SLOW_PERIOD / 10);
        worker.freeze();
        // On a busy machine this thread wakes late, so go by how long the worker really ran.
        thread::sleep(9 * woken.elapsed());
        worker.wake();
    }
}
