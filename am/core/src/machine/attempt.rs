//! One try at a task, from its request for a slot to its end.

use super::vertex::Success;
use super::{Context, Detail, Illegal, RegionEvent, StreamEvent, TaskEvent, Vertex, VertexEvent};
use crate::api::Purpose;
use crate::event::Event;
use crate::profile::Stint;
use crate::progress::{ProgressEvent, Watch};
use crate::scheduler::{Claim, Contact, SchedulerEvent};
use crate::{Mishap, Step, Winner, limits, vet};
use heddle_proto::control::{CommitAnswer, Launch, Outcome, Produced, ToWorker};
use heddle_proto::evidence::Leads;
use heddle_proto::status::{AttemptStatus, State};
use heddle_proto::stream::{CheckpointId, Deployment, Restore, TaskSnapshot, Wish};
use heddle_proto::{AttemptId, Code, Failure, TaskId, VertexId, WorkerId};
use std::borrow::Cow;
use std::sync::Arc;
use strum::{EnumCount, IntoEnumIterator};

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, EnumCount, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum AttemptState {
    New,
    Queued,
    Running,
    Stopping,
    Succeeded,
    Failed,
    Killed,
}

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum AttemptEvent {
    Recover(Earlier),
    Schedule(Claim),
    /// With the number of its convoy, if it shares the slot.
    Granted(Contact, Option<u64>),
    Placed(Box<Placement>),
    /// For this reason.
    Kill(&'static str),
    /// Its worker has not answered the kill.
    GiveUp,
    /// It has done no work for as long as its vertex allows.
    Stalled,
    Progress {
        worker: WorkerId,
        records_in: u64,
    },
    MayCommit(WorkerId),
    CommitAnswered(CommitAnswer),
    Ready(WorkerId),
    Wished(WorkerId, Wish),
    Learned(WorkerId, Arc<Leads>),
    Answered(WorkerId, CheckpointId, Box<Result<Box<TaskSnapshot>, Failure>>),
    Exited(WorkerId, Box<Outcome>),
    WorkerLost,
    /// A consumer could not read this attempt's output.
    Blamed(Box<Complaint>),
}

/// Where an attempt of a region runs, and what it starts from.
pub(crate) struct Placement {
    pub(super) contact: Contact,
    pub(super) deployment: Option<Arc<Deployment>>,
    pub(super) restore: Option<Restore>,
}

/// What the journal says of an attempt.
pub(crate) enum Earlier {
    Started(u64),
    Won(Arc<Winner>),
    Failed(Arc<Mishap>),
}

/// An attempt's failure, as its task hears of it.
pub(crate) struct Mistake {
    pub(super) number: u32,
    pub(super) worker: WorkerId,
    pub(super) failure: Failure,
}

pub(crate) struct Complaint {
    by: TaskId,
    holder: WorkerId,
    certain: bool,
    failure: Failure,
}

pub(crate) const WORKER_LOST: &str = "its worker was lost";

struct Complaints {
    tasks: Vec<TaskId>,
    count: u32,
    first_at_ms: u64,
}

pub(crate) struct Attempt {
    id: AttemptId,
    state: AttemptState,
    /// Absent before its launch, and for an attempt of an earlier AM.
    worker: Option<WorkerId>,
    convoy: Option<u64>,
    speculative: bool,
    /// It is being stopped for a stall, and so will count as failed.
    stalled: bool,
    entered_at_ms: [Option<u64>; AttemptState::COUNT],
    reason: Option<Cow<'static, str>>,
    records_in: u64,
    complaints: Option<Box<Complaints>>,
}

impl AttemptState {
    pub(crate) fn has_slot(self) -> bool {
        matches!(self, Self::Running | Self::Stopping)
    }
}

impl Attempt {
    pub(crate) fn new(id: AttemptId) -> Self {
        Self {
            id,
            state: AttemptState::New,
            worker: None,
            convoy: None,
            speculative: false,
            stalled: false,
            entered_at_ms: [None; AttemptState::COUNT],
            reason: None,
            records_in: 0,
            complaints: None,
        }
    }

    pub(crate) fn id(&self) -> AttemptId {
        self.id
    }

    pub(crate) fn state(&self) -> AttemptState {
        self.state
    }

    pub(crate) fn worker(&self) -> Option<WorkerId> {
        self.worker
    }

    pub(crate) fn convoy(&self) -> Option<u64> {
        self.convoy
    }

    pub(crate) fn started_at_ms(&self) -> Option<u64> {
        self.entered_at_ms[AttemptState::Running as usize]
    }

    pub(crate) fn is_speculative(&self) -> bool {
        self.speculative
    }

    pub(crate) fn is_running(&self) -> bool {
        self.state == AttemptState::Running
    }

    pub(super) fn is_waiting_copy(&self, number: u32) -> bool {
        self.id.number == number && self.speculative && self.state == AttemptState::Queued
    }

    pub(crate) fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Absent unless it has had a slot.
    pub(crate) fn stint(&self, is_current: bool) -> Option<Stint> {
        let state = match self.state {
            AttemptState::New | AttemptState::Queued => return None,
            AttemptState::Running | AttemptState::Stopping => State::Running,
            AttemptState::Succeeded => State::Succeeded,
            AttemptState::Failed => State::Failed,
            AttemptState::Killed => State::Killed,
        };
        Some(Stint {
            id: self.id,
            worker: self.worker,
            state,
            started_at_ms: self.started_at_ms()?,
            ended_at_ms: self.entered_at_ms[self.state as usize]
                .filter(|_| state != State::Running),
            records: self.records_in,
            is_current,
        })
    }

    pub(crate) fn status(&self, vertex: &str) -> AttemptStatus {
        let name = |state: AttemptState| <&str>::from(state).to_owned();
        let moments = AttemptState::iter().zip(self.entered_at_ms);
        AttemptStatus {
            vertex: vertex.to_owned(),
            task: self.id.task.index,
            attempt: self.id.number,
            state: name(self.state),
            worker: self.worker,
            speculative: self.speculative,
            entered_at_ms: moments.filter_map(|(state, at)| Some((name(state), at?))).collect(),
            reason: self.reason.as_deref().map(str::to_owned),
        }
    }

    pub(crate) fn handle(
        &mut self,
        event: AttemptEvent,
        vertices: &[Vertex],
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        use {AttemptEvent::*, AttemptState::*};
        let (id, number) = (self.id, self.id.number);
        match (self.state, event) {
            (New, Recover(earlier)) => self.recover(earlier, cx),
            // Its region asks for the slots.
            (New, Schedule(_)) if cx.layout.is_ganged(id.task.vertex) => {
                self.enter(Queued, cx.now_ms)
            }
            (New, Schedule(claim)) => {
                let vertex = &vertices[id.task.vertex as usize];
                let places = match claim {
                    Claim::First => vertex.places(id.task.index, vertices, cx.layout),
                    Claim::Retry(_) | Claim::Copy(_) => Box::default(),
                };
                self.speculative = matches!(claim, Claim::Copy(_));
                cx.tell_scheduler(SchedulerEvent::Request { attempt: id, claim, places });
                self.enter(Queued, cx.now_ms);
            }
            (Queued, Granted(contact, convoy)) => {
                self.convoy = convoy;
                self.launch(Placement { contact, deployment: None, restore: None }, vertices, cx);
            }
            (Queued, Placed(placement)) => self.launch(*placement, vertices, cx),

            (Queued, Kill(reason)) => {
                cx.tell_scheduler(SchedulerEvent::Withdraw(id));
                self.explain(reason.into(), cx);
                self.end(Killed, TaskEvent::AttemptKilled(number), cx);
            }
            (Running, Kill(reason)) => self.stop(reason, cx),
            (Running, Stalled) => {
                self.stalled = true;
                self.stop("it stalled", cx);
            }
            (Stopping | Succeeded, Kill(_) | Stalled) | (Succeeded, GiveUp) => {}

            // Only the attempt's own worker speaks for it.
            (
                Running | Stopping,
                Progress { worker, .. } | MayCommit(worker) | Exited(worker, _),
            ) if Some(worker) != self.worker => {}
            (Running | Stopping, Progress { records_in, .. }) => self.records_in = records_in,
            (Running, Exited(worker, outcome)) => self.exited(worker, *outcome, vertices, cx),
            (Stopping, Exited(..) | WorkerLost | GiveUp) if self.stalled => {
                self.fail(self.worker.ok_or(Illegal)?, stall(id, cx), cx);
            }
            // The kill came first, so not even a success counts.
            (Stopping, Exited(..) | WorkerLost | GiveUp) => {
                self.end(Killed, TaskEvent::AttemptKilled(number), cx);
            }
            (Queued | Succeeded, Progress { .. } | Exited(..)) => {}

            (Queued, MayCommit(worker)) => {
                let answer = CommitAnswer::AskAgain;
                cx.send(worker, ToWorker::CommitAnswer { attempt: id, answer });
            }
            (Running, MayCommit(_)) => self.tell_task(TaskEvent::MayCommit(number), cx),
            (Succeeded, MayCommit(worker)) => cx.send(worker, ToWorker::Kill(id)),
            (Running, CommitAnswered(answer)) => {
                let worker = self.worker.ok_or(Illegal)?;
                cx.send(worker, ToWorker::CommitAnswer { attempt: id, answer });
            }
            (Stopping, MayCommit(_) | CommitAnswered(_)) => {}

            (Running, Ready(worker)) if Some(worker) == self.worker => {
                self.tell_stream(StreamEvent::Ready, cx);
            }
            (Running, Answered(worker, checkpoint, result)) if Some(worker) == self.worker => {
                let result = Box::new(vet::answer(*result, id.task, cx.layout));
                let news =
                    |vertex, task| StreamEvent::Answered { vertex, task, checkpoint, result };
                self.tell_stream(news, cx);
            }
            (Running, Wished(worker, wish)) if Some(worker) == self.worker => {
                self.tell_stream(|vertex, task| StreamEvent::Wished(vertex, task, wish), cx);
            }
            (Running, Learned(worker, leads)) if Some(worker) == self.worker => {
                cx.links.leads.insert(id.task, leads);
            }
            (_, Ready(_) | Answered(..) | Wished(..) | Learned(..)) => {}

            (Running, WorkerLost) => self.lose(WORKER_LOST.into(), cx),
            (Succeeded, WorkerLost) => {
                let event = VertexEvent::OutputGone { task: id.task.index, attempt: number };
                cx.tell_vertex(id.task.vertex, event);
            }
            (Succeeded, Blamed(complaint)) => self.blamed(*complaint, cx),
            _ => return Err(Illegal),
        }
        Ok(())
    }

    fn recover(&mut self, earlier: Earlier, cx: &mut Context) {
        match earlier {
            Earlier::Started(at_ms) => {
                self.enter(AttemptState::Running, at_ms);
                self.explain("another AM took over".into(), cx);
                self.enter(AttemptState::Killed, cx.now_ms);
            }
            Earlier::Won(winner) => {
                self.enter(AttemptState::Running, winner.started_at_ms);
                self.enter(AttemptState::Succeeded, winner.ended_at_ms);
            }
            Earlier::Failed(mishap) => {
                self.explain(brief(&mishap.failure).into(), cx);
                self.enter(AttemptState::Failed, mishap.at_ms);
            }
        }
    }

    fn launch(&mut self, placement: Placement, vertices: &[Vertex], cx: &mut Context) {
        let Placement { contact, deployment, restore } = placement;
        let (id, worker, TaskId { vertex, index, .. }) = (self.id, contact.worker, self.id.task);
        cx.links.open(&contact, cx.out);
        cx.links.hold(worker, id);
        for &edge in cx.layout.edges_into(vertex) {
            let edge = cx.layout.plan.edge(edge);
            if !edge.pipelined {
                cx.links.subscribe(worker, edge.from, index, cx.out);
            }
        }
        let launch = vertices[vertex as usize].launch(id, cx.links.fence(), vertices, cx.layout);
        let (leads, convoy) = (cx.links.leads.get(&id.task).cloned(), self.convoy);
        cx.send(
            worker,
            ToWorker::Launch(Box::new(Launch { deployment, restore, leads, convoy, ..launch })),
        );
        self.tell_stream(|_, _| StreamEvent::Launched(id, worker), cx);
        let started = Step::Started { task: index, attempt: id.number, at_ms: cx.now_ms };
        cx.journal_step(vertex, started);

        let policy = cx.layout.plan.vertex(vertex).policy;
        let may_be_copied = policy.speculation && !self.speculative && !cx.layout.is_ganged(vertex);
        let watch = Watch { worker, stall_timeout_ms: policy.stall_timeout_ms, may_be_copied };
        cx.out.tell(Event::Progress(ProgressEvent::Launched(id, watch)));
        cx.detail = Some(Detail::Worker(worker));
        self.worker = Some(worker);
        self.enter(AttemptState::Running, cx.now_ms);
    }

    fn stop(&mut self, reason: &'static str, cx: &mut Context) {
        self.worker.into_iter().for_each(|worker| cx.send(worker, ToWorker::Kill(self.id)));
        cx.start_timer(limits::CLEANUP_PATIENCE_MS, Purpose::GiveUpKill(self.id));
        self.explain(reason.into(), cx);
        self.tell_stream(StreamEvent::Left, cx);
        self.enter(AttemptState::Stopping, cx.now_ms);
    }

    fn exited(&mut self, worker: WorkerId, outcome: Outcome, all: &[Vertex], cx: &mut Context) {
        match outcome {
            Outcome::Succeeded(produced) => self.succeed(worker, *produced, cx),
            Outcome::Failed(failure) => self.fail(worker, vet::failure(failure), cx),
            Outcome::PluginFailed { failure, leads, is_excused } => {
                cx.links.leads.insert(self.id.task, leads);
                let failure = vet::failure(failure);
                if !is_excused {
                    return self.fail(worker, failure, cx);
                }
                self.explain(format!("to set a record aside: {}", brief(&failure)).into(), cx);
                self.end(AttemptState::Killed, TaskEvent::AttemptKilled(self.id.number), cx);
            }
            Outcome::Returned if self.convoy.is_some() => {
                self.explain("it had not started, behind a task that took long".into(), cx);
                self.end(AttemptState::Killed, TaskEvent::AttemptKilled(self.id.number), cx);
            }
            // Nobody asked for these, and a task that keeps meeting them must end.
            Outcome::Killed | Outcome::Returned => self.lose("its worker stopped it".into(), cx),
            Outcome::PeerLost(failure) => self.lose(brief(&vet::failure(failure)).into(), cx),
            Outcome::InputLost { producer, certain, failure } => {
                let failure = Failure { fatal: false, ..vet::failure(failure) };
                if !is_input(self.id, producer, all, cx) {
                    return self.fail(worker, failure, cx);
                }
                let reason = format!("its input was lost: {}", brief(&failure)).into();
                // The producer starts again with it, and so would never hear enough complaints.
                if cx.layout.share_a_gang(producer.task.vertex, self.id.task.vertex) {
                    return self.lose(reason, cx);
                }
                self.explain(reason, cx);
                let current = all[producer.task.vertex as usize].location(producer.task.index);
                if let Some(location) = current.filter(|it| it.attempt == producer.number) {
                    let (by, holder) = (self.id.task, location.worker);
                    let certain = certain || holder == worker;
                    let complaint = Box::new(Complaint { by, holder, certain, failure });
                    cx.tell_attempt(producer, AttemptEvent::Blamed(complaint));
                }
                self.end(AttemptState::Killed, TaskEvent::AttemptKilled(self.id.number), cx);
            }
        }
    }

    fn succeed(&mut self, worker: WorkerId, mut produced: Produced, cx: &mut Context) {
        if let Err(failure) = vet::produced(&mut produced, self.id.task, cx.layout) {
            return self.fail(worker, failure, cx);
        }
        let Some(location) = cx.links.contact(worker).map(|it| it.location(self.id.number)) else {
            return self.lose(WORKER_LOST.into(), cx);
        };
        if let Some(last) = produced.last.take() {
            self.tell_stream(|vertex, task| StreamEvent::Finished(vertex, task, last), cx);
        }
        cx.links.leads.remove(&self.id.task);
        self.records_in = produced.metrics.records_in;
        let winner = Winner {
            task: self.id.task.index,
            attempt: self.id.number,
            instance: location.instance,
            started_at_ms: self.started_at_ms().unwrap_or(cx.now_ms),
            ended_at_ms: cx.now_ms,
            produced,
        };
        let news = TaskEvent::AttemptSucceeded(Box::new(Success { winner, location }));
        self.end(AttemptState::Succeeded, news, cx);
    }

    fn fail(&mut self, worker: WorkerId, failure: Failure, cx: &mut Context) {
        let reason = match self.records_in {
            0 => brief(&failure),
            records => format!("after {records} records, {}", brief(&failure)),
        };
        self.explain(reason.into(), cx);
        let mistake = Box::new(Mistake { number: self.id.number, worker, failure });
        self.end(AttemptState::Failed, TaskEvent::AttemptFailed(mistake), cx);
    }

    fn lose(&mut self, reason: Cow<'static, str>, cx: &mut Context) {
        self.explain(reason, cx);
        self.end(AttemptState::Killed, TaskEvent::AttemptLost(self.id.number), cx);
    }

    fn end(&mut self, state: AttemptState, news: TaskEvent, cx: &mut Context) {
        if let Some(worker) = self.worker.filter(|_| self.state.has_slot()) {
            match cx.layout.is_ganged(self.id.task.vertex) {
                true => cx.tell_regions(RegionEvent::Vacated(self.id.task)),
                false => cx.tell_scheduler(SchedulerEvent::vacate(cx.job, worker, self.convoy)),
            }
            cx.out.tell(Event::Progress(ProgressEvent::Ended(self.id)));
        }
        if self.is_running() && state != AttemptState::Succeeded {
            self.tell_stream(StreamEvent::Left, cx);
        }
        self.enter(state, cx.now_ms);
        self.tell_task(news, cx);
    }

    fn blamed(&mut self, complaint: Complaint, cx: &mut Context) {
        let Complaint { by, holder, certain, failure } = complaint;
        // The AM that ran it may have had its data dropped, and died before the journal knew.
        if certain && self.worker.is_none() {
            return cx
                .tell_vertex(self.id.task.vertex, VertexEvent::OutputSpoiled(self.id.task.index));
        }
        let first = || Box::new(Complaints { tasks: Vec::new(), count: 0, first_at_ms: cx.now_ms });
        let heard = self.complaints.get_or_insert_with(first);
        heard.count += 1;
        if !heard.tasks.contains(&by) {
            heard.tasks.push(by);
        }
        let since_ms = cx.now_ms.saturating_sub(heard.first_at_ms);
        let is_enough = heard.tasks.len() >= limits::COMPLAINING_TASKS
            || heard.count >= limits::COMPLAINTS
            || since_ms >= limits::COMPLAINT_PATIENCE_MS;
        // A holder that had died would be lost by then, and that costs no budget.
        if certain || (is_enough && since_ms >= cx.config.heartbeat_timeout_ms) {
            self.explain(format!("its output was lost: {}", brief(&failure)).into(), cx);
            cx.tell_vertex(self.id.task.vertex, VertexEvent::OutputSpoiled(self.id.task.index));
            let mistake = Box::new(Mistake { number: self.id.number, worker: holder, failure });
            self.end(AttemptState::Failed, TaskEvent::OutputFailed(mistake), cx);
        }
    }

    fn enter(&mut self, state: AttemptState, at_ms: u64) {
        self.state = state;
        self.entered_at_ms[state as usize] = Some(at_ms);
    }

    fn explain(&mut self, reason: Cow<'static, str>, cx: &mut Context) {
        cx.note(reason.to_string());
        self.reason = Some(reason);
    }

    /// Only the attempts of checkpointed vertices are news to the coordinator.
    fn tell_stream(&self, news: impl FnOnce(VertexId, u32) -> StreamEvent, cx: &mut Context) {
        if cx.layout.is_checkpointed(self.id.task.vertex) {
            cx.tell_stream(news(self.id.task.vertex, self.id.task.index));
        }
    }

    fn tell_task(&self, event: TaskEvent, cx: &mut Context) {
        cx.tell_task(self.id.task.vertex, self.id.task.index, event);
    }
}

fn brief(failure: &Failure) -> String {
    let mut text = format!("{}: {}", failure.code, failure.message);
    vet::shorten(&mut text, limits::REASON_BYTES);
    text
}

fn stall(attempt: AttemptId, cx: &Context) -> Failure {
    let seconds = cx.layout.plan.vertex(attempt.task.vertex).policy.stall_timeout_ms as f64 / 1e3;
    Failure::new(Code::STALLED, format!("the attempt did no work for {seconds} s"))
        .fix("see what it waits for in `heddle logs`, or raise the vertex's `stall_timeout`")
}

/// Whether `producer` is of a task that feeds `consumer`'s vertex.
fn is_input(consumer: AttemptId, producer: AttemptId, vertices: &[Vertex], cx: &Context) -> bool {
    let TaskId { job, vertex, index } = producer.task;
    let mut edges = cx.layout.edges_into(consumer.task.vertex).iter();
    job == cx.job
        && edges.any(|&edge| cx.layout.plan.edge(edge).from == vertex)
        && vertices[vertex as usize].parallelism().is_some_and(|tasks| index < tasks)
}
