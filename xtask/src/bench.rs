//! `cargo xtask bench`: times Heddle beside other engines. `bench/README.md` gives the method.

mod enrich;
mod heddle;
mod machine;
mod measure;
mod neighbours;
mod options;
mod peers;
mod resilience;
mod shares;
mod soak;
mod standby;
mod streaming;
mod table;
mod workload;

pub(crate) use options::{Options, USAGE};

use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, job, step};
use anyhow::{Context, Result, anyhow};
use options::Trial;
use peers::Peers;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use workload::Input;

struct Bench<'a> {
    project: &'a Project,
    /// Holds the peers' packages, the inputs and the scratch folder.
    home: PathBuf,
    /// The program of `bench/native`.
    native: PathBuf,
    runs: usize,
    /// Two benchmarks would share the scratch folder, and spoil each other's times.
    _lock: File,
}

pub(crate) fn run(project: &Project, options: &Options) -> Result<()> {
    let bench = Bench::open(project, options.runs)?;
    let binary = match &options.binary {
        _ if !options.with_heddle => None,
        Some(binary) => Some(binary.clone()),
        None => Some(project.build_heddle(Profile::Release)?),
    };
    let compares = options.workloads.iter().any(|workload| workload.is_comparison());
    let peers = (options.with_peers && compares).then(|| Peers::install(&bench)).transpose()?;
    machine::confine()?;

    let mut lines = Vec::new();
    let outcome = options.workloads.iter().try_for_each(|workload| {
        let input = Input::prepare(&bench, workload, options.scale)?;
        let mut rows = Vec::new();
        if let Some(binary) = &binary {
            rows.extend(heddle::run(&bench, binary, &input)?);
        }
        if let Some(peers) = peers.as_ref().filter(|_| workload.is_comparison()) {
            rows.extend(peers.run(&input)?);
        }
        lines.extend(table::lines(workload.name, &rows));
        files::remove(&bench.scratch())
    });
    // The workloads that ended before a failure took too long to throw away.
    if !lines.is_empty() {
        println!("{}\n{}\n", table::HEADER, lines.join("\n"));
        println!(
            "Scale {}; timed runs of each: {}; {}. Every result above matched its digest.",
            options.scale,
            options.runs,
            machine::describe()?
        );
    }
    outcome?;
    let Some(binary) = &binary else { return Ok(()) };
    let trials = Trials { bench: &bench, binary, scale: options.scale };
    options.trials.iter().try_for_each(|trial| trials.run(*trial))
}

struct Trials<'a> {
    bench: &'a Bench<'a>,
    binary: &'a Path,
    scale: f64,
}

impl Trials<'_> {
    /// Prints the trial's figures, and fails if it misses its target.
    fn run(&self, trial: Trial) -> Result<()> {
        job::prepare_plugins(self.bench.project, self.binary, &self.bench.fresh_scratch()?)?;
        match trial {
            Trial::Takeover => self.takeover()?,
            Trial::Straggler => self.straggler()?,
            Trial::Rescale => self.rescale()?,
            Trial::Latency => self.latency()?,
            Trial::BigState => self.big_state()?,
            Trial::Enrich => self.enrich()?,
            Trial::Standby => self.standby()?,
            Trial::Shares => self.shares()?,
            Trial::Neighbours => self.neighbours()?,
            Trial::Soak => self.soak()?,
        }
        files::remove(&self.bench.scratch())
    }
}

impl<'a> Bench<'a> {
    fn open(project: &'a Project, runs: usize) -> Result<Self> {
        let home = match std::env::var_os("HEDDLE_BENCH_DIR").filter(|home| !home.is_empty()) {
            Some(home) => std::path::absolute(home)?,
            None => project.target.join("bench"),
        };
        fs::create_dir_all(&home).with_context(|| format!("cannot create {}", home.display()))?;
        let lock = File::create(home.join("lock"))?;
        lock.try_lock().map_err(|_| anyhow!("another benchmark is using {}", home.display()))?;

        step("building the data generator");
        let mut build = project.cargo();
        build.args(["build", "--quiet", "--release", "--manifest-path", "bench/native/Cargo.toml"]);
        build.arg("--target-dir").arg(home.join("native")).run()?;
        let native = home.join("native/release/bench-native");
        Ok(Self { project, home, native, runs, _lock: lock })
    }

    /// Where one engine at a time keeps its outputs, spills and logs.
    fn scratch(&self) -> PathBuf {
        self.home.join("heddle-bench-scratch")
    }

    fn fresh_scratch(&self) -> Result<PathBuf> {
        files::recreate(&self.scratch())?;
        Ok(self.scratch())
    }
}
