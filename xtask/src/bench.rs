//! `cargo xtask bench`: times Heddle beside other engines. `bench/README.md` gives the method.

mod chart;
mod engine;
mod enrich;
mod heddle;
mod machine;
mod measure;
mod neighbours;
mod options;
mod parts;
mod peers;
mod report;
mod resilience;
mod shares;
mod soak;
mod standby;
mod streaming;
mod table;
mod targets;
mod tasks;
mod workload;

pub(crate) use options::{Options, USAGE};

use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, job, step};
use anyhow::{Context, Result, anyhow};
use heddle::Heddle;
use options::Trial;
use parts::Comparison;
use peers::Peers;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use table::Table;

struct Bench<'a> {
    project: &'a Project,
    /// Holds the peers' packages, the inputs, the results and the scratch folder.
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
    let compares = options.parts.iter().any(|part| part.has_peers());
    let peers = (options.with_peers && compares).then(|| Peers::install(&bench)).transpose()?;
    machine::confine()?;

    let heddle = binary.as_deref().map(|binary| Heddle { bench: &bench, binary });
    let mut comparison =
        Comparison { bench: &bench, heddle, peers, scale: options.scale, table: Table::default() };
    let outcome = options.parts.iter().try_for_each(|part| {
        comparison.run(*part)?;
        files::remove(&bench.scratch())
    });
    // What was measured before a failure took too long to throw away.
    if !comparison.table.rows.is_empty() {
        report::publish(&bench, &comparison.table, options.scale)?;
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
