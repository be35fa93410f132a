//! Fake workers and storage, which check everything that the core asks of them.

use super::super::cluster::*;
use fastrand::Rng;
use heddle_proto::plan::{EdgeId, JobPlan, OutputId};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// The attempt of each task that some data was computed from.
type Lineage = BTreeMap<TaskId, u32>;

struct Running {
    inputs: Vec<(AttemptId, WorkerId)>,
    killed: bool,
}

#[derive(Default)]
struct Worker {
    slots: u32,
    crashed: bool,
    jobs: BTreeMap<JobId, Arc<JobPlan>>,
    locations: BTreeMap<TaskId, Location>,
    attempts: BTreeMap<AttemptId, Running>,
    calls: BTreeMap<CallId, Arc<Call>>,
    outputs: BTreeSet<AttemptId>,
    outbox: VecDeque<Input>,
}

#[derive(Default)]
struct Output {
    set_up: bool,
    aborted: bool,
    commit: Option<Arc<Call>>,
    published: bool,
}

pub(super) struct Workers {
    rng: Rng,
    all: BTreeMap<WorkerId, Worker>,
    joined: u32,
    storage: BTreeMap<(JobId, OutputId), Output>,
    /// These four are of the present AM's attempts.
    lineages: BTreeMap<AttemptId, Lineage>,
    released: BTreeSet<(AttemptId, EdgeId)>,
    prepared_from: BTreeMap<(JobId, OutputId), Lineage>,
    committed_from: Lineage,
}

/// Guests may be nondeterministic, so nothing may mix two attempts of one task.
fn merge(into: &mut Lineage, other: &Lineage) {
    for (&task, &number) in other {
        assert_eq!(
            *into.entry(task).or_insert(number),
            number,
            "two attempts of {task:?} were mixed"
        );
    }
}

