//! What the misbehaving jobs, submitted again and again, cost another tenant and the cluster.

use super::table::spread;
use super::{Trials, machine};
use crate::cluster::{Cluster, Host, Layout};
use crate::job::{Job, Pace, Shape, Workload};
use crate::process::CommandExt;
use crate::{files, step};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

const SUITE: &str = "cli/tests/misbehaving";
const ROUNDS: usize = 4;
const SLOWDOWN_TARGET: f64 = 1.3;
/// Beyond what the first round left, which allows for allocators' moods.
const GROWTH_MIB: u64 = 64;

struct Suite<'a> {
    cluster: &'a Cluster<'a>,
    cases: Vec<PathBuf>,
    home: PathBuf,
    /// The hash of the plugin whose code a forged one is filed with.
    stand_in: String,
}

impl Trials<'_> {
    pub(super) fn neighbours(&self) -> Result<()> {
        step("neighbours");
        let (project, scratch) = (self.bench.project, self.bench.fresh_scratch()?);
        let hosts = Host::on_loopback(&["am", "worker"])?;
        let launcher = |_: &Host| {
            let mut command = project.command(self.binary);
            command.env("HEDDLE_CACHE", scratch.join("cache"));
            command
        };
        let worker_flags = &["--slots", "2", "--compile-time", "2s"];
        let layout = Layout { worker_flags, ..Layout::plain(&hosts[..1], &hosts[1..]) };
        let mut cluster = Cluster::start(&scratch, &layout, &launcher)?;
        for name in ["good", "hostile"] {
            cluster.add_tenant(name, &scratch.join(name), &["--slots", "1"])?;
        }
        let plain = Shape::plain(Workload::WordCount, 4 << 20, 8);
        let shape = Shape { reading: Pace::Burn { rounds: 20_000 }, ..plain };
        let job = Job::create(project, &scratch.join("good"), &shape, 1)?;
        let time_job = || {
            files::remove(&job.output)?;
            let started = Instant::now();
            cluster.client_as("good", "submit").arg(&job.file).limited("10m").read()?;
            let seconds = started.elapsed().as_secs_f64();
            job.check_output().map(|()| seconds)
        };
        let suite = Suite::new(self, &cluster, scratch.join("hostile"))?;
        time_job()?;
        let alone = (0..self.bench.runs).map(|_| time_job()).collect::<Result<Vec<_>>>()?;

        let (mut beside, mut memory) = (Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            let outcome = std::thread::scope(|scope| {
                let hostile = scope.spawn(|| suite.run(round));
                while !hostile.is_finished() {
                    let seconds = time_job()?;
                    beside.extend((!hostile.is_finished()).then_some(seconds));
                }
                hostile.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            outcome.map_err(|error| cluster.explain(error))?;
            let resident = |id| {
                machine::kib_field(&format!("/proc/{id}/status"), "VmRSS").map(|kib| kib >> 10)
            };
            memory.push(cluster.process_ids().map(resident).collect::<Result<Vec<_>>>()?);
            eprintln!("    round {round}: the worker and the AM hold {:?} MiB", memory[round]);
        }
        let cases = suite.cases.len();
        cluster.stop()?;

        self.print("The other tenant's job", &[("Alone", &alone), ("Beside the suite", &beside)])?;
        let slowdown = spread(&beside).0 / spread(&alone).0;
        println!(
            "Beside {ROUNDS} rounds of {cases} jobs it took {slowdown:.2} times as long, over {} runs; the target is {SLOWDOWN_TARGET}.",
            beside.len()
        );
        println!("After each round the worker and the AM held, in MiB: {memory:?}\n");
        ensure!(slowdown <= SLOWDOWN_TARGET, "the other tenant was slowed too much");
        let has_grown = memory[0]
            .iter()
            .zip(&memory[ROUNDS - 1])
            .any(|(first, last)| *last > first + GROWTH_MIB);
        ensure!(!has_grown, "a process grew");
        Ok(())
    }
}

impl<'a> Suite<'a> {
    fn new(trials: &Trials, cluster: &'a Cluster<'a>, home: PathBuf) -> Result<Self> {
        let root = &trials.bench.project.root;
        let mut cases = files::below(&root.join(SUITE));
        cases.retain(|case| case.extension().is_some_and(|it| it == "toml"));
        cases.sort();
        files::write(&home.join("input"), "line\n")?;
        let compile = |case: &Path| {
            let mut check = trials.bench.project.command(trials.binary);
            check.env("HEDDLE_CACHE", home.join("cache")).arg("check").arg(case).read()?;
            anyhow::Ok(files::names(&home.join("cache")))
        };
        // Only the second has the raw plugin, and a cached file's name starts with its hash.
        let before = compile(&root.join(SUITE).join("endless-loop.toml"))?;
        let after = compile(&root.join(SUITE).join("timer-flood.toml"))?;
        let raw = after.iter().find(|name| !before.contains(name)).and_then(|name| name.get(..64));
        let stand_in = raw.context("the raw plugin was not cached")?.to_owned();
        Ok(Self { cluster, cases, home, stand_in })
    }

    fn run(&self, round: usize) -> Result<()> {
        for case in &self.cases {
            let mut submit = self.cluster.client_as("hostile", "submit");
            submit
                .arg(case)
                .arg("--json")
                .current_dir(&self.home)
                .env("HEDDLE_CACHE", self.home.join("cache"));
            submit.args(["--set", "input=input", "--set", "output=output"]);
            if let Ok(fields) = fs::read_to_string(case.with_extension("wat")) {
                self.forge(case, &fields, round)?;
                submit.args(["--set", "plugin=forged.wasm"]);
            }
            let ended = submit.limited("5m").stdin(Stdio::null()).output()?;
            let job: serde_json::Value = serde_json::from_slice(&ended.stdout).unwrap_or_default();
            let wanted =
                fs::read_to_string(case)?.get(2..7).context("a case has no code")?.to_owned();
            let said = String::from_utf8_lossy(&ended.stderr);
            ensure!(
                job["failure"]["code"] == wanted,
                "{} did not fail with {wanted}: {said}",
                case.display()
            );
        }
        Ok(())
    }

    /// As the suite's README says. It differs in each round, so the worker has to compile it again.
    fn forge(&self, case: &Path, fields: &str, round: usize) -> Result<()> {
        let around = fs::read_to_string(case.with_file_name("around.wat"))?;
        let fields = format!("{fields} (@custom \"round\" \"{round}\")");
        let component = wat::parse_str(around.replace("(; FIELDS ;)", &fields))?;
        let (cache, hash) = (self.home.join("cache"), blake3::hash(&component).to_string());
        for name in files::names(&cache).iter().filter(|name| name.contains(&self.stand_in)) {
            fs::hard_link(cache.join(name), cache.join(name.replace(&self.stand_in, &hash)))?;
        }
        Ok(fs::write(self.home.join("forged.wasm"), component)?)
    }
}
