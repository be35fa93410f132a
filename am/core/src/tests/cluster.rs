//! A core with scripted workers and a journal in memory. It runs to rest after every input.

pub(super) use super::plans::Plan;
pub(super) use crate::*;
pub(super) use heddle_proto::control::*;
pub(super) use heddle_proto::plan::Route;
pub(super) use heddle_proto::status::{JobStatus, Metrics, State};
use heddle_proto::stream::StreamCall;
pub(super) use heddle_proto::{AttemptId, CallId, Code, Failure, JobId, TaskId, WorkerId};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The first job that a cluster is given.
pub(super) const JOB: JobId = JobId(1);

pub(super) fn attempt(vertex: u32, index: u32, number: u32) -> AttemptId {
    AttemptId { task: TaskId { job: JOB, vertex, index }, number }
}

pub(super) fn boom() -> Failure {
    Failure::new(Code::PLUGIN_FAILED, "boom")
}

pub(super) fn tasks(count: usize) -> CallOutput {
    tasks_on(&vec![""; count])
}

pub(super) fn tasks_on(hosts: &[&str]) -> CallOutput {
    let task = |(index, host): (usize, &&str)| TaskInput {
        splits: [Split::Opaque { label: format!("split {index}"), bytes: Vec::new() }].into(),
        hosts: vec![host.to_string()],
    };
    CallOutput::Tasks(hosts.iter().enumerate().map(task).collect())
}

pub(super) fn kind(call: &Call) -> String {
    match call {
        Call::Initialize { vertex, .. } => format!("initialize {vertex}"),
        Call::Setup(output) => format!("setup {output}"),
        Call::Prepare { output, .. } => format!("prepare {output}"),
        Call::Commit { output, .. } => format!("commit {output}"),
        Call::Abort(output) => format!("abort {output}"),
        Call::Manage { vertex, .. } => format!("manage {vertex}"),
        Call::Recover { output, .. } => format!("recover {output}"),
        Call::Stream(StreamCall::Setup { output, .. }) => format!("setup {output}"),
        Call::Stream(StreamCall::Prepare { output, checkpoint, .. }) => {
            format!("prepare {output} for {checkpoint}")
        }
        Call::Stream(StreamCall::Commit { output, checkpoint, .. }) => {
            format!("commit {output} for {checkpoint}")
        }
    }
}

pub(super) fn staged_by(attempt: AttemptId) -> StagedFile {
    let TaskId { vertex, index, .. } = attempt.task;
    StagedFile { path: format!("_staging/{attempt}"), vertex, task: index, size: 1, records: 1 }
}

pub(super) fn worker_info(id: WorkerId, slots: u32) -> WorkerInfo {
    static INSTANCES: AtomicU64 = AtomicU64::new(0);
    let (host, address) = (format!("host{}", id.0), format!("{id}:1"));
    let instance = INSTANCES.fetch_add(1, Relaxed);
    WorkerInfo { host, address, slots, instance, ..WorkerInfo::default() }
}

pub(super) fn lost(producer: AttemptId, certain: bool) -> Outcome {
    Outcome::InputLost { producer, certain, failure: Failure::new(Code::SHUFFLE, "cannot fetch") }
}

pub(super) struct Cluster {
    pub(super) core: Core,
    pub(super) now_ms: u64,
    pub(super) sent: Vec<(WorkerId, ToWorker)>,
    pub(super) running: BTreeMap<AttemptId, (WorkerId, Launch)>,
    pub(super) calls: BTreeMap<CallId, (WorkerId, Arc<Call>)>,
    pub(super) journal: Vec<Fact>,
    /// Facts that match wait in `held` for `record` to be called.
    pub(super) hold: fn(&Fact) -> bool,
    held: Vec<(Fact, Receipt)>,
    pub(super) replies: BTreeMap<RequestId, Result<JobId, Failure>>,
    /// Each with the time at which it is due.
    pub(super) timers: Vec<(u64, Timer)>,
    pub(super) infos: Vec<WorkerInfo>,
    /// The effects that no field above keeps.
    pub(super) notices: Vec<Effect>,
    plans: BTreeMap<JobId, Arc<heddle_proto::plan::JobPlan>>,
    requests: u64,
}

