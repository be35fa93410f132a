//! Random jobs on fake workers, with everything that can be delayed delayed at random.

mod workers;

use super::cluster::*;
use fastrand::Rng;
use heddle_proto::plan::CommitMode;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use workers::Workers;

const JOBS: u64 = 4;
const STEPS_WITH_FAULTS: u32 = 500;
const MOST_STEPS: u32 = 100_000;

#[derive(Clone, Copy, PartialEq)]
enum Faults {
    None,
    /// Lost workers and data, and AM restarts: what every job must get through.
    Survivable,
    /// Also failing plugins, journal errors and cancels.
    Any,
}

struct Simulation {
    rng: Rng,
    faults: Faults,
    config: Config,
    core: Core,
    now_ms: u64,
    /// A lane runs only when the core has asked for it.
    awake: BTreeSet<Lane>,
    workers: Workers,
    journal: Vec<Fact>,
    writes: VecDeque<(Fact, Receipt)>,
    timers: Vec<Timer>,
    /// With the job, for a cancel.
    requests: BTreeMap<RequestId, Option<JobId>>,
    cancelled: BTreeSet<JobId>,
    submitted: u64,
}

fn random_plan(rng: &mut Rng, job: JobId, faults: Faults) -> Plan {
    let mut plan = Plan::new();
    for vertex in 0..rng.u32(1..7) {
        let forward = (vertex > 0 && rng.u8(..4) == 0).then(|| rng.u32(..vertex));
        plan = match (forward, rng.u8(..3)) {
            (Some(from), _) => plan.vertex(None).reads(from, Route::Forward),
            (None, 0) => plan.source(),
            (None, 1) => plan.vertex(None),
            (None, _) => plan.vertex(rng.u32(1..4)),
        };
        for from in (0..vertex).filter(|&from| Some(from) != forward) {
            let routes = [Route::Hash, Route::Range, Route::Broadcast, Route::RoundRobin];
            if let Some(&route) = routes.get(rng.usize(..9)) {
                plan = plan.reads(from, route);
            }
        }
        if rng.bool() {
            plan = plan.writes(&format!("/{job}/{}", rng.u8(..3)));
        }
        plan = plan.max_attempts(if faults == Faults::Any { 3 } else { 100 });
    }
    if faults != Faults::Survivable && rng.bool() {
        plan.0.commit = CommitMode::Vertex;
    }
    plan
}

impl Simulation {
    fn run(seed: u64, faults: Faults) -> Vec<JobStatus> {
        // Shown if the test fails.
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let config = Config { job_lanes: rng.usize(1..4), ..Config::default() };
        let mut simulation = Self {
            workers: Workers::new(rng.fork()),
            rng,
            faults,
            core: Core::new(config.clone(), []),
            config,
            now_ms: 0,
            awake: BTreeSet::new(),
            journal: Vec::new(),
            writes: VecDeque::new(),
            timers: Vec::new(),
            requests: BTreeMap::new(),
            cancelled: BTreeSet::new(),
            submitted: 0,
        };
        for step in 0.. {
            assert!(step < MOST_STEPS, "the jobs never came to rest");
            if step == STEPS_WITH_FAULTS {
                simulation.faults = Faults::None;
            }
            simulation.step(faults);
            if step > STEPS_WITH_FAULTS && simulation.is_at_rest() {
                break;
            }
        }
        simulation.check_end()
    }

    fn step(&mut self, faults_of_run: Faults) {
        self.now_ms += 10;
        let faulty = self.faults != Faults::None;
        match self.rng.u32(..1_000) {
            0..300 => self.run_a_lane(),
            300..550 => self.workers.work(self.faults == Faults::Any),
            550..800 => self.workers.deliver().into_iter().for_each(|input| self.push(input)),
            800..900 => self.write(),
            900..910 if !self.timers.is_empty() => {
                let timer = self.timers.swap_remove(self.rng.usize(..self.timers.len()));
                self.push(Input::Timer(timer));
            }
            910..940 if self.submitted < JOBS => {
                self.submitted += 1;
                let job = JobId(self.submitted);
                let plan = random_plan(&mut self.rng, job, faults_of_run).0.into();
                let request = self.request(None);
                self.push(Input::Submit { request, job, token: job.0.into(), plan });
            }
            940..980 if self.workers.count() < 3 => {
                let joined = self.workers.join();
                self.push(joined);
            }
            980..988 if faulty => self.workers.crash_one(),
            988..995 if faulty => self.workers.damage_an_output(),
            995..996 if faulty => self.restart(),
            996.. if self.faults == Faults::Any => {
                let job = JobId(self.rng.u64(1..=JOBS));
                let request = self.request(Some(job));
                self.push(Input::Cancel { request, job });
            }
            _ => {}
        }
    }

