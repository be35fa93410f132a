//! The parts of the comparison: which engines each one times, and on what.

use super::Bench;
use super::engine::{self, CLUSTER, DUCKDB, FLINK, NATIVE, RAY, RUN, SPARK_RDD, UNSYNCED};
use super::heddle::Heddle;
use super::measure::Sample;
use super::peers::Peers;
use super::table::Table;
use super::workload::{EXAMPLES, Input, NEXMARK, SORT, STREAM, WORDCOUNT, Workload};
use anyhow::Result;

const NOOP_TASKS: f64 = 10_000.0;
/// In one run.
const TINY_JOBS: f64 = 100.0;
/// 11 KB of text, whatever `--scale` is.
const COLD_SCALE: f64 = 0.00001;
const GROWTH_FLAGS: [&str; 5] =
    ["--no-sync", "--buffer-memory", "64MiB", "--state-memory", "64MiB"];
/// The first tenth past 4 GiB.
const BIG_SORT_SCALE: f64 = 4.3;
const SKEW_SCALE: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    Compare(Workload),
    Noop,
    Tiny,
    Cold,
    Growth,
    Skew,
    BigSort,
}

impl Part {
    /// Those that some target needs.
    pub(super) fn defaults() -> Vec<Self> {
        let compared = EXAMPLES.into_iter().chain(NEXMARK).map(Self::Compare);
        compared.chain([Self::Noop, Self::Tiny, Self::Cold, Self::Growth, Self::Skew]).collect()
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::defaults().into_iter().chain([Self::BigSort]).find(|part| part.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Compare(workload) => workload.name,
            Self::Noop => "noop",
            Self::Tiny => "tiny",
            Self::Cold => "cold",
            Self::Growth => "growth",
            Self::Skew => "skew",
            Self::BigSort => "big-sort",
        }
    }

    pub(super) fn has_peers(self) -> bool {
        !matches!(self, Self::Growth | Self::Skew | Self::BigSort)
    }
}

pub(super) struct Comparison<'a> {
    pub(super) bench: &'a Bench<'a>,
    pub(super) heddle: Option<Heddle<'a>>,
    pub(super) peers: Option<Peers<'a>>,
    pub(super) scale: f64,
    pub(super) table: Table,
}