impl Workers {
    pub(super) fn new(rng: Rng) -> Self {
        Self {
            rng,
            all: BTreeMap::new(),
            joined: 0,
            storage: BTreeMap::new(),
            lineages: BTreeMap::new(),
            released: BTreeSet::new(),
            prepared_from: BTreeMap::new(),
            committed_from: Lineage::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn are_idle(&self) -> bool {
        self.all
            .values()
            .all(|it| it.attempts.is_empty() && it.calls.is_empty() && it.outbox.is_empty())
    }

    pub(super) fn has_published(&self, job: JobId, output: OutputId) -> bool {
        self.storage.get(&(job, output)).is_some_and(|output| output.published)
    }

    pub(super) fn check_all_closed(&self) {
        assert!(self.all.values().all(|worker| worker.jobs.is_empty()));
    }

    pub(super) fn join(&mut self) -> Input {
        let (worker, slots) = (WorkerId(self.joined), self.rng.u32(1..3));
        self.joined += 1;
        self.all.insert(worker, Worker { slots, ..Worker::default() });
        Input::WorkerJoined { worker, info: worker_info(worker, slots) }
    }

    /// The AM finds out later, and may first get some of what the worker had sent.
    pub(super) fn crash_one(&mut self) {
        let Some((&id, worker)) = self.rng.choice(&mut self.all) else { return };
        let mut outbox = std::mem::take(&mut worker.outbox);
        outbox.truncate(self.rng.usize(..=outbox.len()));
        outbox.push_back(Input::WorkerLost(id));
        *worker = Worker { crashed: true, outbox, ..Worker::default() };
    }

    pub(super) fn damage_an_output(&mut self) {
        let Some(worker) = self.rng.choice(self.all.values_mut()) else { return };
        if let Some(output) = self.rng.choice(&worker.outputs).copied() {
            worker.outputs.remove(&output);
        }
    }

    pub(super) fn disconnect_all(&mut self) {
        let storage = std::mem::take(&mut self.storage);
        *self = Self { storage, joined: self.joined, ..Self::new(self.rng.fork()) };
        // An abort whose cause had not reached the journal is followed by a fresh start.
        self.storage
            .values_mut()
            .for_each(|output| (output.set_up, output.aborted) = (false, false));
    }

    pub(super) fn deliver(&mut self) -> Option<Input> {
        let input = self.rng.choice(self.all.values_mut())?.outbox.pop_front()?;
        if let Input::WorkerLost(worker) = input {
            self.all.remove(&worker);
        }
        Some(input)
    }

    pub(super) fn receive(&mut self, id: WorkerId, message: ToWorker, journal: &[Fact]) {
        let Some(worker) = self.all.get_mut(&id).filter(|worker| !worker.crashed) else { return };
        match message {
            ToWorker::OpenJob { job, plan, .. } => assert!(worker.jobs.insert(job, plan).is_none()),
            ToWorker::CloseJob(job) => {
                assert!(worker.jobs.remove(&job).is_some());
                assert!(worker.attempts.keys().all(|attempt| attempt.task.job != job));
                worker.calls.retain(|call, _| call.job != job);
            }
            ToWorker::Launch(launch) => self.launch(id, &launch),
            ToWorker::Kill(attempt) => {
                worker.attempts.get_mut(&attempt).into_iter().for_each(|it| it.killed = true)
            }
            ToWorker::Locations { job, vertex, updates } => {
                for LocationUpdate { task: index, location } in updates {
                    let task = TaskId { job, vertex, index };
                    let earlier = worker.locations.remove(&task);
                    assert!(location.is_none() || earlier != location, "told twice");
                    worker.locations.extend(location.map(|location| (task, location)));
                }
            }
            ToWorker::Release { job, edge } => {
                let from = worker.jobs[&job].edge(edge).from;
                let written =
                    worker.outputs.iter().filter(|it| (it.task.job, it.task.vertex) == (job, from));
                self.released.extend(written.map(|&attempt| (attempt, edge)));
            }
            ToWorker::CommitAnswer { answer, .. } => assert_eq!(answer, CommitAnswer::Yes),
            ToWorker::Call { id, call } => {
                assert!(worker.jobs.contains_key(&id.job));
                worker.calls.insert(id, call.clone());
                self.check_call(id.job, &call, journal);
            }
            ToWorker::CancelCall(id) => {
                let call = worker.calls.get(&id).map(|call| &**call);
                assert!(!matches!(call, Some(Call::Commit { .. } | Call::Abort(_))));
            }
        }
    }

    fn launch(&mut self, id: WorkerId, launch: &Launch) {
        let (worker, task) = (self.all.get_mut(&id).unwrap(), launch.attempt.task);
        let plan = &worker.jobs[&task.job];
        for output in 0..plan.outputs.len() as u32 {
            let output = &self.storage[&(task.job, output)];
            assert!(output.set_up && !output.aborted);
        }
        assert!(launch.consumers.iter().all(|&tasks| tasks > 0));
        let mut lineage = Lineage::from([(task, launch.attempt.number)]);
        let mut inputs = Vec::new();
        for ((edge_id, edge), &producers) in plan.edges_into(task.vertex).zip(&launch.producers) {
            let forward = edge.route == Route::Forward;
            for index in if forward { task.index..task.index + 1 } else { 0..producers } {
                let task = TaskId { vertex: edge.from, index, ..task };
                let location = &worker.locations[&task];
                let producer = AttemptId { task, number: location.attempt };
                assert!(!self.released.contains(&(producer, edge_id)));
                merge(&mut lineage, &self.lineages[&producer]);
                inputs.push((producer, location.worker));
            }
        }
        assert!(self.lineages.insert(launch.attempt, lineage).is_none());
        worker.attempts.insert(launch.attempt, Running { inputs, killed: false });
        assert!(worker.attempts.len() <= worker.slots as usize);
    }

    fn check_call(&mut self, job: JobId, call: &Arc<Call>, journal: &[Fact]) {
        let is_decided = |output| {
            journal.iter().any(|fact| {
                matches!(fact, Fact::Decided { job: decided, decisions }
                    if *decided == job && decisions.iter().any(|it| it.output == output))
            })
        };
        match &**call {
            Call::Initialize { .. } => {}
            Call::Setup(output) => assert!(!is_decided(*output)),
            Call::Prepare { output, files } => {
                let mut lineage = Lineage::new();
                for file in files {
                    let number = file.path.rsplit_once("-a").unwrap().1.parse().unwrap();
                    let task = TaskId { job, vertex: file.vertex, index: file.task };
                    merge(&mut lineage, &self.lineages[&AttemptId { task, number }]);
                }
                assert!(files.is_sorted_by(|a, b| (a.vertex, a.task) < (b.vertex, b.task)));
                self.prepared_from.insert((job, *output), lineage);
            }
            Call::Commit { output, .. } => {
                let stored = self.storage.entry((job, *output)).or_default();
                assert!(is_decided(*output) && !stored.aborted);
                assert_eq!(stored.commit.get_or_insert_with(|| call.clone()), call);
                if let Some(lineage) = self.prepared_from.get(&(job, *output)) {
                    merge(&mut self.committed_from, lineage);
                }
            }
            Call::Abort(output) => {
                let mut attempts = self.all.values().flat_map(|worker| worker.attempts.keys());
                assert!(!is_decided(*output) && attempts.all(|attempt| attempt.task.job != job));
                self.storage.entry((job, *output)).or_default().aborted = true;
            }
        }
    }

    /// One worker takes one step with a call or an attempt.
    pub(super) fn work(&mut self, may_fail: bool) {
        let Some((&worker, state)) = self.rng.choice(&self.all) else { return };
        let call = self.rng.choice(state.calls.keys()).copied();
        let attempt = self.rng.choice(state.attempts.keys()).copied();
        let fails = may_fail && self.rng.u8(..12) == 0;
        let message = match (call.filter(|_| attempt.is_none() || self.rng.bool()), attempt) {
            (Some(call), _) => self.end_call(worker, call, fails),
            (None, Some(attempt)) => self.step_attempt(worker, attempt, fails),
            (None, None) => return,
        };
        let outbox = &mut self.all.get_mut(&worker).unwrap().outbox;
        let copies = if self.rng.u8(..20) == 0 { 2 } else { 1 };
        outbox.extend(std::iter::repeat_n(Input::FromWorker { worker, message }, copies));
    }

    fn end_call(&mut self, worker: WorkerId, id: CallId, fails: bool) -> FromWorker {
        let call = self.all.get_mut(&worker).unwrap().calls.remove(&id).unwrap();
        let result = match *call {
            _ if fails => Err(boom()),
            Call::Initialize { .. } => Ok(tasks(self.rng.usize(..4))),
            Call::Prepare { .. } => Ok(CallOutput::Prepared(vec![self.rng.u8(..)])),
            Call::Abort(_) => Ok(CallOutput::Done),
            Call::Setup(output) => {
                self.storage.entry((id.job, output)).or_default().set_up = true;
                Ok(CallOutput::Done)
            }
            Call::Commit { output, .. } => {
                self.storage.entry((id.job, output)).or_default().published = true;
                Ok(CallOutput::Done)
            }
        };
        FromWorker::CallEnded { id, result }
    }

    fn step_attempt(&mut self, worker: WorkerId, id: AttemptId, fails: bool) -> FromWorker {
        let progress = vec![(id, Progress { fraction: self.rng.f32(), ..Progress::default() })];
        match self.rng.u8(..8) {
            0 => return FromWorker::MayCommit(id),
            1 => return FromWorker::Report(Report { progress, ended: Vec::new() }),
            _ => {}
        }
        let running = self.all.get_mut(&worker).unwrap().attempts.remove(&id).unwrap();
        let unreadable = running.inputs.iter().find_map(|&(producer, holder)| {
            let holder = self.all.get(&holder).filter(|holder| !holder.crashed);
            let readable = holder.is_some_and(|holder| holder.outputs.contains(&producer));
            let certain = holder.is_some();
            (!readable).then(|| Outcome::InputLost { producer, certain, failure: boom() })
        });
        let outcome = match unreadable {
            _ if running.killed && self.rng.bool() => Outcome::Killed,
            _ if fails => Outcome::Failed(Failure { fatal: self.rng.u8(..4) == 0, ..boom() }),
            Some(lost) => lost,
            None => {
                let worker = self.all.get_mut(&worker).unwrap();
                worker.outputs.insert(id);
                let sinks = &worker.jobs[&id.task.job].vertex(id.task.vertex).sinks;
                Outcome::Succeeded(Box::new(Produced {
                    metrics: Metrics { records_in: 1, ..Metrics::default() },
                    edges: Vec::new(),
                    staged: sinks.iter().map(|sink| (sink.output, staged_by(id))).collect(),
                }))
            }
        };
        FromWorker::Report(Report { progress, ended: vec![(id, outcome)] })
    }
}
