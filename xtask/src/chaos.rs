//! `cargo xtask chaos`: jobs on real processes under seeded faults. See `docs/development.md`.

mod bids;
mod faults;
mod options;
mod plan;
mod round;
mod tally;

pub(crate) use options::{Options, USAGE};

use crate::isolation::{Isolation, NFT};
use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, job, step};
use anyhow::{Context, Result, anyhow, ensure};
use plan::Plan;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use tally::Tally;

pub(crate) fn run(project: &Project, options: &Options) -> Result<()> {
    let isolation = Isolation::prepare(project)?;
    NFT.provide(project)?;
    let heddle = project.given_or_built(options.binary.as_deref(), Profile::Release)?;
    let home = home(project);
    fs::create_dir_all(&home)?;
    let lock = File::create(home.join("lock"))?;
    lock.try_lock().map_err(|_| anyhow!("another run is using {}", home.display()))?;
    job::prepare_plugins(project, &heddle, &home)?;

    step(format_args!("{} rounds, up to {} at once", options.rounds, options.jobs));
    let started = Instant::now();
    let seeds = Mutex::new(options.seed..options.seed + options.rounds);
    let next_seed = || seeds.lock().unwrap_or_else(PoisonError::into_inner).next();
    let (mut total, mut failed) = (Tally::default(), Vec::new());
    std::thread::scope(|scope| {
        let (sender, outcomes) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, options.jobs) {
            let (isolation, heddle) = (&isolation, &heddle);
            scope.spawn(move || {
                while let Some(seed) = next_seed() {
                    let started = Instant::now();
                    let outcome = start_round(isolation, heddle, seed);
                    let _ = sender.send((seed, started.elapsed().as_secs(), outcome));
                }
            });
        }
        for (seed, seconds, outcome) in outcomes {
            let title = format!("seed {seed} ({})", Plan::draw(seed));
            match outcome {
                Ok(tally) => {
                    println!("ok      {title}: {} faults landed, {seconds} s", tally.landed());
                    total.add(&tally);
                }
                Err(error) => {
                    let folder = round_folder(project, seed);
                    println!("FAILED  {title}: {error:#}\n        logs: {}", folder.display());
                    failed.push(seed);
                }
            }
        }
    });

    let passed = options.rounds - failed.len() as u64;
    let seconds = started.elapsed().as_secs();
    println!("\n{passed} of {} rounds passed in {seconds} s. In those:\n{total}", options.rounds);
    failed.sort_unstable();
    ensure!(
        failed.is_empty(),
        "these seeds failed: {failed:?}; repeat one with `cargo xtask chaos --rounds 1 --seed {}`",
        failed[0]
    );
    Ok(())
}

/// Plays one round, and prints its tally for [`start_round`].
pub(crate) fn run_isolated(project: &Project, seed: &str, heddle: &str) -> Result<()> {
    let seed = seed.parse()?;
    let folder = round_folder(project, seed);
    files::recreate(&folder)?;
    let tally = round::play(project, Path::new(heddle), &folder, &Plan::draw(seed))?;
    println!("{}", tally.to_json());
    // A failed round leaves its files to be looked at.
    files::remove(&folder)
}

fn start_round(isolation: &Isolation, heddle: &Path, seed: u64) -> Result<Tally> {
    let mut round = isolation.task("chaos");
    round.arg(seed.to_string()).arg(heddle);
    let ended = round.output().with_context(|| format!("cannot run `{}`", round.line()))?;
    let said = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{}", said.trim().trim_start_matches("error: "));
    Tally::from_json(&ended.stdout)
}

fn home(project: &Project) -> PathBuf {
    project.target.join("chaos")
}

fn round_folder(project: &Project, seed: u64) -> PathBuf {
    home(project).join(format!("seed-{seed}"))
}