impl Comparison<'_> {
    pub(super) fn run(&mut self, part: Part) -> Result<()> {
        let name = part.name();
        match part {
            Part::Compare(workload) => self.compare(workload),
            Part::Noop => self.noop(name),
            Part::Tiny => self.tiny(name),
            Part::Cold => self.cold(name),
            Part::Growth => EXAMPLES.into_iter().try_for_each(|workload| {
                let name = format!("{name} of {}", workload.name);
                self.alone(&name, engine::TENTH, (workload, 0.1), &GROWTH_FLAGS)?;
                self.alone(&name, engine::WHOLE, (workload, 1.0), &GROWTH_FLAGS)
            }),
            Part::Skew => {
                let keys = Workload { data: "keys", input_bytes: 1e9, ..WORDCOUNT };
                self.skew(keys, "keys-skewed")?;
                self.skew(STREAM, "stream-skewed")
            }
            Part::BigSort => {
                let flags = ["--no-sync", "--buffer-memory", "256MiB"];
                self.alone(name, UNSYNCED, (SORT, BIG_SORT_SCALE), &flags)
            }
        }
    }

    fn compare(&mut self, workload: Workload) -> Result<()> {
        let (name, table) = (workload.name, &mut self.table);
        let input = &Input::prepare(self.bench, workload, self.scale)?;
        if let Some(heddle) = &self.heddle {
            table.measure(name, RUN, || heddle.one_process(input, &[]))?;
            if !workload.is_nexmark() {
                table.measure(name, UNSYNCED, || heddle.one_process(input, &["--no-sync"]))?;
                table.measure(name, CLUSTER, || heddle.cluster(input))?;
            }
        }
        let Some(peers) = &self.peers else { return Ok(()) };
        if workload.is_batch() {
            table.measure(name, SPARK_RDD, || peers.spark("rdd", input))?;
            table.measure(name, engine::SPARK_DATASET, || peers.spark("ds", input))?;
            table.measure(name, DUCKDB, || peers.duckdb(input))?;
        }
        if workload == WORDCOUNT || !workload.is_batch() {
            table.measure(name, FLINK, || peers.flink(input))?;
        }
        table.measure(name, NATIVE, || peers.native(input))
    }

    fn noop(&mut self, name: &str) -> Result<()> {
        let (tasks, table) = ((NOOP_TASKS * self.scale).ceil() as usize, &mut self.table);
        if let Some(heddle) = &self.heddle {
            table.measure(name, RUN, || heddle.noop_in_one_process(tasks, &[]))?;
            table.measure(name, engine::MANY_SLOTS, || {
                heddle.noop_in_one_process(tasks, &["--slots", "32"])
            })?;
            table.measure(name, engine::SUBMIT, || heddle.noop_on_a_cluster(tasks))?;
        }
        let Some(peers) = &self.peers else { return Ok(()) };
        table.measure(name, SPARK_RDD, || peers.spark_tasks(name, tasks))?;
        table.measure(name, RAY, || peers.ray_tasks(name, tasks))
    }

    fn tiny(&mut self, name: &str) -> Result<()> {
        let (jobs, table) = ((TINY_JOBS * self.scale).ceil() as usize, &mut self.table);
        if let Some(heddle) = &self.heddle {
            let mut runs = Vec::new();
            table.measure(name, engine::SUBMIT, || {
                runs = heddle.tiny_jobs(jobs)?;
                Ok(runs.iter().map(|(client, _)| *client).collect())
            })?;
            let in_the_am = runs.into_iter().map(|(client, wall_s)| Sample { wall_s, ..client });
            table.measure(name, engine::IN_THE_AM, || Ok(in_the_am.collect()))?;
        }
        let Some(peers) = &self.peers else { return Ok(()) };
        let of_one_job = |runs: Vec<Sample>| {
            runs.into_iter().map(|run| Sample { cpu_s: run.cpu_s / jobs as f64, ..run }).collect()
        };
        table.measure(name, SPARK_RDD, || peers.spark_tasks(name, jobs).map(of_one_job))?;
        table.measure(name, RAY, || peers.ray_tasks(name, jobs).map(of_one_job))
    }

    fn cold(&mut self, name: &str) -> Result<()> {
        let input = &Input::prepare(self.bench, WORDCOUNT, COLD_SCALE)?;
        if let Some(heddle) = &self.heddle {
            self.table.measure(name, RUN, || heddle.one_process(input, &[]))?;
            self.table.measure(name, engine::FIRST_RUN, || heddle.first_runs(input))?;
        }
        let Some(peers) = &self.peers else { return Ok(()) };
        self.table.measure(name, engine::FLINK_COLD, || peers.flink_cold(input))
    }

    fn skew(&mut self, uniform: Workload, skewed: &'static str) -> Result<()> {
        let (name, skewed) =
            (format!("skew of {}", uniform.name), Workload { data: skewed, ..uniform });
        self.alone(&name, engine::UNIFORM, (uniform, SKEW_SCALE), &["--no-sync"])?;
        self.alone(&name, engine::SKEWED, (skewed, SKEW_SCALE), &["--no-sync"])
    }

    /// A row of `heddle run`, on a multiple of the workload's usual input.
    fn alone(
        &mut self,
        name: &str,
        engine: &'static str,
        (workload, multiple): (Workload, f64),
        flags: &[&str],
    ) -> Result<()> {
        let Some(heddle) = &self.heddle else { return Ok(()) };
        let input = Input::prepare(self.bench, workload, multiple * self.scale)?;
        self.table.measure(name, engine, || heddle.one_process(&input, flags))
    }
}
