//! An attempt on a worker: it reads its producers, computes, asks to commit, and reports.

use super::flow::Flow;
use super::{WorkerEvent, worker_at};
use crate::Seen;
use crate::data::{self, Work};
use crate::shape::{STALL_TIMEOUT_MS, one_in, pick};
use crate::violation::{Verdict, breach};
use crate::world::{Event, World};
use heddle_proto::control::{
    CommitAnswer, EdgeSummary, FromWorker, KeySample, Launch, Location, Outcome, Produced,
    Progress, Report, StagedFile,
};
use heddle_proto::evidence::Leads;
use heddle_proto::plan::{EdgeId, Route};
use heddle_proto::status::Metrics;
use heddle_proto::{AttemptId, Code, Failure, Fence, JobId, TaskId};
use std::rc::Rc;

const ASK_AGAIN_MS: u64 = 150;

enum Phase {
    Reading,
    AwaitingProducer,
    Computing {
        from_ms: u64,
        until_ms: u64,
    },
    /// Until it is killed. A guest that spins in one call does not even report.
    Stalled {
        silent: bool,
    },
    /// It is checkpointed, and has read its blocking edges.
    Flowing,
    AwaitingAnswer,
    Refused,
    Granted,
    Ending(Outcome),
}

pub(crate) struct Attempt {
    launch: Launch,
    phase: Phase,
    ticket: u64,
    steps: u64,
    unread: Vec<(EdgeId, TaskId)>,
    read: Vec<(EdgeId, Rc<Work>)>,
    pub(super) flow: Option<Flow>,
}

/// So that a vertex's total must equal its number of tasks.
fn one_record() -> Metrics {
    Metrics { records_out: 1, ..Metrics::default() }
}

/// What a task sends to the initializers that wait for its vertex.
pub(super) fn event_of(vertex: u32, task: u32) -> Vec<u8> {
    vec![vertex as u8, task as u8]
}

/// They name the task, so that leads which reach another show.
pub(crate) fn suspects_of(task: TaskId) -> Vec<u32> {
    vec![task.job.0 as u32, task.vertex, task.index]
}

impl Attempt {
    pub(super) fn progress(&mut self, now_ms: u64) -> Option<Progress> {
        let (fraction, waiting, works) = match self.phase {
            Phase::Reading | Phase::Flowing | Phase::Ending(_) => (0.0, false, true),
            Phase::AwaitingProducer => (0.0, true, false),
            Phase::Computing { from_ms, until_ms } => {
                (((now_ms - from_ms) as f32 / (until_ms - from_ms) as f32).min(1.0), false, true)
            }
            Phase::Stalled { silent: true } => return None,
            Phase::Stalled { silent: false } => (0.5, false, false),
            Phase::AwaitingAnswer | Phase::Refused | Phase::Granted => (1.0, true, false),
        };
        self.steps += u64::from(works);
        let metrics = self.flow.as_ref().map_or_else(one_record, Flow::metrics);
        Some(Progress { fraction, metrics, steps: self.steps, waiting, ..Progress::default() })
    }
}

impl World {
    pub(super) fn start_attempt(&mut self, worker: usize, launch: Launch) {
        let (id, mut unread) = (launch.attempt, Vec::new());
        let edges = self.jobs[id.task.job.0 as usize].plan().edges_into(id.task.vertex);
        let restored_tasks = launch.restore.as_ref().map(|restore| restore.tasks);
        for ((edge_id, edge), &producers) in edges.zip(&launch.producers) {
            if restored_tasks.is_some_and(|tasks| tasks > 0 || edge.pipelined) {
                continue;
            }
            let own = id.task.index..producers.min(id.task.index + 1);
            let tasks = if edge.route == Route::Forward { own } else { 0..producers };
            unread.extend(
                tasks.map(|index| (edge_id, TaskId { vertex: edge.from, index, ..id.task })),
            );
        }
        let flow = self.restore(&launch);
        let phase = match restored_tasks.is_some() && flow.is_none() {
            true => {
                let failure = Failure::new(Code::CHECKPOINT, "a file of the checkpoint is gone");
                Phase::Ending(Outcome::Failed(failure.fatal()))
            }
            false if self.is_behind_in_convoy(worker, &launch) && one_in(&mut self.rng, 3) => {
                self.tally.saw(Seen::ReturnedAttempt);
                Phase::Ending(Outcome::Returned)
            }
            false => Phase::Reading,
        };
        let attempt = Attempt {
            flow,
            launch,
            phase: Phase::Reading,
            ticket: 0,
            steps: 0,
            unread,
            read: Vec::new(),
        };
        self.workers[worker].attempts.insert(id, attempt);
        let delay_ms = self.rng.u64(..30);
        self.enter(worker, id, phase, Some(delay_ms));
    }

