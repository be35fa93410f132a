//! How long a job with large state pauses for an upgrade, a rolling restart and the loss of a worker.

use super::streaming::{await_status, records_in};
use super::{Trials, machine};
use crate::cluster::Cluster;
use crate::process::CommandExt;
use crate::{files, step};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

const STATE_BYTES: f64 = (1 << 30) as f64;
const VALUE_BYTES: u64 = 1_000;
const RATE: u64 = 5_000;
const WORKERS: [&str; 3] = ["worker-1", "worker-2", "worker-3"];
/// Processing has resumed once so many records in a row are handled, which takes every task.
const RESUMED_AFTER: usize = 50;
const TARGET_S: f64 = 1.0;
const TARGET_GAIN: f64 = 10.0;

/// A committed line.
struct Handled {
    number: u64,
    by_new_version: bool,
    at_s: f64,
}

/// The seconds from a worker's kill until the AM knew, and from then until processing resumed.
type Outage = (f64, f64);

fn now_s() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

impl Trials<'_> {
    pub(super) fn standby(&self) -> Result<()> {
        machine::require_disk(&self.bench.home, 10 * self.keys() * VALUE_BYTES)?;
        step("standby: with one");
        let (upgrade_s, rolling_s, warm) = self.with_cluster(&WORKERS, "1", |cluster| {
            let id = self.fill(cluster, 1)?;
            cluster.client("upgrade").arg(&id).arg(self.ballast_job(1, "new")?).read()?;
            settle(cluster, &id)?;
            let began_s = now_s();
            for worker in 0..WORKERS.len() {
                cluster.workers[worker].stop()?;
                cluster.workers[worker].restart()?;
                cluster.await_workers()?;
                settle(cluster, &id)?;
            }
            cluster.ams[0].stop()?;
            cluster.ams[0].restart()?;
            cluster.await_workers()?;
            settle(cluster, &id)?;
            let rolling = began_s..now_s();
            let (outage, handled) = self.lose_a_worker(cluster, &id)?;

            let (new, old): (Vec<_>, Vec<_>) = handled.iter().partition(|it| it.by_new_version);
            let last_s = old.iter().map(|it| it.at_s).fold(0.0, f64::max);
            ensure!(new.iter().all(|it| it.at_s > last_s), "two versions ran at once");
            let mut times = Vec::from_iter(handled.iter().map(|it| it.at_s));
            times.retain(|at_s| rolling.contains(at_s));
            times.sort_by(f64::total_cmp);
            let longest_s = times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
            Ok((resumed_s(&handled, last_s)? - last_s, longest_s, outage))
        })?;
        step("standby: with none");
        let (cold, _) = self.with_cluster(&WORKERS, "1", |cluster| {
            let id = self.fill(cluster, 0)?;
            self.lose_a_worker(cluster, &id)
        })?;
        println!(
            "| A worker is killed | Detected after s | Resumed after that s |\n|---|--:|--:|\n\
             | One standby | {:.2} | {:.2} |\n| None | {:.2} | {:.2} |\n\n\
             An upgrade paused processing for {upgrade_s:.2} s, and a rolling restart for at most \
             {rolling_s:.2} s at a time.\nEvery record was committed once; {}.\n",
            warm.0,
            warm.1,
            cold.0,
            cold.1,
            machine::describe()?
        );
        ensure!(warm.1.max(upgrade_s) < TARGET_S, "a pause is not under {TARGET_S} s");
        ensure!(cold.1 >= TARGET_GAIN * warm.1, "a standby gains less than {TARGET_GAIN} times");
        Ok(())
    }

    fn keys(&self) -> u64 {
        (STATE_BYTES * self.scale) as u64 / VALUE_BYTES + 1
    }

    fn ballast_job(&self, standbys: u32, mark: &str) -> Result<PathBuf> {
        let keys = self.keys();
        self.job_file(&format!(
            "stream.interval = '1s'
            [vertex.make]
            processor = 'testing.numbers'
            config = {{ keys = {keys}, burst = {keys}, rate = {RATE} }}
            input = {{ initializer = 'testing.numbers', config.splits = 2 }}
            parallelism = 2
            [vertex.keep]
            processor = 'testing.ballast'
            config = {{ bytes = {VALUE_BYTES}, mark = '{mark}' }}
            from.make.route = 'hash'
            parallelism = 2
            standbys = {standbys}
            output.path = 'output'"
        ))
    }

    /// Returns the job's id once it has all its state.
    fn fill(&self, cluster: &Cluster, standbys: u32) -> Result<String> {
        let id = cluster
            .client("submit")
            .arg(self.ballast_job(standbys, "old")?)
            .arg("--detach")
            .read()?;
        await_status(cluster, &id, |status| records_in(status, 1) > self.keys() + 5 * RATE)?;
        settle(cluster, &id).map(|()| id)
    }

    /// Ends the job, and also returns its checked output.
    fn lose_a_worker(&self, cluster: &mut Cluster, id: &str) -> Result<(Outage, Vec<Handled>)> {
        let workers = cluster.list("workers", &[])?;
        let busy = workers.as_array().into_iter().flatten().find(|it| it["busy_slots"] == 1);
        let address = busy.and_then(|it| it["address"].as_str()).context("no worker is busy")?;
        let mut all = cluster.workers.iter_mut();
        all.find(|it| it.host.listen.to_string() == address).context("no such worker")?.kill();
        let killed_s = now_s();
        await_status(cluster, id, |status| {
            let checkpoints = status["stream"]["checkpoints"].as_array().into_iter().flatten();
            let is_new = |it: &&Value| it["started_at_ms"].as_f64() > Some(killed_s * 1e3 + 100.0);
            checkpoints.filter(is_new).filter(|it| it["state"] == "completed").count() >= 2
        })?;
        let status = cluster.query("suspend", &[id])?;
        let events = cluster.client("events").args([id, "--json"]).read()?;
        let lost = events.lines().rfind(|line| line.contains("\"worker-lost\""));
        let lost: Value = serde_json::from_str(lost.context("no worker was lost")?)?;
        let detected_s = lost["at_ms"].as_f64().context("an event has no time")? / 1e3;

        let handled = self.read_handled()?;
        let found = status["vertices"][1]["metrics"]["counters"]["found"].as_u64();
        let repeats = (handled.len() as u64).checked_sub(self.keys());
        ensure!(found == repeats, "{found:?} records found state, and {repeats:?} should have");
        Ok(((detected_s - killed_s, resumed_s(&handled, detected_s)? - detected_s), handled))
    }

    /// In order. Each of the two splits must be there from its start, with nothing twice.
    fn read_handled(&self) -> Result<Vec<Handled>> {
        let parse = |line: &str| {
            let [number, mark, at_us] = Vec::from_iter(line.split('\t'))[..].try_into()?;
            let (by_new_version, at_s) = (mark == "new", at_us.parse::<f64>()? / 1e6);
            Ok(Handled { number: number.parse()?, by_new_version, at_s })
        };
        let text = files::committed_text(&self.bench.scratch().join("output"))?;
        let mut handled = text.lines().map(parse).collect::<Result<Vec<_>>>()?;
        handled.sort_by_key(|it| it.number);
        let mut next = [0, 1];
        for Handled { number, .. } in &handled {
            let expected = &mut next[(number % 2) as usize];
            ensure!(number == expected, "the output has {number} where it should have {expected}");
            *expected += 2;
        }
        Ok(handled)
    }
}

fn resumed_s(handled: &[Handled], after_s: f64) -> Result<f64> {
    let later = handled.iter().map(|it| it.at_s).filter(|&at_s| at_s > after_s);
    later.take(RESUMED_AFTER).reduce(f64::max).context("processing never resumed")
}

/// Waits for a few more checkpoints, and for the standbys to keep up with them.
fn settle(cluster: &Cluster, id: &str) -> Result<()> {
    let completed = |status: &Value| status["stream"]["completed_checkpoints"].as_u64();
    let before = completed(&cluster.query("status", &[id])?);
    let is_settled = |status: &Value| {
        let mut standbys = status["stream"]["standbys"].as_array().into_iter().flatten();
        completed(status) >= before.map(|count| count + 3) && standbys.all(|it| it["lag"] == 0)
    };
    await_status(cluster, id, is_settled).map(drop)
}
