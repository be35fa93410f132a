//! Whether many tenants that are all busy get slots by their weights.

use super::{Trials, machine};
use crate::cluster::{Cluster, Host, Layout};
use crate::job::{Job, Pace, Shape, Workload};
use crate::process::CommandExt;
use crate::step;
use anyhow::{Context, Result, ensure};
use std::ops::Range;

const TENANTS: usize = 50;
const JOBS_EACH: usize = 4;
const WEIGHTS: [u32; 4] = [1, 2, 3, 4];
/// So that all tenants run out of work at about the same time.
const READERS_PER_WEIGHT: u32 = 10;
const BYTES_PER_READER: usize = 2 << 10;
/// About 20 ms for each reader.
const BURN: Pace = Pace::Burn { rounds: 320_000 };
const TOLERANCE: f64 = 0.1;

struct Tenant {
    weight: u32,
    jobs: Vec<(String, Job)>,
    /// When each attempt held a slot, in milliseconds.
    slots: Vec<Range<u64>>,
    last_read_at_ms: u64,
}

impl Trials<'_> {
    pub(super) fn shares(&self) -> Result<()> {
        step("shares");
        let (project, scratch) = (self.bench.project, self.bench.fresh_scratch()?);
        let hosts = Host::on_loopback(&["am", "worker-1", "worker-2"])?;
        let launcher = |_: &Host| project.command(self.binary);
        let mut cluster =
            Cluster::start(&scratch, &Layout::plain(&hosts[..1], &hosts[1..]), &launcher)?;
        let drain = |cluster: &Cluster, flag| {
            ["w1", "w2"]
                .into_iter()
                .try_for_each(|worker| cluster.query("drain", &[worker, flag]).map(drop))
        };
        // No job starts until all are there.
        drain(&cluster, "--detach")?;
        let mut tenants = Vec::new();
        for (number, &weight) in (0..TENANTS).zip(WEIGHTS.iter().cycle()) {
            let name = format!("tenant-{number}");
            let (home, readers) = (scratch.join(&name), READERS_PER_WEIGHT * weight);
            cluster.add_tenant(&name, &home, &["--weight", &weight.to_string()])?;
            let plain = Shape::plain(Workload::WordCount, BYTES_PER_READER * readers as usize, 1);
            let shape = Shape { readers, reading: BURN, ..plain };
            let jobs = (0..JOBS_EACH).map(|seed| {
                let job = Job::create(project, &home.join(seed.to_string()), &shape, seed as u64)?;
                Ok((cluster.client_as(&name, "submit").arg(&job.file).arg("--detach").read()?, job))
            });
            tenants.push(Tenant {
                weight,
                jobs: jobs.collect::<Result<_>>()?,
                slots: Vec::new(),
                last_read_at_ms: 0,
            });
        }
        drain(&cluster, "--undo")?;
        for (id, job) in tenants.iter().flat_map(|tenant| &tenant.jobs) {
            cluster
                .client("wait")
                .arg(id)
                .limited("10m")
                .read()
                .map_err(|error| cluster.explain(error))?;
            job.check_output()?;
        }
        tenants.iter_mut().try_for_each(|tenant| tenant.recall(&cluster))?;
        cluster.stop()?;
        report(&tenants)
    }
}

impl Tenant {
    fn recall(&mut self, cluster: &Cluster) -> Result<()> {
        for (id, _) in &self.jobs {
            for attempt in cluster.list("attempts", &[id])?.as_array().into_iter().flatten() {
                let times = &attempt["entered_at_ms"];
                let Some(start) = times["running"].as_u64() else { continue };
                let all = times.as_object().into_iter().flatten();
                self.slots.push(start..all.filter_map(|(_, at)| at.as_u64()).fold(start, u64::max));
                if attempt["vertex"] == "read" {
                    self.last_read_at_ms = self.last_read_at_ms.max(start);
                }
            }
        }
        Ok(())
    }

    fn held_ms(&self, until_ms: u64) -> f64 {
        self.slots.iter().map(|slot| slot.end.min(until_ms).saturating_sub(slot.start) as f64).sum()
    }
}

fn report(tenants: &[Tenant]) -> Result<()> {
    let starts = tenants.iter().flat_map(|tenant| &tenant.slots).map(|slot| slot.start);
    let from_ms = starts.min().context("no attempt ran")?;
    // Until then every tenant had a task that was waiting.
    let until_ms = tenants.iter().map(|tenant| tenant.last_read_at_ms).min().unwrap_or(from_ms);
    let all_ms: f64 = tenants.iter().map(|tenant| tenant.held_ms(until_ms)).sum();
    let due_ms = all_ms / f64::from(tenants.iter().map(|tenant| tenant.weight).sum::<u32>());
    let mut worst: f64 = 0.0;
    println!("| Weight | Tenants | Least of its due | Most of its due |\n|--:|--:|--:|--:|");
    for weight in WEIGHTS {
        let alike = tenants.iter().filter(|tenant| tenant.weight == weight);
        let mut ratios =
            Vec::from_iter(alike.map(|it| it.held_ms(until_ms) / (due_ms * f64::from(weight))));
        ratios.sort_by(f64::total_cmp);
        let (least, most) = (ratios[0], ratios[ratios.len() - 1]);
        println!("| {weight} | {} | {:.1}% | {:.1}% |", ratios.len(), 100.0 * least, 100.0 * most);
        worst = worst.max(1.0 - least).max(most - 1.0);
    }
    let (jobs, seconds) = (TENANTS * JOBS_EACH, (until_ms - from_ms) as f64 / 1e3);
    println!(
        "\n{jobs} jobs at once; all tenants were busy for {seconds:.1} s; {}. Every output was exact.\n",
        machine::describe()?
    );
    ensure!(
        all_ms > 0.0 && worst <= TOLERANCE,
        "a share was {:.1}% from its weight",
        100.0 * worst
    );
    Ok(())
}