    fn is_behind_in_convoy(&self, worker: usize, launch: &Launch) -> bool {
        let convoy = |it: &Launch| Some((it.attempt.task.job, it.convoy?));
        let mut others = self.workers[worker].attempts.values();
        launch.convoy.is_some() && others.any(|other| convoy(&other.launch) == convoy(launch))
    }

    pub(super) fn kill_attempt(&mut self, worker: usize, id: AttemptId) {
        let Some(attempt) = self.workers[worker].attempts.get(&id) else { return };
        // An attempt that is all but done may finish all the same, though not much later.
        let outcome = match &attempt.phase {
            Phase::Granted => return,
            Phase::Ending(outcome) => outcome.clone(),
            _ => Outcome::Killed,
        };
        let delay_ms = pick(&mut self.rng, &[0, 0, 5, 200]);
        self.enter(worker, id, Phase::Ending(outcome), Some(delay_ms));
    }

    pub(super) fn wake_readers(&mut self, worker: usize, job: JobId) {
        let waiting = self.workers[worker].attempts.iter().filter(|(id, attempt)| {
            id.task.job == job && matches!(attempt.phase, Phase::AwaitingProducer)
        });
        for id in waiting.map(|(&id, _)| id).collect::<Vec<_>>() {
            let delay_ms = self.rng.u64(..5);
            self.enter(worker, id, Phase::Reading, Some(delay_ms));
        }
    }

    pub(super) fn hear_answer(&mut self, worker: usize, id: AttemptId, answer: CommitAnswer) {
        let attempt = self.workers[worker].attempts.get(&id);
        if attempt.is_some_and(|attempt| matches!(attempt.phase, Phase::AwaitingAnswer)) {
            self.tally.add(Seen::CommitRefused, answer == CommitAnswer::No);
            let (phase, delay_ms) = match answer {
                CommitAnswer::Yes => (Phase::Granted, pick(&mut self.rng, &[0, 2, 2, 300])),
                CommitAnswer::No | CommitAnswer::AskAgain => (Phase::Refused, ASK_AGAIN_MS),
            };
            self.enter(worker, id, phase, Some(delay_ms));
        }
    }

    pub(super) fn step_attempt(&mut self, worker: usize, id: AttemptId, ticket: u64) -> Verdict {
        let attempts = &mut self.workers[worker].attempts;
        let Some(attempt) = attempts.get_mut(&id).filter(|it| it.ticket == ticket) else {
            return Ok(());
        };
        let has_sinks =
            !self.jobs[id.task.job.0 as usize].plan().vertex(id.task.vertex).sinks.is_empty();
        match std::mem::replace(&mut attempt.phase, Phase::Reading) {
            Phase::Reading => return self.read(worker, id),
            Phase::Flowing => self.flow(worker, id),
            Phase::Computing { .. } | Phase::Refused if has_sinks => {
                self.send_to_am(worker, FromWorker::MayCommit(id));
                self.enter(worker, id, Phase::AwaitingAnswer, None);
            }
            Phase::Computing { .. } | Phase::Refused | Phase::Granted => self.finish(worker, id),
            Phase::Ending(outcome) => self.report_end(worker, id, outcome),
            Phase::AwaitingProducer | Phase::Stalled { .. } | Phase::AwaitingAnswer => {
                unreachable!("these phases have no step")
            }
        }
        Ok(())
    }

