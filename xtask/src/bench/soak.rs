//! Runs a streaming job for a long time, and watches whether anything keeps growing.

use super::{Trials, machine};
use crate::cluster::Cluster;
use crate::process::CommandExt;
use crate::{files, step};
use anyhow::{Result, ensure};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

const LENGTH: Duration = Duration::from_secs(20 * 60);
const PERIODS: u32 = 4;
const KEYS: u64 = 50_000;
/// Numbers are their own times, so at the job's rate a window closes every five seconds.
const WINDOW: u64 = 10 * KEYS;
/// The last period's peak may be this many times the highest before it.
const TOLERANCE: f64 = 1.1;
const FIGURES: [&str; 4] = ["Resident MiB", "Open files", "Store MiB", "Workers' disk MiB"];

impl Trials<'_> {
    pub(super) fn soak(&self) -> Result<()> {
        step("soak");
        self.with_cluster(&["worker-1", "worker-2"], "1", |cluster| {
            let file = self.job_file(&format!(
                "stream.interval = '1s'
                [vertex.make]
                processor = 'testing.numbers'
                config = {{ keys = {KEYS}, rate = 100000 }}
                input = {{ initializer = 'testing.numbers', config.splits = 2 }}
                parallelism = 2
                [vertex.sum]
                processor = 'testing.windows'
                config.size = {WINDOW}
                from.make.route = 'hash'
                parallelism = 2
                output.path = 'output'"
            ))?;
            let id = cluster.client("submit").arg(file).arg("--detach").read()?;
            let (began, period) = (Instant::now(), LENGTH.mul_f64(self.scale) / PERIODS);
            let (mut periods, mut lines) = (Vec::new(), 0);
            println!("| Peak until minute | {} |\n|--:|--:|--:|--:|--:|", FIGURES.join(" | "));
            for number in 1..=PERIODS {
                let mut peaks = [0.0_f64; FIGURES.len()];
                while began.elapsed() < number * period {
                    std::thread::sleep(Duration::from_millis(700));
                    lines += consume(&self.bench.scratch().join("output"))?;
                    peaks
                        .iter_mut()
                        .zip(sample(cluster)?)
                        .for_each(|(peak, now)| *peak = peak.max(now));
                }
                let row = peaks.map(|peak| format!("{peak:.0}")).join(" | ");
                println!("| {:.0} | {row} |", (number * period).as_secs_f64() / 60.0);
                periods.push(peaks);
            }
            let status = cluster.query("suspend", &[&id])?;
            lines += consume(&self.bench.scratch().join("output"))?;
            let checkpoints = &status["stream"]["completed_checkpoints"];
            ensure!(lines > 0 && lines % KEYS == 0, "{lines} lines make no whole windows");
            println!(
                "\n{checkpoints} checkpoints and {lines} right lines; {}.\n",
                machine::describe()?
            );
            let last = periods.pop().unwrap_or_default();
            for (at, name) in FIGURES.iter().enumerate() {
                let before = periods.iter().map(|peaks| peaks[at]).fold(1.0, f64::max);
                ensure!(last[at] <= TOLERANCE * before, "`{name}` has not levelled off");
            }
            Ok(())
        })
    }
}

fn sample(cluster: &Cluster) -> Result<[f64; FIGURES.len()]> {
    let (mut resident_kib, mut open) = (0, 0);
    for id in cluster.process_ids() {
        resident_kib += machine::kib_field(&format!("/proc/{id}/status"), "VmRSS")?;
        open += fs::read_dir(format!("/proc/{id}/fd"))?.count();
    }
    let mib = |folder: &Path| {
        let sizes = files::below(folder).into_iter().filter_map(|file| file.metadata().ok());
        sizes.map(|file| file.len() as f64).sum::<f64>() / f64::from(1 << 20)
    };
    let local = cluster.workers.iter().map(|worker| mib(&cluster.worker_folder(&worker.host)));
    Ok([resident_kib as f64 / 1024.0, open as f64, mib(&cluster.store()), local.sum::<f64>().abs()])
}

/// Checks and removes the committed files, and counts their lines.
fn consume(output: &Path) -> Result<u64> {
    let mut lines = 0;
    for name in files::names(output).iter().filter(|name| name.starts_with("part-")) {
        for line in fs::read_to_string(output.join(name))?.lines() {
            let fields = line.split('\t').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
            let [key, start, end, sum] = fields[..].try_into()?;
            let expected: u64 = (start + key..end).step_by(KEYS as usize).sum();
            ensure!(sum == expected, "{line:?} should have the sum {expected}");
            lines += 1;
        }
        fs::remove_file(output.join(name))?;
    }
    Ok(lines)
}
