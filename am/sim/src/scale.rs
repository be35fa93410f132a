//! A large shuffle without faults, on workers that cost almost nothing, to measure the core.

use crate::agenda::Agenda;
use crate::shape::{add_sink, edge, empty_plan, plain_vertex};
use crate::violation::{Violation, breach, ensure};
use fastrand::Rng;
use heddle_am_core::{Config, Core, Effect, Input, Lane, Ledger, RequestId};
use heddle_proto::control::{
    Call, CallOutput, CommitAnswer, EdgeSummary, FromWorker, Outcome, Produced, Progress, Report,
    StagedFile, ToWorker, WorkerInfo,
};
use heddle_proto::plan::Route;
use heddle_proto::status::State;
use heddle_proto::{AttemptId, JobId, WorkerId};
use std::time::{Duration, Instant};
use std::{fs, io};

const JOB: JobId = JobId(1);
const TASK_MS: std::ops::Range<u64> = 1_000..3_000;
const WRITE_MS: u64 = 5;

/// Two vertices of `tasks` each, a hash edge, an output, and the default policies.
#[derive(Clone, Copy, Debug)]
pub struct Shuffle {
    pub tasks: u32,
    pub workers: u32,
    pub slots: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Measurement {
    /// Of the core and the simulated workers together, on one thread.
    pub took: Duration,
    pub events: u64,
    /// To workers.
    pub messages: u64,
    /// The producers' locations in those.
    pub locations: u64,
}

#[derive(Default)]
struct Worker {
    located: u32,
    /// Consumers that have yet to hear of every producer.
    waiting: Vec<AttemptId>,
}

struct Cluster {
    tasks: u32,
    core: Core,
    /// An AM keeps one too, so it counts toward the memory.
    ledger: Ledger,
    agenda: Agenda<Input>,
    rng: Rng,
    workers: Vec<Worker>,
    measurement: Measurement,
    has_ended: bool,
}

impl Shuffle {
    /// Runs the job to its end, which must be a success.
    pub fn run(self) -> Result<Measurement, Violation> {
        let began = Instant::now();
        let mut cluster = Cluster::new(self);
        while !cluster.has_ended {
            let Some(input) = cluster.agenda.advance(u64::MAX) else {
                breach!(Liveness, "the job came to a halt");
            };
            cluster.take(input);
        }
        let status = cluster.core.status(JOB);
        let is_whole = status.as_ref().is_some_and(|job| {
            let mut vertices = job.vertices.iter();
            job.state == State::Succeeded && vertices.all(|it| it.succeeded_tasks == self.tasks)
        });
        ensure!(is_whole, Outcome, "the job ended as {status:?}");
        let events = cluster.core.events_handled();
        Ok(Measurement { took: began.elapsed(), events, ..cluster.measurement })
    }
}

/// The most memory that this process has had, as Linux reports it.
pub fn peak_resident_bytes() -> io::Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    kib.map(|kib| kib << 10).ok_or_else(|| io::Error::other("/proc/self/status has no VmHWM"))
}

impl Cluster {
    fn new(Shuffle { tasks, workers, slots }: Shuffle) -> Self {
        let mut agenda = Agenda::new();
        for number in 0..workers {
            let (host, instance) = (format!("host{number}"), number.into());
            let address = format!("{host}:7001");
            let info = WorkerInfo { host, address, slots, instance, ..WorkerInfo::default() };
            agenda.after(0, Input::WorkerJoined { worker: WorkerId(number), info });
        }
        let mut plan = empty_plan();
        plan.vertices = vec![plain_vertex(0, Some(tasks)), plain_vertex(1, Some(tasks))];
        plan.edges.push(edge(0, 1, Route::Hash));
        add_sink(&mut plan, 1, "/out".into());
        agenda.after(
            1,
            Input::Submit { request: RequestId(0), job: JOB, token: 0, plan: plan.into() },
        );
        Self {
            tasks,
            core: Core::new(Config::default(), []),
            ledger: Ledger::default(),
            agenda,
            rng: Rng::with_seed(0),
            workers: (0..workers).map(|_| Worker::default()).collect(),
            measurement: Measurement::default(),
            has_ended: false,
        }
    }