    fn attempt(&mut self, worker: usize, id: AttemptId) -> &mut Attempt {
        self.workers[worker].attempts.get_mut(&id).expect("the attempt is running")
    }

    /// Calls off the step that was due, and plans the next.
    fn enter(&mut self, worker: usize, id: AttemptId, phase: Phase, step_in_ms: Option<u64>) {
        let ticket = self.workers[worker].ticket();
        let attempt = self.attempt(worker, id);
        (attempt.phase, attempt.ticket) = (phase, ticket);
        if let Some(delay_ms) = step_in_ms {
            self.agenda.after(delay_ms, Event::Worker(worker, WorkerEvent::Attempt(id, ticket)));
        }
    }

    fn read(&mut self, worker: usize, id: AttemptId) -> Verdict {
        let mut position = 0;
        while let Some(&(edge, task)) = self.attempt(worker, id).unread.get(position) {
            if self.job(task.job).plan().edge(edge).pipelined {
                position += usize::from(!self.read_pipe(worker, id, position));
                continue;
            }
            let Some(location) = self.workers[worker].locations.get(&task).cloned() else {
                position += 1;
                continue;
            };
            let producer = AttemptId { task, number: location.attempt };
            let holder = self.holder(worker, &location)?;
            let holder = holder.filter(|&it| self.workers[it].instance == location.instance);
            let epoch = self.attempt(worker, id).launch.fence.epoch;
            let serving = holder
                .map(|it| &self.workers[it])
                .filter(|it| it.epochs.get(&task.job) <= Some(&epoch));
            let Some(work) = serving.and_then(|it| it.edge_data.get(&(producer, edge)).cloned())
            else {
                self.lose_input(worker, id, producer, &location, holder.is_some());
                return Ok(());
            };
            let attempt = self.attempt(worker, id);
            let inherited = work.launch.fence.epoch < epoch;
            attempt.unread.swap_remove(position);
            attempt.read.push((edge, work));
            attempt.steps += 1;
            self.tally.add(Seen::ReadOfEarlierEpoch, inherited);
            if one_in(&mut self.rng, 4) {
                let delay_ms = self.rng.u64(..60);
                self.enter(worker, id, Phase::Reading, Some(delay_ms));
                return Ok(());
            }
        }
        if position > 0 {
            self.tally.saw(Seen::WaitForProducer);
            self.enter(worker, id, Phase::AwaitingProducer, None);
        } else if let Some(mut flow) = self.attempt(worker, id).flow.take() {
            let read = std::mem::take(&mut self.attempt(worker, id).read);
            self.begin_flow(worker, &mut flow, read);
            self.attempt(worker, id).flow = Some(flow);
            self.flow(worker, id);
        } else if !self.loses_peer(worker, id) {
            self.compute(worker, id);
        }
        Ok(())
    }

    /// Returns whether the producer has sent all.
    fn read_pipe(&mut self, worker: usize, id: AttemptId, position: usize) -> bool {
        let attempt = self.attempt(worker, id);
        let (edge, task) = attempt.unread[position];
        let key =
            attempt.launch.deployment.as_ref().map(|it| (attempt.launch.fence, it.number, task));
        let Some(work) = key.and_then(|key| self.piped.get(&key)).cloned() else { return false };
        self.tally.saw(Seen::PipelinedRead);
        let attempt = self.attempt(worker, id);
        attempt.unread.swap_remove(position);
        attempt.read.push((edge, work));
        true
    }

    /// Ends the attempt, now and then, if some of its region is out of reach.
    fn loses_peer(&mut self, worker: usize, id: AttemptId) -> bool {
        let Some(deployment) = self.attempt(worker, id).launch.deployment.clone() else {
            return false;
        };
        let is_apart = |slot| matches!(self.holder(worker, slot), Ok(None));
        let is_lost = deployment.slots.iter().any(is_apart) && one_in(&mut self.rng, 6);
        if is_lost {
            self.tally.saw(Seen::LostPeer);
            self.upsets.lost_workers += 1;
            let outcome = Outcome::PeerLost(Failure::new(Code::SHUFFLE, "a channel broke"));
            self.enter(worker, id, Phase::Ending(outcome), Some(1_000));
        }
        is_lost
    }