impl Cluster {
    /// Workers are numbered from 0.
    pub(super) fn new(slots: &[u32]) -> Self {
        Self::start(Config::default(), Vec::new(), slots)
    }

    pub(super) fn start(config: Config, journal: Vec<Fact>, slots: &[u32]) -> Self {
        let mut cluster = Self {
            core: Core::new(config, journal.clone()),
            now_ms: 1_000,
            sent: Vec::new(),
            running: BTreeMap::new(),
            calls: BTreeMap::new(),
            journal,
            hold: |_| false,
            held: Vec::new(),
            replies: BTreeMap::new(),
            timers: Vec::new(),
            notices: Vec::new(),
            plans: BTreeMap::new(),
            requests: 0,
            infos: Vec::new(),
        };
        cluster.settle();
        slots.iter().for_each(|&slots| _ = cluster.join(slots));
        cluster
    }

    /// With the job submitted and its outputs set up.
    pub(super) fn running(slots: &[u32], plan: Plan) -> Self {
        let mut cluster = Self::new(slots);
        cluster.submit(plan).unwrap();
        cluster.answer_all("setup");
        cluster
    }

    pub(super) fn restart(&self, slots: &[u32]) -> Self {
        Self::start(Config { epoch: 2, ..Config::default() }, self.journal.clone(), slots)
    }

    pub(super) fn push(&mut self, input: Input) {
        self.core.push(input);
        self.settle();
    }