    /// Inputs come one at a time, which gives the core no chance to batch them.
    fn take(&mut self, input: Input) {
        let mut awake: Vec<Lane> = self.core.push(input).collect();
        while let Some(lane) = awake.pop() {
            let turn = self.core.run(lane, || self.agenda.now_ms());
            awake.extend(turn.wake);
            turn.effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Send { worker, message } => self.obey(worker, message),
            Effect::Journal { fact, receipt } => {
                self.ledger.apply(&fact);
                if let Some(receipt) = receipt {
                    self.agenda.after(WRITE_MS, Input::Journaled { receipt, result: Ok(()) });
                }
            }
            Effect::StartTimer { after_ms, timer } => {
                self.agenda.after(after_ms, Input::Timer(timer))
            }
            Effect::JobEnded(_) => self.has_ended = true,
            _ => {}
        }
    }

    fn obey(&mut self, id: WorkerId, message: ToWorker) {
        self.measurement.messages += 1;
        let worker = &mut self.workers[id.0 as usize];
        match message {
            ToWorker::Launch(launch) if launch.attempt.task.vertex == 0 => {
                self.compute(id, launch.attempt)
            }
            ToWorker::Launch(launch) => worker.waiting.push(launch.attempt),
            ToWorker::Locations { updates, .. } => {
                worker.located += updates.len() as u32;
                self.measurement.locations += updates.len() as u64;
            }
            ToWorker::CommitAnswer { attempt, answer: CommitAnswer::Yes } => {
                self.succeed(id, attempt, 1)
            }
            ToWorker::CommitAnswer { attempt, .. } => {
                self.tell(id, 20, FromWorker::MayCommit(attempt))
            }
            ToWorker::Call { id: call_id, call } => {
                let is_prepare = matches!(*call, Call::Prepare { .. });
                let output =
                    if is_prepare { CallOutput::Prepared(Vec::new()) } else { CallOutput::Done };
                self.tell(id, 1, FromWorker::CallEnded { id: call_id, result: Ok(output) });
            }
            ToWorker::Kill(attempt) => {
                worker.waiting.retain(|waiting| *waiting != attempt);
                self.end(id, attempt, Outcome::Killed, 1);
            }
            ToWorker::OpenJob { .. }
            | ToWorker::CloseJob(_)
            | ToWorker::Release { .. }
            | ToWorker::CancelCall(_)
            | ToWorker::Stream { .. }
            | ToWorker::DropCopies(_)
            | ToWorker::Drain(_)
            | ToWorker::Compile { .. }
            | ToWorker::Peers(_)
            | ToWorker::HeartbeatAnswer { .. } => {}
        }
        let worker = &mut self.workers[id.0 as usize];
        if worker.located >= self.tasks {
            std::mem::take(&mut worker.waiting).into_iter().for_each(|it| self.compute(id, it));
        }
    }

    /// An attempt reports progress once, halfway.
    fn compute(&mut self, worker: WorkerId, attempt: AttemptId) {
        let takes_ms = self.rng.u64(TASK_MS);
        let progress = vec![(attempt, Progress { fraction: 0.5, steps: 1, ..Progress::default() })];
        self.tell(worker, takes_ms / 2, FromWorker::Report(Report { progress, ended: Vec::new() }));
        match attempt.task.vertex {
            0 => self.succeed(worker, attempt, takes_ms),
            _ => self.tell(worker, takes_ms, FromWorker::MayCommit(attempt)),
        }
    }

    fn succeed(&mut self, worker: WorkerId, attempt: AttemptId, after_ms: u64) {
        let (mut produced, vertex, task) =
            (Produced::default(), attempt.task.vertex, attempt.task.index);
        if vertex == 0 {
            produced.edges.push(EdgeSummary { bytes: 1 << 27, ..EdgeSummary::default() });
        } else {
            let path = format!("_staging-{JOB}/e1.0-v1-t{task}-a{}-p0", attempt.number);
            produced.staged.push((0, StagedFile { path, vertex, task, size: 1 << 27, records: 1 }));
        }
        self.end(worker, attempt, Outcome::Succeeded(produced.into()), after_ms);
    }

    fn end(&mut self, worker: WorkerId, attempt: AttemptId, outcome: Outcome, after_ms: u64) {
        let report = Report { progress: Vec::new(), ended: vec![(attempt, outcome)] };
        self.tell(worker, after_ms, FromWorker::Report(report));
    }

    fn tell(&mut self, worker: WorkerId, after_ms: u64, message: FromWorker) {
        self.agenda.after(after_ms, Input::FromWorker { worker, message });
    }
}