    fn flow(&mut self, worker: usize, id: AttemptId) {
        if self.loses_peer(worker, id) {
            return;
        }
        if self.befalls(self.weather.attempt_failures / 16) {
            return self.fail(worker, id, 0);
        }
        let Some(mut flow) = self.attempt(worker, id).flow.take() else { return };
        let outcome = self.step_flow(worker, &mut flow);
        self.attempt(worker, id).flow = Some(flow);
        let delay_ms = self.rng.u64(1..120);
        self.enter(worker, id, outcome.map_or(Phase::Flowing, Phase::Ending), Some(delay_ms));
    }

    fn fail(&mut self, worker: usize, id: AttemptId, after_ms: u64) {
        let kind = self.rng.u32(..20);
        let (fatal, is_excused, has_leads) = (kind == 0, (1..5).contains(&kind), kind < 10);
        if is_excused {
            self.tally.saw(Seen::ExcusedAttempt);
            // Its region's finished tasks start again with it.
            self.upsets.endangered_data |= self.job(id.task.job).shape.is_ganged(id.task.vertex);
        } else {
            self.tally.saw(Seen::FailedAttempt);
            self.job(id.task.job).charge(id);
            self.job(id.task.job).excuses.fatal_error |= fatal;
        }
        let failure = Failure { fatal, ..Failure::new(Code::PLUGIN_FAILED, "the task failed") };
        let outcome = if has_leads {
            let leads = Leads { suspects: suspects_of(id.task), ..Leads::default() }.into();
            Outcome::PluginFailed { failure, leads, is_excused }
        } else {
            Outcome::Failed(failure)
        };
        self.enter(worker, id, Phase::Ending(outcome), Some(after_ms));
    }

    /// The worker that answers a fetch, if any does.
    fn holder(
        &self,
        reader: usize,
        location: &Location,
    ) -> Result<Option<usize>, crate::Violation> {
        let own_id = self.workers[reader].link.map(|link| self.links[link].id);
        let Some(holder) = worker_at(&location.address) else {
            breach!(Protocol, "no worker has the address in {location:?}");
        };
        if own_id == Some(location.worker) && holder != reader {
            breach!(Fencing, "host{reader} has the id in {location:?}, and would look at home");
        }
        let is_reachable = |number: usize| {
            let it = &self.workers[number];
            let away =
                [it.down_until_ms, it.frozen_until_ms, it.cut_off_until_ms, it.apart_until_ms];
            away.iter().all(|&until_ms| until_ms <= self.now_ms())
        };
        Ok((holder == reader || (is_reachable(holder) && is_reachable(reader))).then_some(holder))
    }

    fn lose_input(
        &mut self,
        worker: usize,
        id: AttemptId,
        producer: AttemptId,
        location: &Location,
        certain: bool,
    ) {
        self.tally.saw(Seen::LostInput);
        let lives = self.workers.iter().any(|it| it.instance == location.instance);
        let job = self.job(id.task.job);
        // Neither a dead worker nor data that the AM itself had deleted excuses a failure.
        if lives && (!certain || job.destroyed.contains(&producer)) {
            job.charge(producer);
        }
        let failure = Failure::new(Code::SHUFFLE, "the data cannot be read");
        let delay_ms = if certain { 1 } else { pick(&mut self.rng, &[100, 1_000, 4_000]) };
        let outcome = Outcome::InputLost { producer, certain, failure };
        self.enter(worker, id, Phase::Ending(outcome), Some(delay_ms));
    }