    fn request(&mut self, cancels: Option<JobId>) -> RequestId {
        self.requests.insert(RequestId(self.now_ms), cancels);
        RequestId(self.now_ms)
    }

    fn push(&mut self, input: Input) {
        self.awake.extend(self.core.push(input));
    }

    fn run_a_lane(&mut self) {
        let Some(lane) = self.rng.choice(&self.awake).copied() else { return };
        self.awake.remove(&lane);
        let turn = self.core.run(lane, || self.now_ms);
        self.awake.extend(turn.wake);
        for effect in turn.effects {
            match effect {
                Effect::Send { worker, message } => {
                    self.workers.receive(worker, message, &self.journal)
                }
                Effect::Journal { fact, receipt } => self.writes.push_back((fact, receipt)),
                Effect::StartTimer { timer, .. } => self.timers.push(timer),
                Effect::Reply { request, result } => {
                    let cancels = self.requests.remove(&request).expect("a second reply");
                    self.cancelled.extend(cancels.filter(|_| result.is_ok()));
                }
                Effect::Warn(Warning::Job { failure, .. }) => {
                    assert_ne!(failure.code, Code::INTERNAL, "{failure}")
                }
                Effect::JobEnded(job) => assert!(self.core.status(job).unwrap().state.has_ended()),
                Effect::Warn(_) | Effect::JobForgotten(_) => panic!("{effect:?}"),
            }
        }
    }

    fn write(&mut self) {
        let Some((fact, receipt)) = self.writes.pop_front() else { return };
        // A lost end or stop makes the next AM run the job again, which the checks do not model.
        let may_fail = self.faults == Faults::Any
            && !matches!(fact, Fact::Ended { .. } | Fact::Stopping { .. });
        let result = if may_fail && self.rng.u8(..10) == 0 {
            Err(Failure::new(Code::STORE, "disk full"))
        } else {
            self.journal.push(fact);
            Ok(())
        };
        self.push(Input::Journaled { receipt, result });
    }

    fn restart(&mut self) {
        self.config.epoch += 1;
        self.core = Core::new(self.config.clone(), self.journal.clone());
        self.awake = self.core.lanes().collect();
        self.workers.disconnect_all();
        self.writes.clear();
        self.timers.clear();
        self.requests.clear();
    }

    fn is_at_rest(&self) -> bool {
        self.submitted == JOBS
            && self.awake.is_empty()
            && self.writes.is_empty()
            && self.timers.is_empty()
            && self.workers.count() > 0
            && self.workers.are_idle()
    }

    fn check_end(self) -> Vec<JobStatus> {
        assert!(self.core.is_idle() && self.requests.is_empty());
        assert!(self.core.workers().iter().all(|worker| worker.busy_slots == 0));
        let jobs = self.core.jobs();
        for job in &jobs {
            assert!(job.state.has_ended() && job.state != State::Error, "{job:#?}");
            assert!(job.vertices.iter().all(|it| it.state.has_ended() && it.running_tasks == 0));
            let succeeded = job.state == State::Succeeded;
            assert!(!(succeeded && self.cancelled.contains(&job.id)));
            for (id, output) in (0..).zip(&job.outputs) {
                assert!(output.committed || !succeeded);
                assert_eq!(output.committed, self.workers.has_published(job.id, id));
            }
            for vertex in
                job.vertices.iter().filter(|vertex| succeeded && vertex.parallelism.is_some())
            {
                assert_eq!(Some(vertex.metrics.records_in), vertex.parallelism.map(u64::from));
            }
        }
        self.workers.check_all_closed();
        let recovered = Core::new(self.config, self.journal);
        assert!(jobs.iter().all(|job| recovered.status(job.id).as_ref() == Some(job)));
        jobs
    }
}

fn states(seeds: std::ops::Range<u64>, faults: Faults) -> BTreeSet<&'static str> {
    seeds.flat_map(|seed| Simulation::run(seed, faults)).map(|job| job.state.name()).collect()
}

#[test]
fn without_faults_every_job_succeeds_in_any_interleaving() {
    assert_eq!(states(0..100, Faults::None), ["succeeded"].into());
}

#[test]
fn every_job_survives_lost_workers_lost_data_and_restarts() {
    assert_eq!(states(0..300, Faults::Survivable), ["succeeded"].into());
}

#[test]
fn under_any_faults_jobs_end_slots_return_and_outputs_commit_at_most_once() {
    assert_eq!(states(0..600, Faults::Any), ["failed", "killed", "succeeded"].into());
}

#[test]
fn a_seed_gives_the_same_run_again() {
    assert_eq!(Simulation::run(5, Faults::Any), Simulation::run(5, Faults::Any));
}