    pub(super) fn settle(&mut self) {
        while !self.core.is_idle() {
            let now_ms = self.now_ms;
            self.core.run_all(|| now_ms).into_iter().for_each(|effect| self.apply(effect));
        }
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Send { worker, message } => {
                match &message {
                    ToWorker::OpenJob { job, plan, .. } => {
                        _ = self.plans.insert(*job, plan.clone())
                    }
                    ToWorker::Launch(it) => {
                        _ = self.running.insert(it.attempt, (worker, *it.clone()))
                    }
                    ToWorker::Call { id, call } => {
                        _ = self.calls.insert(*id, (worker, call.clone()))
                    }
                    _ => {}
                }
                self.sent.push((worker, message));
            }
            Effect::Journal { fact, receipt: Some(receipt) } if (self.hold)(&fact) => {
                self.held.push((fact, receipt))
            }
            Effect::Journal { fact, receipt } => {
                self.journal.push(fact);
                if let Some(receipt) = receipt {
                    self.core.push(Input::Journaled { receipt, result: Ok(()) });
                }
            }
            Effect::Reply { request, result } => {
                assert!(self.replies.insert(request, result).is_none())
            }
            Effect::StartTimer { timer, after_ms } => {
                let topic = timer.topic();
                self.timers.retain(|(_, earlier)| topic.is_none() || earlier.topic() != topic);
                self.timers.push((self.now_ms + after_ms, timer))
            }
            Effect::JobChanged(..) => {}
            notice => self.notices.push(notice),
        }
    }

    /// Answers for the oldest held fact.
    pub(super) fn record(&mut self, durable: bool) {
        let (fact, receipt) = self.held.remove(0);
        self.journal.extend(durable.then_some(fact));
        let result = if durable { Ok(()) } else { Err(Failure::new(Code::STORE, "disk full")) };
        self.push(Input::Journaled { receipt, result });
    }

    /// All of them, without moving the clock.
    pub(super) fn fire_timers(&mut self) {
        for (_, timer) in std::mem::take(&mut self.timers) {
            self.push(Input::Timer(timer));
        }
    }

    /// Moves the clock, and fires timers as they fall due.
    pub(super) fn pass(&mut self, ms: u64) {
        let until_ms = self.now_ms + ms;
        while let Some(next) = (0..self.timers.len()).min_by_key(|&at| self.timers[at].0)
            && self.timers[next].0 <= until_ms
        {
            let (due_ms, timer) = self.timers.remove(next);
            self.now_ms = self.now_ms.max(due_ms);
            self.push(Input::Timer(timer));
        }
        self.now_ms = until_ms;
    }

    pub(super) fn join(&mut self, slots: u32) -> WorkerId {
        self.join_as(worker_info(WorkerId(self.infos.len() as u32), slots))
    }

    /// The same process joins with what it kept of the first job.
    pub(super) fn rejoin(&mut self, earlier: &WorkerInfo) -> WorkerId {
        self.join_as(WorkerInfo { jobs: vec![JOB], ..earlier.clone() })
    }

    pub(super) fn join_as(&mut self, info: WorkerInfo) -> WorkerId {
        let worker = WorkerId(self.infos.len() as u32);
        self.infos.push(info.clone());
        self.push(Input::WorkerJoined { worker, info });
        worker
    }

    pub(super) fn lose(&mut self, worker: WorkerId) {
        self.running.retain(|_, (on, _)| *on != worker);
        self.calls.retain(|_, (on, _)| *on != worker);
        self.push(Input::WorkerLost(worker));
    }

    /// Jobs take the number of their request as their id.
    pub(super) fn request_submit(&mut self, token: u128, plan: Plan) -> RequestId {
        self.requests += 1;
        let (request, job) = (RequestId(self.requests), JobId(self.requests));
        self.push(Input::Submit { request, job, token, plan: plan.0.into() });
        request
    }

    pub(super) fn submit(&mut self, plan: Plan) -> Result<JobId, Failure> {
        let request = self.request_submit(u128::from(self.requests) + 1, plan);
        self.replies[&request].clone()
    }

    pub(super) fn request_cancel(&mut self, job: JobId) -> RequestId {
        self.requests += 1;
        self.push(Input::Cancel { request: RequestId(self.requests), job });
        RequestId(self.requests)
    }

    pub(super) fn ask(&mut self, input: impl Fn(RequestId) -> Input) -> Result<JobId, Code> {
        self.requests += 1;
        let request = RequestId(self.requests);
        self.push(input(request));
        self.replies[&request].clone().map_err(|failure| failure.code)
    }

    pub(super) fn cancel(&mut self, job: JobId) -> Result<JobId, Code> {
        self.ask(|request| Input::Cancel { request, job })
    }

    pub(super) fn restart_job(&mut self) -> Result<JobId, Code> {
        self.ask(|request| Input::Restart { request, job: JOB })
    }

    pub(super) fn report(&mut self, attempt: AttemptId, progress: Progress) {
        let report = Report { progress: vec![(attempt, progress)], ended: Vec::new() };
        self.say(self.worker_of(attempt), FromWorker::Report(report));
    }

    pub(super) fn fail(&mut self, attempt: AttemptId) {
        self.end(attempt, Outcome::Failed(boom()));
    }

    pub(super) fn say(&mut self, worker: WorkerId, message: FromWorker) {
        self.push(Input::FromWorker { worker, message });
    }

    pub(super) fn report_end(&mut self, worker: WorkerId, attempt: AttemptId, outcome: Outcome) {
        let report = Report { progress: Vec::new(), ended: vec![(attempt, outcome)] };
        self.say(worker, FromWorker::Report(report));
    }

    pub(super) fn end(&mut self, attempt: AttemptId, outcome: Outcome) {
        let (worker, _) = self.running.remove(&attempt).expect("the attempt is not running");
        self.report_end(worker, attempt, outcome);
    }

    /// One record read, the same data on each edge, and one file for each sink.
    pub(super) fn produced(&self, attempt: AttemptId) -> Box<Produced> {
        let (plan, vertex) = (&self.plans[&attempt.task.job], attempt.task.vertex);
        let (edges, sinks) = (plan.edges_from(vertex), &plan.vertex(vertex).sinks);
        Box::new(Produced {
            metrics: Metrics { records_in: 1, ..Metrics::default() },
            edges: edges.map(|(edge, _)| EdgeSummary { edge, ..EdgeSummary::default() }).collect(),
            staged: sinks.iter().map(|sink| (sink.output, staged_by(attempt))).collect(),
            ..Produced::default()
        })
    }

    pub(super) fn succeed(&mut self, attempt: AttemptId) {
        self.succeed_with(attempt, |_| ());
    }

    pub(super) fn succeed_with(&mut self, attempt: AttemptId, change: impl FnOnce(&mut Produced)) {
        let mut produced = self.produced(attempt);
        change(&mut produced);
        self.end(attempt, Outcome::Succeeded(produced));
    }

    pub(super) fn succeed_vertex(&mut self, vertex: u32) {
        while let Some(&id) = self.running.keys().find(|id| id.task.vertex == vertex) {
            self.succeed(id);
        }
    }

    /// Ends every attempt that has been sent a kill.
    pub(super) fn obey_kills(&mut self) {
        for id in self.killed() {
            if self.running.contains_key(&id) {
                self.end(id, Outcome::Killed);
            }
        }
    }

    pub(super) fn answer(&mut self, call: &str, result: Result<CallOutput, Failure>) {
        let found = self.calls.iter().find(|(_, (_, pending))| kind(pending) == call);
        let (&id, &(worker, _)) = found.unwrap_or_else(|| panic!("no `{call}` is pending"));
        self.calls.remove(&id);
        self.say(worker, FromWorker::CallEnded { id, result });
    }

    /// Answers committer calls that start with `prefix` until none is left.
    pub(super) fn answer_all(&mut self, prefix: &str) {
        while let Some(call) = self.pending_calls().into_iter().find(|it| it.starts_with(prefix)) {
            let output = match call.split(' ').next() {
                Some("prepare") => CallOutput::Prepared(vec![7]),
                Some("recover") => CallOutput::Missing(Vec::new()),
                _ => CallOutput::Done,
            };
            self.answer(&call, Ok(output));
        }
    }

    /// Lets everything succeed, except what has been killed.
    pub(super) fn finish(&mut self) {
        while !self.running.is_empty() || !self.calls.is_empty() {
            self.answer_all("");
            self.obey_kills();
            self.attempts().first().into_iter().for_each(|&id| self.succeed(id));
        }
    }

    pub(super) fn status(&self) -> JobStatus {
        self.core.status(JOB).unwrap()
    }

    pub(super) fn state(&self) -> State {
        self.status().state
    }

    pub(super) fn failure(&self) -> Failure {
        self.status().failure.unwrap()
    }

    pub(super) fn attempts(&self) -> Vec<AttemptId> {
        self.running.keys().copied().collect()
    }

    pub(super) fn worker_of(&self, attempt: AttemptId) -> WorkerId {
        self.running[&attempt].0
    }

    pub(super) fn launch_of(&self, attempt: AttemptId) -> &Launch {
        &self.running[&attempt].1
    }

    pub(super) fn pending_calls(&self) -> Vec<String> {
        self.calls.values().map(|(_, call)| kind(call)).collect()
    }

    pub(super) fn messages<T>(&self, pick: impl Fn(&ToWorker) -> Option<T>) -> Vec<T> {
        self.sent.iter().filter_map(|(_, message)| pick(message)).collect()
    }

    pub(super) fn calls_made(&self) -> Vec<String> {
        self.messages(
            |it| if let ToWorker::Call { call, .. } = it { Some(kind(call)) } else { None },
        )
    }

    pub(super) fn killed(&self) -> Vec<AttemptId> {
        self.messages(|it| if let ToWorker::Kill(attempt) = it { Some(*attempt) } else { None })
    }

    pub(super) fn launched(&self) -> Vec<AttemptId> {
        self.messages(|it| if let ToWorker::Launch(it) = it { Some(it.attempt) } else { None })
    }

    /// The files of the first decision.
    pub(super) fn decided(&self) -> Vec<StagedFile> {
        let decided = self.journal.iter().find_map(|fact| match fact {
            Fact::Decided { decisions, .. } => Some(decisions[0].files.clone()),
            _ => None,
        });
        decided.unwrap()
    }

    pub(super) fn busy_slots(&self) -> u32 {
        self.core.workers().iter().map(|worker| worker.busy_slots).sum()
    }

    /// The states that an entity has entered.
    pub(super) fn history(&self, entity: &str) -> Vec<String> {
        let transitions = self.core.transitions(JOB).unwrap().into_iter();
        transitions.filter(|it| it.entity == entity).map(|it| it.to).collect()
    }
}