    fn compute(&mut self, worker: usize, id: AttemptId) {
        let shape = self.job(id.task.job).shape.clone();
        let usual_ms = shape.task_ms[id.task.vertex as usize] * self.workers[worker].slowness;
        let takes_ms = self.rng.u64(usual_ms / 2..=usual_ms * 3 / 2);
        let is_watched =
            shape.plan.vertex(id.task.vertex).policy.stall_timeout_ms == STALL_TIMEOUT_MS;
        if self.befalls(self.weather.attempt_failures) {
            self.fail(worker, id, takes_ms / 2);
        } else if is_watched && self.befalls(self.weather.stalls) {
            self.tally.saw(Seen::StalledAttempt);
            self.job(id.task.job).charge(id);
            let silent = self.rng.bool();
            self.enter(worker, id, Phase::Stalled { silent }, None);
        } else {
            let (from_ms, until_ms) = (self.now_ms(), self.now_ms() + takes_ms);
            self.enter(worker, id, Phase::Computing { from_ms, until_ms }, Some(takes_ms));
        }
    }

    fn finish(&mut self, worker: usize, id: AttemptId) {
        let may_stage = self.may_change_outputs(worker);
        let attempt = self.workers[worker].attempts.remove(&id).expect("the attempt is running");
        let (job, TaskId { vertex, index, .. }) = (&mut self.jobs[id.task.job.0 as usize], id.task);
        let (shape, Fence { epoch, version }) = (job.shape.clone(), attempt.launch.fence);
        let sinks = &shape.plan.vertex(vertex).sinks;
        if !may_stage && !sinks.is_empty() {
            return;
        }
        let is_random =
            shape.plan.edges_from(vertex).any(|(edge, _)| shape.random_edges[edge as usize]);
        let draw = if is_random { self.rng.u64(1..) } else { 0 };
        let work = Rc::new(Work::new(attempt.launch, attempt.read, draw, job));
        let earlier = job.versions.insert(work.task(), (work.input_digest, draw));
        self.tally
            .add(Seen::DifferentRerun, earlier.is_some_and(|it| it != (work.input_digest, draw)));

        let mut produced = Produced { metrics: one_record(), ..Produced::default() };
        for (edge, planned) in shape.plan.edges_from(vertex) {
            if planned.pipelined {
                produced.edges.push(EdgeSummary { edge, ..EdgeSummary::default() });
                continue;
            }
            let checksum = work.checksum(edge, job);
            self.workers[worker].edge_data.insert((id, edge), work.clone());
            produced.edges.push(summary(edge, planned.route, checksum));
        }
        for (port, sink) in sinks.iter().enumerate() {
            let path = format!("e{epoch}.{version}-v{vertex}-t{index}-a{}-p{port}", id.number);
            job.output(sink.output).staged.insert(path.clone(), work.clone());
            let file = StagedFile { path, vertex, task: index, size: 1, records: 1 };
            produced.staged.push((sink.output, file));
        }
        let mut inputs = shape.plan.vertices.iter().filter_map(|it| it.input.as_ref());
        if inputs.any(|input| input.after.contains(&vertex)) {
            produced.events.push(event_of(vertex, index));
        }
        self.report_end(worker, id, Outcome::Succeeded(produced.into()));
        if let Some(deployment) = &work.launch.deployment {
            self.piped.insert((work.launch.fence, deployment.number, id.task), work.clone());
            (0..self.workers.len()).for_each(|worker| self.wake_readers(worker, id.task.job));
        }
    }

    fn report_end(&mut self, worker: usize, id: AttemptId, outcome: Outcome) {
        self.workers[worker].attempts.remove(&id);
        let report = Report { progress: Vec::new(), ended: vec![(id, outcome)] };
        self.send_to_am(worker, FromWorker::Report(report));
    }
}

/// Sizes and samples follow from the checksum, as they would from the data.
fn summary(edge: EdgeId, route: Route, checksum: u64) -> EdgeSummary {
    let [count, rest @ ..] = checksum.to_le_bytes();
    let count = usize::from(count % 4);
    let mut keys: Vec<_> = rest[..if route == Route::Range { count } else { 0 }]
        .iter()
        .map(|byte| byte % data::KEYS)
        .collect();
    keys.sort_unstable();
    let samples = keys.into_iter().map(|key| KeySample { key: vec![key], weight: 300 }).collect();
    EdgeSummary { edge, bytes: 300 * count as u64, checksum, samples }
}
